/* TIFF starts with II or MM for the byte order, 42, and the offset of a directory. That is a count, and
 * entries of 12 bytes: tag (2), type (2), count (4), value (4). */
#include "src/image/exif.h"

#include <string.h>

enum { HEADER_BYTES = 8, ENTRY_BYTES = 12, ORIENTATION_TAG = 0x112, LONG_TYPE = 4 };

static int64_t field(const unsigned char *tiff, int64_t offset, int bytes) {
    int64_t value = 0;
    for (int i = 0; i < bytes; i++)
        value = value << 8 | tiff[offset + (tiff[0] == 'M' ? i : bytes - 1 - i)];
    return value;
}

int mpd_exif_orientation(const unsigned char *tiff, int64_t bytes) {
    if (bytes < HEADER_BYTES || (memcmp(tiff, "II*\0", 4) != 0 && memcmp(tiff, "MM\0*", 4) != 0))
        return MPD_UPRIGHT;
    int64_t entry = field(tiff, 4, 4) + 2;
    for (int64_t left = entry <= bytes ? field(tiff, entry - 2, 2) : 0;
         left > 0 && entry + ENTRY_BYTES <= bytes; left--, entry += ENTRY_BYTES) {
        if (field(tiff, entry, 2) != ORIENTATION_TAG)
            continue;
        const int64_t value = field(tiff, entry + 8, field(tiff, entry + 2, 2) == LONG_TYPE ? 4 : 2);
        return value >= 1 && value <= 8 ? (int)value : MPD_UPRIGHT;
    }
    return MPD_UPRIGHT;
}

bool mpd_transposes(int orientation) {
    return orientation >= 5;
}

mpd_image_size mpd_oriented_size(mpd_image_size size, int orientation) {
    return mpd_transposes(orientation) ? (mpd_image_size){size.width, size.height, size.channels} : size;
}

bool mpd_reverses_rows(int orientation) {
    return orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
}

bool mpd_reverses_columns(int orientation) {
    return orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
}

void mpd_orient(const float *stored, int orientation, mpd_image_size size, float *upright) {
    const mpd_image_size from = mpd_oriented_size(size, orientation);
    for (int64_t y = 0; y < size.height; y++)
        for (int64_t x = 0; x < size.width; x++) {
            int64_t row = mpd_transposes(orientation) ? x : y, column = mpd_transposes(orientation) ? y : x;
            row = mpd_reverses_rows(orientation) ? from.height - 1 - row : row;
            column = mpd_reverses_columns(orientation) ? from.width - 1 - column : column;
            for (int64_t channel = 0; channel < size.channels; channel++)
                *upright++ = stored[(row * from.width + column) * size.channels + channel];
        }
}
