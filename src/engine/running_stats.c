/* Buffers, which are saved but not trained: batch norm's running statistics. They are sharded as the master
 * weights are, so an owner folds its part in one order, and no rank receives more than a row a round. */
#include "src/engine/internal.h"

enum { ROWS_BESIDE_HISTORY = 3 }; /* running, measured and received */
static const float rate = 0.1F;   /* a micro-batch; PyTorch's momentum */

static int64_t row_count(const mpd_engine *engine) {
    return engine->plan.roles[MPD_ROLE_BUFFER].total;
}

static float *running(const mpd_engine *engine) {
    return engine->weights[MPD_ROLE_BUFFER].whole;
}

int64_t mpd_running_stats_bytes(const mpd_engine_plan *plan, int64_t most_passes) {
    return 4 * plan->roles[MPD_ROLE_BUFFER].total * (ROWS_BESIDE_HISTORY + most_passes);
}

void mpd_running_stats_allocate(mpd_engine *engine) {
    const int64_t row = row_count(engine);
    float *rows = mpd_engine_allocate(engine, 4 * row * (2 + engine->options.most_passes));
    if (rows)
        engine->stats = (mpd_running_stats){rows, rows + row, rows + 2 * row};
}

void mpd_running_stats_keep(mpd_engine *engine) {
    const int64_t row = row_count(engine);
    if (row > 0)
        engine->device->backend->copy(engine->device, MPD_STREAM_COMPUTE, MPD_ON_DEVICE,
                                      engine->stats.history + engine->step.round * row,
                                      engine->stats.measured, 4 * row);
}

static void exchange(mpd_engine *engine, mpd_collective_kind kind, void *row, int senders) {
    const mpd_collective collective = {
        .kind = kind,
        .dtype = MPD_FP32,
        .part_count = row_count(engine) / engine->ranks,
        .data = row,
        .received = engine->stats.received,
        .senders = senders,
    };
    mpd_engine_exchange(engine, &collective);
}

void mpd_running_stats_share(mpd_engine *engine) {
    if (row_count(engine) > 0)
        exchange(engine, MPD_ALL_GATHER, running(engine), 0);
}

void mpd_running_stats_fold(mpd_engine *engine) {
    const mpd_running_stats *stats = &engine->stats;
    const int64_t row = row_count(engine), part = row / engine->ranks;
    for (int64_t round = 0; row > 0 && round < engine->step.rounds; round++) {
        const int senders = mpd_engine_senders(engine, round);
        exchange(engine, MPD_ALL_TO_ALL, stats->history + round * row, senders);
        const mpd_fold_args args = {senders, part, stats->received, rate,
                                    running(engine) + engine->rank * part};
        mpd_engine_mark(engine, "update");
        engine->device->kernels->fold(engine->device, &args);
    }
    mpd_running_stats_share(engine);
}
