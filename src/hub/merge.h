/* A model's weights with its adapters merged into them, W + scale B A, in FP32. W is as training saw it, so a
 * base in nf4 is rounded to that first. Not collective. */
#ifndef MPD_MERGE_H
#define MPD_MERGE_H

#include "src/hub/saved_model.h"
#include "src/models/model.h"

/* Starts as {0} but for its source. Close it whether or not anything succeeds. */
typedef struct {
    mpd_saved_model *source;
    mpd_model outline;
    /* The adapter that was used last, as two factors whose product is shaped like the layer's weight. */
    const char *layer;
    float *left, *right;
} mpd_merger;

void mpd_merger_close(mpd_merger *merger);

/* As mpd_saved_model_read_as, also for a model without adapters. `begin` is a multiple of MPD_NF4_VALUES. */
mpd_status mpd_merger_read(mpd_merger *merger, const char *name, bool as_pytorch, int64_t begin,
                           int64_t count, float *to, mpd_error *error);

#endif
