#include "src/data/batching.h"

int64_t mpd_batching_passes(mpd_batching batching) {
    return mpd_ceil_div(mpd_ceil_div(batching.batch, batching.micro_batch), batching.ranks);
}

int64_t mpd_batching_share(mpd_batching batching) {
    batching.rank = 0;
    return mpd_batching_own_share(batching, batching.batch);
}

int64_t mpd_batching_own_share(mpd_batching batching, int64_t samples) {
    const int64_t round = batching.micro_batch * batching.ranks;
    const int64_t last = samples % round - batching.rank * batching.micro_batch;
    return samples / round * batching.micro_batch + mpd_min(mpd_max(last, 0), batching.micro_batch);
}

void mpd_batching_warn_of_idle_ranks(mpd_batching batching, const mpd_notices *notices) {
    const int64_t busy = mpd_ceil_div(batching.batch, batching.micro_batch);
    if (busy < batching.ranks)
        mpd_notice(
            notices, "warning: a batch of %lld in micro-batches of %lld leaves %lld of %d ranks idle; %s",
            (long long)batching.batch, (long long)batching.micro_batch, (long long)(batching.ranks - busy),
            batching.ranks,
            batching.micro_batch > 1 ? "raise train.batch, or lower train.micro_batch" : "raise train.batch");
}
