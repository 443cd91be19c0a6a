/* The LSTM: at each position, one product into FP32 and one kernel for all the rest. */
#include "kernels/cuda/arithmetic.cuh"
#include "kernels/cuda/divisor.cuh"
#include "kernels/cuda/product.h"

enum { INPUT, FORGET, CANDIDATE, OUTPUT, GATES };

/* Where an item of [samples, width] lies at one position. */
typedef struct {
    int64_t cell, gate, recurrent_gate;
} offsets;

MPD_DEVICE offsets offsets_of(int64_t item, mpd_divisor width, int64_t length, int64_t position) {
    const int64_t unit = mpd_peel(item, width), row = item * length + position;
    return {row * width.value + unit, row * GATES * width.value + unit, item * GATES * width.value + unit};
}

/* `recurrent` is [samples, 4 width], or NULL at a start from zeros. */
template <int N, int DTYPE>
MPD_KERNEL(MPD_THREADS, 2)
advance(mpd_lstm_args args, mpd_divisor width, int64_t position, const float *recurrent) {
    const mpd_dtype dtype = mpd_fixed_dtype<DTYPE>(args.dtype);
    MPD_EACH_ITEM (item, args.samples * args.width, N) {
        const offsets at = offsets_of(item, width, args.length, position);
        float gates[GATES][N], cell[N] = {}, out[N];
        MPD_EACH (gate, GATES)
            mpd_load_pack(gates[gate], args.projected, dtype, at.gate + gate * args.width);
        if (recurrent) {
            mpd_load_pack(cell, position > 0 ? args.cells : args.first_cell, MPD_FP32,
                          position > 0 ? at.cell - args.width : item);
            MPD_EACH (gate, GATES)
                mpd_add_pack(gates[gate], recurrent, MPD_FP32, at.recurrent_gate + gate * args.width);
        }
        MPD_EACH (gate, GATES) {
            MPD_EACH (i, N)
                gates[gate][i] = gate == CANDIDATE ? tanhf(gates[gate][i]) : mpd_sigmoid(gates[gate][i]);
            mpd_store_pack(args.gates, dtype, at.gate + gate * args.width, gates[gate]);
        }
        MPD_EACH (i, N) {
            cell[i] = gates[FORGET][i] * cell[i] + gates[INPUT][i] * gates[CANDIDATE][i];
            out[i] = gates[OUTPUT][i] * tanhf(cell[i]);
        }
        mpd_store_pack(args.cells, MPD_FP32, at.cell, cell);
        mpd_store_pack(args.out, dtype, at.cell, out);
    }
}

/* The rows of all samples at one position of [samples, length, width]. */
static mpd_cuda_matrix rows_at(const mpd_lstm_args *args, const void *data, int64_t width, int64_t position) {
    return {mpd_element(data, args->dtype, position * width), args->length * width, 0, false};
}

void mpd_cuda_lstm(mpd_device *device, const mpd_lstm_args *args) {
    const int64_t width = args->width;
    const int pack = mpd_pack_for(width, args->projected, args->first_cell, args->gates, args->cells,
                                  args->out, args->scratch);
    const mpd_cuda_matrix first = {args->first_out, width, 0, false}, weight = {args->weight, width, 0, true};
    const mpd_cuda_matrix recurrent = {args->scratch, GATES * width, 0, false};
    for (int64_t position = 0; position < args->length; position++) {
        const mpd_cuda_matrix previous = position > 0 ? rows_at(args, args->out, width, position - 1) : first;
        const mpd_cuda_product product = {args->dtype,   MPD_FP32, 1,        args->samples,
                                          GATES * width, width,    previous, weight,
                                          recurrent,     1,        false};
        if (previous.data)
            mpd_cuda_multiply(mpd_cuda_of(device), &product);
        MPD_RUN_ITEMS(device, MPD_BY_PACK_AND_DTYPE(advance, pack, args->dtype), args->samples * width / pack,
                      *args, mpd_divisor_of(width), position, previous.data ? args->scratch : NULL);
    }
}

/* The scratch, going backward. */
typedef struct {
    float *d_out, *d_cell; /* [samples, width]: what the next position hands back */
    void *previous;        /* [samples, length, width]: the `out` that each position read */
} carried;

template <int N, int DTYPE>
MPD_KERNEL(MPD_THREADS, 2)
retreat(mpd_lstm_backward_args args, mpd_divisor width, int64_t position, carried carry) {
    const mpd_lstm_args &forward = args.forward;
    const mpd_dtype dtype = mpd_fixed_dtype<DTYPE>(forward.dtype);
    MPD_EACH_ITEM (item, forward.samples * forward.width, N) {
        const offsets at = offsets_of(item, width, forward.length, position);
        float gates[GATES][N], cell[N], d_out[N], d_cell[N] = {}, previous_cell[N] = {}, previous_out[N] = {};
        MPD_EACH (gate, GATES)
            mpd_load_pack(gates[gate], forward.gates, dtype, at.gate + gate * forward.width);
        mpd_load_pack(cell, forward.cells, MPD_FP32, at.cell);
        mpd_load_pack(d_out, args.d_out, dtype, at.cell);
        if (position > 0) {
            mpd_load_pack(previous_cell, forward.cells, MPD_FP32, at.cell - forward.width);
            mpd_load_pack(previous_out, forward.out, dtype, at.cell - forward.width);
        }
        if (position + 1 < forward.length) {
            mpd_load_pack(d_cell, carry.d_cell, MPD_FP32, item);
            mpd_add_pack(d_out, carry.d_out, MPD_FP32, item);
        }
        mpd_store_pack(carry.previous, dtype, at.cell, previous_out);
        MPD_EACH (i, N) {
            const float input = gates[INPUT][i], forget = gates[FORGET][i], candidate = gates[CANDIDATE][i];
            const float output = gates[OUTPUT][i], squashed = tanhf(cell[i]);
            const float d = d_cell[i] + d_out[i] * output * (1 - squashed * squashed);
            gates[INPUT][i] = d * candidate * (input * (1 - input));
            gates[FORGET][i] = d * previous_cell[i] * (forget * (1 - forget));
            gates[CANDIDATE][i] = d * input * (1 - candidate * candidate);
            gates[OUTPUT][i] = d_out[i] * squashed * (output * (1 - output));
            d_cell[i] = d * forget;
        }
        mpd_store_pack(carry.d_cell, MPD_FP32, item, d_cell);
        MPD_EACH (gate, GATES)
            mpd_store_pack(args.d_projected, dtype, at.gate + gate * forward.width, gates[gate]);
    }
}

static void multiply_weight_gradient(mpd_cuda *cuda, const mpd_lstm_backward_args *args,
                                     const void *previous) {
    const mpd_lstm_args *forward = &args->forward;
    const int64_t width = forward->width;
    const mpd_cuda_matrix d_gates = {args->d_projected, GATES * width, 0, true},
                          outs = {previous, width, 0, false};
    const mpd_cuda_matrix d_weight = {args->d_weight, width, 0, false};
    const mpd_cuda_product product = {
        forward->dtype, MPD_FP32, 1, GATES * width,   width, forward->samples * forward->length, d_gates,
        outs,           d_weight, 1, args->add_weight};
    mpd_cuda_multiply(cuda, &product);
}

void mpd_cuda_lstm_backward(mpd_device *device, const mpd_lstm_backward_args *args) {
    const mpd_lstm_args *forward = &args->forward;
    const int64_t width = forward->width, items = forward->samples * width,
                  room = mpd_round_up(items, MPD_PACK);
    const carried carry = {forward->scratch, forward->scratch + room, forward->scratch + 2 * room};
    const int pack = mpd_pack_for(width, forward->gates, forward->cells, forward->out, forward->scratch,
                                  args->d_out, args->d_projected);
    const mpd_cuda_matrix weight = {forward->weight, width, 0, false}, d_out = {carry.d_out, width, 0, false};
    for (int64_t position = forward->length - 1; position >= 0; position--) {
        const mpd_cuda_matrix d_gates = rows_at(forward, args->d_projected, GATES * width, position);
        const mpd_cuda_product product = {
            forward->dtype, MPD_FP32, 1,    forward->samples, width, GATES * width, d_gates, weight,
            d_out,          1,        false};
        MPD_RUN_ITEMS(device, MPD_BY_PACK_AND_DTYPE(retreat, pack, forward->dtype), items / pack, *args,
                      mpd_divisor_of(width), position, carry);
        if (position > 0)
            mpd_cuda_multiply(mpd_cuda_of(device), &product);
    }
    if (args->d_weight)
        multiply_weight_gradient(mpd_cuda_of(device), args, carry.previous);
}
