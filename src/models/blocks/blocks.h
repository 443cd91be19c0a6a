/* What families share. */
#ifndef MPD_BLOCKS_H
#define MPD_BLOCKS_H

#include "src/models/keys.h"

/* A `check` for a transformer whose heads share its width. */
mpd_status mpd_check_heads(mpd_checker *check);

/* Gives model.width, the first layer's channels, its default, and holds it to what the kernels take. */
mpd_status mpd_resolve_channels(mpd_model_config *model, int64_t usual, mpd_error *error);

/* The model's last linear layer, outside any scope, and its task's loss. */
void mpd_build_head(mpd_graph *graph, const mpd_model_config *model, mpd_value *features, mpd_head head);

/* GPT-2's initial weights. Layers that write to the residual stream start smaller, so that its variance does
 * not grow with the depth. */
mpd_init mpd_decoder_init(const mpd_model_config *model, bool writes_stream);

/* A decoder's head, which may be tied to its embedding. */
void mpd_build_logits(mpd_graph *graph, const mpd_model_config *model, mpd_value *x, mpd_parameter *tokens);

#endif
