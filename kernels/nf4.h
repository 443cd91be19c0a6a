/* 4-bit NormalFloat, from "QLoRA" (arXiv 2305.14314). A tensor is cut into blocks. Each keeps its largest
 * magnitude, and for each value the nearest of 16 levels between -1 and 1, which are quantiles of the normal
 * distribution. The scale lies with its codes, so any range of bytes can be sharded and gathered. */
#ifndef MPD_NF4_H
#define MPD_NF4_H

#include "kernels/scalar.h"

enum { MPD_NF4_VALUES = 64, MPD_NF4_LEVELS = 16, MPD_NF4_CODES_A_WORD = 8 };

typedef struct {
    float scale;
    uint32_t codes[MPD_NF4_VALUES / MPD_NF4_CODES_A_WORD]; /* the first value in the lowest bits */
} mpd_nf4_block;

/* An initializer, since host and device code each need an array of their own. */
#define MPD_NF4_TABLE                                                                                        \
    {                                                                                                        \
        -1.0F, -0.6961928010F, -0.5250730515F, -0.3949174881F, -0.2844413817F, -0.1847734302F,               \
            -0.0910500363F, 0.0F, 0.0795802996F, 0.1609302014F, 0.2461123019F, 0.3379152417F, 0.4407098293F, \
            0.5626170039F, 0.7229568362F, 1.0F                                                               \
    }

MPD_INLINE int64_t mpd_nf4_bytes(int64_t count) {
    return mpd_ceil_div(count, MPD_NF4_VALUES) * (int64_t)sizeof(mpd_nf4_block);
}

/* The code of value `index` in the lowest bits, and above it the rest of its word. */
MPD_INLINE uint32_t mpd_nf4_codes_from(const mpd_nf4_block *block, int index) {
    return block->codes[index / MPD_NF4_CODES_A_WORD] >> index % MPD_NF4_CODES_A_WORD * 4;
}

MPD_INLINE uint32_t mpd_nf4_code(const mpd_nf4_block *block, int index) {
    return mpd_nf4_codes_from(block, index) & 15U;
}

#endif
