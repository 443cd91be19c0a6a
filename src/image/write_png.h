/* Writing PNG files. */
#ifndef MPD_IMAGE_WRITE_PNG_H
#define MPD_IMAGE_WRITE_PNG_H

#include "kernels/error.h"

#include <stdint.h>

/* `pixels` is [height, width, channels], with 1 channel for grey or 3 for RGB. Afterwards `path` holds its
 * old content or the new, also across a crash. */
mpd_status mpd_png_write(const char *path, const uint8_t *pixels, int64_t height, int64_t width, int channels,
                         mpd_error *error);

#endif
