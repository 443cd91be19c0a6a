/* Cameras store pixels as the sensor lay, and say in an EXIF tag, from 1 to 8, how to turn them upright. */
#ifndef MPD_IMAGE_EXIF_H
#define MPD_IMAGE_EXIF_H

#include "src/image/image.h"

enum { MPD_UPRIGHT = 1 };

/* From EXIF's TIFF structure. As in viewers, a missing or damaged tag means upright. */
int mpd_exif_orientation(const unsigned char *tiff, int64_t bytes);

/* From stored to upright, or back. */
mpd_image_size mpd_oriented_size(mpd_image_size size, int orientation);

/* Whether turning upright makes rows of the stored columns, and whether it reverses the order of either. */
bool mpd_transposes(int orientation);
bool mpd_reverses_rows(int orientation);
bool mpd_reverses_columns(int orientation);

/* `size` is the upright one. The two do not overlap. */
void mpd_orient(const float *stored, int orientation, mpd_image_size size, float *upright);

#endif
