#include "src/data/files/stream.h"

#include "kernels/scalar.h"

#include <stdlib.h>

enum { BLOCK_BYTES = 1 << 16 };

static mpd_status append(mpd_text_stream *stream, char *block, size_t bytes, mpd_error *error) {
    if (stream->bytes > MPD_TEXT_LIMIT_BYTES)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s has a record or a word over the limit of %d MiB, from byte %lld", stream->path,
                        MPD_TEXT_LIMIT_BYTES >> 20, (long long)stream->dropped);
    if (stream->bytes + 2 * (int64_t)bytes >= stream->capacity) {
        const int64_t capacity = 2 * (stream->bytes + (int64_t)bytes) + 1;
        char *grown = realloc(stream->text, (size_t)capacity);
        if (!grown)
            return MPD_OUT_OF_MEMORY(error);
        stream->text = grown;
        stream->capacity = capacity;
    }
    MPD_TRY(mpd_text_decode(stream->path, stream->encoding, block, &bytes, stream->has_ended, stream->text,
                            &stream->bytes, error));
    memcpy(stream->partial, block, bytes);
    stream->partial_bytes = bytes;
    return MPD_OK;
}

mpd_status mpd_stream_open(const mpd_file_info *file, mpd_text_stream *stream, mpd_error *error) {
    *stream = (mpd_text_stream){.path = file->path};
    char block[BLOCK_BYTES];
    int bytes = 0, mark = 0;
    MPD_TRY(mpd_decompressor_open(file, &stream->file, error));
    MPD_TRY(mpd_decompressor_read(&stream->file, block, BLOCK_BYTES, &bytes, error));
    MPD_TRY(mpd_text_identify(file->path, (unsigned char *)block, mpd_min(bytes, MPD_HEAD_BYTES),
                              &stream->encoding, &mark, error));
    return append(stream, block + mark, (size_t)(bytes - mark), error);
}

void mpd_stream_close(mpd_text_stream *stream) {
    mpd_decompressor_close(&stream->file);
    free(stream->text);
    *stream = (mpd_text_stream){0};
}

mpd_status mpd_stream_read_more(mpd_text_stream *stream, mpd_error *error) {
    char block[sizeof stream->partial + BLOCK_BYTES];
    int bytes = 0;
    memcpy(block, stream->partial, stream->partial_bytes);
    MPD_TRY(mpd_decompressor_read(&stream->file, block + stream->partial_bytes, BLOCK_BYTES, &bytes, error));
    stream->has_ended = bytes == 0;
    return append(stream, block, stream->partial_bytes + (size_t)bytes, error);
}

void mpd_stream_drop(mpd_text_stream *stream, int64_t bytes) {
    stream->bytes -= bytes;
    stream->dropped += bytes;
    memmove(stream->text, stream->text + bytes, (size_t)stream->bytes);
}

double mpd_stream_progress(const mpd_text_stream *stream) {
    return (double)mpd_decompressor_offset(&stream->file) / (double)mpd_max(stream->file.file_bytes, 1);
}
