/* Batch norm. Each direction reads its inputs twice: for two sums down each column, and then to write.
 *
 * The rows are cut into bands, by the shape alone, whose sums are combined in order. A pass takes a few rows
 * at a time, and within those one vector of columns, whose factors and sums then stay in registers. */
#include "kernels/cpu/simd/functions.h"

enum { MOST_BANDS = 64, MOST_COLUMNS = 4096, CHUNK_ELEMENTS = 2048, BAND_ELEMENTS = 1 << 14, CHAINS = 4 };
enum { PAIR_FLOATS = 2 * LANES };

/* In the first thread's workspace. Wider matrices are done in parts. */
typedef struct {
    float scale[MOST_COLUMNS], offset[MOST_COLUMNS], slope[MOST_COLUMNS];
    float sums[MOST_BANDS * 2 * MOST_COLUMNS];
} scratch;
_Static_assert(sizeof(scratch) <= MPD_WORKSPACE_FLOATS * sizeof(float), "the workspace is too small");

typedef enum { MEASURE, NORMALISE, SUM_GRADIENTS, WRITE_GRADIENTS } pass_kind;

typedef struct {
    mpd_batch_norm_backward_args args;
    int64_t column, columns, chunk_rows, band_rows, bands;
    scratch *space;
    pass_kind kind;
} pass;

/* One vector of columns in a few rows. */
typedef struct {
    int64_t start, rows, stride; /* in the matrix */
    int64_t column, left;        /* within the part */
    int64_t earlier_rows;        /* of the band */
    float *sums;                 /* the band's pair for these columns */
} chunk;

static float *band_sums(const pass *job, int64_t band, int64_t column) {
    return job->space->sums + 2 * (band * mpd_round_up(job->columns, LANES) + column);
}

VEC_INLINE vec mean_of(const pass *job, chunk at) {
    return vec_load(job->args.forward.mean, MPD_FP32, job->column + at.column, at.left);
}

/* The pair is the mean so far and the sum of squares about it. Taking new rows about that mean keeps the
 * squares from cancelling. With s their sum and n all rows, the mean moves by s / n, which takes s^2 / n off.
 */
VEC_INLINE void measure(mpd_dtype dtype, const pass *job, chunk at) {
    const void *x = job->args.forward.x;
    const vec mean = at.earlier_rows ? vec_read(at.sums) : vec_load(x, dtype, at.start, at.left);
    vec sums[CHAINS] = {0}, squares[CHAINS] = {0};
    for (int64_t row = 0; row < at.rows; row += CHAINS) {
        UNROLL for (int i = 0; i < CHAINS; i++) {
            if (LIKELY(row + i < at.rows)) {
                const vec centred = vec_load(x, dtype, at.start + (row + i) * at.stride, at.left) - mean;
                sums[i] += centred;
                squares[i] = vec_fma(centred, centred, squares[i]);
            }
        }
    }
    UNROLL for (int i = 1; i < CHAINS; i++) sums[0] += sums[i], squares[0] += squares[i];
    const vec shift = sums[0] * (1 / (float)(at.earlier_rows + at.rows));
    vec_write(at.sums, mean + shift);
    vec_write(at.sums + LANES, vec_read(at.sums + LANES) + vec_fma(-shift, sums[0], squares[0]));
}

VEC_INLINE void normalise(mpd_dtype dtype, mpd_activation activation, const pass *job, chunk at) {
    const mpd_batch_norm_args args = job->args.forward;
    const vec mean = mean_of(job, at), scale = vec_read(job->space->scale + at.column);
    const vec bias = vec_read(job->space->offset + at.column);
    for (int64_t row = 0, i = at.start; row < at.rows; row++, i += at.stride) {
        vec value = vec_fma(vec_load(args.x, dtype, i, at.left) - mean, scale, bias);
        if (args.residual)
            value += vec_load(args.residual, dtype, i, at.left);
        vec_store(args.out, dtype, i, at.left, vec_activate(activation, value));
    }
}

/* The gradient ahead of the activation. */
VEC_INLINE vec gradient_at(mpd_dtype dtype, mpd_activation activation,
                           const mpd_batch_norm_backward_args *args, int64_t index, int64_t left) {
    const vec d_out = vec_load(args->d_out, dtype, index, left);
    if (activation == MPD_IDENTITY)
        return d_out;
    return d_out * vec_derivative(activation, vec_load(args->forward.out, dtype, index, left));
}

/* The pair is the sums of that gradient g, and of g (x - mean). */
VEC_INLINE void sum_gradients(mpd_dtype dtype, mpd_activation activation, const pass *job, chunk at) {
    const mpd_batch_norm_backward_args args = job->args;
    const vec mean = mean_of(job, at);
    vec plain = {0}, weighted = {0};
    for (int64_t row = 0, i = at.start; row < at.rows; row++, i += at.stride) {
        const vec gradient = gradient_at(dtype, activation, &args, i, at.left);
        plain += gradient;
        weighted += gradient * (vec_load(args.forward.x, dtype, i, at.left) - mean);
    }
    vec_add_to(at.sums, 0, LANES, plain);
    vec_add_to(at.sums, LANES, LANES, weighted);
}

VEC_INLINE void write_gradients(mpd_dtype dtype, mpd_activation activation, const pass *job, chunk at) {
    const mpd_batch_norm_backward_args args = job->args;
    const vec mean = mean_of(job, at), scale = vec_read(job->space->scale + at.column);
    const vec offset = vec_read(job->space->offset + at.column),
              slope = vec_read(job->space->slope + at.column);
    for (int64_t row = 0, i = at.start; row < at.rows; row++, i += at.stride) {
        const vec gradient = gradient_at(dtype, activation, &args, i, at.left);
        vec d_normal = gradient;
        if (args.forward.measures)
            d_normal = vec_fma(vec_load(args.forward.x, dtype, i, at.left) - mean, slope, gradient + offset);
        vec_store(args.d_x, dtype, i, at.left, d_normal * scale);
        if (args.d_residual)
            vec_store(args.d_residual, dtype, i, at.left, gradient);
    }
}

VEC_INLINE void pass_chunk(mpd_dtype dtype, mpd_activation activation, const pass *job, chunk at) {
    if (job->kind == MEASURE)
        measure(dtype, job, at);
    else if (job->kind == NORMALISE)
        normalise(dtype, activation, job, at);
    else if (job->kind == SUM_GRADIENTS)
        sum_gradients(dtype, activation, job, at);
    else
        write_gradients(dtype, activation, job, at);
}

VEC_INLINE void pass_band_as(mpd_dtype dtype, mpd_activation activation, const pass *job, int64_t band) {
    const int64_t first = band * job->band_rows,
                  end = mpd_min(job->args.forward.rows, first + job->band_rows);
    const int64_t stride = job->args.forward.channels;
    float *sums = band_sums(job, band, 0);
    for (int64_t row = first; row < end; row += job->chunk_rows) {
        chunk at = {.start = row * stride + job->column,
                    .rows = mpd_min(job->chunk_rows, end - row),
                    .stride = stride,
                    .left = LANES,
                    .earlier_rows = row - first,
                    .sums = sums};
        for (; at.column + LANES <= job->columns;
             at.column += LANES, at.start += LANES, at.sums += PAIR_FLOATS)
            pass_chunk(dtype, activation, job, at);
        at.left = job->columns - at.column;
        if (at.left > 0)
            pass_chunk(dtype, activation, job, at);
    }
}

static void pass_bands(const void *context, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    const pass *job = context;
    const mpd_batch_norm_args *args = &job->args.forward;
    for (int64_t band = begin; band < end; band++) {
        if (job->kind == MEASURE || job->kind == SUM_GRADIENTS)
            memset(band_sums(job, band, 0), 0, 2 * (size_t)mpd_round_up(job->columns, LANES) * sizeof(float));
        if (args->activation == MPD_RELU)
            WITH_DTYPE(pass_band_as, args->dtype, MPD_RELU, job, band);
        else if (args->activation == MPD_LEAKY_RELU)
            WITH_DTYPE(pass_band_as, args->dtype, MPD_LEAKY_RELU, job, band);
        else
            WITH_DTYPE(pass_band_as, args->dtype, MPD_IDENTITY, job, band);
    }
}

static void run_pass(mpd_device *device, pass job, pass_kind kind) {
    job.kind = kind;
    mpd_cpu_share(device, pass_bands, &job, job.bands, job.band_rows * job.columns);
}

static pass part_from(mpd_device *device, mpd_batch_norm_backward_args args, int64_t column) {
    pass job = {.args = args,
                .column = column,
                .columns = mpd_min(MOST_COLUMNS, args.forward.channels - column),
                .space = (scratch *)mpd_cpu_of(device)->workspace};
    job.chunk_rows = mpd_min(64, mpd_max(8, CHUNK_ELEMENTS / job.columns));
    const int64_t fewest_rows =
        mpd_max(mpd_ceil_div(args.forward.rows, MOST_BANDS), BAND_ELEMENTS / job.columns);
    job.band_rows = mpd_max(job.chunk_rows, mpd_round_up(fewest_rows, job.chunk_rows));
    job.bands = mpd_ceil_div(args.forward.rows, job.band_rows);
    return job;
}

/* As in `measure`, with each band's rows standing at their mean, about the first band's. */
static void combine_measures(const pass *job, int64_t column) {
    const mpd_batch_norm_args *args = &job->args.forward;
    const vec first_mean = vec_read(band_sums(job, 0, column));
    vec sum = {0}, squares = {0};
    for (int64_t band = 0; band < job->bands; band++) {
        const float rows = (float)mpd_min(job->band_rows, args->rows - band * job->band_rows);
        const float *pair = band_sums(job, band, column);
        const vec centred = vec_read(pair) - first_mean;
        sum += centred * rows;
        squares += vec_fma(centred * rows, centred, vec_read(pair + LANES));
    }
    const vec shift = sum / (float)args->rows;
    vec_store(args->mean, MPD_FP32, job->column + column, job->columns - column, first_mean + shift);
    vec_store(args->variance, MPD_FP32, job->column + column, job->columns - column,
              vec_max(vec_all(0), vec_fma(-shift, sum, squares) / (float)args->rows));
}

/* Sets the scale, weight / deviation, and returns 1 / deviation. */
static vec set_scale(const pass *job, int64_t column) {
    const mpd_batch_norm_args *args = &job->args.forward;
    const int64_t at = job->column + column, left = job->columns - column;
    const vec inverse = 1.0F / vec_sqrt(vec_load(args->variance, MPD_FP32, at, left) + args->epsilon);
    vec_write(job->space->scale + column, vec_load(args->weight, args->dtype, at, left) * inverse);
    return inverse;
}

static void batch_norm(mpd_device *device, const mpd_batch_norm_args *args) {
    for (int64_t first = 0; first < args->channels; first += MOST_COLUMNS) {
        const pass job = part_from(device, (mpd_batch_norm_backward_args){.forward = *args}, first);
        if (args->measures)
            run_pass(device, job, MEASURE);
        for (int64_t j = 0; j < job.columns; j += LANES) {
            if (args->measures)
                combine_measures(&job, j);
            set_scale(&job, j);
            vec_write(job.space->offset + j, vec_load(args->bias, args->dtype, first + j, job.columns - j));
        }
        run_pass(device, job, NORMALISE);
    }
}

/* With n the normalised input, d_x = (g - mean(g) - n mean(g n)) weight / deviation. */
static void combine_gradients(const pass *job, int64_t column) {
    const mpd_batch_norm_backward_args *args = &job->args;
    const int64_t at = job->column + column, left = job->columns - column;
    vec d_bias = {0}, weighted = {0};
    for (int64_t band = 0; band < job->bands; band++) {
        d_bias += vec_read(band_sums(job, band, column));
        weighted += vec_read(band_sums(job, band, column) + LANES);
    }
    const vec inverse = set_scale(job, column), d_weight = weighted * inverse;
    vec_write(job->space->offset + column, -d_bias / (float)args->forward.rows);
    vec_write(job->space->slope + column, -d_weight * inverse / (float)args->forward.rows);
    float *const results[2] = {args->d_weight, args->d_bias};
    const vec sums[2] = {d_weight, d_bias};
    for (int i = 0; i < 2; i++) {
        if (results[i] && args->add_weights)
            vec_add_to(results[i], at, left, sums[i]);
        else if (results[i])
            vec_store(results[i], MPD_FP32, at, left, sums[i]);
    }
}

static void batch_norm_backward(mpd_device *device, const mpd_batch_norm_backward_args *args) {
    const bool needs_sums = args->forward.measures || args->d_weight || args->d_bias;
    for (int64_t first = 0; first < args->forward.channels; first += MOST_COLUMNS) {
        const pass job = part_from(device, *args, first);
        if (needs_sums)
            run_pass(device, job, SUM_GRADIENTS);
        for (int64_t j = 0; j < job.columns; j += LANES) {
            if (needs_sums)
                combine_gradients(&job, j);
            else
                set_scale(&job, j);
        }
        run_pass(device, job, WRITE_GRADIENTS);
    }
}

void SET_NAME(install_batch_norm)(mpd_kernels *kernels) {
    kernels->batch_norm = batch_norm;
    kernels->batch_norm_backward = batch_norm_backward;
}
