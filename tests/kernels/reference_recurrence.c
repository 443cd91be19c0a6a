/* The reference's LSTM. */
#include "tests/kernels/reference.h"

enum { INPUT, FORGET, CANDIDATE, OUTPUT, GATES };

static void lstm_position(const mpd_lstm_args *a, const double *weight, int64_t row, const double *last_out,
                          const float *last_cell) {
    const int64_t width = a->width;
    for (int64_t j = 0; j < width; j++) {
        double gates[GATES];
        for (int64_t gate = 0; gate < GATES; gate++) {
            const int64_t at = (row * GATES + gate) * width + j;
            const double recurrent = dot(last_out, weight + (gate * width + j) * width, width);
            gates[gate] = activation_at(gate == CANDIDATE ? MPD_TANH : MPD_SIGMOID,
                                        get(a->projected, a->dtype, at) + recurrent);
            put(a->gates, a->dtype, at, gates[gate]);
        }
        const double cell = gates[FORGET] * (last_cell ? last_cell[j] : 0) + gates[INPUT] * gates[CANDIDATE];
        a->cells[row * width + j] = (float)cell;
        put(a->out, a->dtype, row * width + j, gates[OUTPUT] * tanh(cell));
    }
}

static double *row_of(const void *base, mpd_dtype dtype, int64_t row, int64_t width) {
    return base ? gather(mpd_element(base, dtype, row * width), dtype, 1, 0, width, 1) : zeros(width);
}

void reference_lstm(mpd_device *device, const mpd_lstm_args *a) {
    (void)device;
    double *weight = row_of(a->weight, a->dtype, 0, GATES * a->width * a->width);
    for (int64_t row = 0; row < a->samples * a->length; row++) {
        const bool first = row % a->length == 0;
        const int64_t last = first ? row / a->length : row - 1;
        const float *cells = first ? a->first_cell : a->cells;
        double *last_out = row_of(first ? a->first_out : a->out, a->dtype, last, a->width);
        lstm_position(a, weight, row, last_out, cells ? cells + last * a->width : NULL);
        free(last_out);
    }
    free(weight);
}

/* Writes the gates' gradients, and takes d_cell one position back. */
static void gates_backward(const mpd_lstm_backward_args *a, int64_t row, const double *d_later,
                           double *d_cell) {
    const mpd_lstm_args *f = &a->forward;
    for (int64_t j = 0; j < f->width; j++) {
        const int64_t at = row * f->width + j;
        double gates[GATES];
        for (int64_t gate = 0; gate < GATES; gate++)
            gates[gate] = get(f->gates, f->dtype, (row * GATES + gate) * f->width + j);
        const double d_out = get(a->d_out, f->dtype, at) + d_later[j], squashed = tanh((double)f->cells[at]);
        const double last_cell = row % f->length > 0 ? f->cells[at - f->width] : 0;
        d_cell[j] += d_out * gates[OUTPUT] * (1 - squashed * squashed);
        const double d_gates[GATES] = {d_cell[j] * gates[CANDIDATE], d_cell[j] * last_cell,
                                       d_cell[j] * gates[INPUT], d_out * squashed};
        for (int64_t gate = 0; gate < GATES; gate++)
            put(a->d_projected, f->dtype, (row * GATES + gate) * f->width + j,
                d_gates[gate] * derivative_at(gate == CANDIDATE ? MPD_TANH : MPD_SIGMOID, gates[gate]));
        d_cell[j] *= gates[FORGET];
    }
}

static void sample_backward(const mpd_lstm_backward_args *a, int64_t sample, const double *weight,
                            double *d_weight) {
    const mpd_lstm_args *f = &a->forward;
    const int64_t width = f->width, first = sample * f->length;
    double *d_later = zeros(width), *d_cell = zeros(width);
    for (int64_t row = first + f->length - 1; row > first; row--) {
        gates_backward(a, row, d_later, d_cell);
        memset(d_later, 0, (size_t)width * sizeof *d_later);
        double *last_out = row_of(f->out, f->dtype, row - 1, width);
        for (int64_t i = 0; i < GATES * width; i++) {
            const double d_gate = get(a->d_projected, f->dtype, row * GATES * width + i);
            for (int64_t j = 0; j < width; j++) {
                d_later[j] += d_gate * weight[i * width + j];
                d_weight[i * width + j] += d_gate * last_out[j];
            }
        }
        free(last_out);
    }
    gates_backward(a, first, d_later, d_cell);
    free(d_later);
    free(d_cell);
}

void reference_lstm_backward(mpd_device *device, const mpd_lstm_backward_args *a) {
    (void)device;
    const mpd_lstm_args *f = &a->forward;
    const int64_t count = GATES * f->width * f->width;
    double *weight = row_of(f->weight, f->dtype, 0, count);
    double *d_weight = row_of(a->add_weight ? a->d_weight : NULL, MPD_FP32, 0, count);
    for (int64_t sample = 0; sample < f->samples; sample++)
        sample_backward(a, sample, weight, d_weight);
    for (int64_t i = 0; a->d_weight && i < count; i++)
        a->d_weight[i] = (float)d_weight[i];
    free(weight);
    free(d_weight);
}
