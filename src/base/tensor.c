#include "src/base/tensor.h"

#include "kernels/kernels.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

int64_t mpd_tensor_span(const mpd_tensor *tensor, mpd_dtype dtype) {
    const int64_t count = mpd_shape_count(&tensor->shape) + tensor->padding;
    const int64_t bytes =
        tensor->is_nf4 ? mpd_nf4_bytes(count) : count * mpd_dtype_bytes(tensor->is_fp32 ? MPD_FP32 : dtype);
    return mpd_round_up(bytes / mpd_dtype_bytes(dtype), MPD_BLOCK);
}

bool mpd_tensor_matches(const char *pattern, const char *name) {
    char module[MPD_NAME_BYTES];
    snprintf(module, sizeof module, "%s", name);
    while (fnmatch(pattern, module, 0) != 0) {
        char *dot = strrchr(module, '.');
        if (!dot)
            return false;
        *dot = '\0';
    }
    return true;
}
