/* The storage types, and their plain conversions: to nearest even, with subnormals, overflowing to inf. */
#ifndef MPD_DTYPE_H
#define MPD_DTYPE_H

#include "kernels/scalar.h"

#include <assert.h>

typedef struct {
    const char *name;
    int bytes;
    float epsilon;  /* the step from 1 to the next value */
    float smallest; /* the step between subnormal values */
} mpd_dtype_traits;

/* A row for each type: its constant, then its traits. */
#define MPD_DTYPES(ROW)                                                                                      \
    ROW(MPD_FP16, "fp16", 2, 0x1p-10F, 0x1p-24F)                                                             \
    ROW(MPD_BF16, "bf16", 2, 0x1p-7F, 0x1p-133F)                                                             \
    ROW(MPD_FP32, "fp32", 4, 0x1p-23F, 0x1p-149F)

#define MPD_DTYPE_CONSTANT(constant, ...) constant,
typedef enum { MPD_DTYPES(MPD_DTYPE_CONSTANT) } mpd_dtype;

#define MPD_DTYPE_PLACE(constant, ...) constant##_PLACE,
enum { MPD_DTYPES(MPD_DTYPE_PLACE) MPD_DTYPE_COUNT };

/* Stands beside code that has a branch or an entry for each type, so that a new row stops the build there. */
#define MPD_HANDLES_DTYPES(count) static_assert(MPD_DTYPE_COUNT == (count), "add the new type here")

/* A switch and not an array, so that it serves in device code too and folds away for a constant type. */
#define MPD_DTYPE_CASE(constant, ...)                                                                        \
    case constant: {                                                                                         \
        const mpd_dtype_traits traits = {__VA_ARGS__};                                                       \
        return traits;                                                                                       \
    }
MPD_INLINE mpd_dtype_traits mpd_dtype_traits_of(mpd_dtype dtype) {
    switch (dtype) { MPD_DTYPES(MPD_DTYPE_CASE) }
    __builtin_unreachable();
}

MPD_INLINE int64_t mpd_dtype_bytes(mpd_dtype dtype) {
    return mpd_dtype_traits_of(dtype).bytes;
}

MPD_INLINE const char *mpd_dtype_name(mpd_dtype dtype) {
    return mpd_dtype_traits_of(dtype).name;
}

/* The address of element `index`. Like strchr, it leaves constness to the caller. */
MPD_INLINE void *mpd_element(const void *base, mpd_dtype dtype, int64_t index) {
    return (char *)base + index * mpd_dtype_bytes(dtype);
}

MPD_INLINE float mpd_fp16_to_float(uint16_t half) {
    const uint32_t sign = (uint32_t)(half & 0x8000U) << 16;
    const uint32_t magnitude = half & 0x7fffU;
    if (magnitude >= 0x7c00U)
        return mpd_bits_float(sign | 0x7f800000U | magnitude << 13);
    if (magnitude < 0x0400U)
        return mpd_bits_float(sign | mpd_float_bits((float)magnitude * 0x1p-24F));
    return mpd_bits_float(sign | ((magnitude << 13) + ((127U - 15U) << 23)));
}

MPD_INLINE uint16_t mpd_float_to_fp16(float value) {
    const uint32_t sign = mpd_float_bits(value) >> 16 & 0x8000U;
    const uint32_t magnitude = mpd_float_bits(value) & 0x7fffffffU;
    if (magnitude > 0x7f800000U)
        return (uint16_t)(sign | 0x7e00U);
    if (magnitude >= mpd_float_bits(65520.0F))
        return (uint16_t)(sign | 0x7c00U);
    /* Floats next to 0.5 step by 2^-24, as subnormal halves do, so the addition does the rounding. */
    if (magnitude < mpd_float_bits(0x1p-14F))
        return (uint16_t)(sign | (mpd_float_bits(mpd_bits_float(magnitude) + 0.5F) - mpd_float_bits(0.5F)));
    const uint32_t rounded = magnitude + 0x0fffU + (magnitude >> 13 & 1U);
    return (uint16_t)(sign | (rounded - ((127U - 15U) << 23)) >> 13);
}

MPD_INLINE float mpd_bf16_to_float(uint16_t half) {
    return mpd_bits_float((uint32_t)half << 16);
}

MPD_INLINE uint16_t mpd_float_to_bf16(float value) {
    const uint32_t bits = mpd_float_bits(value);
    if ((bits & 0x7fffffffU) > 0x7f800000U)
        return (uint16_t)(bits >> 16 | 0x0040U);
    return (uint16_t)((bits + 0x7fffU + (bits >> 16 & 1U)) >> 16);
}

MPD_HANDLES_DTYPES(3);

MPD_INLINE float mpd_load(const void *base, mpd_dtype dtype, int64_t index) {
    if (dtype == MPD_FP32)
        return ((const float *)base)[index];
    const uint16_t half = ((const uint16_t *)base)[index];
    return dtype == MPD_FP16 ? mpd_fp16_to_float(half) : mpd_bf16_to_float(half);
}

MPD_INLINE void mpd_store(void *base, mpd_dtype dtype, int64_t index, float value) {
    if (dtype == MPD_FP32)
        ((float *)base)[index] = value;
    else
        ((uint16_t *)base)[index] = dtype == MPD_FP16 ? mpd_float_to_fp16(value) : mpd_float_to_bf16(value);
}

#endif
