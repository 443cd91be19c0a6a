/* What to change when a job does not fit in memory. Each suggestion has been planned, and fits. Not
 * collective. */
#ifndef MPD_REMEDIES_H
#define MPD_REMEDIES_H

#include "src/runtime/footprint.h"

typedef struct {
    char text[512];
} mpd_remedies;

/* "it would fit with train.recompute=true, or on 4 GPUs like this one", or if no setting is enough, what else
 * would help.
 */
mpd_remedies mpd_remedies_for(const mpd_footprint_request *request, const mpd_footprint *footprint);

/* MPD_BAD_INPUT, with the remedies, if it is over the room. */
mpd_status mpd_footprint_check(const mpd_footprint_request *request, const mpd_footprint *footprint,
                               mpd_error *error);

#endif
