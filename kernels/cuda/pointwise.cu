/* Kernels that touch each element once. */
#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/divisor.cuh"

template <int N, int DTYPE>
MPD_KERNEL(MPD_THREADS, 4)
activate(mpd_activate_args args, int64_t width, int64_t stride) {
    const mpd_dtype dtype = mpd_fixed_dtype<DTYPE>(args.dtype);
    MPD_EACH_ITEM (item, args.count, N) {
        const int64_t index = stride == width ? item : item / width * stride + item % width;
        float x[N], saved[N];
        mpd_load_pack(x, args.x, dtype, index);
        if (args.saved) {
            mpd_load_pack(saved, args.saved, dtype, index);
            MPD_EACH (i, N)
                x[i] *= mpd_slope_of(args.activation, saved[i]);
        } else {
            MPD_EACH (i, N)
                x[i] = mpd_activation_of(args.activation, x[i]);
        }
        mpd_store_pack(args.out, dtype, index, x);
    }
}

void mpd_cuda_activate_rows(mpd_device *device, const mpd_activate_args *args, int64_t width,
                            int64_t stride) {
    const int pack = mpd_pack_for(width | stride, args->x, args->saved, args->out);
    MPD_RUN_ITEMS(device, MPD_BY_PACK_AND_DTYPE(activate, pack, args->dtype), args->count / pack, *args,
                  width, stride);
}

void mpd_cuda_activate(mpd_device *device, const mpd_activate_args *args) {
    mpd_cuda_activate_rows(device, args, args->count, args->count);
}

/* An item is a pack from the first half of what turns in a head, with its partner from the second. */
template <int N>
MPD_KERNEL(MPD_THREADS, 4)
rotary(mpd_rotary_args args, int64_t pairs) {
    const int64_t half = args.rotary_size / 2;
    MPD_EACH_ITEM (item, pairs, N) {
        const int64_t head = item / half, index = head * args.head_size + item % half;
        const int64_t angle =
            mpd_row_position(args.position_ids, head / args.heads, args.length) * args.rotary_size +
            item % half;
        float x[N], y[N], cosines[N], sines[N];
        mpd_load_pack(cosines, args.table, MPD_FP32, angle);
        mpd_load_pack(sines, args.table, MPD_FP32, angle + half);
        mpd_load_pack(x, args.x, args.dtype, index);
        mpd_load_pack(y, args.x, args.dtype, index + half);
        MPD_EACH (i, N) {
            const float sine = args.inverse ? -sines[i] : sines[i];
            const float turned = x[i] * cosines[i] - y[i] * sine;
            y[i] = y[i] * cosines[i] + x[i] * sine;
            x[i] = turned;
        }
        mpd_store_pack(args.out, args.dtype, index, x);
        mpd_store_pack(args.out, args.dtype, index + half, y);
    }
}

void mpd_cuda_rotary(mpd_device *device, const mpd_rotary_args *args) {
    const int64_t heads = args->samples * args->length * args->heads, size = args->head_size;
    const int64_t pairs = args->rotary_size / 2;
    const int pack = mpd_pack_for(pairs | size, args->table, args->x, args->out);
    MPD_RUN_ITEMS(device, MPD_BY_PACK(rotary, pack), heads * pairs / pack, *args, heads * pairs);
    if (args->rotary_size == size || args->out == args->x)
        return;
    const mpd_axpy_args rest = {args->dtype,
                                heads,
                                size - args->rotary_size,
                                1,
                                mpd_element(args->x, args->dtype, args->rotary_size),
                                NULL,
                                mpd_element(args->out, args->dtype, args->rotary_size),
                                size,
                                0,
                                size};
    mpd_cuda_axpy(device, &rest);
}

/* Either activation is x times this sigmoid, of x itself or of a cubic in x. */
MPD_DEVICE float open_share(mpd_gating gating, float x) {
    return mpd_sigmoid(gating == MPD_GEGLU ? x * (MPD_GELU_LINEAR + MPD_GELU_CUBIC * x * x) : x);
}

template <int N, int DTYPE>
MPD_KERNEL(MPD_THREADS, 4)
glu(mpd_glu_args args) {
    const mpd_dtype dtype = mpd_fixed_dtype<DTYPE>(args.dtype);
    MPD_EACH_ITEM (index, args.count, N) {
        float gate[N], up[N];
        mpd_load_pack(gate, args.gate, dtype, index);
        mpd_load_pack(up, args.up, dtype, index);
        MPD_EACH (i, N)
            up[i] *= gate[i] * open_share(args.gating, gate[i]);
        mpd_store_pack(args.out, dtype, index, up);
    }
}

void mpd_cuda_glu(mpd_device *device, const mpd_glu_args *args) {
    const int pack = mpd_pack_for(args->count, args->gate, args->up, args->out);
    MPD_RUN_ITEMS(device, MPD_BY_PACK_AND_DTYPE(glu, pack, args->dtype), args->count / pack, *args);
}

template <int N, int DTYPE>
MPD_KERNEL(MPD_THREADS, 4)
glu_backward(mpd_glu_backward_args args) {
    const mpd_dtype dtype = mpd_fixed_dtype<DTYPE>(args.dtype);
    MPD_EACH_ITEM (index, args.count, N) {
        float gate[N], up[N], d_out[N], d_gate[N], d_up[N];
        mpd_load_pack(gate, args.gate, dtype, index);
        mpd_load_pack(up, args.up, dtype, index);
        mpd_load_pack(d_out, args.d_out, dtype, index);
        MPD_EACH (i, N) {
            const float share = open_share(args.gating, gate[i]), opened = gate[i] * share;
            const float inner_slope =
                args.gating == MPD_GEGLU ? MPD_GELU_LINEAR + 3 * MPD_GELU_CUBIC * gate[i] * gate[i] : 1;
            d_gate[i] = d_out[i] * up[i] * (share + opened * ((1 - share) * inner_slope));
            d_up[i] = d_out[i] * opened;
        }
        mpd_store_pack(args.d_gate, dtype, index, d_gate);
        mpd_store_pack(args.d_up, dtype, index, d_up);
    }
}

void mpd_cuda_glu_backward(mpd_device *device, const mpd_glu_backward_args *args) {
    const int pack = mpd_pack_for(args->count, args->gate, args->up, args->d_out, args->d_gate, args->d_up);
    MPD_RUN_ITEMS(device, MPD_BY_PACK_AND_DTYPE(glu_backward, pack, args->dtype), args->count / pack, *args);
}

template <int N>
MPD_KERNEL(MPD_THREADS, 4)
dropout(mpd_dropout_args args) {
    MPD_EACH_ITEM (index, args.samples * args.length * args.width, N) {
        float x[N];
        mpd_load_pack(x, args.x, args.dtype, index);
        mpd_drop_pack(x, args.dropout, args.length, index / args.width, index % args.width);
        mpd_store_pack(args.out, args.dtype, index, x);
    }
}

void mpd_cuda_dropout(mpd_device *device, const mpd_dropout_args *args) {
    const int pack = mpd_pack_for(args->width, args->x, args->out);
    MPD_RUN_ITEMS(device, MPD_BY_PACK(dropout, pack), args->samples * args->length * args->width / pack,
                  *args);
}

template <int N>
MPD_KERNEL(MPD_THREADS, 4)
add_table(mpd_add_table_args args) {
    MPD_EACH_ITEM (index, args.samples * args.count, N) {
        float x[N];
        mpd_load_pack(x, args.x, args.dtype, index);
        mpd_add_pack(x, args.table, MPD_FP32, index % args.count);
        mpd_store_pack(args.out, args.dtype, index, x);
    }
}

void mpd_cuda_add_table(mpd_device *device, const mpd_add_table_args *args) {
    const int pack = mpd_pack_for(args->count, args->x, args->table, args->out);
    MPD_RUN_ITEMS(device, MPD_BY_PACK(add_table, pack), args->samples * args->count / pack, *args);
}

template <int N, int DTYPE>
MPD_KERNEL(MPD_THREADS, 4)
axpy(mpd_axpy_args args, mpd_divisor width) {
    const mpd_dtype dtype = mpd_fixed_dtype<DTYPE>(args.dtype);
    MPD_EACH_ITEM (item, args.rows * args.width, N) {
        int64_t row = item;
        const int64_t column = mpd_peel(row, width);
        float x[N], y[N] = {};
        mpd_load_pack(x, args.x, dtype, row * args.x_stride + column);
        if (args.y)
            mpd_load_pack(y, args.y, dtype, row * args.y_stride + column);
        MPD_EACH (i, N)
            x[i] = args.y ? args.factor * x[i] + y[i] : args.factor * x[i];
        mpd_store_pack(args.out, dtype, row * args.out_stride + column, x);
    }
}

void mpd_cuda_axpy(mpd_device *device, const mpd_axpy_args *args) {
    const int64_t strides = args->x_stride | (args->y ? args->y_stride : 0) | args->out_stride;
    const int pack = mpd_pack_for(args->width | strides, args->x, args->y, args->out);
    MPD_RUN_ITEMS(device, MPD_BY_PACK_AND_DTYPE(axpy, pack, args->dtype), args->rows * args->width / pack,
                  *args, mpd_divisor_of(args->width));
}

template <int N>
MPD_KERNEL(MPD_THREADS, 4)
mean_pool_backward(mpd_mean_pool_args args) {
    MPD_EACH_ITEM (index, args.samples * args.length * args.width, N) {
        const int64_t sample = index / (args.length * args.width);
        float x[N];
        mpd_load_pack(x, args.from, args.dtype, sample * args.width + index % args.width);
        MPD_EACH (i, N)
            x[i] /= (float)args.length;
        mpd_store_pack(args.to, args.dtype, index, x);
    }
}

void mpd_cuda_mean_pool_backward(mpd_device *device, const mpd_mean_pool_args *args) {
    const int pack = mpd_pack_for(args->width, args->from, args->to);
    MPD_RUN_ITEMS(device, MPD_BY_PACK(mean_pool_backward, pack),
                  args->samples * args->length * args->width / pack, *args);
}

MPD_KERNEL(MPD_THREADS, 4) noise(mpd_noise_args args) {
    MPD_EACH_ITEM (index, args.samples * args.width, 1) {
        const uint64_t key = mpd_random(args.key, (uint64_t)(args.first_sample + index / args.width));
        mpd_store_one(args.out, args.dtype, index, mpd_random_normal(key, (uint64_t)(index % args.width)));
    }
}

void mpd_cuda_noise(mpd_device *device, const mpd_noise_args *args) {
    MPD_RUN_ITEMS(device, noise, args->samples * args->width, *args);
}
