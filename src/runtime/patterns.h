/* train.freeze and optimizer.groups, held against a model's tensors. Not collective. */
#ifndef MPD_PATTERNS_H
#define MPD_PATTERNS_H

#include "src/models/model.h"

/* For a graph's options. The context is an mpd_pattern_list, of which the last that matches decides. */
bool mpd_patterns_freeze(const void *patterns, const char *tensor);

/* Refuses a pattern that has no effect, which is a slip, and a model with nothing left to train. */
mpd_status mpd_patterns_check(const mpd_config *config, const mpd_model *model, mpd_error *error);

#endif
