/* What the files of this folder share about a communicator. */
#ifndef MPD_COMM_INTERNAL_H
#define MPD_COMM_INTERNAL_H

#include "comm/watch.h"

/* Each has an MPI communicator of its own, so that their messages never meet. */
typedef enum { MPD_CHANNEL_CONTROL, MPD_CHANNEL_WATCH, MPD_CHANNEL_BULK, MPD_CHANNEL_COUNT } mpd_channel;

struct mpd_comm {
    mpd_topology topology;
    mpd_host_info *host_infos; /* [ranks] */
    mpd_watch *watch;
    bool uses_mpi;
    bool is_guest; /* MPI and the process belong to another program */
    MPI_Comm channels[MPD_CHANNEL_COUNT];
    uint64_t bulk_tags;            /* a bit for each range of them that an exchange holds */
    struct mpd_gpu_link *gpu_link; /* which all its transports over NCCL share, or NULL */
};

typedef enum { MPD_POLL_PENDING, MPD_POLL_ADVANCED, MPD_POLL_DONE, MPD_POLL_FAILED } mpd_poll_result;
typedef mpd_poll_result (*mpd_poll)(void *context, mpd_error *error);

/* Polls until done, against the deadline. It fails only by breaking the communicator, as a failed poll does.
 */
mpd_status mpd_comm_wait(mpd_comm *comm, const char *what, mpd_poll poll, void *context, mpd_error *error);

/* The same for requests, whose posting returned the MPI code `posted`. */
mpd_status mpd_comm_wait_requests(mpd_comm *comm, const char *what, int posted, MPI_Request *requests,
                                  int count, mpd_error *error);

/* Words an MPI error code, and returns MPD_POLL_FAILED. */
mpd_poll_result mpd_mpi_failure(int code, mpd_error *error);

#endif
