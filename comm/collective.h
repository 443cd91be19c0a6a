/* What a transport is asked to do, in terms that its routes over MPI and NCCL share. */
#ifndef MPD_COLLECTIVE_H
#define MPD_COLLECTIVE_H

#include "kernels/backend.h"

/* `data` holds one part for each rank, in rank order. */
typedef enum {
    MPD_ALL_REDUCE,     /* every part becomes its sum over the ranks */
    MPD_REDUCE_SCATTER, /* this rank's part becomes its sum, where it lies; the others are left undefined */
    MPD_ALL_GATHER,     /* part r becomes rank r's part r */
    MPD_ALL_TO_ALL,     /* part r of `received` becomes what rank r holds for this rank */
} mpd_collective_kind;

static inline const char *mpd_collective_name(mpd_collective_kind kind) {
    static const char *const names[] = {[MPD_ALL_REDUCE] = "all-reduce",
                                        [MPD_REDUCE_SCATTER] = "reduce-scatter",
                                        [MPD_ALL_GATHER] = "all-gather",
                                        [MPD_ALL_TO_ALL] = "all-to-all"};
    return names[kind];
}

typedef struct {
    mpd_collective_kind kind;
    mpd_dtype dtype;
    int64_t part_count; /* elements in one part: a multiple of MPD_BLOCK, of any size */
    void *data;
    void *received; /* all-to-all only */
    int senders; /* all-to-all only: ranks from this one on send nothing, and their parts stay as they were */
} mpd_collective;

typedef enum { MPD_TRANSPORT_AUTO, MPD_TRANSPORT_MPI, MPD_TRANSPORT_NCCL } mpd_transport_kind;

typedef struct {
    /* auto: NCCL with CUDA, MPI with the CPU, neither for one rank. MPI with CUDA stages through the host */
    mpd_transport_kind kind;
    int slots;             /* collectives that may be in flight */
    int64_t largest_bytes; /* of one collective's `data` */
} mpd_transport_options;

#endif
