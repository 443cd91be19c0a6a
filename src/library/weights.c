/* The caller's view of weights and gradients. */
#include "src/library/handle.h"

#include <stdlib.h>

enum { PIECE_COUNT = 1 << 20 };

const void *mpdist_weights(mpdist_engine *engine, int tensor) {
    if (mpd_handle_hold(engine, mpd_handle_expect_tensor(engine, __func__, tensor)) != MPD_OK)
        return NULL;
    /* The library always has the resident form of storage, whose addresses outlast the release. */
    const void *weights = mpd_engine_acquire_weights(engine->core, tensor);
    mpd_engine_release_weights(engine->core, tensor);
    return weights;
}

float *mpdist_gradient(mpdist_engine *engine, int tensor) {
    if (mpd_handle_hold(engine, mpd_handle_expect_tensor(engine, __func__, tensor)) != MPD_OK)
        return NULL;
    return mpd_engine_gradient_buffer(engine->core, tensor);
}

void *mpdist_stream(mpdist_engine *engine) {
    mpd_device *device = engine->device;
    return device && device->backend->native_stream
               ? device->backend->native_stream(device, MPD_STREAM_COMPUTE)
               : NULL;
}

void mpdist_to_float(const mpdist_engine *engine, const void *from, float *to, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] = mpd_load(from, engine->config.precision.dtype, i);
}

void mpdist_from_float(const mpdist_engine *engine, const float *from, void *to, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        mpd_store(to, engine->config.precision.dtype, i, from[i]);
}

/* This rank's masters of the tensor from element `at` on, or NULL if another rank owns that element. */
static const float *own_masters(const mpdist_engine *engine, int tensor, int64_t at, int64_t *count) {
    int64_t all = 0, masters = 0;
    const mpd_slice *slices = mpd_engine_slices(engine->core, &all, &masters);
    for (const mpd_slice *slice = slices; slice < slices + masters; slice++)
        if (mpd_engine_slice_tensor(engine->core, slice) == tensor && at >= slice->begin &&
            at < slice->begin + slice->count) {
            *count = mpd_min(slice->begin + slice->count - at, PIECE_COUNT);
            return (const float *)slice->values + (at - slice->begin);
        }
    return NULL;
}

/* The owner of element `at` gives all ranks a piece that starts there. */
static mpd_status share_piece(mpdist_engine *engine, int tensor, int64_t at, float *piece, int64_t *count) {
    const char *what = "reading the master weights";
    mpd_error *error = &engine->error;
    int64_t owner[2] = {0}; /* its count and rank */
    const float *masters = own_masters(engine, tensor, at, &owner[0]);
    owner[1] = masters ? mpd_comm_topology(engine->comm)->rank : 0;
    MPD_TRY(mpd_comm_agree(
        engine->comm, what,
        masters ? mpd_device_read(engine->device, piece, masters, owner[0] * 4, error) : MPD_OK, error));
    MPD_TRY(mpd_comm_reduce(engine->comm, what, owner, 2, 0, error));
    *count = owner[0];
    return mpd_comm_broadcast(engine->comm, what, (int)owner[1], piece, *count * 4, error);
}

static mpd_status read_masters(mpdist_engine *engine, int tensor, float *to) {
    MPD_TRY(mpd_handle_expect(engine, "mpdist_read_masters", MPD_BETWEEN_STEPS));
    float *piece = malloc(PIECE_COUNT * sizeof *piece);
    mpd_status status = mpd_engine_wait(engine->core, &engine->error);
    if (status == MPD_OK)
        status = piece ? mpd_handle_expect_tensor(engine, "mpdist_read_masters", tensor)
                       : MPD_OUT_OF_MEMORY(&engine->error);
    status = mpd_comm_agree(engine->comm, "preparing to read the master weights", status, &engine->error);
    const int64_t total = status == MPD_OK ? mpd_shape_count(&engine->tensors[tensor].shape) : 0;
    for (int64_t at = 0, count = 0; piece && at < total && status == MPD_OK; at += count) {
        status = share_piece(engine, tensor, at, piece, &count);
        if (status == MPD_OK && to)
            memcpy(to + at, piece, (size_t)count * sizeof *piece);
    }
    free(piece);
    return status;
}

mpdist_status mpdist_read_masters(mpdist_engine *engine, int tensor, float *to) {
    return mpd_handle_status(engine, read_masters(engine, tensor, to));
}
