#include "src/image/reader.h"

#include "kernels/scalar.h"
#include "src/base/data_file.h"

#include <sys/stat.h>
#include <unistd.h>

mpd_status mpd_image_reader_open(const char *path, int64_t block_limit, mpd_image_reader *source,
                                 mpd_error *error) {
    source->path = path;
    source->block_limit = block_limit;
    source->bytes = source->block_offset = source->block_bytes = 0;
    MPD_TRY(mpd_file_open(path, &source->descriptor, error));
    struct stat info;
    if (fstat(source->descriptor, &info) != 0 || !S_ISREG(info.st_mode))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is a pipe or a device; save its content to a file", path);
    source->bytes = info.st_size;
    source->stamp = mpd_file_stamp(&info);
    unsigned char first;
    return mpd_image_reader_copy(source, 0, &first, mpd_min(source->bytes, 1), error);
}

void mpd_image_reader_close(const mpd_image_reader *source) {
    if (source->descriptor >= 0)
        close(source->descriptor);
}

mpd_status mpd_image_reader_view(mpd_image_reader *source, int64_t offset, const unsigned char **view,
                                 int64_t *bytes, mpd_error *error) {
    if (offset >= source->bytes)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is cut off: it ends at byte %lld, inside the image",
                        source->path, (long long)source->bytes);
    if (offset < source->block_offset || offset >= source->block_offset + source->block_bytes) {
        const int64_t some = mpd_min(source->bytes - offset, source->block_limit);
        source->block_bytes = 0;
        MPD_TRY(mpd_file_read_at(source->descriptor, source->path, offset, source->block, some, error));
        source->block_offset = offset;
        source->block_bytes = some;
    }
    *view = source->block + (offset - source->block_offset);
    *bytes = source->block_offset + source->block_bytes - offset;
    return MPD_OK;
}

mpd_status mpd_image_reader_copy(mpd_image_reader *source, int64_t offset, void *to, int64_t bytes,
                                 mpd_error *error) {
    for (int64_t done = 0, some = 0; done < bytes; done += some) {
        const unsigned char *view = NULL;
        MPD_TRY(mpd_image_reader_view(source, offset + done, &view, &some, error));
        some = mpd_min(some, bytes - done);
        memcpy((char *)to + done, view, (size_t)some);
    }
    return MPD_OK;
}
