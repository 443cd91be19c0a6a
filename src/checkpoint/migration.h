/* Bringing the state of an earlier format up to today's, so that nothing else needs to know of it. */
#ifndef MPD_MIGRATION_H
#define MPD_MIGRATION_H

#include "src/checkpoint/manifest.h"

/* Changes the manifest's state in memory, and nothing on disk. `folder` is the checkpoint's. */
mpd_status mpd_manifest_migrate(mpd_manifest *manifest, const char *folder, mpd_error *error);

#endif
