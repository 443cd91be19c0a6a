/* The unit in which state is saved and loaded. A tensor may be in several collections: its weights are in
 * one, and each state that its optimizer keeps is in another, which the optimizer names. */
#ifndef MPD_SLICE_H
#define MPD_SLICE_H

#include "kernels/backend.h"
#include "src/base/shape.h"

/* The collection of the model itself: master weights, buffers and frozen tensors. */
#define MPD_WEIGHTS "weights"

enum { MPD_COLLECTION_BYTES = 48 };

/* A run of one tensor's elements that this rank owns. The strings and shape outlive the slice's use. */
typedef struct {
    const char *collection, *name;
    const mpd_shape *shape; /* of the whole tensor */
    int64_t begin, count;
    mpd_dtype dtype;
    void *values;    /* device memory, */
    bool is_on_host; /* or with this, the host's, to which no copy is under way */
} mpd_slice;

int64_t mpd_slice_bytes(const mpd_slice *slice);
void mpd_slice_zero(const mpd_slice *slice, mpd_device *device);

/* Writes `count` of the slice's elements, from its element `at` on. It rounds `from`, which is host memory,
 * to the slice's type in place. */
mpd_status mpd_slice_write(const mpd_slice *slice, mpd_device *device, int64_t at, float *from, int64_t count,
                           mpd_error *error);

#endif
