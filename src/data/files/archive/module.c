#include "src/data/files/archive/module.h"

__attribute__((visibility("default"))) const mpd_archive_module mpd_archive_calls = {
    .read_new = archive_read_new,
    .read_support_filter = {[MPD_ZSTD] = archive_read_support_filter_zstd,
                            [MPD_XZ] = archive_read_support_filter_xz,
                            [MPD_BZIP2] = archive_read_support_filter_bzip2},
    .read_support_format_raw = archive_read_support_format_raw,
    .read_support_format_empty = archive_read_support_format_empty,
    .read_open_filename = archive_read_open_filename,
    .read_next_header = archive_read_next_header,
    .read_data = archive_read_data,
    .read_free = archive_read_free,
    .filter_count = archive_filter_count,
    .filter_bytes = archive_filter_bytes,
    .error_number = archive_errno,
    .error_string = archive_error_string};
