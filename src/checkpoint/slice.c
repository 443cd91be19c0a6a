#include "src/checkpoint/slice.h"

#include <string.h>

int64_t mpd_slice_bytes(const mpd_slice *slice) {
    return slice->count * mpd_dtype_bytes(slice->dtype);
}

static void narrow_in_place(float *values, mpd_dtype dtype, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        uint16_t half = 0;
        mpd_store(&half, dtype, 0, values[i]);
        memcpy(mpd_element(values, dtype, i), &half, sizeof half);
    }
}

mpd_status mpd_slice_write(const mpd_slice *slice, mpd_device *device, int64_t at, float *from, int64_t count,
                           mpd_error *error) {
    if (slice->dtype != MPD_FP32)
        narrow_in_place(from, slice->dtype, count);
    void *to = mpd_element(slice->values, slice->dtype, at);
    const int64_t bytes = count * mpd_dtype_bytes(slice->dtype);
    if (!slice->is_on_host)
        return mpd_device_write(device, to, from, bytes, error);
    memcpy(to, from, (size_t)bytes);
    return MPD_OK;
}

void mpd_slice_zero(const mpd_slice *slice, mpd_device *device) {
    if (slice->is_on_host)
        memset(slice->values, 0, (size_t)mpd_slice_bytes(slice));
    else
        device->backend->fill(device, slice->values, 0, mpd_slice_bytes(slice));
}
