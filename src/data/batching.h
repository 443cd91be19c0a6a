/* How a batch is split for gradient accumulation: micro-batch i goes to rank i modulo `ranks`. Not
 * collective. */
#ifndef MPD_BATCHING_H
#define MPD_BATCHING_H

#include "kernels/backend.h"

typedef struct {
    int64_t batch, micro_batch;
    int rank, ranks;
    bool packs;            /* a micro-batch for training is one row, with its records end to end */
    bool validates_singly; /* one sample at a time, so that none is padded */
} mpd_batching;

static inline mpd_batching mpd_batching_for_validation(mpd_batching batching) {
    batching.micro_batch = batching.validates_singly ? 1 : batching.micro_batch;
    return batching;
}

/* The most micro-batches that a rank gets, and the most samples. */
int64_t mpd_batching_passes(mpd_batching batching);
int64_t mpd_batching_share(mpd_batching batching);

/* What this rank gets of a batch of `samples`, which may be a short one. */
int64_t mpd_batching_own_share(mpd_batching batching, int64_t samples);

/* Warns if the micro-batch leaves ranks without work. */
void mpd_batching_warn_of_idle_ranks(mpd_batching batching, const mpd_notices *notices);

#endif
