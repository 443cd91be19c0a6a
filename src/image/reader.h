/* An image's file, read a block at a time. */
#ifndef MPD_IMAGE_READER_H
#define MPD_IMAGE_READER_H

#include "kernels/error.h"

#include <stdint.h>

enum { MPD_IMAGE_BLOCK_BYTES = 64 << 10 };

/* An open file, and the block of it that was read last. */
typedef struct {
    const char *path;
    int descriptor;
    int64_t bytes;
    uint64_t stamp;
    int64_t block_limit, block_offset, block_bytes;
    unsigned char block[MPD_IMAGE_BLOCK_BYTES];
} mpd_image_reader;

/* Borrows the path, and reads the first block. Blocks have at most `block_limit` bytes, which is at most
 * MPD_IMAGE_BLOCK_BYTES. Close it whether or not this succeeds. */
mpd_status mpd_image_reader_open(const char *path, int64_t block_limit, mpd_image_reader *source,
                                 mpd_error *error);
void mpd_image_reader_close(const mpd_image_reader *source);

/* Points to at least one byte at `offset`, valid until the next call. Fails at the end of the file. */
mpd_status mpd_image_reader_view(mpd_image_reader *source, int64_t offset, const unsigned char **view,
                                 int64_t *bytes, mpd_error *error);
mpd_status mpd_image_reader_copy(mpd_image_reader *source, int64_t offset, void *to, int64_t bytes,
                                 mpd_error *error);

#endif
