/* train.freeze and optimizer.groups, held against a model's tensors. Not collective. */
#ifndef MPD_PATTERNS_H
#define MPD_PATTERNS_H

#include "src/models/model.h"

/* The last pattern that matches decides. If none does, the result is `otherwise`. */
bool mpd_patterns_freeze(const mpd_pattern_list *list, const char *tensor, bool otherwise);

/* Refuses a pattern that has no effect, which is a slip, and a model with nothing left to train. */
mpd_status mpd_patterns_check(const mpd_config *config, const mpd_model *model, mpd_error *error);

#endif
