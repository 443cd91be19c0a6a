/* The LSTM. Both directions pack the recurrent weight once, and then work a position at a time, in patches
 * of some samples by UNITS units: a product for each gate, and then the gates' arithmetic on the sums while
 * they are in the cache. The scratch holds:
 *
 *     | the weight: for each UNITS units, for each gate, [width, UNITS] in panels | the samples' states |
 *
 * A sample's state is what the next position multiplies, in FP32 and twice, since one patch writes it while
 * another still reads it; backward, the cell's gradient follows. Every sum runs over the width in order,
 * so neither the patches nor the threads show in a result. */
#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/simd/tile.h"

enum { INPUT, FORGET, CANDIDATE, OUTPUT, GATES };
enum {
    UNITS = 64,          /* whole cache lines in every dtype */
    FEWEST_SAMPLES = 4,  /* that keep the multipliers busy from the second-level cache, */
    HIDING_SAMPLES = 48, /* and from the third */
    PATCH_SAMPLES = 16 * TILE_ROWS,
    SUMS_ROW = GATES * UNITS + LANES,
    SUMS_FLOATS = PATCH_SAMPLES * SUMS_ROW,
};

typedef struct {
    int64_t position, sample, samples, unit, units;
} patch;

typedef struct recurrence recurrence;
struct recurrence {
    const mpd_lstm_args *args;
    const mpd_lstm_backward_args *backward; /* or NULL */
    void (*do_patch)(const recurrence *, patch, float *sums);
    int64_t padded;       /* the width, as a multiple of UNITS */
    int64_t passed;       /* floats that a position hands to the next product */
    int64_t state_floats; /* from sample to sample */
    int64_t group;        /* samples that a thread takes together */
    int64_t step;         /* positions done, where threads share each one */
};

static float *packed_weight(const recurrence *r, int64_t unit, int64_t gate) {
    return r->args->scratch + (unit * GATES + gate * UNITS) * r->padded;
}

static float *state_of(const recurrence *r, int64_t sample) {
    return r->args->scratch + GATES * r->padded * r->padded + sample * r->state_floats;
}

static float *passed_by(const recurrence *r, int64_t sample, int64_t position) {
    return state_of(r, sample) + (position & 1) * r->passed;
}

/* The part of the weight that joins one gate to the UNITS units from `first` on. */
static void pack_block(const recurrence *r, int64_t first, int64_t gate, float *to) {
    const mpd_dtype dtype = r->args->dtype;
    const int64_t width = r->args->width;
    const void *from = mpd_element(r->args->weight, dtype, gate * width * width);
    for (int64_t unit = first; unit < mpd_min(width, first + UNITS); unit += TILE_COLUMNS) {
        const int64_t units = mpd_min(TILE_COLUMNS, width - unit);
        const stored_block columns = {mpd_element(from, dtype, unit), dtype, width, units, width};
        const stored_block rows = {mpd_element(from, dtype, unit * width), dtype, units, width, width};
        float *panel = to + (unit - first) * r->padded;
        if (r->backward)
            pack_rows(panel, TILE_COLUMNS, &columns);
        else
            pack_transposed(panel, TILE_COLUMNS, &rows);
    }
}

static void pack_weight(const void *job, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    for (int64_t block = begin; block < end; block++) {
        const int64_t unit = block / GATES * UNITS, gate = block % GATES;
        pack_block(job, unit, gate, packed_weight(job, unit, gate));
    }
}

/* Sampling uses each block once, so it is packed when needed, behind the sums, and never leaves the cache. */
static bool packs_late(const recurrence *r) {
    return r->args->length == 1 && SUMS_FLOATS + UNITS * r->padded <= MPD_WORKSPACE_FLOATS;
}

static const float *block_for(const recurrence *r, int64_t unit, int64_t gate, float *sums) {
    if (!packs_late(r))
        return packed_weight(r, unit, gate);
    pack_block(r, unit, gate, sums + SUMS_FLOATS);
    return sums + SUMS_FLOATS;
}

/* One gate's product for a patch. Forward each gate has its own sums; backward they add up. */
static void multiply_gate(const recurrence *r, patch at, int64_t gate, float *sums, wish_list *wishes) {
    const float *a = passed_by(r, at.sample, at.position + 1) + (r->backward ? gate * r->padded : 0);
    float *c = sums + (r->backward ? 0 : gate * UNITS);
    tile_row tiles = {.columns = at.units,
                      .depth = r->args->width,
                      .a_row = r->state_floats,
                      .a_step = 1,
                      .b = block_for(r, at.unit, gate, sums),
                      .b_stride = TILE_COLUMNS,
                      .b_panel = r->padded * TILE_COLUMNS,
                      .c_stride = SUMS_ROW,
                      .add = r->backward && gate > 0,
                      .wishes = wishes};
    for (int64_t i = 0; i < at.samples; i += tiles.rows) {
        /* A last tile of two rows would wait for its loads. */
        tiles.rows = at.samples - i == TILE_ROWS + 2 ? TILE_ROWS - 2 : mpd_min(TILE_ROWS, at.samples - i);
        tiles.a = a + i * tiles.a_row;
        tiles.c = c + i * SUMS_ROW;
        multiply_tiles(&tiles);
    }
}

/* The patch's part of an array that has `parts` times the width for each position. */
static void wish_for_part(wish_list *wishes, const mpd_lstm_args *args, patch at, const void *data,
                          mpd_dtype dtype, int64_t parts, int64_t part) {
    const int64_t start = ((at.sample * args->length + at.position) * parts + part) * args->width + at.unit;
    wish_for(wishes, &(stored_block){mpd_element(data, dtype, start), dtype, at.samples, at.units,
                                     args->length * parts * args->width});
}

/* A sample's positions lie far apart, so what the gates' arithmetic touches is fetched under the products. */
static void multiply_patch(const recurrence *r, patch at, float *sums) {
    const mpd_lstm_args *args = r->args;
    const void *pre_gates = r->backward ? r->backward->d_projected : args->projected;
    patch of_cells = at;
    if (r->backward) /* this position's came with the last step */
        of_cells.position--;
    wish_list wishes;
    for (int64_t gate = 0; gate < GATES; gate++) {
        wishes.next = wishes.count = 0;
        wish_for_part(&wishes, args, at, pre_gates, args->dtype, GATES, gate);
        wish_for_part(&wishes, args, at, args->gates, args->dtype, GATES, gate);
        if (gate == 0)
            wish_for_part(&wishes, args, at, r->backward ? r->backward->d_out : args->out, args->dtype, 1, 0);
        if (gate == 1 && of_cells.position >= 0)
            wish_for_part(&wishes, args, of_cells, args->cells, MPD_FP32, 1, 0);
        multiply_gate(r, at, gate, sums, &wishes);
    }
}

VEC_INLINE void forward_sample(mpd_dtype dtype, const recurrence *r, patch at, const float *sums) {
    const mpd_lstm_args args = *r->args;
    const int64_t width = args.width, start = (at.sample * args.length + at.position) * width;
    const float *last_cell = at.position > 0   ? args.cells + start - width
                             : args.first_cell ? args.first_cell + at.sample * width
                                               : NULL;
    float *passed = passed_by(r, at.sample, at.position);
    for (int64_t j = at.unit; j < at.unit + at.units; j += LANES, sums += LANES) {
        const int64_t left = width - j;
        vec gates[GATES];
        UNROLL for (int64_t gate = 0; gate < GATES; gate++) {
            const int64_t index = GATES * start + gate * width + j;
            const vec sum = vec_load(args.projected, dtype, index, left) + vec_read(sums + gate * UNITS);
            gates[gate] = gate == CANDIDATE ? vec_tanh(sum) : vec_sigmoid(sum);
            vec_store(args.gates, dtype, index, left, gates[gate]);
        }
        const vec before = last_cell ? vec_load(last_cell, MPD_FP32, j, left) : vec_all(0);
        const vec cell = vec_fma(gates[FORGET], before, gates[INPUT] * gates[CANDIDATE]);
        const vec out = gates[OUTPUT] * vec_tanh(cell);
        vec_store(args.cells, MPD_FP32, start + j, left, cell);
        vec_store(args.out, dtype, start + j, left, out);
        vec_write(passed + j, vec_round(out, dtype));
    }
}

static void forward_patch(const recurrence *r, patch at, float *sums) {
    if (at.position > 0 || r->args->first_out)
        multiply_patch(r, at, sums);
    else
        memset(sums, 0, (size_t)at.samples * SUMS_ROW * sizeof *sums);
    for (int64_t i = 0; i < at.samples; i++, at.sample++)
        WITH_DTYPE(forward_sample, r->args->dtype, r, at, sums + i * SUMS_ROW);
}

VEC_INLINE void backward_sample(mpd_dtype dtype, const recurrence *r, patch at, const float *sums) {
    const mpd_lstm_backward_args args = *r->backward;
    const int64_t width = args.forward.width, padded = r->padded;
    const int64_t start = (at.sample * args.forward.length + at.position) * width;
    const bool is_last = at.position == args.forward.length - 1;
    const float *cells = args.forward.cells + start;
    float *passed = passed_by(r, at.sample, at.position), *d_cells = state_of(r, at.sample) + 2 * r->passed;
    for (int64_t j = at.unit; j < at.unit + at.units; j += LANES, sums += LANES) {
        const int64_t left = width - j, index = GATES * start + j;
        vec gates[GATES];
        UNROLL for (int64_t gate = 0; gate < GATES; gate++) gates[gate] =
            vec_load(args.forward.gates, dtype, index + gate * width, left);
        const vec d_out = vec_load(args.d_out, dtype, start + j, left) + vec_read(sums);
        const vec squashed = vec_tanh(vec_load(cells, MPD_FP32, j, left));
        const vec before = at.position > 0 ? vec_load(cells, MPD_FP32, j - width, left) : vec_all(0);
        const vec d_cell = vec_fma(d_out * gates[OUTPUT], vec_derivative(MPD_TANH, squashed),
                                   is_last ? vec_all(0) : vec_read(d_cells + j));
        const vec d_gates[GATES] = {d_cell * gates[CANDIDATE], d_cell * before, d_cell * gates[INPUT],
                                    d_out * squashed};
        UNROLL for (int64_t gate = 0; gate < GATES; gate++) {
            const vec d_sum =
                d_gates[gate] * vec_derivative(gate == CANDIDATE ? MPD_TANH : MPD_SIGMOID, gates[gate]);
            vec_store(args.d_projected, dtype, index + gate * width, left, d_sum);
            if (at.position > 0)
                vec_write(passed + gate * padded + j, vec_round(d_sum, dtype));
        }
        if (at.position > 0)
            vec_write(d_cells + j, d_cell * gates[FORGET]);
    }
}

static void backward_patch(const recurrence *r, patch at, float *sums) {
    if (at.position < r->args->length - 1)
        multiply_patch(r, at, sums);
    else
        memset(sums, 0, (size_t)at.samples * SUMS_ROW * sizeof *sums);
    for (int64_t i = 0; i < at.samples; i++, at.sample++)
        WITH_DTYPE(backward_sample, r->args->dtype, r, at, sums + i * SUMS_ROW);
}

/* Patches [begin, end) of one step, of which a group has one for each UNITS units. Every other step takes
 * them last to first, and so starts on the part of the weight that is still in the cache. */
static void do_patches(const recurrence *r, int64_t step, int64_t begin, int64_t end, float *sums) {
    const mpd_lstm_args *args = r->args;
    const int64_t across = r->padded / UNITS;
    for (int64_t i = begin; i < end; i++) {
        const int64_t index = step % 2 ? begin + end - 1 - i : i;
        patch at = {.position = r->backward ? args->length - 1 - step : step,
                    .sample = index / across * r->group,
                    .unit = index % across * UNITS};
        at.samples = mpd_min(r->group, args->samples - at.sample);
        at.units = mpd_min(UNITS, args->width - at.unit);
        r->do_patch(r, at, sums);
    }
}

static void run_whole_groups(const void *job, int64_t begin, int64_t end, void *workspace) {
    const recurrence *r = job;
    const int64_t across = r->padded / UNITS;
    for (int64_t group = begin; group < end; group++)
        for (int64_t step = 0; step < r->args->length; step++)
            do_patches(r, step, group * across, (group + 1) * across, workspace);
}

static void run_part_of_step(const void *job, int64_t begin, int64_t end, void *workspace) {
    const recurrence *r = job;
    do_patches(r, r->step, begin, end, workspace);
}

/* Threads that take different samples never wait for each other, but each reads all the weight at every
 * position. That pays if it stays in their cache, or if each has samples enough to hide the reading. */
static bool splits_samples(const recurrence *r, mpd_device *device) {
    const int64_t each = r->args->samples / device->threads;
    const int64_t weight_bytes = GATES * r->padded * r->padded * (int64_t)sizeof(float);
    return device->threads == 1 || each >= HIDING_SAMPLES ||
           (each >= FEWEST_SAMPLES && weight_bytes <= mpd_cpu_of(device)->cache_bytes);
}

static void run(mpd_device *device, recurrence r) {
    const int64_t samples = r.args->samples, length = r.args->length, across = r.padded / UNITS;
    const int64_t fewest_groups = mpd_ceil_div(samples, PATCH_SAMPLES);
    if (!packs_late(&r))
        mpd_cpu_share(device, pack_weight, &r, GATES * across, UNITS * r.padded);
    if (length > 1 && splits_samples(&r, device)) {
        r.group = mpd_ceil_div(samples, mpd_round_up(fewest_groups, device->threads));
        mpd_cpu_share(device, run_whole_groups, &r, mpd_ceil_div(samples, r.group),
                      length * r.group * r.padded * r.padded / 8);
        return;
    }
    r.group = mpd_ceil_div(samples, mpd_max(fewest_groups, device->threads / across));
    for (r.step = 0; r.step < length; r.step++)
        mpd_cpu_share(device, run_part_of_step, &r, mpd_ceil_div(samples, r.group) * across,
                      r.group * UNITS * r.padded / 8);
}

/* An odd number of cache lines from state to state keeps the rows of a tile in different sets. */
static recurrence recurrence_of(const mpd_lstm_args *args, int64_t passed_rows, int64_t other_rows) {
    const int64_t padded = mpd_round_up(args->width, UNITS), line = MPD_CACHE_LINE / sizeof(float);
    return (recurrence){.args = args,
                        .padded = padded,
                        .passed = passed_rows * padded,
                        .state_floats = (2 * passed_rows + other_rows) * padded + line};
}

static void lstm(mpd_device *device, const mpd_lstm_args *args) {
    recurrence r = recurrence_of(args, 1, 0);
    r.do_patch = forward_patch;
    if (args->first_out)
        pack_rows(passed_by(&r, 0, -1), r.state_floats,
                  &(stored_block){args->first_out, args->dtype, args->samples, args->width, args->width});
    run(device, r);
}

/* What each position read as the output before it, into the scratch. */
static void delay_outputs(const void *job, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    const mpd_lstm_args *args = job;
    const size_t row_bytes = (size_t)(args->width * mpd_dtype_bytes(args->dtype));
    for (int64_t sample = begin; sample < end; sample++) {
        const int64_t start = sample * args->length * args->width;
        char *to = mpd_element(args->scratch, args->dtype, start);
        memset(to, 0, row_bytes);
        memcpy(to + row_bytes, mpd_element(args->out, args->dtype, start),
               (size_t)(args->length - 1) * row_bytes);
    }
}

static void lstm_backward(mpd_device *device, const mpd_lstm_backward_args *args) {
    const mpd_lstm_args *forward = &args->forward;
    /* The states fit the scratch from a length of 2 on, and a single position has none. */
    recurrence r = recurrence_of(forward, forward->length > 1 ? GATES : 0, 1);
    r.backward = args;
    r.do_patch = backward_patch;
    run(device, r);
    if (!args->d_weight)
        return;
    mpd_cpu_share(device, delay_outputs, forward, forward->samples, forward->length * forward->width);
    const mpd_matmul_args d_weight = {.dtype = forward->dtype,
                                      .out_dtype = MPD_FP32,
                                      .m = GATES * forward->width,
                                      .n = forward->width,
                                      .k = forward->samples * forward->length,
                                      .a = {args->d_projected, GATES * forward->width, true},
                                      .b = {forward->scratch, forward->width, false},
                                      .out = args->d_weight,
                                      .out_stride = forward->width,
                                      .add = args->add_weight};
    device->kernels->matmul(device, &d_weight);
}

void SET_NAME(install_lstm)(mpd_kernels *kernels) {
    kernels->lstm = lstm;
    kernels->lstm_backward = lstm_backward;
}
