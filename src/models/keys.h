/* The model section of the config: the keys that families share, their own, and the checks between them. */
#ifndef MPD_MODEL_KEYS_H
#define MPD_MODEL_KEYS_H

#include "src/models/family.h"

/* For a family's `check`. A part of 0 is not set, and passes. */
mpd_status mpd_check_divides(mpd_checker *check, const char *part_key, int64_t part, const char *whole_key,
                             int64_t whole);

/* As mpd_config_from_json for a saved model, whose sizes must all be there and fit together. It is
 * left resolved. */
mpd_status mpd_model_from_json(const json_t *json, mpd_config *config, mpd_error *error);

#endif
