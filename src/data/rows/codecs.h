/* Decompressing a block whose size is known. */
#ifndef MPD_CODECS_H
#define MPD_CODECS_H

#include "src/data/rows/window.h"

typedef enum {
    MPD_CODEC_NONE,
    MPD_CODEC_SNAPPY,
    MPD_CODEC_GZIP,
    MPD_CODEC_ZSTD,
    MPD_CODEC_LZ4_FRAME,
    MPD_CODEC_LZ4_BLOCK
} mpd_codec;

/* Fills the start of `to`. A block that does not come to exactly `bytes` is damaged. */
mpd_status mpd_codec_expand(mpd_binary_file *file, mpd_codec codec, const uint8_t *from, int64_t from_bytes,
                            uint8_t *to, int64_t bytes, mpd_error *error);

#endif
