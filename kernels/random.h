/* Counter-based random numbers: a value depends on a key and a global index, never on a rank or a thread.
 * Saved runs rely on these exact functions for their sample order and dropout. */
#ifndef MPD_RANDOM_H
#define MPD_RANDOM_H

#include "kernels/scalar.h"

#include <math.h>

typedef enum {
    MPD_RANDOM_WEIGHTS = 1,
    MPD_RANDOM_ORDER = 2,
    MPD_RANDOM_DROPOUT = 3,
    MPD_RANDOM_DATA = 4,
    MPD_RANDOM_SAMPLING = 5,
    MPD_RANDOM_NOISE = 6,
    MPD_RANDOM_AUGMENTATION = 7,
    MPD_RANDOM_HOLD_OUT = 8,
} mpd_random_purpose;

/* SplitMix64's output number `index` from the state `key`. The result serves as a key in turn. */
MPD_INLINE uint64_t mpd_random(uint64_t key, uint64_t index) {
    uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15ULL;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ULL;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebULL;
    return bits ^ bits >> 31;
}

MPD_INLINE uint64_t mpd_random_key(uint64_t seed, mpd_random_purpose purpose) {
    return mpd_random(mpd_random(0, seed), (uint64_t)purpose);
}

/* In [0, 1). */
MPD_INLINE double mpd_random_uniform(uint64_t key, uint64_t index) {
    return (double)(mpd_random(key, index) >> 11) * 0x1p-53;
}

/* Standard normal, by Box and Muller. */
MPD_INLINE float mpd_random_normal(uint64_t key, uint64_t index) {
    const uint64_t bits = mpd_random(key, index);
    const float radius = sqrtf(-2.0F * logf((float)((bits >> 40) + 1) * 0x1p-24F));
    return radius * cosf((float)(bits & 0xffffffU) * (6.2831853F * 0x1p-24F));
}

/* Kept elements are multiplied by 1 / (1 - probability), dropped ones by 0, so NaN and inf still show. */
typedef struct {
    float probability;    /* in [0, 1); 0 turns it off */
    uint64_t key;         /* one for each place in the model */
    int64_t first_sample; /* the data position of the kernel's sample 0 */
} mpd_dropout;

/* The key of one row's mask. `head` is 0 outside attention; there, `position` is the query's. */
MPD_INLINE uint64_t mpd_dropout_row(mpd_dropout dropout, int64_t sample, int64_t head, int64_t position) {
    const uint64_t sample_key = mpd_random(dropout.key, (uint64_t)(dropout.first_sample + sample));
    return mpd_random(sample_key, (uint64_t)head << 32 | (uint64_t)position);
}

/* 32-bit operations only, so that it vectorises. An element is kept if this is at least the threshold. */
MPD_INLINE uint32_t mpd_dropout_bits(uint64_t row_key, uint32_t column) {
    uint32_t bits = (uint32_t)row_key + column * 0x9e3779b9U;
    bits = (bits ^ bits >> 16) * 0x85ebca6bU + (uint32_t)(row_key >> 32);
    bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
    return bits ^ bits >> 16;
}

MPD_INLINE uint32_t mpd_dropout_threshold(mpd_dropout dropout) {
    return (uint32_t)(dropout.probability * 0x1p32F);
}

#endif
