/* Ops that work element by element. */
#include "src/graph/node.h"

static int64_t input_count(const mpd_call *call) {
    return mpd_call_count(call, call->node->in[0]);
}

static void add_forward(const mpd_call *call) {
    mpd_call_axpy(call, call->node->out[0], 1, call->in[1], call->in[0], call->out[0]);
}

mpd_value *mpd_op_add(mpd_graph *graph, mpd_value *x, mpd_value *y) {
    static const mpd_op op = {"add", NULL, add_forward, NULL, MPD_OP_ADD};
    mpd_node *node = mpd_node_add(graph, &op, NULL);
    mpd_node_require_same_shape(graph, node, x, y);
    mpd_node_read(node, 0, x, MPD_PASSES);
    mpd_node_read(node, 1, y, MPD_PASSES);
    return mpd_node_write(graph, node, 0, mpd_rows_like(x, x->width), 0);
}

static void scale_forward(const mpd_call *call) {
    mpd_call_axpy(call, call->node->out[0], call->node->spec.factor, call->in[0], NULL, call->out[0]);
}

static void scale_backward(const mpd_call *call) {
    mpd_call_axpy(call, call->node->out[0], call->node->spec.factor, call->d_out[0],
                  call->add_input[0] ? call->d_in[0] : NULL, call->d_in[0]);
}

mpd_value *mpd_op_scale(mpd_graph *graph, mpd_value *x, double factor) {
    static const mpd_op op = {"scale", "scale backward", scale_forward, scale_backward, MPD_OP_OTHER};
    mpd_node *node = mpd_node_add(graph, &op, NULL);
    node->spec.factor = factor;
    mpd_node_read(node, 0, x, MPD_ADDS);
    return mpd_node_write(graph, node, 0, mpd_rows_like(x, x->width), 0);
}

static void glu_forward(const mpd_call *call) {
    const mpd_glu_args args = {call->options->dtype, input_count(call), call->in[0],
                               call->in[1],          call->out[0],      call->node->spec.gating};
    call->device->kernels->glu(call->device, &args);
}

static void glu_backward(const mpd_call *call) {
    const mpd_glu_backward_args args = {
        .dtype = call->options->dtype,
        .count = input_count(call),
        .gate = call->in[0],
        .up = call->in[1],
        .d_out = call->d_out[0],
        .d_gate = call->d_in[0],
        .d_up = call->d_in[1],
        .gating = call->node->spec.gating,
    };
    call->device->kernels->glu_backward(call->device, &args);
}

mpd_value *mpd_op_glu(mpd_graph *graph, mpd_value *gate, mpd_value *up, mpd_gating gating) {
    static const mpd_op op = {"glu", "glu backward", glu_forward, glu_backward, MPD_OP_OTHER};
    mpd_node *node = mpd_node_add(graph, &op, NULL);
    node->spec.gating = gating;
    mpd_node_require_same_shape(graph, node, gate, up);
    mpd_node_read(node, 0, gate, MPD_KEPT);
    mpd_node_read(node, 1, up, MPD_KEPT);
    return mpd_node_write(graph, node, 0, mpd_rows_like(gate, gate->width), 0);
}

static void dropout_forward(const mpd_call *call) {
    mpd_call_drop(call, call->in[0], call->out[0]);
}

static void dropout_backward(const mpd_call *call) {
    mpd_call_drop(call, call->d_out[0], call->d_in[0]);
}

mpd_value *mpd_op_dropout(mpd_graph *graph, const char *name, mpd_value *x, double probability) {
    static const mpd_op op = {"dropout", "dropout backward", dropout_forward, dropout_backward,
                              MPD_OP_DROPOUT};
    if (probability == 0)
        return x;
    mpd_node *node = mpd_node_add(graph, &op, name);
    node->dropout = probability;
    mpd_node_read(node, 0, x, 0);
    return mpd_node_write(graph, node, 0, mpd_rows_like(x, x->width), 0);
}

static void activate(const mpd_call *call, const void *from, const void *saved, void *to) {
    const mpd_activate_args args = {
        call->options->dtype, call->node->activation, input_count(call), from, saved, to};
    call->device->kernels->activate(call->device, &args);
}

static void activate_forward(const mpd_call *call) {
    activate(call, call->in[0], NULL, call->out[0]);
}

static void activate_backward(const mpd_call *call) {
    activate(call, call->d_out[0], call->in[0] ? call->in[0] : call->out[0], call->d_in[0]);
}

mpd_value *mpd_op_activate(mpd_graph *graph, mpd_value *x, mpd_activation activation) {
    static const mpd_op op = {"activation", "activation backward", activate_forward, activate_backward,
                              MPD_OP_ACTIVATION};
    if (activation == MPD_IDENTITY)
        return x;
    const bool keeps_input = mpd_activation_saves_input(activation);
    mpd_node *node = mpd_node_add(graph, &op, NULL);
    node->activation = activation;
    mpd_node_read(node, 0, x, keeps_input ? MPD_KEPT : 0);
    return mpd_node_write(graph, node, 0, mpd_rows_like(x, x->width), keeps_input ? 0 : MPD_KEPT);
}
