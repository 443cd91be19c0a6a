/* Paths in settings. */
#ifndef MPD_CONFIG_PATHS_H
#define MPD_CONFIG_PATHS_H

#include "kernels/error.h"

#include <stdbool.h>

/* Makes `text` absolute: ~/ starts at the home folder, and a relative path at `folder`. If it `may_be_glob`
 * and no file has that very name, the part that was added is escaped for glob(3), so that only what the
 * user wrote is a pattern. The caller frees `path`, also after a failure. */
mpd_status mpd_path_resolve(const char *folder, const char *text, bool may_be_glob, char **path,
                            mpd_error *error);

/* Whether `text` is spelled as a Hugging Face model's name, "gpt2" or "owner/model", does not end as a file's
 * name does, and does not start with the name of anything in `folder`. */
bool mpd_path_is_hub_name(const char *folder, const char *text);

/* Once the folder "owner/model" is gone, the same words read as a name on the hub. Whether `now` is such a
 * name for what was resolved to the path `before`. Either may be NULL. */
bool mpd_path_became_name(const char *before, const char *now);

#endif
