#include "src/infer/weights.h"

#include "src/base/quantize.h"
#include "src/base/wording.h"

#include <stdlib.h>

enum { PIECE_COUNT = 1 << 20 };

static const void *acquire_weights(void *context, int parameter) {
    const mpd_inference_weights *weights = context;
    return weights->memory + weights->offsets[parameter];
}

/* Each FP32 piece goes through host memory to `landing` on the device, and is rounded from there. */
static mpd_status load_tensor(mpd_saved_model *source, const mpd_tensor *tensor, mpd_dtype dtype,
                              mpd_device *device, float *piece, void *landing, void *to, mpd_error *error) {
    const int64_t total = mpd_shape_count(&tensor->shape);
    MPD_TRY(mpd_saved_model_check(source, tensor, error));
    for (int64_t at = 0; at < total; at += PIECE_COUNT) {
        const int64_t count = mpd_min(PIECE_COUNT, total - at);
        MPD_TRY(mpd_saved_model_read(source, tensor->name, at, count, piece, error));
        if (tensor->is_nf4) {
            mpd_quantize(piece, count, piece);
            MPD_TRY(
                mpd_device_write(device, (char *)to + mpd_nf4_bytes(at), piece, mpd_nf4_bytes(count), error));
            continue;
        }
        MPD_TRY(mpd_device_write(device, landing, piece, count * (int64_t)sizeof *piece, error));
        device->kernels->convert(device, &(mpd_convert_args){MPD_FP32, dtype, count, landing,
                                                             mpd_element(to, dtype, at), .factor = 1});
    }
    return MPD_OK;
}

mpd_status mpd_inference_weights_load(mpd_saved_model *source, const mpd_graph *graph, mpd_dtype dtype,
                                      mpd_device *device, mpd_inference_weights *weights,
                                      mpd_storage *storage, mpd_error *error) {
    const int count = mpd_graph_parameter_count(graph, MPD_ROLES);
    int64_t *offsets = calloc((size_t)count + 1, sizeof *offsets);
    *weights = (mpd_inference_weights){.device = device, .offsets = offsets};
    *storage = (mpd_storage){weights, .acquire_weights = acquire_weights};
    if (!offsets)
        return MPD_OUT_OF_MEMORY(error);
    for (int i = 0; i < count; i++)
        offsets[i + 1] =
            offsets[i] + mpd_tensor_span(mpd_graph_parameter(graph, i), dtype) * mpd_dtype_bytes(dtype);
    weights->memory = device->backend->allocate(device, MPD_MEMORY_DEVICE,
                                                offsets[count] + PIECE_COUNT * (int64_t)sizeof(float));
    if (!weights->memory)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s has too little memory for %s of weights", device->name,
                        mpd_phrase_bytes(offsets[count]).text);
    device->backend->fill(device, weights->memory, 0, offsets[count]);
    float *piece = malloc(PIECE_COUNT * sizeof *piece);
    mpd_status status = piece ? MPD_OK : MPD_OUT_OF_MEMORY(error);
    for (int i = 0; i < count && status == MPD_OK; i++) {
        const mpd_tensor *tensor = mpd_graph_parameter(graph, i);
        status = load_tensor(source, tensor, tensor->is_fp32 ? MPD_FP32 : dtype, device, piece,
                             weights->memory + offsets[count], weights->memory + offsets[i], error);
    }
    free(piece);
    /* No test misses this wait: later work is on the same stream, and it only reports a failure early. */
    return status == MPD_OK ? mpd_device_finish(device, MPD_STREAM_COMPUTE, error) : status;
}

void mpd_inference_weights_destroy(mpd_inference_weights *weights) {
    if (weights->memory)
        weights->device->backend->release(weights->device, MPD_MEMORY_DEVICE, weights->memory);
    free(weights->offsets);
}
