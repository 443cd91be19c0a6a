/* A NumPy file or a .bin of tokens, then Megatron's .idx for it.
 * words: src/data/files/format_npy.c src/data/files/format_bin.c */
#include "src/data/files/array_writer.h"
#include "src/data/files/chain.h"
#include "src/data/files/formats.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_READ = 256 };

static const mpd_id_range any_id = {INT32_MAX, "token id", "the limit"};

static bool open_array(const char *path, mpd_array *array, mpd_chain *chain) {
    mpd_file_info file;
    mpd_file_kind kind = MPD_FILE_TEXT;
    FUZZ_CHECK(FUZZ_ACCEPTS(mpd_file_inspect(path, &file, &fuzz_error)));
    if (!FUZZ_ACCEPTS(mpd_file_classify(&file, &kind, &fuzz_error)) ||
        !FUZZ_ACCEPTS((kind == MPD_FILE_NPY ? mpd_npy_parse : mpd_bin_parse)(&file, array, &fuzz_error)))
        return false;
    FUZZ_CHECK(array->offset + mpd_shape_count(&array->shape) * array->type.bytes == file.bytes);
    return FUZZ_ACCEPTS(mpd_chain_add(chain, array, &fuzz_error));
}

static void check_written_again(const int32_t *ids, int64_t count, bool is_shard) {
    const mpd_path path = mpd_path_join(fuzz_folder(), is_shard ? "again.bin" : "again.npy");
    mpd_array_writer writer = {0};
    FUZZ_CHECK(FUZZ_ACCEPTS(mpd_array_writer_open(path.text, mpd_token_type(INT32_MAX, is_shard), is_shard,
                                                  &writer, &fuzz_error)));
    for (int64_t i = 0; i < count; i++)
        FUZZ_CHECK(FUZZ_ACCEPTS(mpd_array_writer_put(&writer, ids[i], &fuzz_error)));
    FUZZ_CHECK(FUZZ_ACCEPTS(mpd_array_writer_finish(&writer, &fuzz_error)));
    mpd_array_writer_close(&writer);

    mpd_array array;
    mpd_chain chain = {0};
    int32_t again[MOST_READ];
    FUZZ_CHECK(open_array(path.text, &array, &chain) && chain.count == count);
    FUZZ_CHECK(FUZZ_ACCEPTS(mpd_chain_read_ids(&chain, 0, count, &any_id, again, &fuzz_error)));
    FUZZ_CHECK(memcmp(ids, again, (size_t)count * sizeof *ids) == 0);
    mpd_chain_destroy(&chain);
}

void fuzz_one(fuzz_bytes input) {
    const mpd_path path = fuzz_file("data.bin", fuzz_next(&input));
    fuzz_next_file("data.idx", &input);
    mpd_array array;
    mpd_chain chain = {0};
    if (open_array(path.text, &array, &chain)) {
        const int64_t count = mpd_min(chain.count, MOST_READ), first = chain.count - count;
        float values[MOST_READ];
        int32_t ids[MOST_READ];
        FUZZ_CHECK(FUZZ_ACCEPTS(mpd_chain_hash(&chain, &(uint64_t){0}, &fuzz_error)));
        FUZZ_ACCEPTS(mpd_chain_read_floats(&chain, first, count, values, &fuzz_error));
        if (array.type.kind != 'f' &&
            FUZZ_ACCEPTS(mpd_chain_read_ids(&chain, first, count, &any_id, ids, &fuzz_error)))
            check_written_again(ids, count, count % 2);
    }
    mpd_chain_destroy(&chain);
}
