#include "src/base/quantize.h"

#include <string.h>

static const float levels[MPD_NF4_LEVELS] = MPD_NF4_TABLE;

/* The loops have no branches and a fixed length, so that the compiler turns them into vector code. */
static mpd_nf4_block quantize_block(const float *from, int64_t count) {
    float values[MPD_NF4_VALUES] = {0};
    uint32_t codes[MPD_NF4_VALUES] = {0}, largest = 0;
    memcpy(values, from, (size_t)mpd_min(count, MPD_NF4_VALUES) * sizeof *from);
    /* Without the sign, the bits are in the order of the magnitudes, with NaN above inf. */
    for (int i = 0; i < MPD_NF4_VALUES; i++) {
        const uint32_t magnitude = mpd_float_bits(values[i]) & 0x7fffffffU;
        largest = magnitude > largest ? magnitude : largest;
    }
    mpd_nf4_block block = {.scale = mpd_bits_float(largest)};
    const float divisor = largest ? block.scale : 1;
    for (int i = 0; i < MPD_NF4_VALUES; i++)
        values[i] /= divisor;
    for (int level = 1; level < MPD_NF4_LEVELS; level++) {
        const float border = (levels[level - 1] + levels[level]) / 2;
        for (int i = 0; i < MPD_NF4_VALUES; i++)
            codes[i] += values[i] > border;
    }
    for (int i = 0; i < MPD_NF4_VALUES; i++)
        block.codes[i / MPD_NF4_CODES_A_WORD] |= codes[i] << i % MPD_NF4_CODES_A_WORD * 4;
    return block;
}

void mpd_quantize(const float *values, int64_t count, void *blocks) {
    for (int64_t first = 0; first < count; first += MPD_NF4_VALUES) {
        const mpd_nf4_block block = quantize_block(values + first, count - first);
        memcpy((char *)blocks + mpd_nf4_bytes(first), &block, sizeof block);
    }
}

void mpd_round_to_nf4(float *values, int64_t count) {
    for (int64_t first = 0; first < count; first += MPD_NF4_VALUES) {
        const mpd_nf4_block block = quantize_block(values + first, count - first);
        for (int i = 0; i < mpd_min(count - first, MPD_NF4_VALUES); i++)
            values[first + i] = block.scale * levels[mpd_nf4_code(&block, i)];
    }
}
