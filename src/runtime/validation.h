/* The exact mean loss and metrics over the validation samples, on any number of ranks. */
#ifndef MPD_VALIDATION_H
#define MPD_VALIDATION_H

#include "src/runtime/runner.h"
#include "src/runtime/stopping.h"

/* Why a loss is not finite. */
#define MPD_VALIDATION_OVERFLOW "an input or an activation overflows; try precision.dtype=bf16"

/* Means over targets, which are NaN if there are none. */
typedef struct {
    int64_t count; /* of targets */
    double loss, metrics[MPD_MAX_METRICS];
} mpd_scores;

typedef struct {
    mpd_scores all;
    int metric_count;
    const char *names[MPD_MAX_METRICS];
    int source_count; /* as mpd_data_items gives them */
    struct {
        mpd_item item;
        mpd_scores scores;
    } sources[MPD_MAX_ITEMS];
    bool of_tokens;
    mpd_end_reason interruption; /* unless this is MPD_END_NONE, the rest is unset */
} mpd_validation;

/* Collective, and agreed. The weights are up to date and the device is idle. `stopper` may be NULL. */
mpd_status mpd_validate(const mpd_runner *runner, mpd_stopper *stopper, mpd_validation *result,
                        mpd_error *error);

/* {"loss": ..., "count": ...} and each metric by its name. With several items, "sources" is a list of the
 * same for each, with its "name". NULL when memory runs out. */
json_t *mpd_validation_to_json(const mpd_validation *result);

#endif
