/* A range of a binary file, of which only the part that was last asked for is in memory. */
#ifndef MPD_WINDOW_H
#define MPD_WINDOW_H

#include "src/base/data_file.h"

/* The most that one window or buffer holds, and that all those of a file hold together. */
enum { MPD_BLOCK_LIMIT_BYTES = 256 << 20, MPD_HELD_LIMIT_BYTES = 1 << 30 };

typedef struct {
    const char *path, *format; /* "Parquet" */
    int descriptor;
    int64_t bytes, held_bytes;
    const struct mpd_snappy_module *snappy; /* once it is loaded */
} mpd_binary_file;

/* Always MPD_BAD_INPUT. `what` is the part that is wrong: "a page's header". */
#define MPD_DAMAGED(file, what, error)                                                                       \
    MPD_FAIL(error, MPD_BAD_INPUT, "%s is a damaged or cut-off %s file: %s is not valid", (file)->path,      \
             (file)->format, what)

/* Starts as {0}. */
typedef struct {
    uint8_t *data;
    int64_t capacity;
} mpd_buffer;

/* Makes room for so many bytes, within the limits above, and keeps what is there. */
mpd_status mpd_buffer_reserve(mpd_binary_file *file, mpd_buffer *buffer, int64_t bytes, mpd_error *error);
void mpd_buffer_free(mpd_binary_file *file, mpd_buffer *buffer);

/* Starts as {0}. Its owner frees the buffer. */
typedef struct {
    int64_t begin, bytes; /* the range */
    int64_t first, held;  /* the part of it that is in the buffer */
    mpd_buffer buffer;
} mpd_file_window;

/* Both refuse a range that lies outside what holds it. `*data` lasts until the window is used again. */
mpd_status mpd_file_window_place(mpd_binary_file *file, mpd_file_window *window, int64_t begin, int64_t bytes,
                                 mpd_error *error);
mpd_status mpd_file_window_get(mpd_binary_file *file, mpd_file_window *window, int64_t offset, int64_t bytes,
                               const uint8_t **data, mpd_error *error);

/* A little-endian integer of up to 8 bytes. */
static inline uint64_t mpd_unsigned_at(const uint8_t *data, int64_t bytes) {
    uint64_t value = 0;
    while (bytes-- > 0)
        value = value << 8 | data[bytes];
    return value;
}

static inline int64_t mpd_signed_at(const uint8_t *data, int64_t bytes) {
    const uint64_t sign = (uint64_t)1 << (8 * bytes - 1);
    return (int64_t)((mpd_unsigned_at(data, bytes) ^ sign) - sign);
}

#endif
