/* The calls of libarchive that mpdist makes. They are a module, loaded for the first zstd, xz or bzip2 file,
 * because libarchive brings libxml2 and ICU, whose 3 MB every rank would otherwise carry. */
#ifndef MPD_ARCHIVE_MODULE_H
#define MPD_ARCHIVE_MODULE_H

#include "src/base/data_file.h"

#include <archive.h>

/* Each is libarchive's function with "archive_" before its name. */
typedef struct mpd_archive_module {
    struct archive *(*read_new)(void);
    int (*read_support_filter[MPD_BZIP2 + 1])(struct archive *archive); /* by mpd_compression */
    int (*read_support_format_raw)(struct archive *archive);
    int (*read_support_format_empty)(struct archive *archive);
    int (*read_open_filename)(struct archive *archive, const char *path, size_t block_bytes);
    int (*read_next_header)(struct archive *archive, struct archive_entry **entry);
    la_ssize_t (*read_data)(struct archive *archive, void *to, size_t room);
    int (*read_free)(struct archive *archive);
    int (*filter_count)(struct archive *archive);
    la_int64_t (*filter_bytes)(struct archive *archive, int filter);
    int (*error_number)(struct archive *archive); /* archive_errno */
    const char *(*error_string)(struct archive *archive);
} mpd_archive_module;

#endif
