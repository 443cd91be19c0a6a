/* Positions without parameters. Their tables are computed in double precision and kept in FP32, because
 * 16 bits cannot tell position 256 from 257. */
#include "src/graph/node.h"

#include <stdlib.h>

enum { X, TABLE };

static const float *table_rows(const mpd_call *call) {
    const int64_t past = mpd_call_field(call) ? 0 : mpd_call_past(call, call->node->in[X]);
    return (const float *)call->in[TABLE] + past * call->node->in[TABLE]->width;
}

static mpd_value empty_table(int64_t width, void (*fill)(const mpd_value *, int64_t, float *)) {
    return (mpd_value){
        .dtype = MPD_FP32, .rows = {MPD_NO_AXIS, 0}, .width = width, .lasting = true, .fill = fill};
}

/* A table grows to the most positions among the values that it serves. */
static mpd_node *add_node(mpd_graph *graph, const mpd_op *op, mpd_value *x, unsigned use, mpd_value *table) {
    mpd_node *node = mpd_node_add(graph, op, NULL);
    table->rows.fixed = mpd_max(table->rows.fixed, mpd_most_positions(graph, x->rows));
    mpd_node_read(node, X, x, use);
    mpd_node_read(node, TABLE, table, MPD_KEPT);
    mpd_node_write(graph, node, 0, mpd_rows_like(x, x->width), 0);
    return node;
}

static void fill_rotations(const mpd_value *table, int64_t position, float *row) {
    const int64_t pairs = table->width / 2;
    for (int64_t i = 0; i < pairs; i++) {
        row[i] = (float)cos((double)position * table->fill_data[i]);
        row[pairs + i] = (float)sin((double)position * table->fill_data[i]);
    }
}

mpd_value *mpd_op_rotary_table(mpd_graph *graph, const double *frequencies, int64_t size) {
    const size_t bytes = (size_t)size / 2 * sizeof *frequencies;
    mpd_value table = empty_table(size, fill_rotations);
    table.fill_data = malloc(bytes);
    if (table.fill_data)
        memcpy(table.fill_data, frequencies, bytes);
    else
        mpd_graph_out_of_memory(graph);
    return mpd_value_add(graph, table);
}

static void rotate(const mpd_call *call, const void *from, void *to, bool inverse) {
    const int64_t head_size = call->node->spec.head_size;
    const mpd_rotary_args args = {
        .dtype = call->options->dtype,
        .samples = call->pass->batch.samples,
        .length = mpd_call_length(call, call->node->in[X]),
        .heads = call->node->in[X]->width / head_size,
        .head_size = head_size,
        .rotary_size = call->node->in[TABLE]->width,
        .table = table_rows(call),
        .position_ids = mpd_call_field(call),
        .inverse = inverse,
        .x = from,
        .out = to,
    };
    call->device->kernels->rotary(call->device, &args);
}

static void rotary_forward(const mpd_call *call) {
    rotate(call, call->in[X], call->out[0], false);
}

static void rotary_backward(const mpd_call *call) {
    rotate(call, call->d_out[0], call->d_in[X], true);
}

mpd_value *mpd_op_rotary(mpd_graph *graph, mpd_value *x, mpd_value *table, int64_t head_size) {
    static const mpd_op op = {"rotary", "rotary backward", rotary_forward, rotary_backward, MPD_OP_OTHER};
    mpd_node *node = add_node(graph, &op, x, 0, table);
    node->spec.head_size = head_size;
    mpd_graph_require(
        graph, table->fill && table->width > 0 && table->width <= head_size && x->width % head_size == 0,
        node->name, "its table does not fit heads of %lld in a width of %lld", (long long)head_size,
        (long long)x->width);
    mpd_node_read_positions(graph, node, x->rows);
    return node->out[0];
}

static void fill_sinusoids(const mpd_value *table, int64_t position, float *row) {
    for (int64_t i = 0; i < table->width; i++) {
        const double angle = (double)position * pow(1e4, -(double)(i - i % 2) / (double)table->width);
        row[i] = (float)(i % 2 ? cos(angle) : sin(angle));
    }
}

static void sinusoids_forward(const mpd_call *call) {
    const mpd_add_table_args args = {
        .dtype = call->options->dtype,
        .samples = call->pass->batch.samples,
        .count = mpd_call_length(call, call->node->in[X]) * call->node->in[X]->width,
        .x = call->in[X],
        .table = table_rows(call),
        .out = call->out[0],
    };
    call->device->kernels->add_table(call->device, &args);
}

mpd_value *mpd_op_add_sinusoids(mpd_graph *graph, mpd_value *x) {
    static const mpd_op op = {"positions", NULL, sinusoids_forward, NULL, MPD_OP_OTHER};
    const mpd_node *node =
        add_node(graph, &op, x, MPD_PASSES, mpd_value_add(graph, empty_table(x->width, fill_sinusoids)));
    mpd_node_refuse_records(graph, node, x->rows);
    return node->out[0];
}
