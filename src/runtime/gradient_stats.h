/* What the precision is doing in one step: how large each tensor's gradient is, against fp16's range, and how
 * many updates only the master weights keep. docs/precision.md describes the event. */
#ifndef MPD_GRADIENT_STATS_H
#define MPD_GRADIENT_STATS_H

#include "src/engine/engine.h"
#include "src/graph/graph.h"

typedef struct mpd_gradient_stats mpd_gradient_stats;

/* Not collective. Destroy it whether or not this succeeds. */
mpd_status mpd_gradient_stats_create(const mpd_graph *graph, mpd_engine *engine,
                                     const mpd_precision_options *precision, mpd_device *device,
                                     mpd_gradient_stats **stats, mpd_error *error);
void mpd_gradient_stats_destroy(mpd_gradient_stats *stats); /* takes NULL */

/* Before the step. */
void mpd_gradient_stats_begin(mpd_gradient_stats *stats);

/* For a pass's `exponents`. */
uint64_t *mpd_gradient_stats_activations(const mpd_gradient_stats *stats);

/* Once the gradient is complete, and before it is sent. */
void mpd_gradient_stats_gradient(mpd_gradient_stats *stats, int parameter);

/* Collective, and agreed. After the step, whose `lift` this is. Appends to the event's list of tensors, which
 * is NULL if memory has run out. The gradients in it are this rank's. */
mpd_status mpd_gradient_stats_read(mpd_gradient_stats *stats, mpd_comm *comm, double lift, json_t *tensors,
                                   mpd_error *error);

#endif
