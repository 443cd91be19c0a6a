/* A model's graphs on this rank's device, with batches fed to it. Its weights lie with their owner. */
#ifndef MPD_RUNNER_H
#define MPD_RUNNER_H

#include "src/data/loader.h"
#include "src/runtime/footprint.h"
#include "src/runtime/resolved.h"

/* What passes outside a step add up on the device. */
typedef struct {
    mpd_exact_sum loss, metrics[MPD_MAX_METRICS];
    uint64_t probe;
} mpd_findings;

/* Starts as {0}. Close it whether or not opening succeeds. */
typedef struct {
    const mpd_config *config;
    mpd_data *data;
    mpd_comm *comm;
    mpd_device *device;
    mpd_footprint footprint;
    mpd_model model;
    mpd_storage storage; /* of the first graph, which the weights' owner sets */
    void *arena;
    mpd_loader *loader;
    mpd_findings *findings; /* device memory */
    double warm_up_seconds;
} mpd_runner;

/* Collective, and agreed. Refuses a model that does not fit before it allocates anything large. */
mpd_status mpd_runner_open(const mpd_resolved *resolved, mpd_comm *comm, mpd_device *device, bool trains,
                           mpd_runner *runner, mpd_error *error);
void mpd_runner_close(mpd_runner *runner);

int64_t mpd_runner_micro_batches(const mpd_runner *runner, mpd_batch_range batch);

/* A forward pass over one of this rank's micro-batches of the batch that the loader holds. */
mpd_pass mpd_runner_pass(const mpd_runner *runner, int64_t micro_batch);

/* Of all ranks, taking them to be like this one. 0 if it is unknown, as when ranks share cores. */
double mpd_runner_peak_flops(const mpd_runner *runner);

#endif
