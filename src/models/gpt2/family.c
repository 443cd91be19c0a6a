#include "src/models/gpt2/gpt2.h"

const mpd_family mpd_gpt2_family = {
    .name = "gpt2",
    .alias = "gpt-2",
    .input = MPD_INPUT_TOKENS,
    .task = &mpd_language_modelling,
    .keys = MPD_TRANSFORMER_KEYS MPD_CONTEXT_KEYS "model.vocab model.tied",
    .required = "model.layers model.width model.heads model.context",
    .check = mpd_check_heads,
    .objectives = {{.build = mpd_build_gpt2}},
    .hugging_face = mpd_gpt2_mappings,
};
