/* The matrix product. The output is cut into regions, and one thread does all of a region:
 *
 *   for each slice of k            pack b's block, to stay in the second-level cache
 *     for each strip of rows       pack a's strip
 *       for each row of tiles      multiply, and after the last slice apply the epilogue
 *
 * Only the slices affect the order of a sum, and they depend on k alone. */
#include "kernels/cpu/simd/functions.h"
#include "kernels/cpu/simd/tile.h"

enum {
    STRIP_ROWS = 16 * TILE_ROWS, /* of a transposed a: whole cache lines in every dtype */
    STRIP_FLOATS = STRIP_ROWS / PANEL_ROWS * PANEL_STEP * (MAX_DEPTH + LANES),
    A_FLOATS = 2 * STRIP_FLOATS, /* the next strip is packed while this one is used */
    B_FLOATS = 1 << 18,
    SUM_FLOATS = MPD_WORKSPACE_FLOATS - A_FLOATS - B_FLOATS,
    MAX_COLUMNS = 1024,
    B_ROWS_AT_ONCE = 8, /* streams that the prefetcher follows */
};

typedef struct {
    const mpd_matmul_args *args;
    int64_t depth;                         /* of a slice */
    int64_t rows, columns, column_regions; /* of a region, and how many lie side by side */
    bool direct;                           /* there is no epilogue: the sums build up in the output */
} product;

typedef struct {
    int64_t row, rows, column, columns, k, depth;
} part;

VEC_INLINE void finish_as(mpd_dtype dtype, mpd_activation activation, const mpd_matmul_args *args,
                          const float *sums, int64_t sums_stride, const float *bias, part at) {
    void *out = args->out, *preactivation = args->preactivation;
    const void *saved = args->saved;
    const bool add = args->add;
    for (int64_t i = 0; i < at.rows; i++, sums += sums_stride) {
        const int64_t start = (at.row + i) * args->out_stride + at.column;
        for (int64_t j = 0; j < at.columns; j += LANES) {
            const int64_t left = at.columns - j;
            vec value = vec_read(sums + j);
            if (bias)
                value += vec_read(bias + j);
            if (activation == MPD_IDENTITY && add) {
                value += vec_load(out, dtype, start + j, left);
            } else if (activation != MPD_IDENTITY && saved) {
                value *= vec_derivative(activation, vec_load(saved, dtype, start + j, left));
            } else {
                if (preactivation)
                    vec_store(preactivation, dtype, start + j, left, value);
                value = vec_activate(activation, value);
            }
            vec_store(out, dtype, start + j, left, value);
        }
    }
}

/* The epilogue, compiled apart for the cases that large models spend their time in. */
static void finish(const mpd_matmul_args *args, const float *sums, int64_t stride, const float *bias,
                   part at) {
    if (args->activation == MPD_IDENTITY)
        WITH_DTYPE(finish_as, args->out_dtype, MPD_IDENTITY, args, sums, stride, bias, at);
    else if (args->activation == MPD_RELU)
        WITH_DTYPE(finish_as, args->out_dtype, MPD_RELU, args, sums, stride, bias, at);
    else if (args->activation == MPD_GELU)
        WITH_DTYPE(finish_as, args->out_dtype, MPD_GELU, args, sums, stride, bias, at);
    else if (args->activation == MPD_GELU_ERF)
        WITH_DTYPE(finish_as, args->out_dtype, MPD_GELU_ERF, args, sums, stride, bias, at);
    else
        finish_as(args->out_dtype, args->activation, args, sums, stride, bias, at);
}

/* Rows [row, row + rows) and columns [column, column + columns) of an operand, as they are stored. */
static stored_block block_of(mpd_operand operand, mpd_dtype dtype, int64_t row, int64_t rows, int64_t column,
                             int64_t columns) {
    if (operand.transposed)
        return (stored_block){mpd_element(operand.data, dtype, column * operand.stride + row), dtype, columns,
                              rows, operand.stride};
    return (stored_block){mpd_element(operand.data, dtype, row * operand.stride + column), dtype, rows,
                          columns, operand.stride};
}

static void pack_b(const mpd_matmul_args *args, part at, float *to, int64_t panel_floats) {
    /* Either way, the source is read along its rows. */
    const int64_t step = args->b.transposed ? at.depth : B_ROWS_AT_ONCE;
    for (int64_t k = 0; k < at.depth; k += step) {
        for (int64_t j = 0; j < at.columns; j += TILE_COLUMNS) {
            const stored_block block = block_of(args->b, args->dtype, at.k + k, mpd_min(step, at.depth - k),
                                                at.column + j, mpd_min(TILE_COLUMNS, at.columns - j));
            float *panel = to + j / TILE_COLUMNS * panel_floats + k * TILE_COLUMNS;
            (args->b.transposed ? pack_transposed : pack_rows)(panel, TILE_COLUMNS, &block);
        }
    }
}

/* The part of a's next strip that is fetched while the rows from `i` on are multiplied; it may be empty. */
static part share_ahead(const mpd_matmul_args *args, part at, int64_t i) {
    const int64_t strip = args->a.transposed ? STRIP_ROWS : TILE_ROWS, row = i - i % strip + strip;
    const int64_t share = mpd_ceil_div(at.depth, strip / TILE_ROWS), k = i % strip / TILE_ROWS * share;
    if (row >= at.rows || k >= at.depth)
        return (part){0};
    return (part){
        .row = row, .rows = mpd_min(strip, at.rows - row), .k = k, .depth = mpd_min(share, at.depth - k)};
}

/* What is touched right after this row of tiles: that share of a, the next sums, and the epilogue's data. */
static void make_wishes(const product *plan, part at, int64_t i, const tile_row *tiles) {
    const mpd_matmul_args *args = plan->args;
    wish_list *wishes = tiles->wishes;
    wishes->next = wishes->count = 0;
    const part ahead = share_ahead(args, at, i);
    const stored_block a =
        block_of(args->a, args->dtype, at.row + ahead.row, ahead.rows, at.k + ahead.k, ahead.depth);
    wish_for(wishes, &a);
    const int64_t next_rows = mpd_min(TILE_ROWS, at.rows - i - TILE_ROWS);
    if (next_rows > 0 && (plan->direct || args->k > plan->depth))
        wish_for(wishes, &(stored_block){tiles->c + TILE_ROWS * tiles->c_stride, MPD_FP32, next_rows,
                                         at.columns, tiles->c_stride});
    if (plan->direct || at.k + at.depth < args->k)
        return;
    const void *const touched[] = {args->saved, args->out, args->preactivation};
    const int64_t start = (at.row + i) * args->out_stride + at.column;
    for (int which = 0; which < MPD_COUNT_OF(touched); which++)
        if (touched[which])
            wish_for(wishes, &(stored_block){mpd_element(touched[which], args->out_dtype, start),
                                             args->out_dtype, tiles->rows, at.columns, args->out_stride});
}

/* Packs the rows of a from `i` on, unless they are packed already, and returns their place. A transposed a
 * alternates between two strips: each call packs into the idle one what the call before it wished for. */
static const float *pack_a(const mpd_matmul_args *args, part at, int64_t i, float *to) {
    if (!args->a.transposed) {
        const stored_block rows =
            block_of(args->a, args->dtype, at.row + i, mpd_min(TILE_ROWS, at.rows - i), at.k, at.depth);
        pack_rows(to, A_ROW, &rows);
        return to;
    }
    const int64_t panel_floats = PANEL_STEP * (mpd_round_up(at.depth, LANES) + 1);
    if (i == 0) {
        for (int64_t k = 0; k < at.depth; k += LANES) {
            const stored_block few = block_of(args->a, args->dtype, at.row, mpd_min(STRIP_ROWS, at.rows),
                                              at.k + k, mpd_min(LANES, at.depth - k));
            pack_panels(to + k * PANEL_STEP, panel_floats, &few);
        }
    } else {
        const part wished = share_ahead(args, at, i - TILE_ROWS);
        const stored_block few =
            block_of(args->a, args->dtype, at.row + wished.row, wished.rows, at.k + wished.k, wished.depth);
        pack_panels(to + wished.row / STRIP_ROWS % 2 * STRIP_FLOATS + wished.k * PANEL_STEP, panel_floats,
                    &few);
    }
    return to + i / STRIP_ROWS % 2 * STRIP_FLOATS + i % STRIP_ROWS / PANEL_ROWS * panel_floats +
           i % PANEL_ROWS;
}

static void multiply_slice(const product *plan, part at, const float *bias, float *workspace) {
    const mpd_matmul_args *args = plan->args;
    float *a = workspace, *b = a + A_FLOATS, *sums = b + B_FLOATS;
    wish_list wishes;
    tile_row tiles = {.columns = at.columns,
                      .depth = at.depth,
                      .a_row = args->a.transposed ? 1 : A_ROW,
                      .a_step = args->a.transposed ? PANEL_STEP : 1,
                      .b = b,
                      .b_stride = TILE_COLUMNS,
                      .b_panel = mpd_round_up(at.depth, LANES) * TILE_COLUMNS,
                      .c_stride = plan->direct ? args->out_stride : plan->columns,
                      .add = at.k > 0 || (plan->direct && args->add),
                      .wishes = &wishes};
    pack_b(args, at, b, tiles.b_panel);
    for (int64_t i = 0; i < at.rows; i += TILE_ROWS) {
        tiles.rows = mpd_min(TILE_ROWS, at.rows - i);
        tiles.a = pack_a(args, at, i, a);
        if (plan->direct)
            tiles.c = (float *)args->out + (at.row + i) * args->out_stride + at.column;
        else
            tiles.c = args->k > plan->depth ? sums + i * tiles.c_stride : sums;
        make_wishes(plan, at, i, &tiles);
        multiply_tiles(&tiles);
        if (!plan->direct && at.k + at.depth == args->k)
            finish(args, tiles.c, tiles.c_stride, bias,
                   (part){.row = at.row + i, .rows = tiles.rows, .column = at.column, .columns = at.columns});
    }
}

static void multiply_regions(const void *job, int64_t begin, int64_t end, void *workspace) {
    const product *plan = job;
    const mpd_matmul_args *args = plan->args;
    _Alignas(MPD_CACHE_LINE) float bias[MAX_COLUMNS];
    for (int64_t region = begin; region < end; region++) {
        part at = {.row = region / plan->column_regions * plan->rows,
                   .column = region % plan->column_regions * plan->columns};
        at.rows = mpd_min(plan->rows, args->m - at.row);
        at.columns = mpd_min(plan->columns, args->n - at.column);
        if (args->bias)
            pack_rows(bias, 0,
                      &(stored_block){mpd_element(args->bias, args->dtype, at.column), args->dtype, 1,
                                      at.columns, 0});
        for (; at.k < args->k; at.k += plan->depth) {
            at.depth = mpd_min(plan->depth, args->k - at.k);
            multiply_slice(plan, at, args->bias ? bias : NULL, workspace);
        }
    }
}

/* Chooses the regions that finish soonest. Packing an element costs about as much as 24 products. */
static void choose_regions(product *plan, int64_t threads, int64_t cache_bytes) {
    const mpd_matmul_args *args = plan->args;
    const int64_t b_floats = mpd_min(B_FLOATS, cache_bytes / 2 / (int64_t)sizeof(float));
    const int64_t panels = args->m <= TILE_ROWS ? 1 : b_floats / plan->depth / TILE_COLUMNS;
    const int64_t most_columns = mpd_min(MAX_COLUMNS, mpd_max(panels, 1) * TILE_COLUMNS);
    const int64_t fewest_across = mpd_ceil_div(args->n, most_columns);
    int64_t best = INT64_MAX;
    for (int64_t across = fewest_across; across < fewest_across + threads; across++) {
        const int64_t columns = part_size(args->n, across, TILE_COLUMNS);
        const int64_t column_regions = mpd_ceil_div(args->n, columns);
        const int64_t fewest_down = mpd_ceil_div(args->m, SUM_FLOATS / columns / TILE_ROWS * TILE_ROWS);
        const int64_t rounds = mpd_ceil_div(fewest_down * column_regions, threads);
        for (int64_t more = 0; more < 2; more++) {
            const int64_t rows = part_size(args->m, (rounds + more) * threads / column_regions, TILE_ROWS);
            const int64_t regions = mpd_ceil_div(args->m, rows) * column_regions;
            const int64_t cost = mpd_ceil_div(regions, threads) * (rows * columns + 24 * (rows + columns));
            if (cost < best) {
                best = cost;
                plan->rows = rows, plan->columns = columns, plan->column_regions = column_regions;
            }
        }
    }
}

static void matmul(mpd_device *device, const mpd_matmul_args *args) {
    product plan = {.args = args,
                    .rows = TILE_ROWS,
                    .columns = TILE_COLUMNS,
                    .depth = part_size(args->k, mpd_ceil_div(args->k, MAX_DEPTH), LANES),
                    .direct = args->out_dtype == MPD_FP32 && args->n % LANES == 0 && !args->bias &&
                              args->activation == MPD_IDENTITY && !args->preactivation};
    choose_regions(&plan, device->threads, mpd_cpu_of(device)->cache_bytes);
    mpd_cpu_share(device, multiply_regions, &plan, mpd_ceil_div(args->m, plan.rows) * plan.column_regions,
                  mpd_ceil_div(plan.rows * plan.columns * args->k, 32));
}

void SET_NAME(install_matmul)(mpd_kernels *kernels) {
    kernels->matmul = matmul;
}
