/* Describing and verifying a MODEL. docs/checkpoints.md lists the report's fields. */
#ifndef MPD_INSPECTION_H
#define MPD_INSPECTION_H

#include "src/hub/saved_model.h"

/* Not collective. Of a run it verifies the newest checkpoint, and those before it only down to a good one,
 * or with `all`. Any damage is MPD_BAD_INPUT, and the report then holds what could be learned. The caller
 * releases it; it is NULL only when memory runs out. */
mpd_status mpd_inspect(const char *path, bool all, json_t **report, mpd_error *error);

#endif
