/* manifest.json, which makes a folder of rank files a checkpoint, and the checks that it allows. */
#ifndef MPD_MANIFEST_H
#define MPD_MANIFEST_H

#include "comm/comm.h"

#include <jansson.h>

enum { MPD_CHECKPOINT_FORMAT = 2 };

typedef struct {
    int64_t bytes;
    uint64_t checksum; /* XXH3, 64 bits */
} mpd_file_sum;

typedef struct {
    json_t *json;
    int format;
    int64_t step;
    const json_t *state;
    mpd_file_sum *files; /* one for each rank that saved */
    int file_count;
} mpd_manifest;

/* Writes and syncs it. */
mpd_status mpd_manifest_write(const char *folder, int64_t step, json_t *state, const mpd_file_sum *files,
                              int file_count, mpd_error *error);

/* These two set *damaged when they fail because of what is on disk, and so an older checkpoint should be
 * used. They leave it alone for a newer format, or a lack of memory or permission. */

/* Destroy `manifest` either way. */
mpd_status mpd_manifest_read(const char *folder, mpd_manifest *manifest, bool *damaged, mpd_error *error);

/* Reads one rank's file through. `comm`, unless NULL, is kept alive meanwhile. */
mpd_status mpd_manifest_verify(const mpd_manifest *manifest, const char *folder, int file, mpd_comm *comm,
                               bool *damaged, mpd_error *error);

void mpd_manifest_destroy(mpd_manifest *manifest);

#endif
