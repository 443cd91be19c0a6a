/* Whether a run may write in run.dir, and has room there. One rank looks, before anything is written. */
#ifndef MPD_RUN_FOLDER_H
#define MPD_RUN_FOLDER_H

#include "src/config/config.h"

#define MPD_CONFIG_FILE "config.yaml"
#define MPD_CONFIG_HEADER "# Written by mpdist: every setting of this run."
#define MPD_STOP_FILE "STOP"

/* Refuses a folder that is neither empty nor a run's. */
mpd_status mpd_run_folder_check(const mpd_config *config, mpd_error *error);

/* Refuses a disk that cannot take a checkpoint of so many bytes, where `spare` old ones may be pruned first.
 * Warns, unless `notices` is NULL, if it can take only one. */
mpd_status mpd_run_folder_check_room(const char *folder, int64_t bytes, int64_t spare,
                                     const mpd_notices *notices, mpd_error *error);

#endif
