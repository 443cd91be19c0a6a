/* The link `best` in a run's `checkpoints` folder. The job that holds the run's lock calls these. */
#ifndef MPD_BEST_H
#define MPD_BEST_H

#include "kernels/error.h"

#include <stdint.h>

/* The step that it leads to, or -1. */
int64_t mpd_best_step(const char *folder);

/* Both replace the link in one rename, and move a folder of its name to best-earlier-1. The second is for a
 * run that has not beaten the model that it started from: the link then leads to a folder of links to that
 * model's files, which can be removed without harm. */
mpd_status mpd_best_link(const char *folder, int64_t step, mpd_error *error);
mpd_status mpd_best_link_start(const char *folder, const char *model, mpd_error *error);

/* Keeps the checkpoint that it leads to for good. */
mpd_status mpd_best_pin(const char *folder, mpd_error *error);

void mpd_best_remove(const char *folder);

#endif
