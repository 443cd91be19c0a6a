#include "src/image/write_png.h"

#include "src/base/files.h"
#include "src/image/image.h"

#include <png.h>
#include <stdlib.h>

mpd_status mpd_png_write(const char *path, const uint8_t *pixels, int64_t height, int64_t width, int channels,
                         mpd_error *error) {
    const mpd_image_size size = {height, width, channels};
    if (channels != 1 && channels != 3)
        return MPD_FAIL(error, MPD_BAD_INPUT, "cannot write %s: a picture has 1 or 3 channels, not %d", path,
                        channels);
    MPD_TRY(mpd_image_check_size(path, size, error));
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = (png_uint_32)width,
                       .height = (png_uint_32)height,
                       .format = channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB};
    png_alloc_size_t bytes = PNG_IMAGE_PNG_SIZE_MAX(image);
    void *content = malloc(bytes);
    if (!content)
        return MPD_OUT_OF_MEMORY(error);
    const mpd_status status = png_image_write_to_memory(&image, content, &bytes, 0, pixels, 0, NULL)
                                  ? mpd_file_replace(path, content, (int64_t)bytes, error)
                                  : MPD_FAIL(error, MPD_FAILED, "cannot write %s: %s", path, image.message);
    free(content);
    return status;
}
