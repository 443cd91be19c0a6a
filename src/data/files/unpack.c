#include "src/data/files/unpack.h"

#include "kernels/random.h"
#include "src/base/signals.h"
#include "src/base/wording.h"
#include "src/data/files/array_writer.h"
#include "src/data/files/decompress.h"
#include "src/data/files/format_idx.h"

enum { BLOCK_BYTES = 1 << 16, NOTICED_BYTES = 256 << 20 };

typedef struct {
    const mpd_file_info *file;
    mpd_comm *comm;
    mpd_decompressor stream;
    int bytes;
    unsigned char block[BLOCK_BYTES];
} unpacker;

static int64_t end_of(const mpd_array *array) {
    return array->offset + mpd_shape_count(&array->shape) * array->type.bytes;
}

static mpd_status read_header(unpacker *from, mpd_array *array, mpd_error *error) {
    const char *path = from->file->path;
    MPD_TRY(mpd_decompressor_open(from->file, &from->stream, error));
    MPD_TRY(mpd_decompressor_read(&from->stream, from->block, BLOCK_BYTES, &from->bytes, error));
    if (!mpd_idx_has_magic(from->block, from->bytes))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is compressed, but is not an IDX file; unpack it%s", path,
                        strstr(path, ".tar") || strstr(path, ".tgz") ? " with tar" : "");
    return mpd_idx_parse(path, from->block, from->bytes, array, error);
}

static mpd_status find_copy(const mpd_file_info *file, mpd_cache_file **cached, mpd_error *error) {
    mpd_chain chain = {0};
    uint64_t content = 0;
    mpd_status status =
        mpd_chain_add(&chain, &(mpd_array){file->path, 0, {'u', 1, false}, {1, {file->bytes}}}, error);
    if (status == MPD_OK)
        status = mpd_chain_hash(&chain, &content, error);
    mpd_chain_destroy(&chain);
    MPD_TRY(status);
    return mpd_cache_add(cached, mpd_random(content, file->modified), ".unpacked.npy", error);
}

static mpd_status copy_blocks(unpacker *from, const mpd_array *array, mpd_array_writer *writer,
                              mpd_error *error) {
    int64_t done = 0;
    while (from->bytes > 0) {
        done += from->bytes;
        if (done > end_of(array))
            return MPD_FAIL(error, MPD_BAD_INPUT, "%s is too long: it holds more than its header's shape %s",
                            array->path, mpd_phrase_shape(&array->shape).text);
        MPD_TRY(mpd_array_writer_put_all(writer, from->block, from->bytes, error));
        MPD_TRY(mpd_stop_check(error));
        MPD_TRY(mpd_decompressor_read(&from->stream, from->block, BLOCK_BYTES, &from->bytes, error));
        mpd_comm_keep_alive(from->comm);
    }
    MPD_TRY(mpd_array_check_length(array, done, error));
    return mpd_array_writer_finish(writer, error);
}

/* The copy is an array of the IDX file's bytes, its header included. */
static mpd_status write_copy(unpacker *from, const mpd_array *array, mpd_cache_file *copy, mpd_error *error) {
    mpd_array_writer writer = {0};
    mpd_status status =
        mpd_array_writer_open(copy->path.text, (mpd_element_type){'u', 1, false}, false, &writer, error);
    if (status == MPD_OK)
        status = copy_blocks(from, array, &writer, error);
    else
        mpd_error_prefix(error, "set MPDIST_CACHE to a folder in which to unpack %s: ", array->path);
    mpd_array_writer_close(&writer);
    return status == MPD_OK ? mpd_cache_seal(copy, from->comm, error) : status;
}

static mpd_status unpack(unpacker *from, const mpd_notices *notices, mpd_cache_file **cached,
                         mpd_array *array, mpd_error *error) {
    MPD_TRY(read_header(from, array, error));
    MPD_TRY(find_copy(from->file, cached, error));
    mpd_cache_file *copy = *cached;
    if (!mpd_cache_open(copy, from->comm, notices)) {
        if (end_of(array) >= NOTICED_BYTES)
            mpd_notice(notices, "unpacking %s: %s", array->path, mpd_phrase_bytes(end_of(array)).text);
        MPD_TRY(write_copy(from, array, copy, error));
    }
    array->path = copy->path.text;
    array->offset += copy->array.offset;
    return MPD_OK;
}

mpd_status mpd_idx_unpack(const mpd_file_info *file, mpd_comm *comm, const mpd_notices *notices,
                          mpd_cache_file **cached, mpd_array *array, mpd_error *error) {
    unpacker from = {.file = file, .comm = comm};
    const mpd_status status = unpack(&from, notices, cached, array, error);
    mpd_decompressor_close(&from.stream);
    return status;
}
