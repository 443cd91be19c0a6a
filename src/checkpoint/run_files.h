/* The names inside a run's folder.
 *
 *     checkpoints/step-00000500/          published: whole, and on disk
 *         manifest.json
 *         rank-00000.safetensors ...
 *         KEEP                            if it is never to be pruned
 *     checkpoints/best                    a link to one of those, or to the next
 *     checkpoints/.best-start/            links to the files of model.from
 *     checkpoints/damaged-step-00000600/  set aside
 *     checkpoints/.scratch-*              being written or removed; any job that holds the lock may delete it
 *     base/                               with LoRA, perhaps: the base model, or a link to it
 */
#ifndef MPD_RUN_FILES_H
#define MPD_RUN_FILES_H

#include "src/base/files.h"

#include <stdbool.h>
#include <stdint.h>

#define MPD_CHECKPOINTS_FOLDER "checkpoints"
#define MPD_STEP_PREFIX "step-"
#define MPD_STEP_FOLDER MPD_STEP_PREFIX "%08lld"
#define MPD_DAMAGED_PREFIX "damaged-"
#define MPD_SCRATCH_PREFIX ".scratch-"
#define MPD_MANIFEST_FILE "manifest.json"
#define MPD_RANK_FILE "rank-%05d.safetensors"
#define MPD_KEEP_FILE "KEEP"
#define MPD_BEST_LINK "best"
#define MPD_BASE_LINK "base"
#define MPD_START_FOLDER ".best-start"
#define MPD_LOCK_FILE ".lock"
#define MPD_PROBE_PREFIX ".probe-"

typedef struct {
    int64_t *steps; /* newest first; the caller frees it */
    int64_t count;
    int64_t damaged; /* how many were set aside */
} mpd_step_list;

/* A checkpoint's folder within `checkpoints`, and a rank's file within that. */
mpd_path mpd_step_path(const char *checkpoints, const char *prefix, int64_t step);
mpd_path mpd_rank_path(const char *checkpoint, int rank);

/* -1 unless the name is spelled exactly as a checkpoint's: "step-00000500.backup" is the user's. */
int64_t mpd_step_of(const char *name);

/* The published checkpoints in a `checkpoints` folder; none if it is absent. */
mpd_status mpd_steps_list(const char *folder, mpd_step_list *list, mpd_error *error);

/* RUN/name, for the checkpoint RUN/checkpoints/NAME. Empty if that lies in no run's folder. */
mpd_path mpd_path_in_run(const char *checkpoint, const char *name);

/* Whether `folder` has an entry of this name. */
bool mpd_folder_has(const char *folder, const char *name);

/* Whether it is one checkpoint's folder, even a damaged one. */
bool mpd_folder_is_checkpoint(const char *folder);

/* Whether it has a checkpoint of this program's in its `checkpoints`, even a damaged one. */
bool mpd_folder_is_saved_run(const char *folder);

/* Removes what it can of a folder and its contents, and follows no link. */
void mpd_folder_remove(const char *folder);

/* Removes what it can of the scratch folders in a `checkpoints` folder whose names go on with `kind`. */
void mpd_scratch_remove(const char *folder, const char *kind);

#endif
