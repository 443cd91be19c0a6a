#include "src/data/files/array_writer.h"

#include "kernels/backend.h"
#include "kernels/random.h"
#include "src/data/files/formats.h"

#include <errno.h>
#include <sys/file.h>
#include <unistd.h>

enum { NPY_HEADER_BYTES = 128, NPY_PREFIX_BYTES = 10 };

mpd_element_type mpd_token_type(int64_t vocab, bool is_shard) {
    const int narrow = vocab <= 1 << 8 && !is_shard ? 1 : 2;
    return (mpd_element_type){'u', vocab <= 1 << 16 ? narrow : 4, false};
}

static mpd_status fail(const mpd_array_writer *writer, mpd_status status, mpd_error *error) {
    return MPD_FAIL(error, status, "cannot write %s: %s", writer->path.text, strerror(errno));
}

static void put_little_endian(FILE *file, int64_t value, int bytes) {
    for (int i = 0; i < bytes; i++)
        putc_unlocked((int)((uint64_t)value >> 8 * i & 0xff), file);
}

static void put_header(const mpd_array_writer *writer) {
    const bool is_narrow = writer->type.bytes == 2;
    if (writer->is_shard) {
        const int64_t fields[] = {is_narrow ? MPD_LLMC_MAGIC_16 : MPD_LLMC_MAGIC_32,
                                  is_narrow ? MPD_LLMC_VERSION_16 : MPD_LLMC_VERSION_32, writer->count};
        for (int i = 0; i < MPD_LLMC_HEADER_BYTES / 4; i++)
            put_little_endian(writer->file, i < MPD_COUNT_OF(fields) ? fields[i] : 0, 4);
        return;
    }
    char dictionary[NPY_HEADER_BYTES];
    snprintf(dictionary, sizeof dictionary, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (%lld,), }",
             writer->type.bytes == 1 ? '|' : '<', writer->type.kind, writer->type.bytes,
             (long long)writer->count);
    fputs("\x93NUMPY", writer->file);
    put_little_endian(writer->file, 1, 2);
    put_little_endian(writer->file, NPY_HEADER_BYTES - NPY_PREFIX_BYTES, 2);
    fprintf(writer->file, "%-*s\n", NPY_HEADER_BYTES - NPY_PREFIX_BYTES - 1, dictionary);
}

mpd_status mpd_array_writer_open(const char *path, mpd_element_type type, bool is_shard,
                                 mpd_array_writer *writer, mpd_error *error) {
    *writer = (mpd_array_writer){.type = type, .is_shard = is_shard};
    snprintf(writer->path.text, sizeof writer->path.text, "%s", path);
    /* Hidden, so that no glob takes it for data, and this process's own, since jobs on many hosts may race.
     */
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const uint64_t tag = mpd_random((uint64_t)getpid(), (uint64_t)(mpd_clock_seconds() * 1e9));
    snprintf(writer->scratch.text, sizeof writer->scratch.text, "%.*s.%.100s.%llx.part", (int)(name - path),
             path, name, (unsigned long long)tag);
    writer->file = fopen(writer->scratch.text, "wxe");
    if (!writer->file)
        return fail(writer, MPD_BAD_INPUT, error);
    (void)flock(fileno(writer->file), LOCK_SH); /* tells the cache's pruning that this job lives */
    put_header(writer);
    return MPD_OK;
}

mpd_status mpd_array_writer_put(mpd_array_writer *writer, int64_t value, mpd_error *error) {
    if (writer->type.kind == 'u' && (uint64_t)value >> 8 * writer->type.bytes)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%lld does not fit the %d-bit tokens of %s", (long long)value,
                        8 * writer->type.bytes, writer->path.text);
    put_little_endian(writer->file, value, writer->type.bytes);
    writer->count++;
    return ferror_unlocked(writer->file) ? fail(writer, MPD_FAILED, error) : MPD_OK;
}

mpd_status mpd_array_writer_put_all(mpd_array_writer *writer, const void *elements, int64_t count,
                                    mpd_error *error) {
    writer->count += (int64_t)fwrite(elements, (size_t)writer->type.bytes, (size_t)count, writer->file);
    return ferror(writer->file) ? fail(writer, MPD_FAILED, error) : MPD_OK;
}

mpd_status mpd_array_writer_finish(mpd_array_writer *writer, mpd_error *error) {
    if (fseek(writer->file, 0, SEEK_SET) != 0)
        return fail(writer, MPD_FAILED, error);
    put_header(writer);
    if (fflush(writer->file) != 0 || fsync(fileno(writer->file)) != 0 ||
        rename(writer->scratch.text, writer->path.text) != 0)
        return fail(writer, MPD_FAILED, error);
    mpd_array_writer_close(writer);
    return MPD_OK;
}

void mpd_array_writer_close(mpd_array_writer *writer) {
    if (!writer->file)
        return;
    fclose(writer->file);
    unlink(writer->scratch.text);
    writer->file = NULL;
}
