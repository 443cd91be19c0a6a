/* The validation loss of a saved model, outside a run. */
#ifndef MPD_EVALUATE_H
#define MPD_EVALUATE_H

#include "src/runtime/validation.h"

/* Collective, and agreed. `path` is a MODEL, or NULL for the run's newest checkpoint or else model.from.
 * `origin` gets a line that says which it was. */
mpd_status mpd_evaluate(const mpd_config *config, const char *path, mpd_comm *comm,
                        const mpd_notices *notices, mpd_validation *result, mpd_path *origin,
                        mpd_error *error);

#endif
