/* Opening a data file, and telling what it holds. */
#ifndef MPD_DATA_FILE_H
#define MPD_DATA_FILE_H

#include "src/base/files.h"
#include "src/base/text_file.h"

#include <sys/stat.h>

bool mpd_path_ends_with(const char *path, const char *ending); /* in any case */

/* NULL when memory runs out. */
char *mpd_path_with_ending(const char *path, const char *old_ending, const char *new_ending);

enum { MPD_HEAD_BYTES = 4096 };

typedef struct {
    const char *path; /* borrowed */
    int64_t bytes;
    uint64_t modified; /* nanoseconds */
    int64_t head_bytes;
    unsigned char head[MPD_HEAD_BYTES]; /* zero from head_bytes on */
} mpd_file_info;

mpd_status mpd_file_inspect(const char *path, mpd_file_info *file, mpd_error *error);

mpd_status mpd_file_open(const char *path, int *descriptor, mpd_error *error);

/* Of a file's size and its time of modification. */
uint64_t mpd_file_stamp(const struct stat *info);

/* For a file whose stamp has changed since it was opened. */
mpd_status mpd_file_refuse_written(const char *path, mpd_error *error);

typedef enum {
    MPD_FILE_TEXT,
    MPD_FILE_JSON,
    MPD_FILE_NPY,
    MPD_FILE_BIN,
    MPD_FILE_CSV, /* or TSV */
    MPD_FILE_PARQUET,
    MPD_FILE_ARROW,
} mpd_file_kind;

static inline bool mpd_file_has_rows(mpd_file_kind kind) {
    return kind == MPD_FILE_JSON || kind >= MPD_FILE_CSV;
}

/* Whether its name ends in one of `types`, as "csv|tsv", in any case. .txt and a compression's ending may
 * follow. */
bool mpd_path_has_type(const char *path, const char *types);
bool mpd_path_names_rows(const char *path);

/* By content first and by name second. A format that is not read is refused, with a way to convert it. */
mpd_status mpd_file_classify(const mpd_file_info *file, mpd_file_kind *kind, mpd_error *error);

/* From the first bytes of a text. `mark_bytes` is the length of its byte order mark. Refuses binary data. */
mpd_status mpd_text_identify(const char *path, const unsigned char *head, int64_t bytes,
                             mpd_text_encoding *encoding, int *mark_bytes, mpd_error *error);

typedef enum { MPD_UNCOMPRESSED, MPD_GZIP, MPD_ZSTD, MPD_XZ, MPD_BZIP2 } mpd_compression;

mpd_compression mpd_file_compression(const mpd_file_info *file); /* by content */

static inline bool mpd_file_is_compressed(const mpd_file_info *file) {
    return mpd_file_compression(file) != MPD_UNCOMPRESSED;
}

bool mpd_file_is_npy(const mpd_file_info *file); /* by content or by name */

/* Fails for a known format that is not read, with a way to convert it. */
mpd_status mpd_file_refuse_foreign(const mpd_file_info *file, mpd_error *error);

#endif
