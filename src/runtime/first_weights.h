/* Where a run's first weights come from, tensor by tensor: the seed, or a saved model. Not collective. */
#ifndef MPD_FIRST_WEIGHTS_H
#define MPD_FIRST_WEIGHTS_H

#include "src/graph/graph.h"
#include "src/runtime/resolved.h"

typedef struct {
    const mpd_resolved *resolved;
    const mpd_graph *graph; /* whose parameters are read; the caller sets it */
    bool is_source;         /* they are the saved model's, with no new head, added rows or adapters */
    /* For each class, the row of the saved model's head, or -1. NULL without such a head. */
    int64_t *head_origins;
    bool has_new_classes;
    float *mean; /* of the rows of the saved table that is named next */
    char mean_of[MPD_NAME_BYTES];
} mpd_first_weights;

/* Says so if the model gets a new head, or rows for added tokens. Close it whether or not this succeeds. */
mpd_status mpd_first_weights_open(const mpd_resolved *resolved, const mpd_notices *notices,
                                  mpd_first_weights *first, mpd_error *error);
void mpd_first_weights_close(mpd_first_weights *first);

/* An mpd_initializer, whose context is the struct above. */
mpd_status mpd_first_weights_read(void *context, int parameter, int64_t begin, int64_t count, float *to,
                                  mpd_error *error);

/* Another, for weights that must be just those of a saved model. */
typedef struct {
    mpd_saved_model *model;
    const mpd_graph *graph;
} mpd_saved_weights;

mpd_status mpd_saved_weights_read(void *context, int parameter, int64_t begin, int64_t count, float *to,
                                  mpd_error *error);

#endif
