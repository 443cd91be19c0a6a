/* Kernels that make one pass over activations: embeddings, positions, activations, dropout, pooling, noise.
 */
#include "kernels/cpu/simd/functions.h"

static void embedding_rows(const void *job, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    const mpd_embedding_args args = *(const mpd_embedding_args *)job;
    for (int64_t row = begin; row < end; row++) {
        const int64_t token = args.tokens[row],
                      position = mpd_row_position(args.position_ids, row, args.length);
        for (int64_t j = 0; j < args.width; j += LANES) {
            const int64_t left = args.width - j;
            vec value = vec_load(args.table, args.dtype, token * args.width + j, left);
            if (args.positions)
                value += vec_load(args.positions, args.dtype, position * args.width + j, left);
            vec_store(args.out, args.dtype, row * args.width + j, left, value);
        }
    }
}

static void embedding(mpd_device *device, const mpd_embedding_args *args) {
    mpd_cpu_share(device, embedding_rows, args, args->samples * args->length, args->width);
}

/* Threads take different columns, so each element's terms come in the order of the rows. */
enum { EMBEDDING_COLUMNS = 64 };

static void embedding_backward_columns(const void *job, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    const mpd_embedding_backward_args args = *(const mpd_embedding_backward_args *)job;
    const int64_t last = mpd_min(args.width, end * EMBEDDING_COLUMNS);
    for (int64_t row = 0; row < args.samples * args.length; row++) {
        const int64_t token = args.tokens[row],
                      position = mpd_row_position(args.position_ids, row, args.length);
        for (int64_t j = begin * EMBEDDING_COLUMNS; j < last; j += LANES) {
            const vec d_out = vec_load(args.d_out, args.dtype, row * args.width + j, last - j);
            if (args.d_table)
                vec_add_to(args.d_table, token * args.width + j, last - j, d_out);
            if (args.d_positions)
                vec_add_to(args.d_positions, position * args.width + j, last - j, d_out);
        }
    }
}

static void embedding_backward(mpd_device *device, const mpd_embedding_backward_args *args) {
    mpd_cpu_share(device, embedding_backward_columns, args, mpd_ceil_div(args->width, EMBEDDING_COLUMNS),
                  args->samples * args->length * EMBEDDING_COLUMNS);
}

static void rotary_rows(const void *job, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    const mpd_rotary_args args = *(const mpd_rotary_args *)job;
    const int64_t half = args.rotary_size / 2, rest = args.head_size - args.rotary_size;
    for (int64_t row = begin; row < end; row++) {
        const float *angles =
            args.table + mpd_row_position(args.position_ids, row, args.length) * args.rotary_size;
        for (int64_t head = 0; head < args.heads; head++) {
            const int64_t start = (row * args.heads + head) * args.head_size;
            if (rest > 0 && args.out != args.x)
                memcpy(mpd_element(args.out, args.dtype, start + args.rotary_size),
                       mpd_element(args.x, args.dtype, start + args.rotary_size),
                       (size_t)(rest * mpd_dtype_bytes(args.dtype)));
            for (int64_t j = 0; j < half; j += LANES) {
                const int64_t at = start + j, left = half - j;
                const vec cosine = vec_load(angles, MPD_FP32, j, left);
                const vec sine = vec_load(angles, MPD_FP32, half + j, left) * (args.inverse ? -1.0F : 1.0F);
                const vec low = vec_load(args.x, args.dtype, at, left);
                const vec high = vec_load(args.x, args.dtype, at + half, left);
                vec_store(args.out, args.dtype, at, left, vec_fma(low, cosine, -high * sine));
                vec_store(args.out, args.dtype, at + half, left, vec_fma(high, cosine, low * sine));
            }
        }
    }
}

static void rotary(mpd_device *device, const mpd_rotary_args *args) {
    mpd_cpu_share(device, rotary_rows, args, args->samples * args->length, args->heads * args->head_size);
}

static void glu_range(const void *job, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    const mpd_glu_args args = *(const mpd_glu_args *)job;
    for (int64_t i = begin; i < end; i += LANES) {
        const vec gate = vec_load(args.gate, args.dtype, i, end - i);
        const vec up = vec_load(args.up, args.dtype, i, end - i);
        const vec opened = args.gating == MPD_GEGLU ? vec_activate(MPD_GELU, gate) : gate * vec_sigmoid(gate);
        vec_store(args.out, args.dtype, i, end - i, opened * up);
    }
}

static void glu(mpd_device *device, const mpd_glu_args *args) {
    mpd_cpu_share(device, glu_range, args, args->count, 1);
}

static void glu_backward_range(const void *job, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    const mpd_glu_backward_args args = *(const mpd_glu_backward_args *)job;
    for (int64_t i = begin; i < end; i += LANES) {
        const vec gate = vec_load(args.gate, args.dtype, i, end - i);
        const vec up = vec_load(args.up, args.dtype, i, end - i);
        const vec d_out = vec_load(args.d_out, args.dtype, i, end - i);
        vec opened, slope;
        if (args.gating == MPD_GEGLU) {
            opened = vec_activate(MPD_GELU, gate);
            slope = vec_derivative(MPD_GELU, gate);
        } else {
            const vec sigmoid = vec_sigmoid(gate);
            opened = gate * sigmoid;
            slope = vec_fma(opened, 1.0F - sigmoid, sigmoid);
        }
        vec_store(args.d_gate, args.dtype, i, end - i, d_out * up * slope);
        vec_store(args.d_up, args.dtype, i, end - i, d_out * opened);
    }
}

static void glu_backward(mpd_device *device, const mpd_glu_backward_args *args) {
    mpd_cpu_share(device, glu_backward_range, args, args->count, 1);
}

static void dropout_rows(const void *job, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    const mpd_dropout_args args = *(const mpd_dropout_args *)job;
    for (int64_t row = begin; row < end; row++) {
        const uint64_t key = dropout_key(args.dropout, row, args.length);
        for (int64_t j = 0; j < args.width; j += LANES) {
            const int64_t at = row * args.width + j, left = args.width - j;
            const vec x = vec_load(args.x, args.dtype, at, left);
            vec_store(args.out, args.dtype, at, left, vec_drop(args.dropout, key, j, x));
        }
    }
}

static void dropout(mpd_device *device, const mpd_dropout_args *args) {
    mpd_cpu_share(device, dropout_rows, args, args->samples * args->length, args->width);
}

static void add_table_range(const void *job, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    const mpd_add_table_args args = *(const mpd_add_table_args *)job;
    for (int64_t sample = 0; sample < args.samples; sample++) {
        for (int64_t i = begin; i < end; i += LANES) {
            const int64_t at = sample * args.count + i;
            const vec x = vec_load(args.x, args.dtype, at, end - i);
            vec_store(args.out, args.dtype, at, end - i, x + vec_load(args.table, MPD_FP32, i, end - i));
        }
    }
}

static void add_table(mpd_device *device, const mpd_add_table_args *args) {
    mpd_cpu_share(device, add_table_range, args, args->count, 1);
}

/* Items are single elements, so that one long row is shared among the threads too. */
VEC_INLINE void axpy_as(mpd_dtype dtype, mpd_axpy_args args, int64_t begin, int64_t end) {
    const vec factor = vec_all(args.factor);
    for (int64_t row = begin / args.width; row * args.width < end; row++) {
        const int64_t start = row * args.width, last = mpd_min(args.width, end - start);
        for (int64_t j = mpd_max(0, begin - start); j < last; j += LANES) {
            const vec x = vec_load(args.x, dtype, row * args.x_stride + j, last - j);
            vec_store(args.out, dtype, row * args.out_stride + j, last - j,
                      args.y ? vec_fma(factor, x, vec_load(args.y, dtype, row * args.y_stride + j, last - j))
                             : factor * x);
        }
    }
}

static void axpy_range(const void *job, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    const mpd_axpy_args *args = job;
    WITH_DTYPE(axpy_as, args->dtype, *args, begin, end);
}

static void axpy(mpd_device *device, const mpd_axpy_args *args) {
    mpd_axpy_args job = *args;
    /* Dense rows count as one, which fills the vectors however narrow they are. */
    if (job.x_stride == job.width && job.out_stride == job.width && (!job.y || job.y_stride == job.width))
        job.width *= job.rows;
    mpd_cpu_share(device, axpy_range, &job, args->rows * args->width, 1);
}

static void mean_pool_samples(const void *job, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    const mpd_mean_pool_args args = *(const mpd_mean_pool_args *)job;
    for (int64_t sample = begin; sample < end; sample++) {
        for (int64_t j = 0; j < args.width; j += LANES) {
            vec total = {0};
            for (int64_t row = sample * args.length; row < (sample + 1) * args.length; row++)
                total += vec_load(args.from, args.dtype, row * args.width + j, args.width - j);
            vec_store(args.to, args.dtype, sample * args.width + j, args.width - j,
                      total / (float)args.length);
        }
    }
}

static void mean_pool(mpd_device *device, const mpd_mean_pool_args *args) {
    mpd_cpu_share(device, mean_pool_samples, args, args->samples, args->length * args->width);
}

static void mean_pool_backward_rows(const void *job, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    const mpd_mean_pool_args args = *(const mpd_mean_pool_args *)job;
    for (int64_t row = begin; row < end; row++) {
        const int64_t sample = row / args.length;
        for (int64_t j = 0; j < args.width; j += LANES) {
            const vec d_mean = vec_load(args.from, args.dtype, sample * args.width + j, args.width - j);
            vec_store(args.to, args.dtype, row * args.width + j, args.width - j, d_mean / (float)args.length);
        }
    }
}

static void mean_pool_backward(mpd_device *device, const mpd_mean_pool_args *args) {
    mpd_cpu_share(device, mean_pool_backward_rows, args, args->samples * args->length, args->width);
}

VEC_INLINE void activate_as(mpd_dtype dtype, mpd_activate_args args, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += LANES) {
        const vec x = vec_load(args.x, dtype, i, end - i);
        vec_store(args.out, dtype, i, end - i,
                  args.saved ? x * vec_derivative(args.activation, vec_load(args.saved, dtype, i, end - i))
                             : vec_activate(args.activation, x));
    }
}

static void activate_range(const void *job, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    const mpd_activate_args *args = job;
    WITH_DTYPE(activate_as, args->dtype, *args, begin, end);
}

static void activate(mpd_device *device, const mpd_activate_args *args) {
    mpd_cpu_share(device, activate_range, args, args->count, 1);
}

static void noise_samples(const void *job, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    const mpd_noise_args args = *(const mpd_noise_args *)job;
    for (int64_t sample = begin; sample < end; sample++) {
        const uint64_t key = mpd_random(args.key, (uint64_t)(args.first_sample + sample));
        for (int64_t j = 0; j < args.width; j++)
            mpd_store(args.out, args.dtype, sample * args.width + j, mpd_random_normal(key, (uint64_t)j));
    }
}

static void noise(mpd_device *device, const mpd_noise_args *args) {
    mpd_cpu_share(device, noise_samples, args, args->samples, args->width);
}

void SET_NAME(install_elementwise)(mpd_kernels *kernels) {
    kernels->embedding = embedding;
    kernels->embedding_backward = embedding_backward;
    kernels->rotary = rotary;
    kernels->glu = glu;
    kernels->glu_backward = glu_backward;
    kernels->dropout = dropout;
    kernels->add_table = add_table;
    kernels->axpy = axpy;
    kernels->mean_pool = mean_pool;
    kernels->mean_pool_backward = mean_pool_backward;
    kernels->activate = activate;
    kernels->noise = noise;
}
