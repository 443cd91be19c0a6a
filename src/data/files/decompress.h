/* A file's content from start to end, whether it is plain or compressed with gzip, zstd, xz or bzip2. */
#ifndef MPD_DECOMPRESS_H
#define MPD_DECOMPRESS_H

#include "src/base/data_file.h"

/* Starts as {0}. Close it whether or not opening succeeds. */
typedef struct {
    const char *path; /* borrowed */
    int64_t file_bytes;
    mpd_compression compression;
    struct gzFile_s *gzip; /* which reads plain files too */
    const struct mpd_archive_module *calls;
    struct archive *archive;
    bool is_empty;
} mpd_decompressor;

mpd_status mpd_decompressor_open(const mpd_file_info *file, mpd_decompressor *from, mpd_error *error);
void mpd_decompressor_close(mpd_decompressor *from);

/* Fills `to`, unless the content ends first. Files that were joined are read as one. A file that is cut off
 * or fails its checksum is MPD_BAD_INPUT, at the latest from the call that would give 0 bytes. */
mpd_status mpd_decompressor_read(mpd_decompressor *from, void *to, int room, int *bytes, mpd_error *error);

/* How much of the file itself has been read. */
int64_t mpd_decompressor_offset(const mpd_decompressor *from);

#endif
