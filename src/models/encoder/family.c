#include "src/models/encoder/encoder.h"

const mpd_family mpd_encoder_family = {
    .name = "encoder",
    .input = MPD_INPUT_SEQUENCE,
    .keys = MPD_TRANSFORMER_KEYS MPD_CONTEXT_KEYS "model.inputs model.outputs model.loss",
    .required = "model.layers model.width model.heads",
    .check = mpd_check_heads,
    .objectives = {{.build = mpd_build_encoder}},
};
