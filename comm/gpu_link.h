/* The transport over NCCL: its own stream, tied to the compute stream by two events a slot.
 *
 * All transports of a communicator share one link, and so one NCCL communicator. With one each, a wait would
 * miss the failures and the backlog of the others, and each would take its own buffers on the GPU. */
#ifndef MPD_GPU_LINK_H
#define MPD_GPU_LINK_H

#include "comm/collective.h"
#include "comm/internal.h"

typedef struct mpd_gpu_link mpd_gpu_link;

/* Collective, and agreed. The caller's slots are those from *first_slot on. On failure *link still needs
 * closing. */
mpd_status mpd_gpu_link_open(mpd_comm *comm, mpd_device *device, int slots, mpd_gpu_link **link,
                             int *first_slot, mpd_error *error);

/* Takes NULL. Collective unless the communicator is broken. NCCL ends with the last user. */
void mpd_gpu_link_close(mpd_gpu_link *link);

/* As the transport's. */
void mpd_gpu_link_start(mpd_gpu_link *link, int slot, const mpd_collective *collective);
void mpd_gpu_link_join(mpd_gpu_link *link, int slot);

/* For a host that waits on the device: MPD_POLL_FAILED if NCCL has failed, else MPD_POLL_PENDING. */
mpd_poll_result mpd_gpu_link_poll(mpd_gpu_link *link, mpd_error *error);

/* The device has failed, and other ranks' GPUs may now wait for it in vain: cuts their wait short. */
void mpd_gpu_link_blame_device(mpd_gpu_link *link, const mpd_error *failure);

#endif
