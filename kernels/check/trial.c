/* A trial's buffers: their values, and their way to the device and back. */
#include "kernels/check/trial.h"

#include <assert.h>
#include <stdlib.h>

enum { GUARD_BYTES = 256, NAN_BYTE = 0xff };

mpd_extent mpd_trial_strided(const mpd_trial *trial, int64_t rows, int64_t width) {
    const int64_t gap = has(trial, UNALIGNED) ? 3 : 8;
    return (mpd_extent){rows, width, width + (has(trial, STRIDED) ? gap : 0)};
}

mpd_dtype mpd_trial_second_dtype(const mpd_trial *trial) {
    if (has(trial, WITH_FP16 | WITH_BF16))
        return has(trial, WITH_FP16) ? MPD_FP16 : MPD_BF16;
    return has(trial, WITH_FP32) ? MPD_FP32 : trial->dtype;
}

mpd_activation mpd_trial_activation(const mpd_trial *trial) {
    if (has(trial, RELU | LEAKY_RELU))
        return has(trial, RELU) ? MPD_RELU : MPD_LEAKY_RELU;
    if (has(trial, SIGMOID | TANH))
        return has(trial, SIGMOID) ? MPD_SIGMOID : MPD_TANH;
    return has(trial, GELU) ? MPD_GELU : has(trial, GELU_ERF) ? MPD_GELU_ERF : MPD_IDENTITY;
}

float mpd_trial_subject_deviation(const mpd_trial *trial) {
    return has(trial, SUBNORMAL) ? 0x1p-17F : has(trial, OVERFLOWING) ? 0x1p15F : 1;
}

mpd_dropout mpd_trial_dropout(const mpd_trial *trial, float probability) {
    return (mpd_dropout){has(trial, DROPOUT) ? probability : 0, mpd_random(1, 2), ((int64_t)1 << 32) + 5};
}

mpd_trial_buffer *mpd_trial_last(mpd_trial *trial) {
    return &trial->buffers[trial->count - 1];
}

void *mpd_trial_content(mpd_trial *trial) {
    const mpd_trial_buffer *buffer = mpd_trial_last(trial);
    return trial->status == MPD_OK ? buffer->before + buffer->offset : NULL;
}

static void *declare(mpd_trial *trial, mpd_trial_buffer buffer, int64_t bytes, int64_t alignment) {
    assert(trial->count < MPD_TRIAL_BUFFERS);
    const bool unaligned = trial->unaligned >> trial->count & 1U;
    const bool guarded = unaligned || buffer.expect != UNCHANGED || has(trial, IN_PLACE);
    buffer.offset = GUARD_BYTES + (unaligned ? alignment : 0);
    buffer.bytes = buffer.offset + bytes + (guarded ? GUARD_BYTES : 0);
    buffer.before = malloc((size_t)buffer.bytes);
    buffer.on_device = trial->device->backend->allocate(trial->device, MPD_MEMORY_DEVICE, buffer.bytes);
    trial->buffers[trial->count++] = buffer;
    if (!buffer.before || !buffer.on_device) {
        trial->status = MPD_OUT_OF_MEMORY(trial->error);
        return NULL;
    }
    memset(buffer.before, NAN_BYTE, (size_t)buffer.bytes);
    return buffer.on_device + buffer.offset;
}

static void *declare_floats(mpd_trial *trial, const char *name, mpd_dtype dtype, mpd_extent extent,
                            mpd_expectation expect) {
    const mpd_trial_buffer buffer = {name, expect, dtype, dtype, .extent = extent};
    const int64_t size = mpd_dtype_bytes(dtype);
    return declare(trial, buffer, ((extent.rows - 1) * extent.stride + extent.width) * size, size);
}

static uint64_t key_of_last(const mpd_trial *trial) {
    return mpd_random((uint64_t)trial->sizes[0] + trial->row->flags, (uint64_t)trial->count);
}

void mpd_trial_fill(mpd_trial *trial, float mean, float deviation) {
    const mpd_trial_buffer *buffer = mpd_trial_last(trial);
    const mpd_extent extent = buffer->extent;
    const uint64_t key = key_of_last(trial);
    const float range = sqrtf(12) * deviation;
    void *data = mpd_trial_content(trial);
    for (int64_t row = 0; data && row < extent.rows; row++)
        for (int64_t i = row * extent.stride; i < row * extent.stride + extent.width; i++)
            mpd_store(data, buffer->dtype, i,
                      mean + range * (float)(mpd_random_uniform(key, (uint64_t)i) - 0.5));
}

/* In turn: halfway between two bf16 values, between two normal and two subnormal fp16 ones, and any bits. */
static uint32_t hard_float(int64_t index) {
    const uint16_t half = (uint16_t)(index / 4 * 40503);
    switch (index % 4) {
    case 0:
        return (uint32_t)half << 16 | 0x8000U;
    case 1:
        return mpd_float_bits(mpd_fp16_to_float(half)) | 0x1000U;
    case 2:
        return mpd_float_bits(((float)(half % 2048) - 1023.5F) * 0x1p-24F);
    default:
        return (uint32_t)mpd_random(0, (uint64_t)index);
    }
}

static void fill_every_value(void *data, mpd_dtype dtype, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (dtype == MPD_FP32)
            ((uint32_t *)data)[i] = hard_float(i);
        else
            ((uint16_t *)data)[i] = (uint16_t)i;
}

void *mpd_trial_input(mpd_trial *trial, const char *name, mpd_dtype dtype, mpd_extent extent, float mean,
                      float deviation) {
    void *on_device = declare_floats(trial, name, dtype, extent, UNCHANGED);
    mpd_trial_fill(trial, mean, deviation);
    return on_device;
}

void mpd_trial_fill_subject(mpd_trial *trial, float mean, float deviation) {
    const mpd_dtype dtype = mpd_trial_last(trial)->dtype;
    const mpd_extent extent = mpd_trial_last(trial)->extent;
    void *data = mpd_trial_content(trial);
    if (!data)
        return;
    if (has(trial, EVERY_VALUE))
        fill_every_value(data, dtype, extent.rows * extent.width);
    else if (has(trial, SUBNORMAL | OVERFLOWING))
        mpd_trial_fill(trial, 0, mpd_trial_subject_deviation(trial));
    else
        mpd_trial_fill(trial, mean, deviation);
    if (has(trial, WITH_NAN | WITH_INF)) {
        const float planted = has(trial, WITH_NAN) ? NAN : INFINITY;
        mpd_store(data, dtype, extent.rows / 3 * extent.stride + extent.width / 3, planted);
        mpd_store(data, dtype, (extent.rows - 1) * extent.stride + extent.width - 1, -planted);
    }
}

void *mpd_trial_subject(mpd_trial *trial, const char *name, mpd_dtype dtype, mpd_extent extent, float mean,
                        float deviation) {
    void *on_device = declare_floats(trial, name, dtype, extent, UNCHANGED);
    mpd_trial_fill_subject(trial, mean, deviation);
    return on_device;
}

void *mpd_trial_output(mpd_trial *trial, const char *name, mpd_dtype dtype, mpd_extent extent,
                       mpd_expectation expect, bool filled) {
    void *on_device = declare_floats(trial, name, dtype, extent, expect);
    if (filled)
        mpd_trial_fill(trial, 0, 1);
    return on_device;
}

const void *mpd_trial_saved(mpd_trial *trial, mpd_dtype dtype, mpd_extent extent) {
    if (mpd_activation_saves_input(mpd_trial_activation(trial)))
        return mpd_trial_input(trial, "saved", dtype, extent, 0, has(trial, WIDE) ? 100 : 2);
    if (has(trial, SIGMOID))
        return mpd_trial_input(trial, "saved", dtype, extent, 0.5F, 0.28F);
    const void *saved = mpd_trial_input(trial, "saved", dtype, extent, 0, 0.57F);
    void *data = has(trial, RELU | LEAKY_RELU) ? mpd_trial_content(trial) : NULL;
    const float zeros_below = has(trial, RELU) ? 0 : -0.75F; /* so that a leaky one has some too */
    for (int64_t i = 0; data && i < (extent.rows - 1) * extent.stride + extent.width; i++)
        if (mpd_load(data, dtype, i) < zeros_below)
            mpd_store(data, dtype, i, 0);
    return saved;
}

void *mpd_trial_result(mpd_trial *trial, void *input, mpd_expectation expect) {
    mpd_trial_buffer *last = mpd_trial_last(trial);
    if (!has(trial, IN_PLACE))
        return mpd_trial_output(trial, "out", last->dtype, last->extent, expect, false);
    last->expect = expect;
    return input;
}

void *mpd_trial_bytes(mpd_trial *trial, const char *name, int64_t bytes, mpd_expectation expect) {
    const mpd_trial_buffer buffer = {name, expect, MPD_FP32, MPD_FP32, .extent = dense(1, bytes / 4)};
    void *on_device = declare(trial, buffer, bytes, bytes % 8 ? 4 : 8);
    void *data = mpd_trial_content(trial);
    if (data)
        memset(data, 0, (size_t)bytes);
    return on_device;
}

uint8_t *mpd_trial_byte_output(mpd_trial *trial, const char *name, int64_t count) {
    const int64_t bytes = mpd_round_up(count, 8);
    const mpd_trial_buffer buffer = {name, SAME_BYTES, MPD_FP32, MPD_FP32, .extent = dense(1, bytes / 4)};
    return declare(trial, buffer, bytes, 1);
}

/* The first and last are the largest index and 0; small ones are common, as in text. */
int32_t *mpd_trial_indices(mpd_trial *trial, const char *name, int64_t count, int64_t limit) {
    int32_t *on_device = declare_floats(trial, name, MPD_FP32, dense(1, count), UNCHANGED);
    int32_t *data = mpd_trial_content(trial);
    if (!data)
        return NULL;
    for (int64_t i = 0; i < count; i++)
        data[i] = (int32_t)(pow(mpd_random_uniform(key_of_last(trial), (uint64_t)i), 3) * (double)limit);
    data[count - 1] = 0;
    data[0] = (int32_t)(limit - 1);
    return on_device;
}

static mpd_status upload(mpd_trial *trial) {
    for (const mpd_trial_buffer *buffer = trial->buffers; buffer < trial->buffers + trial->count; buffer++)
        MPD_TRY(
            mpd_device_write(trial->device, buffer->on_device, buffer->before, buffer->bytes, trial->error));
    return MPD_OK;
}

bool mpd_trial_next(mpd_trial *trial) {
    if (trial->round == 0 && trial->status == MPD_OK)
        trial->status = upload(trial);
    if (trial->repeats > 0 && (trial->round == 1 || trial->round > trial->repeats))
        trial->device->backend->event_record(
            trial->device, trial->round == 1 ? trial->started : trial->stopped, MPD_STREAM_COMPUTE);
    return trial->status == MPD_OK && trial->round++ <= trial->repeats;
}

mpd_status mpd_trial_collect(mpd_trial *trial) {
    MPD_TRY(trial->status);
    MPD_TRY(mpd_device_finish(trial->device, MPD_STREAM_COMPUTE, trial->error));
    for (mpd_trial_buffer *buffer = trial->buffers; buffer < trial->buffers + trial->count; buffer++) {
        buffer->after = malloc((size_t)buffer->bytes);
        if (!buffer->after)
            return MPD_OUT_OF_MEMORY(trial->error);
        MPD_TRY(
            mpd_device_read(trial->device, buffer->after, buffer->on_device, buffer->bytes, trial->error));
    }
    return MPD_OK;
}

void mpd_trial_release(mpd_trial *trial) {
    const mpd_backend *backend = trial->device->backend;
    for (int i = 0; i < trial->count; i++) {
        backend->release(trial->device, MPD_MEMORY_DEVICE, trial->buffers[i].on_device);
        free(trial->buffers[i].before);
        free(trial->buffers[i].after);
    }
    backend->event_destroy(trial->device, trial->started);
    backend->event_destroy(trial->device, trial->stopped);
}
