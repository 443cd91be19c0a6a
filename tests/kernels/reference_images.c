/* The reference's convolution, max pooling and batch norm. */
#include "tests/kernels/reference.h"

enum { OUTSIDE = -1 };

static int64_t count_places(mpd_window w) {
    return w.samples * mpd_window_places(w, w.height) * mpd_window_places(w, w.width);
}

static int64_t count_pixels(mpd_window w) {
    return w.samples * w.height * w.width;
}

/* The pixel under one tap, row * size + column, of the window at one of its places. */
static int64_t pixel_under(mpd_window w, int64_t place, int64_t tap) {
    const int64_t down = mpd_window_places(w, w.height), across = mpd_window_places(w, w.width);
    const int64_t y = place / across % down * w.stride - w.padding + tap / w.size;
    const int64_t x = place % across * w.stride - w.padding + tap % w.size;
    if (y < 0 || y >= w.height || x < 0 || x >= w.width)
        return OUTSIDE;
    return (place / across / down * w.height + y) * w.width + x;
}

static void put_all(void *to, mpd_dtype dtype, const double *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        put(to, dtype, i, values[i]);
}

typedef enum { IMAGE, WEIGHTS, FEATURES, OPERANDS } operand;

static void add_products(operand written, double *pixel, double *weights, double *feature, int64_t channels) {
    if (written == FEATURES)
        *feature += dot(pixel, weights, channels);
    for (int64_t c = 0; written == IMAGE && c < channels; c++)
        pixel[c] += *feature * weights[c];
    for (int64_t c = 0; written == WEIGHTS && c < channels; c++)
        weights[c] += *feature * pixel[c];
}

/* All three products visit the same triples of a pixel, a weight and a feature. */
static void convolution(const mpd_convolution_args *a, operand written) {
    const mpd_window w = a->window;
    const int64_t taps = w.size * w.size, places = count_places(w);
    void *const stored[] = {a->image, a->weights, a->features};
    const mpd_dtype dtypes[] = {a->dtype, written == WEIGHTS ? MPD_FP32 : a->dtype, a->dtype};
    const int64_t counts[] = {count_pixels(w) * w.channels, a->filters * taps * w.channels,
                              places * a->filters};
    double *values[OPERANDS];
    for (operand i = IMAGE; i < OPERANDS; i++)
        values[i] =
            i == written && !a->add ? zeros(counts[i]) : gather(stored[i], dtypes[i], 1, 0, counts[i], 1);
    for (int64_t place = 0; place < places; place++)
        for (int64_t tap = 0; tap < taps; tap++) {
            const int64_t pixel = pixel_under(w, place, tap);
            for (int64_t filter = 0; pixel != OUTSIDE && filter < a->filters; filter++)
                add_products(written, values[IMAGE] + pixel * w.channels,
                             values[WEIGHTS] + (filter * taps + tap) * w.channels,
                             values[FEATURES] + place * a->filters + filter, w.channels);
        }
    put_all(stored[written], dtypes[written], values[written], counts[written]);
    for (operand i = IMAGE; i < OPERANDS; i++)
        free(values[i]);
}

void reference_convolve(mpd_device *device, const mpd_convolution_args *a) {
    (void)device;
    convolution(a, FEATURES);
}

void reference_convolve_back(mpd_device *device, const mpd_convolution_args *a) {
    (void)device;
    convolution(a, IMAGE);
}

void reference_convolve_filters(mpd_device *device, const mpd_convolution_args *a) {
    (void)device;
    convolution(a, WEIGHTS);
}

void reference_max_pool(mpd_device *device, const mpd_max_pool_args *a) {
    (void)device;
    const mpd_window w = a->window;
    for (int64_t i = 0; i < count_places(w) * w.channels; i++) {
        int64_t winner = OUTSIDE;
        double best = 0;
        for (int64_t tap = 0; tap < w.size * w.size; tap++) {
            const int64_t pixel = pixel_under(w, i / w.channels, tap);
            if (pixel == OUTSIDE)
                continue;
            const double value = get(a->image, a->dtype, pixel * w.channels + i % w.channels);
            if (winner == OUTSIDE || value > best || (isnan(value) && !isnan(best)))
                winner = tap, best = value;
        }
        put(a->pooled, a->dtype, i, best);
        a->winners[i] = (uint8_t)winner;
    }
}

void reference_max_pool_backward(mpd_device *device, const mpd_max_pool_args *a) {
    (void)device;
    const mpd_window w = a->window;
    double *sums = zeros(count_pixels(w) * w.channels);
    for (int64_t i = 0; i < count_places(w) * w.channels; i++)
        sums[pixel_under(w, i / w.channels, a->winners[i]) * w.channels + i % w.channels] +=
            get(a->pooled, a->dtype, i);
    put_all(a->image, a->dtype, sums, count_pixels(w) * w.channels);
    free(sums);
}

static void measure_column(const mpd_batch_norm_args *a, int64_t column) {
    double sum = 0, squares = 0;
    for (int64_t row = 0; row < a->rows; row++)
        sum += get(a->x, a->dtype, row * a->channels + column);
    const double mean = sum / (double)a->rows;
    for (int64_t row = 0; row < a->rows; row++) {
        const double distance = get(a->x, a->dtype, row * a->channels + column) - mean;
        squares += distance * distance;
    }
    a->mean[column] = (float)mean;
    a->variance[column] = (float)(squares / (double)a->rows);
}

static double deviation(const mpd_batch_norm_args *a, int64_t column) {
    return sqrt((double)a->variance[column] + a->epsilon);
}

static double normalised(const mpd_batch_norm_args *a, int64_t at) {
    return (get(a->x, a->dtype, at) - a->mean[at % a->channels]) / deviation(a, at % a->channels);
}

void reference_batch_norm(mpd_device *device, const mpd_batch_norm_args *a) {
    (void)device;
    for (int64_t column = 0; a->measures && column < a->channels; column++)
        measure_column(a, column);
    for (int64_t at = 0; at < a->rows * a->channels; at++) {
        const double value = normalised(a, at) * get(a->weight, a->dtype, at % a->channels) +
                             get(a->bias, a->dtype, at % a->channels) +
                             (a->residual ? get(a->residual, a->dtype, at) : 0);
        put(a->out, a->dtype, at, activation_at(a->activation, value));
    }
}

static double d_before_activation(const mpd_batch_norm_backward_args *a, int64_t at) {
    const mpd_batch_norm_args *f = &a->forward;
    return get(a->d_out, f->dtype, at) * derivative_at(f->activation, get(f->out, f->dtype, at));
}

void reference_batch_norm_backward(mpd_device *device, const mpd_batch_norm_backward_args *a) {
    (void)device;
    const mpd_batch_norm_args *f = &a->forward;
    for (int64_t column = 0; column < f->channels; column++) {
        double d_weight = 0, d_bias = 0;
        for (int64_t at = column; at < f->rows * f->channels; at += f->channels) {
            d_weight += d_before_activation(a, at) * normalised(f, at);
            d_bias += d_before_activation(a, at);
        }
        for (int64_t at = column; at < f->rows * f->channels; at += f->channels) {
            const double d = d_before_activation(a, at);
            const double through_statistics =
                f->measures ? (d_bias + normalised(f, at) * d_weight) / (double)f->rows : 0;
            put(a->d_x, f->dtype, at,
                (d - through_statistics) * get(f->weight, f->dtype, column) / deviation(f, column));
            if (a->d_residual)
                put(a->d_residual, f->dtype, at, d);
        }
        if (a->d_weight)
            a->d_weight[column] = (float)(d_weight + (a->add_weights ? a->d_weight[column] : 0));
        if (a->d_bias)
            a->d_bias[column] = (float)(d_bias + (a->add_weights ? a->d_bias[column] : 0));
    }
}
