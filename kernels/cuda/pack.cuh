/* Packs: N neighbouring elements, held as floats. N is MPD_PACK, moved in 16-byte accesses, or 1, for data
 * whose size or address does not allow that.
 *
 * Kernels are templates over N. Hot ones are also templates over the dtype, so that their loads are issued
 * together with no branch between them; the others read it at run time, which keeps the build short. */
#ifndef MPD_CUDA_PACK_CUH
#define MPD_CUDA_PACK_CUH

#include "kernels/cuda/launch.cuh"

enum { MPD_PACK = 8, MPD_ANY_DTYPE = -1 };

#define MPD_EACH(i, count)                                                                                   \
    MPD_UNROLL                                                                                               \
    for (int i = 0; i < (count); i++)

MPD_HANDLES_DTYPES(3);

/* The instance of kernel<N>, and of kernel<N, DTYPE>. */
#define MPD_BY_PACK(kernel, pack) ((pack) == 1 ? &kernel<1> : &kernel<MPD_PACK>)
#define MPD_BY_PACK_AND_DTYPE(kernel, pack, dtype)                                                           \
    ((pack) == 1           ? &kernel<1, MPD_ANY_DTYPE>                                                       \
     : (dtype) == MPD_FP16 ? &kernel<MPD_PACK, MPD_FP16>                                                     \
     : (dtype) == MPD_BF16 ? &kernel<MPD_PACK, MPD_BF16>                                                     \
                           : &kernel<MPD_PACK, MPD_FP32>)

/* The N that suits `sizes`, which is the OR of all sizes and strides, and these addresses. */
template <typename... Pointers>
static inline int mpd_pack_for(int64_t sizes, Pointers... addresses) {
    return sizes % MPD_PACK == 0 && ((uintptr_t)addresses | ...) % 16 == 0 ? MPD_PACK : 1;
}

template <int DTYPE>
MPD_DEVICE mpd_dtype mpd_fixed_dtype(mpd_dtype at_run_time) {
    return DTYPE == MPD_ANY_DTYPE ? at_run_time : (mpd_dtype)DTYPE;
}

/* Two 16-bit elements in a register. */
MPD_DEVICE uint32_t mpd_narrow_pair(mpd_dtype dtype, float low, float high) {
    if (dtype == MPD_FP16) {
        const __half2_raw pair = __floats2half2_rn(low, high);
        return pair.x | (uint32_t)pair.y << 16;
    }
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
    return pair.x | (uint32_t)pair.y << 16;
}

MPD_DEVICE float mpd_widen(mpd_dtype dtype, uint32_t pair, int which) {
    if (dtype == MPD_BF16)
        return mpd_bits_float(which ? pair & 0xffff0000U : pair << 16);
    __half_raw raw;
    raw.x = (uint16_t)(which ? pair >> 16 : pair);
    return __half2float(raw);
}

/* The value as it would be stored. */
MPD_DEVICE float mpd_rounded(mpd_dtype dtype, float value) {
    return dtype == MPD_FP32 ? value : mpd_widen(dtype, mpd_narrow_pair(dtype, value, 0), 0);
}

MPD_DEVICE float mpd_load_one(const void *base, mpd_dtype dtype, int64_t index) {
    return dtype == MPD_FP32 ? ((const float *)base)[index]
                             : mpd_widen(dtype, ((const uint16_t *)base)[index], 0);
}

MPD_DEVICE void mpd_store_one(void *base, mpd_dtype dtype, int64_t index, float value) {
    if (dtype == MPD_FP32)
        ((float *)base)[index] = value;
    else
        ((uint16_t *)base)[index] = (uint16_t)mpd_narrow_pair(dtype, value, 0);
}

template <int N>
MPD_DEVICE void mpd_load_pack(float (&to)[N], const void *base, mpd_dtype dtype, int64_t index) {
    if constexpr (N == 1) {
        to[0] = mpd_load_one(base, dtype, index);
    } else if (dtype == MPD_FP32) {
        const float4 *from = (const float4 *)((const float *)base + index);
        const float4 low = from[0], high = from[1];
        const float values[N] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        MPD_EACH (i, N)
            to[i] = values[i];
    } else {
        const uint4 bits = *(const uint4 *)((const uint16_t *)base + index);
        const uint32_t pairs[N / 2] = {bits.x, bits.y, bits.z, bits.w};
        MPD_EACH (i, N)
            to[i] = mpd_widen(dtype, pairs[i / 2], i % 2);
    }
}

template <int N>
MPD_DEVICE void mpd_store_pack(void *base, mpd_dtype dtype, int64_t index, const float (&from)[N]) {
    if constexpr (N == 1) {
        mpd_store_one(base, dtype, index, from[0]);
    } else if (dtype == MPD_FP32) {
        float4 *to = (float4 *)((float *)base + index);
        to[0] = float4{from[0], from[1], from[2], from[3]};
        to[1] = float4{from[4], from[5], from[6], from[7]};
    } else {
        uint32_t pairs[N / 2];
        MPD_EACH (i, N / 2)
            pairs[i] = mpd_narrow_pair(dtype, from[2 * i], from[2 * i + 1]);
        *(uint4 *)((uint16_t *)base + index) = uint4{pairs[0], pairs[1], pairs[2], pairs[3]};
    }
}

/* sum += the pack at `index` */
template <int N>
MPD_DEVICE void mpd_add_pack(float (&sum)[N], const void *base, mpd_dtype dtype, int64_t index) {
    float term[N];
    mpd_load_pack(term, base, dtype, index);
    MPD_EACH (i, N)
        sum[i] += term[i];
}

#endif
