#include "src/checkpoint/manifest.h"

#include "src/base/files.h"
#include "src/base/json_file.h"
#include "src/base/text_file.h"
#include "src/checkpoint/run_files.h"
#include "src/checkpoint/safetensors.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

/* The manifest's last value is the checksum of all the bytes before it. It covers bytes, not values, because
 * JSON libraries differ in how they spell a number. */
#define SEAL "%016" PRIx64 "\"\n}"
enum { SEAL_BYTES = 16 + 3, CHUNK_BYTES = 1 << 20 };

static json_t *files_to_json(const mpd_file_sum *files, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++) {
        json_t *file =
            json_pack("{s:o, s:I, s:o}", "name", json_sprintf(MPD_RANK_FILE, i), "bytes",
                      (json_int_t)files[i].bytes, "xxh3", json_sprintf("%016" PRIx64, files[i].checksum));
        if (json_array_append_new(list, file) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

mpd_status mpd_manifest_write(const char *folder, int64_t step, json_t *state, const mpd_file_sum *files,
                              int file_count, mpd_error *error) {
    json_t *json = json_pack("{s:i, s:s, s:I, s:o, s:O, s:s}", "format", MPD_CHECKPOINT_FORMAT, "written_by",
                             "mpdist " MPDIST_VERSION, "step", (json_int_t)step, "files",
                             files_to_json(files, file_count), "state", state, "xxh3", "0000000000000000");
    char *text = mpd_json_dump(json, JSON_INDENT(1));
    mpd_status status = text ? MPD_OK : MPD_OUT_OF_MEMORY(error);
    if (status == MPD_OK) {
        const size_t covered = strlen(text) - SEAL_BYTES;
        snprintf(text + covered, SEAL_BYTES + 1, SEAL, (uint64_t)XXH3_64bits(text, covered));
        text[covered + SEAL_BYTES] = '\n';
        status = mpd_file_replace(mpd_path_join(folder, MPD_MANIFEST_FILE).text, text,
                                  (int64_t)covered + SEAL_BYTES + 1, error);
    }
    free(text);
    json_decref(json);
    return status;
}

static bool is_sealed(const char *text, int64_t bytes) {
    if (bytes <= SEAL_BYTES || text[bytes - 1] != '\n')
        return false;
    const size_t covered = (size_t)bytes - 1 - SEAL_BYTES;
    char seal[SEAL_BYTES + 1];
    snprintf(seal, sizeof seal, SEAL, (uint64_t)XXH3_64bits(text, covered));
    return memcmp(seal, text + covered, SEAL_BYTES) == 0;
}

/* The harmless changes that break a seal. */
static const char *editors_trace(const char *text, int64_t bytes) {
    mpd_text_encoding encoding;
    if (mpd_text_guess(text, bytes, &encoding) > 0 || encoding != MPD_TEXT_UTF8 ||
        memmem(text, (size_t)bytes, "\r\n", 2))
        return "; it was saved again with Windows' encoding or line ends, which dos2unix undoes";
    json_t *json = mpd_json_load(text, (size_t)bytes, 0, NULL);
    const bool parses = json != NULL;
    json_decref(json);
    return parses ? ", which covers every byte, white space included" : "";
}

static mpd_status parse_files(const char *path, const json_t *list, mpd_manifest *manifest,
                              mpd_error *error) {
    manifest->file_count = (int)json_array_size(list);
    manifest->files = calloc((size_t)manifest->file_count + 1, sizeof *manifest->files);
    if (!manifest->files)
        return MPD_OUT_OF_MEMORY(error);
    for (int i = 0; i < manifest->file_count; i++) {
        json_int_t bytes = 0;
        const char *checksum = NULL;
        if (json_unpack(json_array_get(list, (size_t)i), "{s:I, s:s}", "bytes", &bytes, "xxh3", &checksum) !=
            0)
            return MPD_FAIL(error, MPD_BAD_INPUT, "%s lacks the size or checksum of file %d", path, i);
        manifest->files[i] = (mpd_file_sum){bytes, strtoull(checksum, NULL, 16)};
    }
    return MPD_OK;
}

static mpd_status parse(const char *path, const char *text, int64_t bytes, mpd_manifest *manifest,
                        bool *damaged, mpd_error *error) {
    json_error_t cause;
    manifest->json = mpd_json_load(text, (size_t)bytes, 0, &cause);
    /* Before the seal, which a later format may make in another way. */
    const json_int_t format = json_integer_value(json_object_get(manifest->json, "format"));
    if (format > MPD_CHECKPOINT_FORMAT) {
        const char *writer = json_string_value(json_object_get(manifest->json, "written_by"));
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s has checkpoint format %lld, written by %s, which is newer than this program's "
                        "format %d; use a newer mpdist",
                        path, (long long)format, writer ? writer : "an unknown program",
                        MPD_CHECKPOINT_FORMAT);
    }
    if (!is_sealed(text, bytes)) {
        *damaged = true;
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is damaged: it does not match its checksum%s", path,
                        editors_trace(text, bytes));
    }
    json_int_t step = 0;
    json_t *files = NULL, *state = NULL;
    if (!manifest->json ||
        json_unpack_ex(manifest->json, &cause, 0, "{s:i, s:I, s:o, s:o}", "format", &manifest->format, "step",
                       &step, "files", &files, "state", &state) != 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "cannot read %s: %s", path, cause.text);
    manifest->step = step;
    manifest->state = state;
    return parse_files(path, files, manifest, error);
}

static mpd_status open_part(const char *path, int *descriptor, int64_t *bytes, bool *damaged,
                            mpd_error *error) {
    struct stat info;
    *descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (*descriptor >= 0 && fstat(*descriptor, &info) == 0) {
        *bytes = info.st_size;
        return MPD_OK;
    }
    const int cause = errno;
    *damaged |= cause == ENOENT || cause == ENOTDIR || cause == EIO;
    if (*descriptor >= 0)
        close(*descriptor);
    return MPD_FAIL(error, MPD_BAD_INPUT, "cannot open %s: %s", path, strerror(cause));
}

mpd_status mpd_manifest_read(const char *folder, mpd_manifest *manifest, bool *damaged, mpd_error *error) {
    const mpd_path joined = mpd_path_join(folder, MPD_MANIFEST_FILE);
    const char *path = joined.text;
    *manifest = (mpd_manifest){0};
    int descriptor = -1;
    int64_t bytes = 0;
    MPD_TRY(open_part(path, &descriptor, &bytes, damaged, error));
    if (bytes > MPD_TEXT_LIMIT_BYTES) {
        close(descriptor);
        *damaged = true;
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is damaged: it is over the limit of %d MiB", path,
                        MPD_TEXT_LIMIT_BYTES >> 20);
    }
    char *text = malloc((size_t)bytes + 1);
    mpd_status status =
        text ? mpd_file_read_at(descriptor, path, 0, text, bytes, error) : MPD_OUT_OF_MEMORY(error);
    *damaged |= status == MPD_BAD_INPUT;
    if (status == MPD_OK)
        status = parse(path, text, bytes, manifest, damaged, error);
    free(text);
    close(descriptor);
    return status;
}

static mpd_status compare_checksum(int descriptor, const char *path, const mpd_file_sum *expected,
                                   mpd_comm *comm, mpd_error *error) {
    char *chunk = malloc(CHUNK_BYTES);
    XXH3_state_t *hash = XXH3_createState();
    mpd_status status = chunk && XXH3_64bits_reset(hash) == XXH_OK ? MPD_OK : MPD_OUT_OF_MEMORY(error);
    for (int64_t done = 0; done < expected->bytes && status == MPD_OK; done += CHUNK_BYTES) {
        const int64_t part = mpd_min(expected->bytes - done, CHUNK_BYTES);
        status = mpd_file_read_at(descriptor, path, done, chunk, part, error);
        XXH3_64bits_update(hash, chunk, (size_t)part);
        if (comm)
            mpd_comm_keep_alive(comm);
    }
    if (status == MPD_OK && XXH3_64bits_digest(hash) != expected->checksum)
        status = MPD_FAIL(error, MPD_BAD_INPUT, "%s is damaged: it does not match its checksum", path);
    XXH3_freeState(hash);
    free(chunk);
    return status;
}

mpd_status mpd_manifest_verify(const mpd_manifest *manifest, const char *folder, int file, mpd_comm *comm,
                               bool *damaged, mpd_error *error) {
    const mpd_path joined = mpd_rank_path(folder, file);
    const char *path = joined.text;
    const mpd_file_sum *expected = &manifest->files[file];
    int descriptor = -1;
    int64_t bytes = 0;
    MPD_TRY(open_part(path, &descriptor, &bytes, damaged, error));
    const mpd_status status =
        bytes == expected->bytes
            ? compare_checksum(descriptor, path, expected, comm, error)
            : MPD_FAIL(error, MPD_BAD_INPUT, "%s is damaged: it has %lld bytes, not %lld", path,
                       (long long)bytes, (long long)expected->bytes);
    *damaged |= status == MPD_BAD_INPUT;
    close(descriptor);
    return status;
}

void mpd_manifest_destroy(mpd_manifest *manifest) {
    json_decref(manifest->json);
    free(manifest->files);
    *manifest = (mpd_manifest){0};
}
