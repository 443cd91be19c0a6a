/* Parquet's encodings of integers, decoded one value at a time. */
#ifndef MPD_PARQUET_ENCODINGS_H
#define MPD_PARQUET_ENCODINGS_H

#include <stdbool.h>
#include <stdint.h>

/* What is left of a page. Every call below returns false, or NULL, if that is too little or makes no sense.
 */
typedef struct {
    const uint8_t *at, *end;
} mpd_span;

const uint8_t *mpd_span_take(mpd_span *span, int64_t bytes);

/* Takes a length of 4 bytes, and then that many. */
bool mpd_span_take_counted(mpd_span *span, mpd_span *taken);

/* Runs of one value, and runs of packed bits. Starts as {rest, width}, with a width of at most 32 bits. */
typedef struct {
    mpd_span rest;
    int width;
    int64_t left;          /* in this run */
    const uint8_t *packed; /* NULL in a run of one value */
    int64_t bit;
    uint32_t value;
} mpd_runs;

bool mpd_runs_next(mpd_runs *runs, uint32_t *value);

/* DELTA_BINARY_PACKED: blocks of differences, each cut into miniblocks with a width of their own. */
typedef struct {
    mpd_span rest;
    int64_t miniblocks, miniblock_values; /* the shape of a block */
    int64_t left, left_in_miniblock;      /* values */
    mpd_span widths;                      /* of the block's miniblocks that are yet to come */
    const uint8_t *packed;
    int64_t bit;
    int width;
    bool has_started;
    uint64_t value, least;
} mpd_deltas;

/* Takes all of their bytes off `from`. */
bool mpd_deltas_open(mpd_span *from, mpd_deltas *deltas);
bool mpd_deltas_next(mpd_deltas *deltas, uint64_t *value);

#endif
