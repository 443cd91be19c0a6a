/* A dry run of a model's passes, in which a GPU chooses its algorithms and puts them through the self-check.
 */
#ifndef MPD_WARM_UP_H
#define MPD_WARM_UP_H

#include "src/data/batching.h"
#include "src/models/model.h"

typedef struct {
    const mpd_model *model;
    mpd_batching batching;
    bool trains;
    int64_t validation_samples;
    bool separates[2]; /* by split, as mpd_data_separates says */
} mpd_warm_up_plan;

/* Collective, and agreed. It takes a model that is planned but has no memory yet, so that the self-check can
 * use the memory that the run is about to take. The model must be bound afterwards. */
mpd_status mpd_warm_up(const mpd_warm_up_plan *plan, mpd_comm *comm, mpd_device *device, mpd_error *error);

#endif
