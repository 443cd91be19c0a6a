/* Reading FlatBuffers, in which Arrow writes its metadata. A table or a vector is known by its position, and
 * 0 stands for one that is absent. Whatever lies outside the buffer reads as zero, and sets `is_damaged`. */
#ifndef MPD_FLATBUFFER_H
#define MPD_FLATBUFFER_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const uint8_t *data;
    int64_t bytes;
    bool is_damaged;
} mpd_flatbuffer;

typedef struct {
    int64_t at, count; /* `at` is its first element */
} mpd_flat_vector;

/* A signed integer of so many bytes. */
int64_t mpd_flat_at(mpd_flatbuffer *from, int64_t at, int bytes);

/* The table that the offset at this position leads to. The root's offset is at 0. */
int64_t mpd_flat_follow(mpd_flatbuffer *from, int64_t at);

/* A table's members, by their number in its declaration. A string is a vector of bytes. */
int64_t mpd_flat_integer(mpd_flatbuffer *from, int64_t table, int member, int bytes, int64_t fallback);
int64_t mpd_flat_table(mpd_flatbuffer *from, int64_t table, int member);
mpd_flat_vector mpd_flat_list(mpd_flatbuffer *from, int64_t table, int member, int element_bytes);

#endif
