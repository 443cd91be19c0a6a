#define ZLIB_CONST
#include "src/data/rows/codecs.h"

#include "kernels/module.h"
#include "src/data/rows/snappy/module.h"

#include <lz4.h>
#include <lz4frame.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

/* Each codec returns the bytes that it wrote, or one of these. */
enum { DAMAGED = -1, NO_MEMORY = -2 };

static int64_t copy(const uint8_t *from, size_t from_bytes, uint8_t *to, size_t room) {
    if (from_bytes > room)
        return DAMAGED;
    memcpy(to, from, from_bytes);
    return (int64_t)from_bytes;
}

static int64_t expand_snappy(const mpd_snappy_module *snappy, const uint8_t *from, size_t from_bytes,
                             uint8_t *to, size_t room) {
    return snappy->uncompress((const char *)from, from_bytes, (char *)to, &room) == SNAPPY_OK ? (int64_t)room
                                                                                              : DAMAGED;
}

/* A page may be several gzip members, end to end. */
static int64_t expand_gzip(const uint8_t *from, size_t from_bytes, uint8_t *to, size_t room) {
    z_stream stream = {.next_in = from, .avail_in = (uInt)from_bytes, .avail_out = (uInt)room};
    stream.next_out = to;
    int code = inflateInit2(&stream, MAX_WBITS + 32);
    while (code == Z_OK && (code = inflate(&stream, Z_FINISH)) == Z_STREAM_END && stream.avail_in > 0)
        code = inflateReset(&stream);
    inflateEnd(&stream);
    if (code == Z_STREAM_END)
        return stream.next_out - to;
    return code == Z_MEM_ERROR ? NO_MEMORY : DAMAGED;
}

static int64_t expand_zstd(const uint8_t *from, size_t from_bytes, uint8_t *to, size_t room) {
    const size_t result = ZSTD_decompress(to, room, from, from_bytes);
    if (!ZSTD_isError(result))
        return (int64_t)result;
    return ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation ? NO_MEMORY : DAMAGED;
}

static int64_t expand_lz4_frame(const uint8_t *from, size_t from_bytes, uint8_t *to, size_t room) {
    LZ4F_dctx *context = NULL;
    if (LZ4F_isError(LZ4F_createDecompressionContext(&context, LZ4F_VERSION)))
        return NO_MEMORY;
    const size_t result = LZ4F_decompress(context, to, &room, from, &from_bytes, NULL);
    LZ4F_freeDecompressionContext(context);
    if (result == 0) /* the frame has ended */
        return (int64_t)room;
    /* The shared library gives an error's name, but not its code. */
    return strcmp(LZ4F_getErrorName(result), "ERROR_allocation_failed") == 0 ? NO_MEMORY : DAMAGED;
}

static int64_t expand_lz4_block(const uint8_t *from, size_t from_bytes, uint8_t *to, size_t room) {
    const int written = LZ4_decompress_safe((const char *)from, (char *)to, (int)from_bytes, (int)room);
    return written >= 0 ? written : DAMAGED;
}

static int64_t expand(const mpd_binary_file *file, mpd_codec codec, const uint8_t *from, size_t from_bytes,
                      uint8_t *to, size_t room) {
    switch (codec) {
    case MPD_CODEC_NONE:
        return copy(from, from_bytes, to, room);
    case MPD_CODEC_SNAPPY:
        return expand_snappy(file->snappy, from, from_bytes, to, room);
    case MPD_CODEC_GZIP:
        return expand_gzip(from, from_bytes, to, room);
    case MPD_CODEC_ZSTD:
        return expand_zstd(from, from_bytes, to, room);
    case MPD_CODEC_LZ4_FRAME:
        return expand_lz4_frame(from, from_bytes, to, room);
    case MPD_CODEC_LZ4_BLOCK:
        return expand_lz4_block(from, from_bytes, to, room);
    }
    return DAMAGED;
}

mpd_status mpd_codec_expand(mpd_binary_file *file, mpd_codec codec, const uint8_t *from, int64_t from_bytes,
                            uint8_t *to, int64_t bytes, mpd_error *error) {
    if (codec == MPD_CODEC_SNAPPY && !file->snappy) {
        const void *calls = NULL;
        MPD_TRY(mpd_module_find_own("snappy", "mpd_snappy_calls", &calls, error));
        file->snappy = calls;
    }
    const int64_t written = bytes == 0 ? 0 : expand(file, codec, from, (size_t)from_bytes, to, (size_t)bytes);
    if (written == NO_MEMORY)
        return MPD_OUT_OF_MEMORY(error);
    return written == bytes ? MPD_OK : MPD_DAMAGED(file, "compressed data", error);
}
