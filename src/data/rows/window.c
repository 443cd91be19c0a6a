#include "src/data/rows/window.h"

#include "kernels/scalar.h"

#include <stdlib.h>

enum { READ_AHEAD_BYTES = 16 << 10 };

mpd_status mpd_buffer_reserve(mpd_binary_file *file, mpd_buffer *buffer, int64_t bytes, mpd_error *error) {
    if (buffer->data && bytes <= buffer->capacity)
        return MPD_OK;
    if (bytes > MPD_BLOCK_LIMIT_BYTES || file->held_bytes + bytes - buffer->capacity > MPD_HELD_LIMIT_BYTES)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s has pages or batches over the limit of %d MiB each and %d MiB at once; write it "
                        "in smaller row groups",
                        file->path, MPD_BLOCK_LIMIT_BYTES >> 20, MPD_HELD_LIMIT_BYTES >> 20);
    uint8_t *grown = realloc(buffer->data, (size_t)bytes + 1);
    if (!grown)
        return MPD_OUT_OF_MEMORY(error);
    file->held_bytes += bytes - buffer->capacity;
    *buffer = (mpd_buffer){grown, bytes};
    return MPD_OK;
}

void mpd_buffer_free(mpd_binary_file *file, mpd_buffer *buffer) {
    file->held_bytes -= buffer->capacity;
    free(buffer->data);
    *buffer = (mpd_buffer){0};
}

static bool lies_within(int64_t offset, int64_t bytes, int64_t total) {
    return offset >= 0 && bytes >= 0 && offset <= total && bytes <= total - offset;
}

mpd_status mpd_file_window_place(mpd_binary_file *file, mpd_file_window *window, int64_t begin, int64_t bytes,
                                 mpd_error *error) {
    if (!lies_within(begin, bytes, file->bytes))
        return MPD_DAMAGED(file, "an offset", error);
    *window = (mpd_file_window){begin, bytes, .buffer = window->buffer};
    return MPD_OK;
}

mpd_status mpd_file_window_get(mpd_binary_file *file, mpd_file_window *window, int64_t offset, int64_t bytes,
                               const uint8_t **data, mpd_error *error) {
    if (!lies_within(offset, bytes, window->bytes))
        return MPD_DAMAGED(file, "an offset", error);
    if (!window->buffer.data || !lies_within(offset - window->first, bytes, window->held)) {
        const int64_t wanted = mpd_min(mpd_max(bytes, READ_AHEAD_BYTES), window->bytes - offset);
        window->held = 0;
        MPD_TRY(mpd_buffer_reserve(file, &window->buffer, wanted, error));
        MPD_TRY(mpd_file_read_at(file->descriptor, file->path, window->begin + offset, window->buffer.data,
                                 wanted, error));
        window->first = offset;
        window->held = wanted;
    }
    *data = window->buffer.data + (offset - window->first);
    return MPD_OK;
}
