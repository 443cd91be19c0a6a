/* From a model's settings to its graphs, whatever its family. Nothing here is collective. */
#ifndef MPD_MODEL_H
#define MPD_MODEL_H

#include "src/models/family.h"

/* Sets the model's type, sizes and adapters to those of a saved one. The context, dropout and `from` stay.
 * Unless `conflicts` is NULL, so does what the family lets the user adjust; `conflicts` gets a line for each
 * other size that the user gave otherwise, and the result is whether there are none. */
bool mpd_model_inherit(mpd_config *config, const mpd_model_config *saved, mpd_error *conflicts);

/* The samples that the model asks for. Once it is resolved, no size in this is left to the data. */
mpd_data_shape mpd_model_data_shape(const mpd_model_config *model);
bool mpd_model_needs_data(const mpd_model_config *model); /* to know one of its sizes */
void mpd_model_take_sizes(mpd_model_config *model, const mpd_data_shape *found);

/* Fills in the sizes that follow from others, and checks that all fit together. Those that come from the
 * data are there already. Doing it again changes nothing. */
mpd_status mpd_model_resolve(mpd_model_config *model, mpd_error *error);

/* Starts as {0}. Destroy it whether or not building succeeds. */
typedef struct {
    mpd_batch_spec batch;
    int objectives;
    const char *names[MPD_MAX_OBJECTIVES];
    mpd_graph *graphs[MPD_MAX_OBJECTIVES];
} mpd_model;

/* The finished graphs of a resolved model; one alone if it predicts. `options.batch` is set here, with
 * the fields that keep records apart if `options.longest_record` is given, and that of `lists_targets`. */
mpd_status mpd_model_build(const mpd_model_config *config, mpd_graph_options options, mpd_model *model,
                           mpd_error *error);

/* One graph that is never run, for its tensors and layers. */
mpd_status mpd_model_outline(const mpd_model_config *config, mpd_model *model, mpd_error *error);
void mpd_model_destroy(mpd_model *model);

/* As the graph's calls, for all. They take turns in one arena, so only a lone graph may have constants. */
double mpd_model_flops(const mpd_model *model);
bool mpd_model_couples_samples(const mpd_model *model);
mpd_status mpd_model_plan(const mpd_model *model, int64_t samples, bool backward, int64_t *arena_bytes,
                          mpd_error *error);
mpd_status mpd_model_bind(const mpd_model *model, mpd_device *device, void *arena, mpd_error *error);

#endif
