#include "src/base/data_file.h"

#include "kernels/random.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

bool mpd_path_ends_with(const char *path, const char *ending) {
    const size_t length = strlen(path), wanted = strlen(ending);
    return length >= wanted && strcasecmp(path + length - wanted, ending) == 0;
}

char *mpd_path_with_ending(const char *path, const char *old_ending, const char *new_ending) {
    return mpd_format("%.*s%s", (int)(strlen(path) - strlen(old_ending)), path, new_ending);
}

mpd_status mpd_file_open(const char *path, int *descriptor, mpd_error *error) {
    *descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not hang the job */
    return *descriptor >= 0 ? MPD_OK
                            : MPD_FAIL(error, MPD_BAD_INPUT, "cannot open %s: %s", path, strerror(errno));
}

uint64_t mpd_file_stamp(const struct stat *info) {
    return mpd_random(mpd_random((uint64_t)info->st_size, (uint64_t)info->st_mtim.tv_sec),
                      (uint64_t)info->st_mtim.tv_nsec);
}

mpd_status mpd_file_refuse_written(const char *path, mpd_error *error) {
    return MPD_FAIL(error, MPD_BAD_INPUT, "%s was written to while it was in use", path);
}

mpd_status mpd_file_inspect(const char *path, mpd_file_info *file, mpd_error *error) {
    int descriptor;
    MPD_TRY(mpd_file_open(path, &descriptor, error));
    struct stat info;
    mpd_status status;
    if (fstat(descriptor, &info) != 0 || !S_ISREG(info.st_mode)) {
        status = MPD_FAIL(error, MPD_BAD_INPUT, "%s is a pipe or a device; save its content to a file", path);
    } else {
        *file = (mpd_file_info){
            .path = path,
            .bytes = info.st_size,
            .modified = (uint64_t)info.st_mtim.tv_sec * 1000000000 + (uint64_t)info.st_mtim.tv_nsec,
            .head_bytes = mpd_min(info.st_size, MPD_HEAD_BYTES),
        };
        status = mpd_file_read_at(descriptor, path, 0, file->head, file->head_bytes, error);
    }
    close(descriptor);
    return status;
}

typedef struct {
    const char *magic;
    int bytes;
    const char *name, *advice; /* a # in the advice stands for the path */
} foreign_format;

#define MAGIC(text) text, sizeof(text) - 1

static const foreign_format foreign_formats[] = {
    {MAGIC("PAR1"), "a Parquet file", "it is read only unpacked, as records or as a table"},
    {MAGIC("ARROW1\0"), "an Arrow file", "it is read only unpacked, as records or as a table"},
    {MAGIC("\xd0\xcf\x11\xe0"), "an Office document", "save it as CSV or as text"},
    {MAGIC("PK\3\4"), "a ZIP archive (as are .npz, .xlsx and PyTorch files)",
     "unpack it with unzip, save a sheet as CSV, or save each array with numpy.save"},
    {MAGIC("\x89HDF\r\n"), "an HDF5 file", "save its arrays with numpy.save"},
    {MAGIC("%PDF-"), "a PDF file", "take its text with: pdftotext #"},
    {MAGIC("version https://git-lfs."), "a Git LFS pointer, not the data", "fetch it with: git lfs pull"},
    {MAGIC("MMIDIDX\0"), "a Megatron index", "give it the name of its .bin, ending in .idx"},
};

static mpd_status refuse(const char *path, const foreign_format *format, mpd_error *error) {
    const int before = (int)strcspn(format->advice, "#");
    const bool names_it = format->advice[before] != '\0';
    return MPD_FAIL(error, MPD_BAD_INPUT, "%s is %s; %.*s%s%s", path, format->name, before, format->advice,
                    names_it ? mpd_path_for_shell(path).text : "", format->advice + before + names_it);
}

static bool starts_with(const unsigned char *head, int64_t head_bytes, const char *magic, int bytes) {
    return head_bytes >= bytes && memcmp(head, magic, (size_t)bytes) == 0;
}

static mpd_status refuse_foreign(const char *path, const unsigned char *head, int64_t bytes,
                                 mpd_error *error) {
    for (int i = 0; i < MPD_COUNT_OF(foreign_formats); i++)
        if (starts_with(head, bytes, foreign_formats[i].magic, foreign_formats[i].bytes))
            return refuse(path, &foreign_formats[i], error);
    return MPD_OK;
}

mpd_compression mpd_file_compression(const mpd_file_info *file) {
    const unsigned char *head = file->head;
    const int64_t bytes = file->head_bytes;
    if (starts_with(head, bytes, MAGIC("\x1f\x8b\x08")))
        return MPD_GZIP;
    /* The second is the index that pzstd puts before each frame. */
    if (starts_with(head, bytes, MAGIC("\x28\xb5\x2f\xfd")) || starts_with(head, bytes, MAGIC("P*M\x18")))
        return MPD_ZSTD;
    if (starts_with(head, bytes, MAGIC("\3757zXZ\0")))
        return MPD_XZ;
    /* The level, a digit, is followed by the magic of a block, or by that of the end. */
    const bool has_block =
        starts_with(head + 4, bytes - 4, MAGIC("1AY")) || starts_with(head + 4, bytes - 4, MAGIC("\x17rE"));
    return has_block && starts_with(head, bytes, MAGIC("BZh")) ? MPD_BZIP2 : MPD_UNCOMPRESSED;
}

bool mpd_file_is_npy(const mpd_file_info *file) {
    return starts_with(file->head, file->head_bytes, MAGIC("\x93NUMPY")) ||
           mpd_path_ends_with(file->path, ".npy");
}

mpd_status mpd_file_refuse_foreign(const mpd_file_info *file, mpd_error *error) {
    return refuse_foreign(file->path, file->head, file->head_bytes, error);
}

mpd_status mpd_text_identify(const char *path, const unsigned char *head, int64_t bytes,
                             mpd_text_encoding *encoding, int *mark_bytes, mpd_error *error) {
    MPD_TRY(refuse_foreign(path, head, bytes, error));
    *mark_bytes = mpd_text_mark(head, bytes, encoding);
    while (bytes > 0 && head[bytes - 1] == 0) /* zeros that fill a file up are no sign of its kind */
        bytes--;
    const unsigned char *zero = *encoding == MPD_TEXT_UTF8 ? memchr(head, 0, (size_t)bytes) : NULL;
    if (!zero)
        return MPD_OK;
    return MPD_FAIL(error, MPD_BAD_INPUT,
                    "%s is not text: byte %d is zero. UTF-16 needs its byte order mark, token files must be "
                    "unpacked and end in .bin or .npy, and a glob such as *.txt picks the text in a folder",
                    path, (int)(zero - head));
}

bool mpd_path_has_type(const char *path, const char *types) {
    char pattern[256];
    snprintf(pattern, sizeof pattern, "*.@(%s)?(.txt)?(.gz|.gzip|.zst|.zstd|.xz|.bz2)", types);
    return fnmatch(pattern, path, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static mpd_file_kind kind_by_name(const char *path) {
    static const char *const types[] = {[MPD_FILE_JSON] = "json|jsonl|jsonlines|ndjson|ldjson",
                                        [MPD_FILE_CSV] = "csv|tsv|tab",
                                        [MPD_FILE_PARQUET] = "parquet",
                                        [MPD_FILE_ARROW] = "arrow|arrows|feather"};
    for (int kind = 0; kind < MPD_COUNT_OF(types); kind++)
        if (types[kind] && mpd_path_has_type(path, types[kind]))
            return (mpd_file_kind)kind;
    return MPD_FILE_TEXT;
}

bool mpd_path_names_rows(const char *path) {
    return kind_by_name(path) != MPD_FILE_TEXT;
}

static bool has_image_magic(const mpd_file_info *file) {
    return starts_with(file->head, file->head_bytes, MAGIC("\x89PNG\r\n")) ||
           starts_with(file->head, file->head_bytes, MAGIC("\xff\xd8\xff"));
}

mpd_status mpd_file_classify(const mpd_file_info *file, mpd_file_kind *kind, mpd_error *error) {
    const bool is_bin = mpd_path_ends_with(file->path, ".bin");
    const bool is_parquet = starts_with(file->head, file->head_bytes, MAGIC("PAR1"));
    if (is_parquet || starts_with(file->head, file->head_bytes, MAGIC("ARROW1\0")) ||
        (!is_bin && starts_with(file->head, file->head_bytes, MAGIC("\xff\xff\xff\xff")))) {
        *kind = is_parquet ? MPD_FILE_PARQUET : MPD_FILE_ARROW;
        return MPD_OK;
    }
    MPD_TRY(mpd_file_refuse_foreign(file, error));
    *kind = kind_by_name(file->path);
    if (mpd_file_is_npy(file))
        *kind = MPD_FILE_NPY;
    else if (is_bin)
        *kind = MPD_FILE_BIN;
    else if (*kind >= MPD_FILE_PARQUET && mpd_file_is_compressed(file))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is compressed as a whole; unpack it", file->path);
    else if (*kind >= MPD_FILE_PARQUET)
        return MPD_OK; /* its reader says what is wrong with it */
    if (*kind == MPD_FILE_TEXT && has_image_magic(file))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s holds an image, not text; an image model takes images",
                        file->path);
    if (*kind == MPD_FILE_NPY || *kind == MPD_FILE_BIN || mpd_file_is_compressed(file))
        return MPD_OK;
    mpd_text_encoding encoding;
    int mark_bytes;
    return mpd_text_identify(file->path, file->head, file->head_bytes, &encoding, &mark_bytes, error);
}
