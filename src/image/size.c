/* Which sizes an image may have, and which channels it may be given. */
#include "kernels/scalar.h"
#include "src/image/image.h"

mpd_status mpd_image_check_size(const char *path, mpd_image_size size, mpd_error *error) {
    if (size.height < 1 || size.width < 1 || size.channels < 1)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s has an image without pixels", path);
    if (mpd_max(size.height, size.width) > MPD_IMAGE_MAX_SIDE ||
        size.height * size.width > MPD_IMAGE_MAX_PIXELS ||
        size.channels > MPD_IMAGE_MAX_VALUES / (size.height * size.width))
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s has an image %lld high and %lld wide, over the limit of %d a side, %d pixels or "
                        "%d values; scale it down",
                        path, (long long)size.height, (long long)size.width, MPD_IMAGE_MAX_SIDE,
                        MPD_IMAGE_MAX_PIXELS, MPD_IMAGE_MAX_VALUES);
    return MPD_OK;
}

bool mpd_image_channels_convert(int64_t from, int64_t to) {
    return from == to || (from == 1 && to == 3) || (from == 3 && to == 1);
}
