/* A saved model's weights as a replica alone, for evaluating and generating. Not collective. */
#ifndef MPD_WEIGHTS_H
#define MPD_WEIGHTS_H

#include "src/graph/graph.h"
#include "src/hub/saved_model.h"

/* Starts as {0}. Destroy it whether or not loading succeeds. */
typedef struct {
    mpd_device *device;
    char *memory;
    int64_t *offsets; /* by parameter */
} mpd_inference_weights;

/* Every parameter of the graph, which then finds them through `storage`. */
mpd_status mpd_inference_weights_load(mpd_saved_model *source, const mpd_graph *graph, mpd_dtype dtype,
                                      mpd_device *device, mpd_inference_weights *weights,
                                      mpd_storage *storage, mpd_error *error);
void mpd_inference_weights_destroy(mpd_inference_weights *weights);

#endif
