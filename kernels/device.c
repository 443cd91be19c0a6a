/* Choosing a back end, and the blocking helpers that are the same on all of them. */
#include "kernels/backend.h"
#include "kernels/cpu/cpu.h"
#include "kernels/module.h"

#include <sched.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { STAGING_BYTES = 8 << 20 };

static mpd_status open_cuda(const mpd_device_options *options, mpd_device **device, mpd_error *error) {
    const void *module = NULL;
    MPD_TRY(mpd_module_find("cuda", "mpd_cuda_module", &module, error));
    return ((const mpd_device_module *)module)->open(options, device, error);
}

/* Loading CUDA's libraries costs 220 MB, so look for a GPU's device file first (/dev/dxg under WSL). */
static bool gpu_is_present(void) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && (*visible == '\0' || *visible == '-'))
        return false;
    return access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0;
}

mpd_device_kind mpd_device_expected_kind(mpd_device_kind kind) {
    if (kind != MPD_DEVICE_AUTO)
        return kind;
    return gpu_is_present() && mpd_module_exists("cuda") ? MPD_DEVICE_CUDA : MPD_DEVICE_CPU;
}

mpd_status mpd_device_open(const mpd_device_options *options, mpd_device **device, mpd_error *error) {
    *device = NULL;
    if (options->kind == MPD_DEVICE_CUDA)
        return open_cuda(options, device, error);
    if (mpd_device_expected_kind(options->kind) == MPD_DEVICE_CUDA) {
        const mpd_status status = open_cuda(options, device, error);
        if (status != MPD_OK)
            mpd_error_prefix(error, "this host has a GPU driver, but (run.device=cpu goes on without it) ");
        return status;
    }
    return mpd_cpu_open(options, device, error);
}

int64_t mpd_device_workspace_bytes(mpd_device_kind kind, int threads) {
    return kind == MPD_DEVICE_CUDA ? MPD_CUDA_WORKSPACE_BYTES : mpd_cpu_workspace_bytes(threads);
}

mpd_status mpd_device_finish(mpd_device *device, mpd_stream stream, mpd_error *error) {
    const mpd_backend *backend = device->backend;
    mpd_event *idle = backend->event_create(device);
    if (!idle)
        return MPD_OUT_OF_MEMORY(error);
    backend->event_record(device, idle, stream);
    while (!backend->event_done(device, idle))
        sched_yield();
    backend->event_destroy(device, idle);
    return backend->check(device, error);
}

static mpd_status copy_staged(mpd_device *device, mpd_direction direction, char *to, const char *from,
                              int64_t bytes, mpd_error *error) {
    const mpd_backend *backend = device->backend;
    if (bytes == 0)
        return MPD_OK;
    if (device->kind == MPD_DEVICE_CPU) {
        memcpy(to, from, (size_t)bytes);
        return MPD_OK;
    }
    /* It is kept, since pinning memory is slow and releasing it waits for every stream. */
    if (!device->staging)
        device->staging = backend->allocate(device, MPD_MEMORY_PINNED, STAGING_BYTES);
    char *staging = device->staging;
    mpd_status status = staging ? MPD_OK : MPD_OUT_OF_MEMORY(error);
    for (int64_t done = 0; done < bytes && status == MPD_OK; done += STAGING_BYTES) {
        const int64_t part = mpd_min(bytes - done, STAGING_BYTES);
        if (direction == MPD_TO_DEVICE) {
            memcpy(staging, from + done, (size_t)part);
            backend->copy(device, MPD_STREAM_COMPUTE, direction, to + done, staging, part);
        } else {
            backend->copy(device, MPD_STREAM_COMPUTE, direction, staging, from + done, part);
        }
        status = mpd_device_finish(device, MPD_STREAM_COMPUTE, error);
        if (direction == MPD_TO_HOST && status == MPD_OK)
            memcpy(to + done, staging, (size_t)part);
    }
    return status;
}

mpd_status mpd_device_write(mpd_device *device, void *to, const void *from, int64_t bytes, mpd_error *error) {
    return copy_staged(device, MPD_TO_DEVICE, to, from, bytes, error);
}

mpd_status mpd_device_read(mpd_device *device, void *to, const void *from, int64_t bytes, mpd_error *error) {
    return copy_staged(device, MPD_TO_HOST, to, from, bytes, error);
}

double mpd_clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
