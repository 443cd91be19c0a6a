/* Calls of the kernels for images: convolution, max pooling and batch norm. */
#include "kernels/check/trial.h"

static mpd_window window_of(const mpd_trial *t) {
    const int64_t *sizes = t->sizes;
    return (mpd_window){sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5], sizes[6]};
}

static mpd_extent pixels_of(mpd_window window) {
    return dense(window.samples * window.height * window.width, window.channels);
}

static mpd_extent places_of(mpd_window window, int64_t width) {
    const int64_t down = mpd_window_places(window, window.height);
    return dense(window.samples * down * mpd_window_places(window, window.width), width);
}

static mpd_convolution_args convolution_args(const mpd_trial *t) {
    return (mpd_convolution_args){t->dtype, window_of(t), t->sizes[7], .add = has(t, ADD)};
}

static mpd_extent weights_of(const mpd_convolution_args *args) {
    return dense(args->filters, args->window.size * args->window.size * args->window.channels);
}

/* Sums of `terms` products of the subject and of factors that bring them back to its size. */
static void *sums_output(mpd_trial *t, const char *name, mpd_dtype dtype, mpd_extent extent) {
    void *sums = mpd_trial_output(t, name, dtype, extent, ROUNDED_ONCE, has(t, ADD));
    mpd_trial_last(t)->scale = 2 * mpd_trial_subject_deviation(t);
    return sums;
}

static void *factors_input(mpd_trial *t, const char *name, mpd_extent extent) {
    return mpd_trial_input(t, name, t->dtype, extent, 0, 1 / sqrtf((float)t->terms));
}

void mpd_try_convolve(mpd_trial *t) {
    mpd_convolution_args args = convolution_args(t);
    t->terms = weights_of(&args).width;
    args.image = mpd_trial_subject(t, "image", t->dtype, pixels_of(args.window), 0, 1);
    args.weights = factors_input(t, "weights", weights_of(&args));
    args.features = sums_output(t, "features", t->dtype, places_of(args.window, args.filters));
    while (mpd_trial_next(t))
        t->kernels->convolve(t->device, &args);
}

void mpd_try_convolve_back(mpd_trial *t) {
    mpd_convolution_args args = convolution_args(t);
    const int64_t overlap = mpd_ceil_div(args.window.size, args.window.stride);
    t->terms = overlap * overlap * args.filters;
    args.features = mpd_trial_subject(t, "features", t->dtype, places_of(args.window, args.filters), 0, 1);
    args.weights = factors_input(t, "weights", weights_of(&args));
    args.image = sums_output(t, "image", t->dtype, pixels_of(args.window));
    while (mpd_trial_next(t))
        t->kernels->convolve_back(t->device, &args);
}

void mpd_try_convolve_filters(mpd_trial *t) {
    mpd_convolution_args args = convolution_args(t);
    const mpd_extent places = places_of(args.window, args.filters);
    t->terms = places.rows;
    t->spreads = true; /* the zeros around the image may be multiplied, or left out */
    args.features = mpd_trial_subject(t, "features", t->dtype, places, 0, 1);
    args.image = factors_input(t, "image", pixels_of(args.window));
    args.weights = sums_output(t, "weights", MPD_FP32, weights_of(&args));
    while (mpd_trial_next(t))
        t->kernels->convolve_filters(t->device, &args);
}

/* Few values, so that ties are common, and mostly negative, so that a zero from the padding would win. */
static float pixel_to_pool(const mpd_trial *t, int64_t index) {
    const uint64_t choice = mpd_random(3, (uint64_t)index) % 8;
    if (choice == 0 && has(t, WITH_NAN | WITH_INF))
        return has(t, WITH_NAN) ? NAN : INFINITY;
    if (choice > 1 && has(t, WIDE))
        return -INFINITY;
    return ((float)choice - 6) * 0.25F * mpd_trial_subject_deviation(t);
}

static mpd_max_pool_args max_pool_args(mpd_trial *t) {
    mpd_max_pool_args args = {t->dtype, .window = window_of(t)};
    const mpd_extent pixels = pixels_of(args.window), places = places_of(args.window, pixels.width);
    args.image = mpd_trial_input(t, "image", t->dtype, pixels, 0, 0);
    void *image = mpd_trial_content(t);
    for (int64_t i = 0; image && i < pixels.rows * pixels.width; i++)
        mpd_store(image, t->dtype, i, pixel_to_pool(t, i));
    args.pooled = mpd_trial_output(t, "pooled", t->dtype, places, SAME_VALUES, false);
    args.winners = mpd_trial_byte_output(t, "winners", places.rows * places.width);
    return args;
}

void mpd_try_max_pool(mpd_trial *t) {
    const mpd_max_pool_args args = max_pool_args(t);
    while (mpd_trial_next(t))
        t->kernels->max_pool(t->device, &args);
}

void mpd_try_max_pool_backward(mpd_trial *t) {
    const mpd_max_pool_args forward = max_pool_args(t);
    mpd_max_pool_args args = forward;
    args.pooled =
        mpd_trial_subject(t, "d_pooled", t->dtype, places_of(args.window, args.window.channels), 0, 1);
    args.image = mpd_trial_output(t, "d_image", t->dtype, pixels_of(args.window), ROUNDED_ONCE, false);
    t->terms = args.window.size * args.window.size;
    while (mpd_trial_next(t)) {
        if (t->round == 1)
            t->kernels->max_pool(t->device, &forward);
        t->kernels->max_pool_backward(t->device, &args);
    }
}

/* A sum over the rows can cancel, so its error is held against the size of its terms. */
static float *column_output(mpd_trial *t, const char *name, double scale, bool filled) {
    float *sums = mpd_trial_output(t, name, MPD_FP32, dense(1, t->sizes[1]), ROUNDED_ONCE, filled);
    mpd_trial_last(t)->scale = scale;
    return sums;
}

/* Epsilon is large, so that it shows if it is misplaced. */
static mpd_batch_norm_args batch_norm_args(mpd_trial *t, bool x_is_subject) {
    mpd_batch_norm_args args = {
        t->dtype, t->sizes[0], t->sizes[1], 0.125F, mpd_trial_activation(t), .measures = !has(t, GIVEN)};
    const mpd_extent all = dense(args.rows, args.channels), row = dense(1, args.channels);
    const float mean = has(t, WIDE) ? 50 : 0.5F;
    args.x = (x_is_subject ? mpd_trial_subject : mpd_trial_input)(t, "x", t->dtype, all, mean, 1);
    args.weight = mpd_trial_input(t, "weight", t->dtype, row, 0.5F, 0.7F);
    args.bias = mpd_trial_input(t, "bias", t->dtype, row, 0, 1);
    if (has(t, RESIDUAL))
        args.residual = mpd_trial_input(t, "residual", t->dtype, all, 0, 1);
    if (args.measures) {
        args.mean = column_output(t, "mean", x_is_subject ? mpd_trial_subject_deviation(t) : 1, false);
        args.variance = column_output(t, "variance", 0, false);
    } else {
        args.mean = mpd_trial_input(t, "mean", MPD_FP32, row, mean, 0.5F);
        args.variance = mpd_trial_input(t, "variance", MPD_FP32, row, 1, 0.5F);
    }
    args.out = mpd_trial_output(t, "out", t->dtype, all, ROUNDED_ONCE, false);
    mpd_trial_last(t)->scale = 3; /* of the terms, which ReLU may hide */
    /* The mean is kept in FP32, and one step of 50 is 32 steps of the deviation. */
    t->terms = args.rows + (has(t, WIDE) ? 4096 : 0);
    return args;
}

void mpd_try_batch_norm(mpd_trial *t) {
    const mpd_batch_norm_args args = batch_norm_args(t, true);
    while (mpd_trial_next(t))
        t->kernels->batch_norm(t->device, &args);
}

void mpd_try_batch_norm_backward(mpd_trial *t) {
    const mpd_batch_norm_args forward = batch_norm_args(t, false);
    const mpd_extent all = dense(forward.rows, forward.channels);
    const double deviation = mpd_trial_subject_deviation(t);
    mpd_batch_norm_backward_args args = {forward, .add_weights = has(t, ADD)};
    args.d_out = mpd_trial_subject(t, "d_out", t->dtype, all, 0, 1);
    args.d_x = mpd_trial_output(t, "d_x", t->dtype, all, ROUNDED_ONCE, false);
    mpd_trial_last(t)->scale = 3 * deviation;
    if (has(t, RESIDUAL)) {
        args.forward.residual = mpd_trial_output(t, "unread", t->dtype, all, UNCHANGED, false);
        args.d_residual = mpd_trial_output(t, "d_residual", t->dtype, all, ROUNDED_ONCE, false);
    }
    const double scale = 2 * deviation * sqrt((double)all.rows);
    if (has(t, OPTIONAL))
        args.d_weight = column_output(t, "d_weight", scale, args.add_weights);
    if (has(t, BIAS))
        args.d_bias = column_output(t, "d_bias", scale, args.add_weights);
    while (mpd_trial_next(t)) {
        if (t->round == 1)
            t->kernels->batch_norm(t->device, &forward);
        t->kernels->batch_norm_backward(t->device, &args);
    }
}
