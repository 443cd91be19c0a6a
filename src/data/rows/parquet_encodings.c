#include "src/data/rows/parquet_encodings.h"

#include "kernels/scalar.h"
#include "src/data/rows/window.h"

const uint8_t *mpd_span_take(mpd_span *span, int64_t bytes) {
    if (!span->at || bytes < 0 || bytes > span->end - span->at)
        return NULL;
    span->at += bytes;
    return span->at - bytes;
}

bool mpd_span_take_counted(mpd_span *span, mpd_span *taken) {
    const uint8_t *length = mpd_span_take(span, 4);
    const uint8_t *data = length ? mpd_span_take(span, mpd_signed_at(length, 4)) : NULL;
    *taken = (mpd_span){data, span->at};
    return data != NULL;
}

static bool take_varint(mpd_span *span, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && span->at != span->end; shift += 7) {
        *value |= (uint64_t)(*span->at & 127) << shift;
        if (*span->at++ < 128)
            return true;
    }
    return false;
}

static bool take_count(mpd_span *span, int64_t *count) {
    uint64_t value;
    const bool is_sound = take_varint(span, &value) && value <= UINT32_MAX;
    *count = is_sound ? (int64_t)value : 0;
    return is_sound;
}

static bool take_zigzag(mpd_span *span, uint64_t *value) {
    const bool is_sound = take_varint(span, value);
    *value = *value >> 1 ^ -(*value & 1);
    return is_sound;
}

static uint64_t take_bits(const uint8_t *packed, int64_t *bit, int width) {
    uint64_t value = 0;
    for (int done = 0; done < width;) {
        const int shift = (int)(*bit % 8), some = (int)mpd_min(8 - shift, width - done);
        value |= (uint64_t)(packed[*bit / 8] >> shift & ((1 << some) - 1)) << done;
        done += some;
        *bit += some;
    }
    return value;
}

static bool start_run(mpd_runs *runs) {
    int64_t header;
    if (!take_count(&runs->rest, &header))
        return false;
    runs->packed = NULL;
    runs->left = header / 2;
    if (header % 2 == 0) {
        const uint8_t *value = mpd_span_take(&runs->rest, (runs->width + 7) / 8);
        runs->value = value ? (uint32_t)mpd_unsigned_at(value, (runs->width + 7) / 8) : 0;
        return value != NULL;
    }
    /* Some writers leave off the padding of the last group of eight. */
    const int64_t bytes = mpd_min(runs->left * runs->width, runs->rest.end - runs->rest.at);
    runs->left = runs->width ? 8 * bytes / runs->width : 8 * runs->left;
    runs->packed = mpd_span_take(&runs->rest, bytes);
    runs->bit = 0;
    return true;
}

bool mpd_runs_next(mpd_runs *runs, uint32_t *value) {
    while (runs->left == 0)
        if (!start_run(runs))
            return false;
    runs->left--;
    *value = runs->packed ? (uint32_t)take_bits(runs->packed, &runs->bit, runs->width) : runs->value;
    return true;
}

static bool start_miniblock(mpd_deltas *deltas) {
    if (deltas->widths.at == deltas->widths.end) {
        const uint8_t *widths = take_zigzag(&deltas->rest, &deltas->least)
                                    ? mpd_span_take(&deltas->rest, deltas->miniblocks)
                                    : NULL;
        if (!widths)
            return false;
        deltas->widths = (mpd_span){widths, deltas->rest.at};
    }
    deltas->width = *deltas->widths.at++;
    deltas->left_in_miniblock = mpd_min(deltas->miniblock_values, deltas->left);
    deltas->bit = 0;
    const int64_t bytes =
        mpd_min(deltas->miniblock_values * deltas->width / 8, deltas->rest.end - deltas->rest.at);
    deltas->packed = mpd_span_take(&deltas->rest, bytes);
    return deltas->width <= 64 && deltas->left_in_miniblock * deltas->width <= 8 * bytes;
}

bool mpd_deltas_open(mpd_span *from, mpd_deltas *deltas) {
    int64_t block_values;
    *deltas = (mpd_deltas){.rest = *from};
    if (!take_count(&deltas->rest, &block_values) || !take_count(&deltas->rest, &deltas->miniblocks) ||
        !take_count(&deltas->rest, &deltas->left) || !take_zigzag(&deltas->rest, &deltas->value) ||
        deltas->miniblocks == 0 || block_values < deltas->miniblocks)
        return false;
    deltas->miniblock_values = block_values / deltas->miniblocks;
    mpd_deltas ahead = *deltas;
    for (ahead.left--; ahead.left > 0; ahead.left -= ahead.left_in_miniblock)
        if (!start_miniblock(&ahead))
            return false;
    *from = ahead.rest;
    return true;
}

bool mpd_deltas_next(mpd_deltas *deltas, uint64_t *value) {
    if (deltas->left == 0)
        return false;
    if (deltas->has_started) {
        if (deltas->left_in_miniblock == 0 && !start_miniblock(deltas))
            return false;
        deltas->left_in_miniblock--;
        deltas->value += deltas->least + take_bits(deltas->packed, &deltas->bit, deltas->width);
    }
    deltas->has_started = true;
    deltas->left--;
    *value = deltas->value;
    return true;
}
