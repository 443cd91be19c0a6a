/* From the keys of the lora section to a graph's adapters. Nothing here is collective. */
#ifndef MPD_MODELS_LORA_H
#define MPD_MODELS_LORA_H

#include "src/graph/lora.h"
#include "src/models/family.h"

/* A part of mpd_model_resolve. */
mpd_status mpd_lora_resolve(mpd_model_config *model, mpd_error *error);

/* The settings of a model without adapters. */
mpd_lora_config mpd_lora_none(void);

static inline double mpd_lora_scale(const mpd_lora_config *lora) {
    return lora->alpha / (double)lora->rank;
}

/* Finishes a graph that has been built, with the model's adapters if it has any. Refuses a target that
 * matches no layer. */
mpd_status mpd_lora_finish(const mpd_model_config *model, mpd_graph *graph, mpd_error *error);

/* Takes over a saved model's adapters. With `conflicts`, as mpd_model_inherit. */
bool mpd_lora_inherit(mpd_config *config, const mpd_lora_config *saved, mpd_error *conflicts);

#endif
