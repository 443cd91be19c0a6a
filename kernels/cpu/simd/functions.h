/* Exponentials, activations and dropout on vectors. NaN goes through all of them. */
#ifndef MPD_SIMD_FUNCTIONS_H
#define MPD_SIMD_FUNCTIONS_H

#include "kernels/cpu/simd/vector.h"

/* Adding this rounds a small float to an integer, which then stands in the low bits. */
#define ROUNDER 0x1.8p23F

#ifndef SET_HAS_SCALE
/* a 2^exponent, for whole exponents from -125 to 128. */
VEC_INLINE vec vec_scale(vec a, vec exponent) {
    return (a + a) * (vec)((vec_bits)(exponent + (ROUNDER + 126.0F)) << 23);
}
#endif

/* e^x for x up to 89, within 3e-7. Results under 4e-38 are 0, because subnormals are very slow to make.
 * It is 2^n e^r, where r = x - n ln 2 is at most 0.35 in size and ln 2 comes in two parts. */
VEC_INLINE vec vec_exp_bounded(vec x) {
    const vec lowest = vec_all(-86.25F);
    const vec bounded = vec_max(lowest, x);
    const vec n = vec_fma(bounded, vec_all(1.44269504F), vec_all(ROUNDER)) - ROUNDER;
    const vec r = vec_fma(n, vec_all(-1.42860677e-6F), vec_fma(n, vec_all(-0.693145752F), bounded));
    vec power = vec_fma(r, vec_all(0.00829028365F), vec_all(0.0418980981F));
    power = vec_fma(r, power, vec_all(0.166676376F));
    power = vec_fma(r, power, vec_all(0.499991483F));
    power = vec_fma(r, power, vec_all(0.999999707F));
    power = vec_fma(r, power, vec_all(1));
    return vec_select(vec_less(x, lowest), vec_all(0), vec_scale(power, n));
}

VEC_INLINE vec vec_exp(vec x) {
    return vec_exp_bounded(vec_min(vec_all(89), x));
}

VEC_INLINE vec vec_sigmoid(vec x) {
    return 1.0F / (1.0F + vec_exp(-x));
}

/* Near 0 the closed form cancels, and Taylor's series takes over. */
VEC_INLINE vec vec_tanh(vec x) {
    const vec square = x * x;
    vec series = vec_fma(square, vec_all(62.0F / 2835), vec_all(-17.0F / 315));
    series = vec_fma(square, series, vec_all(2.0F / 15));
    series = vec_fma(square, series, vec_all(-1.0F / 3));
    series = vec_fma(square, series, vec_all(1));
    return vec_select(vec_less(square, vec_all(0.1F)), x * series, 1.0F - 2.0F / (vec_exp(x + x) + 1.0F));
}

/* GELU's (1 + tanh u) / 2 is sigmoid(2 u), and 2 u = x (GELU_LINEAR + GELU_CUBIC x^2). */
#define GELU_LINEAR 1.59576912F
#define GELU_CUBIC (0.044715F * GELU_LINEAR)

VEC_INLINE vec vec_gelu_denominator(vec x) {
    return 1.0F + vec_exp(x * vec_fma(x * x, vec_all(-GELU_CUBIC), vec_all(-GELU_LINEAR)));
}

/* The standard normal distribution function, given `bell`, which is e^(-x^2 / 2). The tail beyond |x| is the
 * bell times a polynomial in t = 1 / (1 + 5 |x| / 16), fitted to a relative error of 3e-7. */
VEC_INLINE vec vec_normal_cdf(vec x, vec bell) {
    static const float terms[] = {0.0351256058F, -0.134919435F, 0.138758838F, -0.00297166361F,
                                  0.104533873F,  0.10995134F,   0.124855906F, 0.124665625F};
    const vec t = 1.0F / vec_fma((vec)((vec_bits)x & 0x7fffffffU), vec_all(0.3125F), vec_all(1));
    vec sum = vec_all(terms[0]);
    UNROLL for (int i = 1; i < MPD_COUNT_OF(terms); i++) sum = vec_fma(sum, t, vec_all(terms[i]));
    const vec tail = sum * t * bell;
    return vec_select(vec_less(x, vec_all(0)), tail, 1.0F - tail);
}

VEC_INLINE vec vec_bell(vec x) {
    return vec_exp_bounded(x * x * -0.5F);
}

VEC_INLINE vec vec_activate(mpd_activation activation, vec x) {
    switch (activation) {
    case MPD_RELU:
        return vec_max(vec_all(0), x);
    case MPD_LEAKY_RELU:
        return vec_max(x * MPD_LEAKY_SLOPE, x);
    case MPD_SIGMOID:
        return vec_sigmoid(x);
    case MPD_TANH:
        return vec_tanh(x);
    case MPD_GELU:
        return x / vec_gelu_denominator(x);
    case MPD_GELU_ERF:
        return x * vec_normal_cdf(x, vec_bell(x));
    default:
        return x;
    }
}

VEC_INLINE vec vec_derivative(mpd_activation activation, vec saved) {
    switch (activation) {
    case MPD_RELU:
        return vec_select(vec_less(vec_all(0), saved), vec_all(1), vec_max(vec_all(0), saved));
    case MPD_LEAKY_RELU:
        return vec_select(vec_less(vec_all(0), saved), vec_all(1), vec_max(vec_all(MPD_LEAKY_SLOPE), saved));
    case MPD_SIGMOID:
        return saved * (1.0F - saved);
    case MPD_TANH:
        return vec_fma(-saved, saved, vec_all(1));
    case MPD_GELU: {
        const vec gate = 1.0F / vec_gelu_denominator(saved);
        const vec slope = vec_fma(saved * saved, vec_all(3 * GELU_CUBIC), vec_all(GELU_LINEAR));
        return vec_fma(saved * vec_fma(-gate, gate, gate), slope, gate);
    }
    case MPD_GELU_ERF: {
        const vec bell = vec_bell(saved); /* the density is this over sqrt(2 pi) */
        return vec_fma(saved * 0.39894228F, bell, vec_normal_cdf(saved, bell));
    }
    default:
        return vec_all(1);
    }
}

/* Dropout's factors, by mpd_dropout_bits. Each lane has its own halves of a row key, and its own column. */
VEC_INLINE vec vec_keep(mpd_dropout dropout, vec_bits key_low, vec_bits key_high, vec_bits columns) {
    vec_bits bits = key_low + columns * 0x9e3779b9U;
    bits = (bits ^ bits >> 16) * 0x85ebca6bU + key_high;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
    const vec_mask dropped = vec_bits_less(bits ^ bits >> 16, vec_bits_all(mpd_dropout_threshold(dropout)));
    return vec_select(dropped, vec_all(0), vec_all(1 / (1 - dropout.probability)));
}

/* The key of a row of activations, for vec_drop. */
VEC_INLINE uint64_t dropout_key(mpd_dropout dropout, int64_t row, int64_t length) {
    return dropout.probability > 0 ? mpd_dropout_row(dropout, row / length, 0, row % length) : 0;
}

VEC_INLINE vec vec_drop(mpd_dropout dropout, uint64_t key, int64_t column, vec x) {
    if (!(dropout.probability > 0))
        return x;
    return x * vec_keep(dropout, vec_bits_all((uint32_t)key), vec_bits_all((uint32_t)(key >> 32)),
                        vec_lanes() + (uint32_t)column);
}

#endif
