/* The decoder of each format, as image_file.c calls it. */
#ifndef MPD_IMAGE_DECODER_H
#define MPD_IMAGE_DECODER_H

#include "src/image/image.h"
#include "src/image/reader.h"

enum { MPD_JPEG_MAX_SCANS = 256 };

typedef struct {
    /* Given. The decoder may give fewer pixels or channels than it has, as far as `wanted` allows. */
    bool header_only;
    mpd_image_size wanted; /* upright */
    /* Found. The caller frees image.values, after a failure too. */
    mpd_image image; /* of the header, the size and the orientation, unless a PNG's EXIF follows its pixels */
    bool is_untidy;
} mpd_decoding;

mpd_status mpd_png_decode(mpd_image_reader *source, mpd_decoding *decoding, mpd_error *error);
mpd_status mpd_jpeg_decode(mpd_image_reader *source, mpd_decoding *decoding, mpd_error *error);
mpd_status mpd_webp_decode(mpd_image_reader *source, mpd_decoding *decoding, mpd_error *error);

/* In place: puts pixels of `channels` bytes and an alpha on white, which leaves `channels` bytes of each. */
static inline void mpd_flatten_alpha(uint8_t *values, int64_t pixels, int64_t channels) {
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        const uint8_t *from = values + pixel * (channels + 1);
        const int alpha = from[channels];
        for (int64_t channel = 0; channel < channels; channel++)
            values[pixel * channels + channel] =
                (uint8_t)(UINT8_MAX - ((UINT8_MAX - from[channel]) * alpha + UINT8_MAX / 2) / UINT8_MAX);
    }
}

#endif
