/* The first training samples, as the model will see them. */
#ifndef MPD_PREVIEW_H
#define MPD_PREVIEW_H

#include "src/config/config.h"

/* Collective, and agreed. It reads no weights, and writes nothing but the cache of tokens. Rank 0 gets the
 * object that docs/data.md describes, which the caller releases whether or not this succeeds. */
mpd_status mpd_preview(const mpd_config *config, int64_t samples, mpd_comm *comm, const mpd_notices *notices,
                       json_t **preview, mpd_error *error);

#endif
