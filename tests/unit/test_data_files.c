/* Finding files, and the formats of text and tokens. */
#include "tests/unit/data_support.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define ALL(names) "train: " names ", valid_fraction: 0"

static void folders_and_globs_come_in_byte_order(void) {
    make_folder("a b/sub/deep");
    text_file("a b/b.txt", "cd");
    text_file("a b/Z.txt", "\xef\xbb\xbf"
                           "ab");
    text_file("a b/empty.txt", "");
    text_file("a b/.hidden", "no");
    text_file("a b/sub/c.md", "e\r\n");
    text_file("a b/sub/deep/d.txt", "fg");
    CU_ASSERT(stream_is(ALL("a b"), "abcde\r\nfg"));
    CU_ASSERT(stream_is(ALL("'a b/**/*.txt'"), "abcdf"));
    CU_ASSERT(stream_is(ALL("'a b/**/*'"), "abcde\r\nfg"));
    CU_ASSERT(stream_is(ALL("[a b/sub, 'a b/*.txt']"), "e\r\nfgabcd"));
    make_folder("none");
    ASSERT_REFUSED(GPT, "train: none", "none holds no files");
    ASSERT_REFUSED(GPT, "train: 'none/*.txt'", "no file matches");
    ASSERT_REFUSED(GPT, "train: a b, valid: gone.txt", "data.valid: cannot open");
    ASSERT_REFUSED(GPT, "train: a b/b.txt", "has 2 bytes, but one sample takes 5");
    ASSERT_REFUSED(GPT, "train: a b, valid: a b/empty.txt", "has 0 bytes");
}

static void more_files_than_descriptors(void) {
    make_folder("many");
    char expected[202] = "";
    for (int i = 0; i < 201; i++) {
        char name[32];
        snprintf(name, sizeof name, "many/%03d", i);
        expected[i] = (char)('a' + i % 26);
        test_file(name, expected + i, 1);
    }
    CU_ASSERT(stream_is(ALL("many"), expected));
}

static uint64_t fingerprint_of(const char *data_keys) {
    mpd_data *data = open_data(GPT, data_keys);
    const uint64_t fingerprint = mpd_data_fingerprint(data, MPD_SPLIT_TRAIN);
    mpd_data_close(data);
    return fingerprint;
}

static void fingerprint_follows_content_alone(void) {
    text_file("one.txt", "the same words");
    text_file("copy.txt", "the same words");
    text_file("other.txt", "the same wordz");
    CU_ASSERT_EQUAL(fingerprint_of("train: one.txt"), fingerprint_of(ALL("copy.txt")));
    CU_ASSERT_NOT_EQUAL(fingerprint_of("train: one.txt"), fingerprint_of("train: other.txt"));
}

static const char *llmc_file(const char *name, int32_t magic, int32_t version, int32_t count, const void *ids,
                             size_t bytes) {
    int32_t content[256 + 16] = {magic, version, count};
    memcpy(content + 256, ids, bytes);
    return test_file(name, content, 1024 + (int64_t)bytes);
}

/* Two sequences, of 2 and 3 tokens. */
static void megatron_index(const char *name, char code, int64_t width, int64_t bytes) {
    char content[74] = "MMIDIDX\0\0\1";
    content[17] = code;
    memcpy(content + 18, (int64_t[]){2, 2}, 16);
    memcpy(content + 34, (int32_t[]){2, 3}, 8);
    memcpy(content + 42, (int64_t[]){0, 2 * width, 0, 2}, 32);
    test_file(name, content, bytes);
}

static const uint16_t narrow[] = {7, 32768, 65535, 0, 1};
static const int32_t wide[] = {7, 32768, 65535, 65536, 128255};

static bool first_targets_are(const char *data_keys, int32_t third, int32_t fourth) {
    mpd_data *data = open_data(GPT_VOCAB(128256), data_keys);
    int32_t inputs[4], targets[4];
    REQUIRE_OK(read_into(data, MPD_SPLIT_TRAIN, 0, 4, inputs, targets, &error), &error);
    const int64_t samples = mpd_data_count(data, MPD_SPLIT_TRAIN);
    mpd_data_close(data);
    return samples == 1 && inputs[0] == 7 &&
           !memcmp(targets, (int32_t[]){32768, 65535, third, fourth}, sizeof targets);
}

static void token_formats_keep_large_ids(void) {
    make_folder("megatron");
    llmc_file("gpt2.bin", 20240520, 1, 5, narrow, sizeof narrow);
    llmc_file("llama.bin", 20240801, 7, 5, wide, sizeof wide);
    test_file("bare.bin", narrow, sizeof narrow);
    test_file("megatron/set.bin", wide, sizeof wide);
    megatron_index("megatron/set.idx", 4, 4, 74);
    npy_file("t.npy", "<i4", "(1, 5)}", wide, sizeof wide);
    CU_ASSERT(first_targets_are(ALL("gpt2.bin"), 0, 1));
    CU_ASSERT(first_targets_are(ALL("bare.bin"), 0, 1));
    const char *const others[] = {ALL("llama.bin"),        ALL("t.npy"),
                                  ALL("megatron"),         ALL("megatron/set"),
                                  ALL("megatron/set.idx"), ALL("'megatron/*'")};
    for (int i = 0; i < MPD_COUNT_OF(others); i++)
        CU_ASSERT(first_targets_are(others[i], 65536, 128255));
    ASSERT_REFUSED(GPT_VOCAB(128255), "train: llama.bin",
                   "llama.bin: token id 128255 at index 4 (byte offset 1040)");
    ASSERT_REFUSED(GPT, "train: t.npy", "model.vocab");
}

#define ASSERT_FILE_REFUSED(name, text) ASSERT_REFUSED(GPT_VOCAB(128256), "train: " name, text)

static void damaged_token_files_are_refused(void) {
    llmc_file("a.bin", 20240520, 1, 6, narrow, sizeof narrow);
    ASSERT_FILE_REFUSED("a.bin", "a.bin is cut short: it has 1034 bytes");
    llmc_file("a.bin", 20240520, 2, 5, narrow, sizeof narrow);
    ASSERT_FILE_REFUSED("a.bin", "version 2");
    llmc_file("a.bin", 20240326, 3, 5, narrow, sizeof narrow);
    ASSERT_FILE_REFUSED("a.bin", "llm.c weights file");
    test_file("a.bin", narrow, 9);
    ASSERT_FILE_REFUSED("a.bin", "9 bytes, an odd number");
    int32_t ids[64];
    for (int i = 0; i < 64; i++)
        ids[i] = 2000 * i;
    test_file("a.bin", ids, sizeof ids);
    ASSERT_FILE_REFUSED("a.bin", "32- or 64-bit");
    test_file("m.bin", wide, sizeof wide - 4);
    megatron_index("m.idx", 4, 4, 74);
    ASSERT_FILE_REFUSED("m.bin", "m.idx puts its end at byte 20");
    megatron_index("m.idx", 4, 4, 60);
    ASSERT_FILE_REFUSED("m.bin", "m.idx is cut short");
    megatron_index("m.idx", 7, 4, 74);
    ASSERT_FILE_REFUSED("m.bin", "type code 7");
    megatron_index("lone.idx", 4, 4, 74);
    ASSERT_FILE_REFUSED("lone.idx", "lone.bin is missing");
}

static void damaged_npy_files_are_refused(void) {
    const char *const cases[][3] = {
        {"<i4", "(6,)}", "cut short"},
        {"<i4", "(4,)}", "too long"},
        {"<f4", "(5,)}", "holds floats"},
        {"|O", "(5,)}", "type '|O'"},
        {"<i2", "(2, 5)}", "reshape(-1)"},
        {"<i4", "()}", "shape of 1 to 4"},
        {"<i4", "(-5,)}", "shape of 1 to 4"},
        {"<i4", "(4294967296, 4294967296)}", "impossible shape"},
        {"<i2', 'fortran_order': True, 'x': '", "(2,5)}", "Fortran order"},
    };
    for (int i = 0; i < MPD_COUNT_OF(cases); i++) {
        npy_file("a.npy", cases[i][0], cases[i][1], wide, sizeof wide);
        ASSERT_FILE_REFUSED("a.npy", cases[i][2]);
    }
    test_file("a.npy", "\x93NUMPY\1\0\x76\0{'descr", 17);
    ASSERT_FILE_REFUSED("a.npy", "inside its header");
    text_file("a.npy", "1,2,3\n");
    ASSERT_FILE_REFUSED("a.npy", "not a NumPy file");
}

static void other_kinds_are_refused_by_name(void) {
    text_file("a.parquet", "PAR1....");
    ASSERT_FILE_REFUSED("a.parquet", "is a damaged or cut-off Parquet file");
    text_file("a.arrow", "\xff\xff\xff\xff....");
    ASSERT_FILE_REFUSED("a.arrow", "is a damaged or cut-off Arrow file");
    text_file("a.npz", "PK\3\4....");
    ASSERT_FILE_REFUSED("a.npz", "ZIP archive");
    text_file("lfs.bin", "version https://git-lfs.github.com/spec/v1\n");
    ASSERT_FILE_REFUSED("lfs.bin", "git lfs pull");
    test_file("a.dat", wide, sizeof wide);
    ASSERT_FILE_REFUSED("a.dat", "is not text: byte 1 is zero");
    test_file("bare.bin", narrow, sizeof narrow);
    text_file("a.txt", "some text");
    ASSERT_FILE_REFUSED("[a.txt, bare.bin]", "pick one kind");
    char *pipe = mpd_format("%s/pipe", test_folder());
    CU_ASSERT_EQUAL(mkfifo(pipe, 0600), 0);
    free(pipe);
    ASSERT_FILE_REFUSED("pipe", "is a pipe");
}

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static void huge_file_takes_no_memory(void) {
    const char *path = test_file("huge.bin", narrow, sizeof narrow);
    CU_ASSERT_EQUAL_FATAL(truncate(path, 50000000000), 0);
    const long before = peak_kib();
    mpd_data *data = open_data(GPT_VOCAB(65536), "train: huge.bin");
    CU_ASSERT_EQUAL(mpd_data_count(data, MPD_SPLIT_TRAIN), (25000000000 - 10240L * 4 - 2) / 4);
    int32_t inputs[4], targets[4];
    for (int64_t position = 0; position < 5000; position++)
        REQUIRE_OK(
            read_into(data, MPD_SPLIT_TRAIN, mpd_data_order(data, position), 4, inputs, targets, &error),
            &error);
    CU_ASSERT(peak_kib() - before < 8192);
    CU_ASSERT_EQUAL(truncate(path, 10), 0);
    ASSERT_FAILS(read_into(data, MPD_SPLIT_TRAIN, 9, 4, inputs, targets, &error), &error, MPD_BAD_INPUT,
                 "huge.bin was written to");
    CU_ASSERT(mpd_data_was_written_to(data));
    mpd_data_close(data);
}

int main(void) {
    const test_case cases[] = {
        TEST(folders_and_globs_come_in_byte_order), TEST(more_files_than_descriptors),
        TEST(fingerprint_follows_content_alone),    TEST(token_formats_keep_large_ids),
        TEST(damaged_token_files_are_refused),      TEST(damaged_npy_files_are_refused),
        TEST(other_kinds_are_refused_by_name),      TEST(huge_file_takes_no_memory),
    };
    return test_run("data files", cases, MPD_COUNT_OF(cases));
}
