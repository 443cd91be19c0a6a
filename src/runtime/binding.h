/* A graph's storage during training: each parameter lies in the engine of the objective that owns it. These
 * calls are not collective, but with sharded weights the storage's are. */
#ifndef MPD_BINDING_H
#define MPD_BINDING_H

#include "src/models/model.h"
#include "src/runtime/gradient_stats.h"

/* Starts as {0}. Destroy it whether or not creating it succeeds. */
typedef struct {
    struct mpd_home {
        mpd_engine *engine;
        int tensor;
    } * homes;                 /* by parameter */
    mpd_gradient_stats *stats; /* which sees each finished gradient; or NULL */
} mpd_binding;

/* `graph` is one of the model's, or another that reads its parameters. `engines` are by objective. */
mpd_status mpd_binding_create(const mpd_graph *graph, const mpd_model *model, mpd_engine *const *engines,
                              mpd_binding *binding, mpd_error *error);
void mpd_binding_destroy(mpd_binding *binding);

mpd_storage mpd_binding_storage(const mpd_binding *binding);

#endif
