/* The loss scale. It moves on agreed facts alone, so every rank holds the same one. */
#ifndef MPD_SCALER_H
#define MPD_SCALER_H

#include "src/base/method.h"

typedef struct {
    double scale;
    int64_t clean_steps; /* in a row, since the scale last moved */
    int64_t stuck_skips; /* skips in a row that did not lower it */
} mpd_scaler;

/* Never MPD_SCALE_AUTO. */
mpd_scale_mode mpd_scaler_mode(const mpd_precision_options *options);

mpd_scaler mpd_scaler_start(const mpd_precision_options *options);

/* The scaler after one step. A step may be `skipped` without an `overflow`. */
mpd_scaler mpd_scaler_next(mpd_scaler scaler, const mpd_precision_options *options, bool overflow,
                           bool skipped);

/* A further factor for backward alone. The mean over a large batch would underflow the logit gradients, and
 * the scale cannot rise to meet that, because the wire must hold the summed weight gradients. */
double mpd_scaler_lift(const mpd_precision_options *options, int64_t targets);

#endif
