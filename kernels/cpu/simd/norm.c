/* Layer and RMS norm, and the sums down columns that their gradients share with a bias's. */
#include "kernels/cpu/simd/functions.h"

VEC_INLINE vec load_weight(mpd_dtype dtype, const void *weight, bool plus_one, int64_t column, int64_t left) {
    return vec_load(weight, dtype, column, left) + mpd_weight_offset(plus_one);
}

VEC_INLINE float add_residual(mpd_dtype dtype, const mpd_norm_args *args, int64_t row) {
    const uint64_t key = dropout_key(args->dropout, row, args->length);
    const int64_t start = row * args->width;
    vec total = {0};
    for (int64_t j = 0; j < args->width; j += LANES) {
        const int64_t left = args->width - j;
        vec x = vec_load(args->x, dtype, start + j, left);
        if (args->residual) {
            x = vec_load(args->residual, dtype, start + j, left) + vec_drop(args->dropout, key, j, x);
            vec_store(args->sum, dtype, start + j, left, x);
            x = vec_round(x, dtype);
        }
        total += x;
    }
    return vec_sum(total);
}

VEC_INLINE float inverse_deviation(mpd_dtype dtype, const mpd_norm_args *args, const void *x, float mean) {
    vec squares = {0};
    for (int64_t j = 0; j < args->width; j += LANES) {
        const vec centred = vec_first(vec_load(x, dtype, j, args->width - j) - mean, args->width - j, 0);
        squares = vec_fma(centred, centred, squares);
    }
    return 1 / sqrtf(vec_sum(squares) / (float)args->width + args->epsilon);
}

/* Each pass over a row ends in a long chain of dependent operations. Going through a few rows pass by pass
 * lets the chains overlap. */
enum { ROWS_AT_ONCE = 4 };

VEC_INLINE void norm_as(mpd_dtype dtype, const mpd_norm_args *args, int64_t begin, int64_t end) {
    const int64_t width = args->width;
    const void *input = args->residual ? args->sum : args->x;
    float *statistics = args->statistics;
    for (int64_t row = begin; row < end; row++) {
        const float total = add_residual(dtype, args, row);
        statistics[2 * row] = args->rms ? 0 : total / (float)width;
    }
    for (int64_t row = begin; row < end; row++)
        statistics[2 * row + 1] =
            inverse_deviation(dtype, args, mpd_element(input, dtype, row * width), statistics[2 * row]);
    for (int64_t row = begin; row < end; row++) {
        const float mean = statistics[2 * row], inverse = statistics[2 * row + 1];
        for (int64_t j = 0; j < width; j += LANES) {
            const int64_t left = width - j;
            const vec normal = (vec_load(input, dtype, row * width + j, left) - mean) * inverse;
            const vec bias = args->bias ? vec_load(args->bias, dtype, j, left) : vec_all(0);
            vec_store(args->out, dtype, row * width + j, left,
                      vec_fma(normal, load_weight(dtype, args->weight, args->plus_one, j, left), bias));
        }
    }
}

static void norm_rows(const void *job, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    const mpd_norm_args args = *(const mpd_norm_args *)job;
    for (int64_t row = begin; row < end; row += ROWS_AT_ONCE)
        WITH_DTYPE(norm_as, args.dtype, &args, row, mpd_min(end, row + ROWS_AT_ONCE));
}

static void norm(mpd_device *device, const mpd_norm_args *args) {
    mpd_cpu_share(device, norm_rows, args, args->samples * args->length, args->width);
}

/* Up to two sums down the columns of a matrix. Its rows are cut into bands, by its shape alone. The first
 * band adds to the results, each other to its own place in the workspace, and those are then added in order.
 */
typedef struct banded_sums {
    void (*add_rows)(const void *args, int64_t begin, int64_t end, float *const sums[2]);
    const void *args;
    int64_t rows, width;
    float *results[2]; /* each may be NULL */
    bool add;
    int64_t band_rows;
    float *partial;
} banded_sums;

static float *band_sums(const banded_sums *job, int64_t band, int which) {
    if (band == 0 || !job->results[which])
        return job->results[which];
    return job->partial + (2 * (band - 1) + which) * job->width;
}

static void sum_bands(const void *context, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    const banded_sums *job = context;
    for (int64_t band = begin; band < end; band++) {
        float *const sums[2] = {band_sums(job, band, 0), band_sums(job, band, 1)};
        for (int which = 0; which < 2; which++)
            if (sums[which] && (band > 0 || !job->add))
                memset(sums[which], 0, (size_t)job->width * sizeof(float));
        job->add_rows(job->args, band * job->band_rows, mpd_min(job->rows, (band + 1) * job->band_rows),
                      sums);
    }
}

static void sum_in_bands(mpd_device *device, banded_sums job) {
    const int64_t most_bands = mpd_min(64, 1 + MPD_WORKSPACE_FLOATS / (2 * job.width));
    job.band_rows = mpd_max(64, mpd_ceil_div(job.rows, most_bands));
    job.partial = mpd_cpu_of(device)->workspace;
    const int64_t bands = mpd_ceil_div(job.rows, job.band_rows);
    mpd_cpu_share(device, sum_bands, &job, bands, job.band_rows * job.width);
    for (int64_t band = 1; band < bands; band++) {
        for (int which = 0; which < 2; which++) {
            const float *sums = band_sums(&job, band, which);
            for (int64_t j = 0; sums && j < job.width; j += LANES)
                vec_add_to(job.results[which], j, job.width - j, vec_load(sums, MPD_FP32, j, job.width - j));
        }
    }
}

VEC_INLINE void add_columns_as(mpd_dtype dtype, mpd_column_sums_args args, int64_t begin, int64_t end,
                               float *sums) {
    for (int64_t first = begin; first < end; first += 8) {
        const int64_t last = mpd_min(end, first + 8);
        for (int64_t j = 0; j < args.width; j += LANES) {
            vec total = {0};
            for (int64_t row = first; row < last; row++)
                total += vec_load(args.x, dtype, row * args.stride + j, args.width - j);
            vec_add_to(sums, j, args.width - j, total);
        }
    }
}

static void add_columns(const void *job, int64_t begin, int64_t end, float *const sums[2]) {
    const mpd_column_sums_args *args = job;
    WITH_DTYPE(add_columns_as, args->dtype, *args, begin, end, sums[0]);
}

static void column_sums(mpd_device *device, const mpd_column_sums_args *args) {
    sum_in_bands(device, (banded_sums){.add_rows = add_columns,
                                       .args = args,
                                       .rows = args->rows,
                                       .width = args->width,
                                       .results = {args->sums},
                                       .add = args->add});
}

/* With n the normalised input and g = d_out weight, the gradient is (g - mean(g) - n mean(g n)) / deviation.
 * This pass finds the two means, and adds to the gradients of the weight and the bias. */
VEC_INLINE void gradient_means(mpd_dtype dtype, const mpd_norm_backward_args *args, int64_t row,
                               float *d_weight, float *d_bias, float means[2]) {
    const float mean = args->statistics[2 * row], inverse = args->statistics[2 * row + 1];
    vec plain = {0}, weighted = {0};
    for (int64_t j = 0; j < args->width; j += LANES) {
        const int64_t at = row * args->width + j, left = args->width - j;
        const vec d_out = vec_load(args->d_out, dtype, at, left);
        const vec normal = vec_first((vec_load(args->input, dtype, at, left) - mean) * inverse, left, 0);
        const vec gradient = d_out * load_weight(dtype, args->weight, args->plus_one, j, left);
        plain += gradient;
        weighted = vec_fma(gradient, normal, weighted);
        if (d_weight)
            vec_add_to(d_weight, j, left, d_out * normal);
        if (d_bias)
            vec_add_to(d_bias, j, left, d_out);
    }
    means[0] = args->rms ? 0 : vec_sum(plain) / (float)args->width;
    means[1] = vec_sum(weighted) / (float)args->width;
}

VEC_INLINE void input_gradient(mpd_dtype dtype, const mpd_norm_backward_args *args, int64_t row,
                               const float means[2]) {
    const float mean = args->statistics[2 * row], inverse = args->statistics[2 * row + 1];
    const vec offset = vec_all(-means[0]), slope = vec_all(-means[1] * inverse);
    const uint64_t key = dropout_key(args->dropout, row, args->length);
    for (int64_t j = 0; j < args->width; j += LANES) {
        const int64_t at = row * args->width + j, left = args->width - j;
        const vec centred = vec_fma(vec_load(args->d_out, dtype, at, left),
                                    load_weight(dtype, args->weight, args->plus_one, j, left), offset);
        vec d_input = vec_fma(vec_load(args->input, dtype, at, left) - mean, slope, centred) * inverse;
        if (args->d_sum)
            d_input += vec_load(args->d_sum, dtype, at, left);
        vec_store(args->d_input, dtype, at, left, d_input);
        if (args->d_dropped)
            vec_store(args->d_dropped, dtype, at, left,
                      vec_drop(args->dropout, key, j, vec_round(d_input, dtype)));
    }
}

VEC_INLINE void norm_backward_as(mpd_dtype dtype, const mpd_norm_backward_args *args, int64_t begin,
                                 int64_t end, float *const sums[2]) {
    float means[ROWS_AT_ONCE][2];
    for (int64_t row = begin; row < end; row++)
        gradient_means(dtype, args, row, sums[0], sums[1], means[row - begin]);
    for (int64_t row = begin; row < end; row++)
        input_gradient(dtype, args, row, means[row - begin]);
}

static void norm_backward_rows(const void *job, int64_t begin, int64_t end, float *const sums[2]) {
    const mpd_norm_backward_args args = *(const mpd_norm_backward_args *)job;
    for (int64_t row = begin; row < end; row += ROWS_AT_ONCE)
        WITH_DTYPE(norm_backward_as, args.dtype, &args, row, mpd_min(end, row + ROWS_AT_ONCE), sums);
}

static void norm_backward(mpd_device *device, const mpd_norm_backward_args *args) {
    sum_in_bands(device, (banded_sums){.add_rows = norm_backward_rows,
                                       .args = args,
                                       .rows = args->samples * args->length,
                                       .width = args->width,
                                       .results = {args->d_weight, args->d_bias},
                                       .add = args->add_weights});
}

void SET_NAME(install_norm)(mpd_kernels *kernels) {
    kernels->norm = norm;
    kernels->norm_backward = norm_backward;
    kernels->column_sums = column_sums;
}
