/* Rounding weights to nf4, in host memory. `values` start at a block's start. */
#ifndef MPD_QUANTIZE_H
#define MPD_QUANTIZE_H

#include "kernels/nf4.h"

/* `blocks` may be `values`. A block with an inf or a NaN gets a scale that is not finite. */
void mpd_quantize(const float *values, int64_t count, void *blocks);

/* Replaces each value by what its code stands for. */
void mpd_round_to_nf4(float *values, int64_t count);

#endif
