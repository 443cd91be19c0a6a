/* Collectives on device memory, for gradients and weights, over NCCL or MPI.
 *
 *     mpd_transport_start(t, slot, &c)   begins once the compute stream's work so far is done
 *     ...more kernels, which overlap it and leave its buffers alone...
 *     mpd_transport_join(t, slot)        kernels from here on see the result
 *
 * All ranks start the same collectives in the same order. NCCL's join only makes the compute stream wait;
 * MPI's blocks the host, against the deadline. Failures latch, and surface in mpd_transport_wait. After a
 * device failure, collectives are still posted where that is possible, so that peers reach the agreement.
 * MPI with a GPU overlaps nothing: the whole collective happens in mpd_transport_start.
 *
 * Up to 64 transports may be open on one communicator and device, all with collectives in flight. The ranks
 * then keep one order over all of them, for opening and closing too. */
#ifndef MPD_TRANSPORT_H
#define MPD_TRANSPORT_H

#include "comm/collective.h"
#include "comm/comm.h"

typedef struct mpd_transport mpd_transport;

/* Collective, and agreed. Explains ranks that share a GPU before NCCL would refuse them. */
mpd_status mpd_transport_open(mpd_comm *comm, mpd_device *device, const mpd_transport_options *options,
                              mpd_transport **transport, mpd_error *error);
/* Takes NULL. Collective unless the communicator is broken. First completes the collectives in flight. */
void mpd_transport_close(mpd_transport *transport);
/* "NCCL", "MPI", "MPI through the host", or for one rank "none". */
const char *mpd_transport_name(const mpd_transport *transport);

/* Host memory that an MPI transport with these options holds on a CPU rank, known without one. */
int64_t mpd_transport_host_bytes(const mpd_transport_options *options, int ranks);

/* Collective. The slot has been joined since its last start. */
void mpd_transport_start(mpd_transport *transport, int slot, const mpd_collective *collective);

/* Does nothing if the slot is not in flight. */
void mpd_transport_join(mpd_transport *transport, int slot);

/* Blocks the host until the compute stream is idle, polling for errors and against the deadline. If
 * mpd_comm_is_broken afterwards, the job must abort; any other failure is this rank's own, to be agreed. */
mpd_status mpd_transport_wait(mpd_transport *transport, mpd_error *error);

#endif
