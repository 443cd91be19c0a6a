#include "src/checkpoint/run_files.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/libfuzzer.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

enum { MOST_DATA_BYTES = 1 << 20 };

mpd_error fuzz_error;
static mpd_path folder;

void fuzz_fail(const char *what, const char *file, int line) {
    fprintf(stderr, "%s:%d: this does not hold: %s\nlast message: %s\n", file, line, what,
            fuzz_error.message);
    abort();
}

bool fuzz_accepts(mpd_status status, const char *file, int line) {
    if (status != MPD_OK && (status != MPD_BAD_INPUT || !fuzz_error.message[0]))
        fuzz_fail("a refusal is MPD_BAD_INPUT, with a message", file, line);
    return status == MPD_OK;
}

fuzz_bytes fuzz_next(fuzz_bytes *input) {
    const char *divider = memmem(input->data, (size_t)input->bytes, FUZZ_DIVIDER, strlen(FUZZ_DIVIDER));
    const fuzz_bytes part = {input->data, divider ? divider - input->data : input->bytes};
    const int64_t taken = part.bytes + (divider ? (int64_t)strlen(FUZZ_DIVIDER) : 0);
    *input = (fuzz_bytes){input->data + taken, input->bytes - taken};
    return part;
}

char *fuzz_next_text(fuzz_bytes *input) {
    const fuzz_bytes part = fuzz_next(input);
    char *text = strndup(part.data, (size_t)part.bytes);
    FUZZ_CHECK(text);
    return text;
}

static void remove_folder(void) {
    mpd_folder_remove(folder.text);
}

const char *fuzz_folder(void) {
    if (!folder.text[0]) {
        const char *parent = getenv("TMPDIR");
        folder = mpd_path_join(parent ? parent : "/tmp", "mpdist-fuzz-XXXXXX");
        FUZZ_CHECK(mkdtemp(folder.text) && atexit(remove_folder) == 0);
    }
    return folder.text;
}

static mpd_path write_file(const char *name, const void *head, size_t head_bytes, fuzz_bytes content) {
    const mpd_path path = mpd_path_join(fuzz_folder(), name);
    FILE *file = fopen(path.text, "we");
    FUZZ_CHECK(file);
    fwrite(head, 1, head_bytes, file);
    fwrite(content.data, 1, (size_t)content.bytes, file);
    FUZZ_CHECK(fclose(file) == 0);
    return path;
}

mpd_path fuzz_file(const char *name, fuzz_bytes content) {
    return write_file(name, "", 0, content);
}

void fuzz_next_file(const char *name, fuzz_bytes *input) {
    const fuzz_bytes part = fuzz_next(input);
    if (part.bytes > 0)
        fuzz_file(name, part);
}

mpd_path fuzz_safetensors(const char *name, fuzz_bytes header) {
    json_t *json = json_loadb(header.data, (size_t)header.bytes, 0, NULL), *entry;
    const char *key;
    int64_t end = 0;
    json_object_foreach(json, key, entry) {
        end = mpd_max(end, json_integer_value(json_array_get(json_object_get(entry, "data_offsets"), 1)));
    }
    json_decref(json);
    const mpd_path path = write_file(name, &header.bytes, sizeof header.bytes, header);
    FUZZ_CHECK(truncate(path.text, 8 + header.bytes + mpd_min(end, MOST_DATA_BYTES)) == 0);
    return path;
}

static void sum_rank_file(int rank, json_t *entry) {
    char name[32], *content = NULL;
    int64_t bytes = 0;
    snprintf(name, sizeof name, MPD_RANK_FILE, rank);
    if (mpd_file_read(mpd_path_join(fuzz_folder(), name).text, INT32_MAX, &content, &bytes, &fuzz_error) ==
            MPD_OK &&
        json_is_string(json_object_get(entry, "name"))) {
        json_object_set_new(entry, "bytes", json_integer(bytes));
        json_object_set_new(entry, "xxh3",
                            json_sprintf("%016" PRIx64, (uint64_t)XXH3_64bits(content, (size_t)bytes)));
    }
    free(content);
}

void fuzz_manifest(fuzz_bytes manifest) {
    json_t *json = json_loadb(manifest.data, (size_t)manifest.bytes, 0, NULL);
    if (json_object_del(json, "xxh3") != 0) {
        fuzz_file(MPD_MANIFEST_FILE, manifest);
        json_decref(json);
        return;
    }
    const json_t *files = json_object_get(json, "files");
    for (size_t rank = 0; rank < json_array_size(files); rank++)
        sum_rank_file((int)rank, json_array_get(files, rank));
    json_object_set_new(json, "xxh3", json_string(""));
    char *text = json_dumps(json, JSON_COMPACT), seal[32];
    FUZZ_CHECK(text);
    const size_t covered = strlen(text) - strlen("\"}");
    snprintf(seal, sizeof seal, "%016" PRIx64 "\"\n}\n", (uint64_t)XXH3_64bits(text, covered));
    write_file(MPD_MANIFEST_FILE, text, covered, (fuzz_bytes){seal, (int64_t)strlen(seal)});
    free(text);
    json_decref(json);
}

static void empty_folder(void) {
    DIR *listing = opendir(fuzz_folder());
    FUZZ_CHECK(listing);
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (entry->d_name[0] != '.' && unlinkat(dirfd(listing), entry->d_name, 0) != 0)
            mpd_folder_remove(mpd_path_join(fuzz_folder(), entry->d_name).text);
    closedir(listing);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    empty_folder();
    fuzz_one((fuzz_bytes){(const char *)data, (int64_t)bytes});
    return 0;
}
