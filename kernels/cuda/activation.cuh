/* The activations and their derivatives. Each keeps a NaN. */
#ifndef MPD_CUDA_ACTIVATION_CUH
#define MPD_CUDA_ACTIVATION_CUH

#include "kernels/cuda/arithmetic.cuh"

/* GELU(x) = x sigmoid(x (LINEAR + CUBIC x^2)), which is its tanh form. */
#define MPD_GELU_LINEAR 1.5957691216F
#define MPD_GELU_CUBIC (MPD_GELU_LINEAR * 0.044715F)

MPD_DEVICE float mpd_gelu_gate(float x) {
    return mpd_sigmoid(x * (MPD_GELU_LINEAR + MPD_GELU_CUBIC * x * x));
}

MPD_DEVICE float mpd_normal_cdf(float x) {
    return 0.5F * erfcf(x * -0.70710678F);
}

/* These two are for the identity, ReLU and leaky ReLU. */
MPD_DEVICE float mpd_rectify(mpd_activation activation, float x) {
    const float negative = activation == MPD_RELU         ? 0
                           : activation == MPD_LEAKY_RELU ? MPD_LEAKY_SLOPE * x
                                                          : x;
    return x < 0 ? negative : x;
}

MPD_DEVICE float mpd_rectifier_slope(mpd_activation activation, float saved) {
    const float negative = activation == MPD_RELU ? 0 : MPD_LEAKY_SLOPE;
    return activation == MPD_IDENTITY || saved > 0 ? 1 : saved <= 0 ? negative : saved;
}

MPD_DEVICE float mpd_activation_of(mpd_activation activation, float x) {
    switch (activation) {
    case MPD_SIGMOID:
        return mpd_sigmoid(x);
    case MPD_TANH:
        return tanhf(x);
    case MPD_GELU:
        return x * mpd_gelu_gate(x);
    case MPD_GELU_ERF:
        return x * mpd_normal_cdf(x);
    default:
        return mpd_rectify(activation, x);
    }
}

MPD_DEVICE float mpd_slope_of(mpd_activation activation, float saved) {
    switch (activation) {
    case MPD_SIGMOID:
        return saved * (1 - saved);
    case MPD_TANH:
        return 1 - saved * saved;
    case MPD_GELU: {
        const float gate = mpd_gelu_gate(saved);
        return gate + saved * gate * (1 - gate) * (MPD_GELU_LINEAR + 3 * MPD_GELU_CUBIC * saved * saved);
    }
    case MPD_GELU_ERF:
        return mpd_normal_cdf(saved) + saved * 0.39894228F * mpd_exp(-0.5F * saved * saved);
    default:
        return mpd_rectifier_slope(activation, saved);
    }
}

#endif
