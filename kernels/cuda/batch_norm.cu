/* Batch norm. Forward and backward each take three launches: blocks tally groups of rows, the groups' tallies
 * are merged, and the result is applied. A thread stays with one pack of channels throughout. */
#include "kernels/cuda/activation.cuh"

enum {
    TALLY_BLOCKS = 512,
    APPLY_BLOCKS = 2048,
    FEWEST_ROWS_EACH = 4,
    MERGE_LANES = 8,
    MOST_CHANNELS = 1 << 20
};

/* How blocks cover `width` channels from `first` on. A block is `lanes` packs wide, a power of two, so that
 * few channels still fill its warps. */
typedef struct {
    int64_t first, width, rows, group_rows;
    int lanes, tiles, groups;
} cover;

static cover cover_of(int64_t first, int64_t width, int64_t rows, int pack, int most_lanes, int blocks) {
    int lanes = 1;
    while (lanes < most_lanes && lanes * pack < width)
        lanes *= 2;
    const int64_t tiles = mpd_ceil_div(width, lanes * pack);
    const int64_t group_rows =
        mpd_round_up(mpd_ceil_div(rows, mpd_max(1, blocks / tiles)), FEWEST_ROWS_EACH * MPD_THREADS / lanes);
    return {first, width, rows, group_rows, lanes, (int)tiles, (int)mpd_ceil_div(rows, group_rows)};
}

#define RUN_COVER(cuda, kernel, over, ...)                                                                   \
    MPD_RUN(cuda, kernel, mpd_grid((over).tiles, (over).groups), MPD_THREADS, 0, over, __VA_ARGS__)

/* A thread's share. One beyond the last channel has no rows, and is given the first channel to read. */
typedef struct {
    int64_t column, channel, row, end;
    int step;
    bool leads; /* it ends up with the block's tally */
} share;

template <int N>
MPD_DEVICE share share_of(const cover &over) {
    const int64_t column = ((int64_t)blockIdx.x * over.lanes + threadIdx.x % over.lanes) * N;
    const int64_t first_row = blockIdx.y * over.group_rows;
    const bool inside = column < over.width;
    return {column,
            over.first + (inside ? column : 0),
            first_row + threadIdx.x / over.lanes,
            inside ? mpd_min(over.rows, first_row + over.group_rows) : 0,
            MPD_THREADS / over.lanes,
            inside && (int)threadIdx.x < over.lanes};
}

/* With MOMENTS, the mean of some rows and the sum of their squared distances from it. Else two plain sums. */
template <int N>
struct tally {
    float rows, first[N], second[N];
};

/* Chan's update, which subtracts no large sums. */
template <bool MOMENTS, int N>
MPD_DEVICE void merge(tally<N> &own, const tally<N> &other) {
    const float weight = other.rows * mpd_reciprocal(fmaxf(own.rows + other.rows, 1));
    MPD_EACH (i, N) {
        const float distance = other.first[i] - own.first[i];
        own.first[i] += MOMENTS ? distance * weight : other.first[i];
        own.second[i] +=
            MOMENTS ? other.second[i] + distance * (distance * (own.rows * weight)) : other.second[i];
    }
    own.rows += other.rows;
}

/* A tree, in which each thread writes its tally once. Their odd size spreads them over the banks. */
template <bool MOMENTS, int N>
MPD_DEVICE void merge_block(tally<N> &own, unsigned lanes) {
    MPD_SHARED(tally<N>, tallies, MPD_THREADS);
    for (unsigned half = MPD_THREADS / 2; half >= lanes; half /= 2) {
        if (threadIdx.x >= half && threadIdx.x < 2 * half)
            tallies[threadIdx.x] = own;
        __syncthreads();
        if (threadIdx.x < half)
            merge<MOMENTS>(own, tallies[threadIdx.x + half]);
    }
}

/* `groups` is [groups, 2, width]. */
template <bool MOMENTS, int N>
MPD_DEVICE void store_group(tally<N> &own, const cover &over, const share &mine, float *groups) {
    merge_block<MOMENTS>(own, over.lanes);
    if (!mine.leads)
        return;
    mpd_store_pack(groups, MPD_FP32, 2 * blockIdx.y * over.width + mine.column, own.first);
    mpd_store_pack(groups, MPD_FP32, (2 * blockIdx.y + 1) * over.width + mine.column, own.second);
}

/* Here the rows of a share are the groups that `tallied` made. */
template <bool MOMENTS>
MPD_DEVICE tally<1> merge_groups(const cover &over, const share &mine, const cover &tallied,
                                 const float *groups) {
    tally<1> own = {};
    for (int64_t group = mine.row; group < mine.end; group += mine.step) {
        const float *from = groups + 2 * group * over.width + mine.column;
        const float rows = (float)mpd_min(tallied.group_rows, tallied.rows - group * tallied.group_rows);
        merge<MOMENTS>(own, tally<1>{rows, {from[0]}, {from[over.width]}});
    }
    merge_block<MOMENTS>(own, over.lanes);
    return own;
}

static cover cover_of_groups(const cover &tallied) {
    return cover_of(tallied.first, tallied.width, tallied.groups, 1, MERGE_LANES, 1);
}

/* Welford's update, of the distances from row 0: a running mean near a large value would lose their digits.
 */
template <int N, int DTYPE>
MPD_KERNEL(MPD_THREADS, 3)
tally_moments(cover over, mpd_batch_norm_args args, float *groups) {
    const mpd_dtype dtype = mpd_fixed_dtype<DTYPE>(args.dtype);
    const share mine = share_of<N>(over);
    tally<N> own = {};
    float origin[N];
    mpd_load_pack(origin, args.x, dtype, mine.channel);
    for (int64_t row = mine.row; row < mine.end; row += 2 * mine.step) {
        const int64_t rows[2] = {row, row + mine.step};
        float x[2][N];
        MPD_EACH (r, 2)
            mpd_load_pack(x[r], args.x, dtype, mpd_min(rows[r], mine.end - 1) * args.channels + mine.channel);
        MPD_EACH (r, 2) {
            if (rows[r] >= mine.end)
                break;
            own.rows += 1;
            const float weight = mpd_reciprocal(own.rows);
            MPD_EACH (i, N) {
                const float value = x[r][i] - origin[i], distance = value - own.first[i];
                own.first[i] += distance * weight;
                own.second[i] += distance * (value - own.first[i]);
            }
        }
    }
    store_group<true>(own, over, mine, groups);
}

MPD_KERNEL(MPD_THREADS, 4)
finish_moments(cover over, cover tallied, mpd_batch_norm_args args, const float *groups) {
    const share mine = share_of<1>(over);
    const tally<1> all = merge_groups<true>(over, mine, tallied, groups);
    if (!mine.leads)
        return;
    args.mean[mine.channel] = mpd_load_one(args.x, args.dtype, mine.channel) + all.first[0];
    args.variance[mine.channel] = all.second[0] / (float)args.rows;
}

template <int N>
MPD_DEVICE void load_moments(float (&mean)[N], float (&inverse_deviation)[N], const mpd_batch_norm_args &args,
                             int64_t channel) {
    mpd_load_pack(mean, args.mean, MPD_FP32, channel);
    mpd_load_pack(inverse_deviation, args.variance, MPD_FP32, channel);
    MPD_EACH (i, N)
        inverse_deviation[i] = rsqrtf(inverse_deviation[i] + args.epsilon);
}

template <int N, int DTYPE>
MPD_KERNEL(MPD_THREADS, 3)
normalise(cover over, mpd_batch_norm_args args) {
    const mpd_dtype dtype = mpd_fixed_dtype<DTYPE>(args.dtype);
    const share mine = share_of<N>(over);
    float mean[N], scale[N], weight[N], bias[N];
    load_moments(mean, scale, args, mine.channel);
    mpd_load_pack(weight, args.weight, dtype, mine.channel);
    mpd_load_pack(bias, args.bias, dtype, mine.channel);
    MPD_EACH (i, N)
        scale[i] *= weight[i];
    for (int64_t row = mine.row; row < mine.end; row += mine.step) {
        const int64_t index = row * args.channels + mine.channel;
        float x[N], residual[N] = {};
        mpd_load_pack(x, args.x, dtype, index);
        if (args.residual)
            mpd_load_pack(residual, args.residual, dtype, index);
        MPD_EACH (i, N)
            x[i] = mpd_rectify(args.activation, (x[i] - mean[i]) * scale[i] + bias[i] + residual[i]);
        mpd_store_pack(args.out, dtype, index, x);
    }
}

void mpd_cuda_batch_norm(mpd_device *device, const mpd_batch_norm_args *args) {
    mpd_cuda *cuda = mpd_cuda_of(device);
    float *groups = (float *)cuda->scratch;
    const int pack = mpd_pack_for(args->channels, args->mean, args->variance, args->x, args->weight,
                                  args->bias, args->residual, args->out);
    for (int64_t first = 0; first < args->channels; first += MOST_CHANNELS) {
        const int64_t width = mpd_min(MOST_CHANNELS, args->channels - first);
        const cover tallied = cover_of(first, width, args->rows, pack, MPD_WARP, TALLY_BLOCKS);
        const cover merged = cover_of_groups(tallied);
        const cover applied = cover_of(first, width, args->rows, pack, MPD_WARP, APPLY_BLOCKS);
        if (args->measures) {
            RUN_COVER(cuda, MPD_BY_PACK_AND_DTYPE(tally_moments, pack, args->dtype), tallied, *args, groups);
            RUN_COVER(cuda, finish_moments, merged, tallied, *args, groups);
        }
        RUN_COVER(cuda, MPD_BY_PACK_AND_DTYPE(normalise, pack, args->dtype), applied, *args);
    }
}

/* Loads x, and the gradient ahead of the activation. */
template <int N>
MPD_DEVICE void load_gradient(float (&x)[N], float (&gradient)[N], const mpd_batch_norm_backward_args &args,
                              mpd_dtype dtype, int64_t index) {
    float out[N] = {};
    mpd_load_pack(x, args.forward.x, dtype, index);
    mpd_load_pack(gradient, args.d_out, dtype, index);
    if (args.forward.activation != MPD_IDENTITY)
        mpd_load_pack(out, args.forward.out, dtype, index);
    MPD_EACH (i, N)
        gradient[i] *= mpd_rectifier_slope(args.forward.activation, out[i]);
}

/* The gradients of the bias and the weight. */
template <int N, int DTYPE>
MPD_KERNEL(MPD_THREADS, 3)
tally_gradients(cover over, mpd_batch_norm_backward_args args, float *groups) {
    const mpd_dtype dtype = mpd_fixed_dtype<DTYPE>(args.forward.dtype);
    const share mine = share_of<N>(over);
    tally<N> own = {};
    float mean[N], inverse_deviation[N];
    load_moments(mean, inverse_deviation, args.forward, mine.channel);
    for (int64_t row = mine.row; row < mine.end; row += mine.step) {
        float x[N], gradient[N];
        load_gradient(x, gradient, args, dtype, row * args.forward.channels + mine.channel);
        MPD_EACH (i, N) {
            own.first[i] += gradient[i];
            own.second[i] += gradient[i] * ((x[i] - mean[i]) * inverse_deviation[i]);
        }
    }
    store_group<false>(own, over, mine, groups);
}

/* `means` is [2, width]: those gradients over the number of rows. */
MPD_KERNEL(MPD_THREADS, 4)
finish_gradients(cover over, cover tallied, mpd_batch_norm_backward_args args, const float *groups,
                 float *means) {
    const share mine = share_of<1>(over);
    const tally<1> all = merge_groups<false>(over, mine, tallied, groups);
    if (!mine.leads)
        return;
    means[mine.column] = all.first[0] / (float)tallied.rows;
    means[over.width + mine.column] = all.second[0] / (float)tallied.rows;
    if (args.d_bias)
        args.d_bias[mine.channel] = all.first[0] + (args.add_weights ? args.d_bias[mine.channel] : 0);
    if (args.d_weight)
        args.d_weight[mine.channel] = all.second[0] + (args.add_weights ? args.d_weight[mine.channel] : 0);
}

template <int N, int DTYPE>
MPD_KERNEL(MPD_THREADS, 3)
pass_gradient(cover over, mpd_batch_norm_backward_args args, const float *means) {
    const mpd_dtype dtype = mpd_fixed_dtype<DTYPE>(args.forward.dtype);
    const share mine = share_of<N>(over);
    float mean[N], inverse_deviation[N], scale[N], offset[N] = {}, tilt[N] = {};
    load_moments(mean, inverse_deviation, args.forward, mine.channel);
    mpd_load_pack(scale, args.forward.weight, dtype, mine.channel);
    if (args.forward.measures) {
        mpd_load_pack(offset, means, MPD_FP32, mine.channel - over.first);
        mpd_load_pack(tilt, means, MPD_FP32, over.width + mine.channel - over.first);
    }
    MPD_EACH (i, N) {
        scale[i] *= inverse_deviation[i];
        tilt[i] *= inverse_deviation[i];
    }
    for (int64_t row = mine.row; row < mine.end; row += mine.step) {
        const int64_t index = row * args.forward.channels + mine.channel;
        float x[N], gradient[N];
        load_gradient(x, gradient, args, dtype, index);
        if (args.d_residual)
            mpd_store_pack(args.d_residual, dtype, index, gradient);
        MPD_EACH (i, N)
            x[i] =
                (args.forward.measures ? gradient[i] - offset[i] - (x[i] - mean[i]) * tilt[i] : gradient[i]) *
                scale[i];
        mpd_store_pack(args.d_x, dtype, index, x);
    }
}

void mpd_cuda_batch_norm_backward(mpd_device *device, const mpd_batch_norm_backward_args *args) {
    mpd_cuda *cuda = mpd_cuda_of(device);
    const mpd_batch_norm_args *forward = &args->forward;
    float *means = (float *)cuda->scratch, *groups = means + 2 * MOST_CHANNELS;
    const int pack = mpd_pack_for(forward->channels, forward->mean, forward->variance, forward->x,
                                  forward->weight, forward->out, args->d_out, args->d_x, args->d_residual);
    for (int64_t first = 0; first < forward->channels; first += MOST_CHANNELS) {
        const int64_t width = mpd_min(MOST_CHANNELS, forward->channels - first);
        const cover tallied = cover_of(first, width, forward->rows, pack, MPD_WARP, TALLY_BLOCKS);
        const cover merged = cover_of_groups(tallied);
        const cover applied = cover_of(first, width, forward->rows, pack, MPD_WARP, APPLY_BLOCKS);
        if (forward->measures || args->d_weight || args->d_bias) {
            RUN_COVER(cuda, MPD_BY_PACK_AND_DTYPE(tally_gradients, pack, forward->dtype), tallied, *args,
                      groups);
            RUN_COVER(cuda, finish_gradients, merged, tallied, *args, groups, means);
        }
        RUN_COVER(cuda, MPD_BY_PACK_AND_DTYPE(pass_gradient, pack, forward->dtype), applied, *args, means);
    }
}
