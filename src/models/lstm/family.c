#include "src/models/lstm/lstm.h"

const mpd_family mpd_lstm_family = {
    .name = "lstm",
    .input = MPD_INPUT_TOKENS,
    .task = &mpd_language_modelling,
    .keys = "model.layers model.width model.context model.vocab model.bias model.dropout",
    .required = "model.layers model.width model.context",
    .objectives = {{.build = mpd_build_lstm}},
};
