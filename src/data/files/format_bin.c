#include "src/base/files.h"
#include "src/data/files/formats.h"

#include <stdlib.h>
#include <unistd.h>

static void set_tokens(mpd_array *array, char kind, int bytes, int64_t count) {
    array->type = (mpd_element_type){.kind = kind, .bytes = bytes};
    array->shape = (mpd_shape){1, {count}};
}

/* What an llm.c file with this magic number holds, if not tokens. */
static const char *other_llmc_content(int64_t magic) {
    switch (magic) {
    case 20240522:
        return "multiple-choice evaluation";
    case 20240326:
    case 20240803:
        return "weights";
    case 20240328:
        return "tokenizer";
    case 20240327:
    case 20240527:
        return "state";
    default:
        return NULL;
    }
}

static mpd_status parse_llmc(const mpd_file_info *file, bool wide, mpd_array *array, mpd_error *error) {
    const int64_t version = mpd_header_field(file->head + 4, 4);
    const int known = wide ? MPD_LLMC_VERSION_32 : MPD_LLMC_VERSION_16;
    if (version != known)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is an llm.c shard of version %lld (at byte 4), not %d",
                        file->path, (long long)version, known);
    array->offset = MPD_LLMC_HEADER_BYTES;
    set_tokens(array, 'u', wide ? 4 : 2, mpd_header_field(file->head + 8, 4));
    return mpd_array_check_length(array, file->bytes, error);
}

/* Magic 9, version 8, type code 1, sequences 8, boundaries 8; then lengths, offsets and boundaries. */
enum { INDEX_HEADER_BYTES = 34 };

static mpd_status check_index(const mpd_file_info *index, mpd_error *error) {
    if (memcmp(index->head, "MMIDIDX\0\0", 9) != 0 || mpd_header_field(index->head + 9, 8) != 1)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s is not a Megatron index: it does not start with MMIDIDX and "
                        "version 1",
                        index->path);
    const int64_t sequences = mpd_header_field(index->head + 18, 8);
    const int64_t boundaries = mpd_header_field(index->head + 26, 8);
    const bool possible =
        sequences >= 0 && sequences <= index->bytes / 12 && boundaries >= 0 && boundaries <= index->bytes / 8;
    const int64_t bytes = possible ? INDEX_HEADER_BYTES + 12 * sequences + 8 * boundaries : -1;
    if (bytes == index->bytes)
        return MPD_OK;
    if (possible && bytes + sequences == index->bytes)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s indexes a multimodal set, which is not supported",
                        index->path);
    return MPD_FAIL(error, MPD_BAD_INPUT,
                    "%s is cut short or damaged: %lld bytes do not fit the %lld sequences and %lld document "
                    "boundaries that it gives at byte 18",
                    index->path, (long long)index->bytes, (long long)sequences, (long long)boundaries);
}

/* Sequences lie end to end, so the last one tells how long the token file must be. */
static mpd_status read_end(const mpd_file_info *index, int token_bytes, uint64_t *end, mpd_error *error) {
    const int64_t sequences = mpd_header_field(index->head + 18, 8);
    *end = 0;
    if (sequences == 0)
        return MPD_OK;
    int descriptor;
    MPD_TRY(mpd_file_open(index->path, &descriptor, error));
    uint32_t length = 0;
    mpd_status status =
        mpd_file_read_at(descriptor, index->path, INDEX_HEADER_BYTES + 4 * sequences - 4, &length, 4, error);
    if (status == MPD_OK)
        status =
            mpd_file_read_at(descriptor, index->path, INDEX_HEADER_BYTES + 12 * sequences - 8, end, 8, error);
    close(descriptor);
    *end += (uint64_t)length * (uint64_t)token_bytes;
    return status;
}

static mpd_status parse_megatron(const mpd_file_info *file, const char *index_path, mpd_array *array,
                                 mpd_error *error) {
    static const mpd_element_type types[] = {
        [1] = {'u', 1, false}, [2] = {'i', 1, false}, [3] = {'i', 2, false},
        [4] = {'i', 4, false}, [5] = {'i', 8, false}, [8] = {'u', 2, false},
    };
    mpd_file_info index;
    MPD_TRY(mpd_file_inspect(index_path, &index, error));
    MPD_TRY(check_index(&index, error));
    const int code = index.head[17];
    if (code >= MPD_COUNT_OF(types) || types[code].bytes == 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s has type code %d at byte 17, which is no integer type",
                        index_path, code);
    uint64_t end;
    MPD_TRY(read_end(&index, types[code].bytes, &end, error));
    if (end != (uint64_t)file->bytes)
        return MPD_FAIL(
            error, MPD_BAD_INPUT,
            "%s has %lld bytes, but %s puts its end at byte %llu: it is cut short, or the two do not "
            "belong together",
            file->path, (long long)file->bytes, index_path, (unsigned long long)end);
    set_tokens(array, types[code].kind, types[code].bytes, file->bytes / types[code].bytes);
    return MPD_OK;
}

static bool looks_like_text(const mpd_file_info *file) {
    for (int64_t i = 0; i < file->head_bytes; i++)
        if (file->head[i] > '~' || file->head[i] == 0 ||
            (file->head[i] < ' ' && !strchr("\t\r\n", file->head[i])))
            return false;
    return file->head_bytes >= 64;
}

/* With no header to check, these are the mistakes that the first bytes give away. */
static mpd_status parse_bare(const mpd_file_info *file, mpd_array *array, mpd_error *error) {
    bool upper_halves_empty = file->head_bytes >= 64;
    int64_t values = 0;
    for (int64_t i = 0; i + 4 <= file->head_bytes; i += 4) {
        upper_halves_empty &= mpd_header_field(file->head + i + 2, 2) <= 3;
        values += mpd_header_field(file->head + i, 2) > 3;
    }
    if (upper_halves_empty && values >= 8)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s starts like 32- or 64-bit tokens, but a .bin with neither an llm.c header nor an "
                        ".idx must hold 16-bit ones; put its .idx beside it, or write it with numpy.save",
                        file->path);
    if (looks_like_text(file) || mpd_file_is_compressed(file))
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s starts like %s, not tokens; a .bin must hold 16-bit token ids", file->path,
                        mpd_file_is_compressed(file) ? "a compressed file" : "text");
    if (file->bytes % 2 != 0)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s is cut short or not a file of 16-bit tokens: it has %lld bytes, "
                        "an odd number",
                        file->path, (long long)file->bytes);
    set_tokens(array, 'u', 2, file->bytes / 2);
    return MPD_OK;
}

mpd_status mpd_bin_parse(const mpd_file_info *file, mpd_array *array, mpd_error *error) {
    *array = (mpd_array){.path = file->path};
    const int64_t magic = mpd_header_field(file->head, 4);
    if (magic == MPD_LLMC_MAGIC_16 || magic == MPD_LLMC_MAGIC_32)
        return parse_llmc(file, magic == MPD_LLMC_MAGIC_32, array, error);
    if (other_llmc_content(magic))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is an llm.c %s file (magic number %lld), not a token shard",
                        file->path, other_llmc_content(magic), (long long)magic);
    char *index = mpd_path_with_ending(file->path, ".bin", ".idx");
    if (!index)
        return MPD_OUT_OF_MEMORY(error);
    const mpd_status status =
        mpd_path_exists(index) ? parse_megatron(file, index, array, error) : parse_bare(file, array, error);
    free(index);
    return status;
}
