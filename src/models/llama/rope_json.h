/* Rotary positions in config.json, as transformers 4 and 5 spell them. */
#ifndef MPD_ROPE_JSON_H
#define MPD_ROPE_JSON_H

#include "src/models/llama/llama.h"

/* What a kind of folder has beyond a base and a scaling. */
typedef enum {
    MPD_ROPE_PLAIN,
    MPD_ROPE_PARTIAL,       /* a share of each head, and no scaling */
    MPD_ROPE_BY_LAYER_TYPE, /* another base for the layers with a window */
} mpd_rope_form;

/* `theta` is the base of a folder that states none. The model's positions are set. */
mpd_status mpd_rope_from_json(const json_t *json, mpd_rope_form form, double theta, mpd_model_config *model,
                              mpd_error *error);

/* The keys of both versions; NULL when memory runs out. */
json_t *mpd_rope_to_json(const mpd_model_config *model, mpd_rope_form form);

#endif
