/* The settings that a run wrote to its config.yaml, as text. They are not checked against the table of keys,
 * so a run of any version can be shown. */
#ifndef MPD_SAVED_SETTINGS_H
#define MPD_SAVED_SETTINGS_H

#include "kernels/error.h"

#include <jansson.h>
#include <stdbool.h>

/* Gives {"section.key": "value as it is written"}, from the form that mpdist writes: one key a line. `yaml`
 * may be NULL. Release `settings` whether or not this succeeds. */
mpd_status mpd_saved_settings_parse(const char *yaml, json_t **settings, mpd_error *error);

/* "" if the key is absent. */
const char *mpd_saved_setting_text(const json_t *settings, const char *key);

bool mpd_saved_setting_is(const json_t *settings, const char *key, const char *word);

/* NaN if the key is absent, or is a word such as auto or none. */
double mpd_saved_setting_number(const json_t *settings, const char *key);

#endif
