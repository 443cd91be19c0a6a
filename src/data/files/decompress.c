/* gzip goes through zlib, because libarchive does not check its CRC: damaged text would be trained on. */
#include "src/data/files/decompress.h"

#include "kernels/module.h"
#include "src/data/files/archive/module.h"

#include <errno.h>
#include <string.h>
#include <zlib.h>

static const char *const names[] = {[MPD_UNCOMPRESSED] = "plain",
                                    [MPD_GZIP] = "gzip",
                                    [MPD_ZSTD] = "zstd",
                                    [MPD_XZ] = "xz",
                                    [MPD_BZIP2] = "bzip2"};

/* `cause` is the system's error number, if one is to blame. */
static mpd_status refuse(const mpd_decompressor *from, int cause, mpd_error *error) {
    if (cause == ENOMEM)
        return MPD_OUT_OF_MEMORY(error);
    if (cause > 0 && cause != EILSEQ)
        return MPD_FAIL(error, MPD_BAD_INPUT, "cannot read %s: %s", from->path, strerror(cause));
    const char *detail = from->archive ? from->calls->error_string(from->archive) : NULL;
    return MPD_FAIL(error, MPD_BAD_INPUT,
                    "cannot read %s at byte %lld: its %s data is cut off or damaged%s%s", from->path,
                    (long long)mpd_decompressor_offset(from), names[from->compression], detail ? ": " : "",
                    detail ? detail : "");
}

static mpd_status open_archive(mpd_decompressor *from, mpd_error *error) {
    const void *calls = NULL;
    MPD_TRY(mpd_module_find_own("archive", "mpd_archive_calls", &calls, error));
    from->calls = calls;
    struct archive *archive = from->archive = from->calls->read_new();
    struct archive_entry *entry;
    if (!archive)
        return MPD_OUT_OF_MEMORY(error);
    /* A libarchive that lacks the format warns here, and would go on to run another program. */
    if (from->calls->read_support_filter[from->compression](archive) != ARCHIVE_OK)
        return MPD_FAIL(error, MPD_BAD_INPUT, "this system's libarchive cannot read %s; unpack it with %s",
                        from->path, names[from->compression]);
    from->calls->read_support_format_raw(archive);
    from->calls->read_support_format_empty(archive);
    int code = from->calls->read_open_filename(archive, from->path, 1 << 16);
    if (code == ARCHIVE_OK)
        code = from->calls->read_next_header(archive, &entry);
    from->is_empty = code == ARCHIVE_EOF;
    /* With a damaged header the file would pass through as it is. */
    return code >= ARCHIVE_OK && from->calls->filter_count(archive) > 1
               ? MPD_OK
               : refuse(from, from->calls->error_number(archive), error);
}

mpd_status mpd_decompressor_open(const mpd_file_info *file, mpd_decompressor *from, mpd_error *error) {
    *from = (mpd_decompressor){file->path, file->bytes, .compression = mpd_file_compression(file)};
    if (from->compression != MPD_UNCOMPRESSED && from->compression != MPD_GZIP)
        return open_archive(from, error);
    from->gzip = gzopen(file->path, "rbe");
    return from->gzip ? MPD_OK : refuse(from, errno ? errno : ENOMEM, error);
}

void mpd_decompressor_close(mpd_decompressor *from) {
    gzclose(from->gzip);
    if (from->archive)
        from->calls->read_free(from->archive);
    *from = (mpd_decompressor){0};
}

mpd_status mpd_decompressor_read(mpd_decompressor *from, void *to, int room, int *bytes, mpd_error *error) {
    if (from->gzip) {
        int code = Z_OK;
        /* Once it has seen the file's end, zlib overlooks a cut that coincides with the end of a block. */
        gzclearerr(from->gzip);
        *bytes = gzread(from->gzip, to, (unsigned)room);
        (void)gzerror(from->gzip, &code);
        return *bytes >= 0 && code == Z_OK ? MPD_OK
                                           : refuse(from,
                                                    code == Z_MEM_ERROR ? ENOMEM
                                                    : code == Z_ERRNO   ? errno
                                                                        : 0,
                                                    error);
    }
    *bytes = from->is_empty ? 0 : (int)from->calls->read_data(from->archive, to, (size_t)room);
    /* bzip2's reader stops without a word at a later member whose header is damaged. */
    const bool ends_early = *bytes == 0 && mpd_decompressor_offset(from) < from->file_bytes;
    return *bytes >= 0 && !ends_early ? MPD_OK
                                      : refuse(from, from->calls->error_number(from->archive), error);
}

int64_t mpd_decompressor_offset(const mpd_decompressor *from) {
    if (from->gzip)
        return gzoffset(from->gzip);
    return from->archive && from->calls->filter_count(from->archive) > 0
               ? from->calls->filter_bytes(from->archive, -1)
               : 0;
}
