/* From nf4 to weights that a product can read. A block has only 16 different values, so those are rounded
 * once, and its codes pick among them. */
#include "kernels/cpu/simd/vector.h"

static const float levels[MPD_NF4_LEVELS] = MPD_NF4_TABLE;

VEC_INLINE void dequantize_as(mpd_dtype dtype, const mpd_dequantize_args *args, int64_t begin, int64_t end) {
    const size_t bytes = (size_t)mpd_dtype_bytes(dtype);
    for (int64_t index = begin; index < end; index++) {
        const mpd_nf4_block block = args->from[index];
        const int64_t first = index * MPD_NF4_VALUES, count = args->count - first;
        float values[MPD_NF4_LEVELS];
        for (int level = 0; level < MPD_NF4_LEVELS; level += LANES)
            vec_store(values, dtype, level, LANES, vec_read(levels + level) * block.scale);
        char *to = mpd_element(args->to, dtype, first);
        if (LIKELY(count >= MPD_NF4_VALUES)) {
            _Pragma("GCC unroll 64") for (int i = 0; i < MPD_NF4_VALUES; i++)
                memcpy(to + (size_t)i * bytes, mpd_element(values, dtype, mpd_nf4_code(&block, i)), bytes);
        } else {
            for (int i = 0; i < count; i++)
                memcpy(to + (size_t)i * bytes, mpd_element(values, dtype, mpd_nf4_code(&block, i)), bytes);
        }
    }
}

static void dequantize_blocks(const void *job, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    const mpd_dequantize_args args = *(const mpd_dequantize_args *)job;
    WITH_DTYPE(dequantize_as, args.dtype, &args, begin, end);
}

static void dequantize(mpd_device *device, const mpd_dequantize_args *args) {
    mpd_cpu_share(device, dequantize_blocks, args, mpd_ceil_div(args->count, MPD_NF4_VALUES), MPD_NF4_VALUES);
}

void SET_NAME(install_dequantize)(mpd_kernels *kernels) {
    kernels->dequantize = dequantize;
}
