#include "src/checkpoint/snapshot.h"

#include "src/base/files.h"
#include "src/checkpoint/run_files.h"
#include "src/checkpoint/safetensors.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

/* A chunk is still in the cache from its checksum when it is written. */
enum { CHUNK_BYTES = 1 << 20, FLUSH_BYTES = 64 << 20 };

static void add_slice(mpd_snapshot *snapshot, mpd_safetensors_builder *builder, const mpd_slice *slice) {
    char key[MPD_COLLECTION_BYTES + MPD_NAME_BYTES + 48];
    snprintf(key, sizeof key, "%s/%s", slice->collection, slice->name);
    mpd_safetensors_annotate(builder, key, mpd_shape_format(slice->shape).text);
    snprintf(key, sizeof key, "%s/%s[%lld:%lld]", slice->collection, slice->name, (long long)slice->begin,
             (long long)slice->begin + slice->count);
    mpd_safetensors_add(builder, key, slice->dtype, &(mpd_shape){1, {slice->count}});

    mpd_snapshot_run *next = &snapshot->runs[snapshot->run_count];
    if (snapshot->run_count > 0 && next[-1].from + next[-1].bytes == slice->values)
        next[-1].bytes += mpd_slice_bytes(slice);
    else
        snapshot->runs[snapshot->run_count++] = (mpd_snapshot_run){slice->values, mpd_slice_bytes(slice)};
}

mpd_status mpd_snapshot_create(mpd_snapshot *snapshot, mpd_device *device, const mpd_slice *slices,
                               int64_t slice_count, mpd_error *error) {
    snapshot->device = device;
    snapshot->runs = calloc((size_t)slice_count + 1, sizeof *snapshot->runs);
    if (!snapshot->runs)
        return MPD_OUT_OF_MEMORY(error);
    mpd_safetensors_builder builder = {0};
    /* Wider types come first, so that every piece is aligned for readers that map the file. */
    for (int64_t width = 4; width > 0; width /= 2)
        for (int64_t i = 0; i < slice_count; i++)
            if (slices[i].count > 0 && mpd_dtype_bytes(slices[i].dtype) == width)
                add_slice(snapshot, &builder, &slices[i]);
    snapshot->data_bytes = builder.data_bytes;
    MPD_TRY(mpd_safetensors_finish(&builder, &snapshot->header, &snapshot->header_bytes, error));
    snapshot->data = device->backend->allocate(device, MPD_MEMORY_PINNED, mpd_max(snapshot->data_bytes, 1));
    if (!snapshot->data)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "too little host memory for a checkpoint's snapshot of %.1f MB; use more hosts",
                        1e-6 * (double)snapshot->data_bytes);
    /* Its page faults are paid now, and a lack of memory shows before any work can be lost to it. */
    memset(snapshot->data, 0, (size_t)snapshot->data_bytes);
    return MPD_OK;
}

void mpd_snapshot_destroy(mpd_snapshot *snapshot) {
    mpd_thread_join(&snapshot->writer);
    if (snapshot->data)
        snapshot->device->backend->release(snapshot->device, MPD_MEMORY_PINNED, snapshot->data);
    free(snapshot->header);
    free(snapshot->runs);
}

static mpd_status fail_on(mpd_snapshot *snapshot, const char *action, const char *path) {
    return MPD_FAIL(&snapshot->error, MPD_FAILED, "cannot %s %s: %s", action, path, strerror(errno));
}

static mpd_status write_content(mpd_snapshot *snapshot, int file, const char *path, XXH3_state_t *hash) {
    XXH3_64bits_reset(hash);
    XXH3_64bits_update(hash, snapshot->header, (size_t)snapshot->header_bytes);
    MPD_TRY(mpd_file_write(file, path, snapshot->header, snapshot->header_bytes, &snapshot->error));
    for (int64_t done = 0; done < snapshot->data_bytes; done += CHUNK_BYTES) {
        /* In stages, so that on a slow disk the progress is real and the last sync is short. */
        if (done > 0 && done % FLUSH_BYTES == 0 && fdatasync(file) != 0)
            return fail_on(snapshot, "sync", path);
        const char *chunk = snapshot->data + done;
        const int64_t part = mpd_min(snapshot->data_bytes - done, CHUNK_BYTES);
        XXH3_64bits_update(hash, chunk, (size_t)part);
        MPD_TRY(mpd_file_write(file, path, chunk, part, &snapshot->error));
        snapshot->writer.progress++;
    }
    snapshot->sum = (mpd_file_sum){snapshot->header_bytes + snapshot->data_bytes, XXH3_64bits_digest(hash)};
    return fsync(file) == 0 ? MPD_OK : fail_on(snapshot, "sync", path);
}

static mpd_status write_file(mpd_snapshot *snapshot, const char *path, XXH3_state_t *hash) {
    if (mkdir(snapshot->folder, 0777) != 0 && errno != EEXIST)
        return fail_on(snapshot, "make the folder", snapshot->folder);
    const int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file < 0)
        return fail_on(snapshot, "create", path);
    mpd_status status = write_content(snapshot, file, path, hash);
    if (close(file) != 0 && status == MPD_OK)
        status = fail_on(snapshot, "write", path);
    return status;
}

static void write_in_background(void *context) {
    mpd_snapshot *snapshot = context;
    const mpd_path path = mpd_rank_path(snapshot->folder, snapshot->rank);
    XXH3_state_t *hash = XXH3_createState();
    snapshot->status = hash ? write_file(snapshot, path.text, hash) : MPD_OUT_OF_MEMORY(&snapshot->error);
    XXH3_freeState(hash);
}

void mpd_snapshot_save(mpd_snapshot *snapshot, const char *folder, int rank) {
    mpd_device *device = snapshot->device;
    char *to = snapshot->data;
    for (int64_t i = 0; i < snapshot->run_count; to += snapshot->runs[i++].bytes)
        device->backend->copy(device, MPD_STREAM_COMPUTE, MPD_TO_HOST, to, snapshot->runs[i].from,
                              snapshot->runs[i].bytes);
    snapshot->folder = folder;
    snapshot->rank = rank;
    snapshot->status = mpd_device_finish(device, MPD_STREAM_COMPUTE, &snapshot->error);
    if (snapshot->status == MPD_OK)
        mpd_thread_start_or_run(&snapshot->writer, write_in_background, snapshot);
}
