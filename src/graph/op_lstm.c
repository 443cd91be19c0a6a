/* The recurrent half of an LSTM layer. */
#include "src/graph/node.h"

/* Generating carries a state from pass to pass: the last cell, and after it the last output. */
enum { OUT, GATES, CELLS, SCRATCH, STATE };

static mpd_lstm_args arguments(const mpd_call *call) {
    return (mpd_lstm_args){
        .dtype = call->options->dtype,
        .samples = call->pass->batch.samples,
        .length = mpd_call_length(call, call->node->in[0]),
        .width = call->node->out[OUT]->width,
        .projected = call->in[0],
        .weight = call->weights[0],
        .gates = call->out[GATES],
        .cells = call->out[CELLS],
        .out = call->out[OUT],
        .scratch = call->out[SCRATCH],
    };
}

static void lstm_forward(const mpd_call *call) {
    mpd_lstm_args args = arguments(call);
    float *state = call->out[STATE];
    if (state && call->pass->past > 0) {
        args.first_cell = state;
        args.first_out = state + args.width;
    }
    call->device->kernels->lstm(call->device, &args);
    if (!state)
        return;
    const int64_t last = (args.length - 1) * args.width;
    mpd_call_copy(call, state, args.cells + last, args.width * (int64_t)sizeof *state);
    mpd_call_copy(call, state + args.width, mpd_element(args.out, args.dtype, last),
                  args.width * mpd_dtype_bytes(args.dtype));
}

static void lstm_backward(const mpd_call *call) {
    const mpd_lstm_backward_args args = {
        .forward = arguments(call),
        .d_out = call->d_out[OUT],
        .d_projected = call->d_in[0],
        .d_weight = call->gradients[0],
        .add_weight = call->add_parameter[0],
    };
    call->device->kernels->lstm_backward(call->device, &args);
}

mpd_value *mpd_op_lstm(mpd_graph *graph, const char *name, mpd_value *projected, mpd_init init) {
    static const mpd_op op = {"lstm", "lstm backward", lstm_forward, lstm_backward, MPD_OP_OTHER};
    const int64_t width = projected->width / 4, length = mpd_most_length(graph, projected->rows);
    mpd_node *node = mpd_node_add(graph, &op, name);
    mpd_node_refuse_records(graph, node, projected->rows);
    mpd_graph_require(graph, projected->width % 4 == 0, node->name, "its input does not hold four gates");
    node->parameters[0] = mpd_parameter_add(graph, name, ".weight", (mpd_shape){2, {4 * width, width}}, init);
    node->flops = 8 * (double)length * (double)width * (double)width;
    mpd_node_read(node, 0, projected, 0);

    mpd_value scratch = mpd_loose_floats(mpd_lstm_scratch_floats(0, length, width));
    scratch.width = mpd_lstm_scratch_floats(1, length, width) - scratch.extra;
    mpd_node_write(graph, node, SCRATCH, scratch, MPD_SCRATCH);
    mpd_node_write(graph, node, GATES, mpd_rows_like(projected, 4 * width), MPD_KEPT);
    mpd_node_write(graph, node, CELLS, mpd_floats(projected->rows, width), MPD_KEPT);
    mpd_value state = mpd_loose_floats(2 * width);
    state.lasting = true;
    if (mpd_is_generated(&graph->options, projected->rows))
        mpd_node_write(graph, node, STATE, state, 0);
    return mpd_node_write(graph, node, OUT, mpd_rows_like(projected, width), MPD_KEPT);
}
