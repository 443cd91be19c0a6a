/* Layer norm and RMS norm. Fusion may give them the residual addition and dropout ahead of them. */
#include "src/graph/node.h"

enum { STREAM, BRANCH = MPD_NORM_BRANCH };
enum { NORMED, STATISTICS, SUM = MPD_NORM_SUM };

/* To the kernels, each head is a row. */
static int64_t normed_width(const mpd_node *node) {
    return node->spec.norm.head_size ? node->spec.norm.head_size : node->in[STREAM]->width;
}

static int64_t normed_length(const mpd_call *call) {
    const mpd_value *stream = call->node->in[STREAM];
    return mpd_call_length(call, stream) * stream->width / normed_width(call->node);
}

static void norm_forward(const mpd_call *call) {
    const mpd_norm_spec *spec = &call->node->spec.norm;
    const mpd_value *stream = call->node->in[STREAM];
    const bool adds = call->node->in[BRANCH] != NULL;
    const mpd_norm_args args = {
        .dtype = stream->dtype,
        .samples = call->pass->batch.samples,
        .length = normed_length(call),
        .width = normed_width(call->node),
        .rms = spec->rms,
        .plus_one = spec->plus_one,
        .epsilon = (float)spec->epsilon,
        .x = call->in[adds ? BRANCH : STREAM],
        .residual = adds ? call->in[STREAM] : NULL,
        .dropout = mpd_call_dropout(call),
        .weight = call->weights[0],
        .bias = call->weights[1],
        .sum = call->out[SUM],
        .out = call->out[NORMED],
        .statistics = call->out[STATISTICS],
    };
    call->device->kernels->norm(call->device, &args);
}

static void norm_backward(const mpd_call *call) {
    const mpd_norm_spec *spec = &call->node->spec.norm;
    const mpd_value *stream = call->node->in[STREAM];
    const mpd_norm_backward_args args = {
        .dtype = stream->dtype,
        .samples = call->pass->batch.samples,
        .length = normed_length(call),
        .width = normed_width(call->node),
        .rms = spec->rms,
        .plus_one = spec->plus_one,
        .input = call->node->in[BRANCH] ? call->out[SUM] : call->in[STREAM],
        .weight = call->weights[0],
        .statistics = call->out[STATISTICS],
        .d_out = call->d_out[NORMED],
        .d_sum = call->add_input[STREAM] ? call->d_in[STREAM] : call->d_out[SUM],
        .d_input = call->d_in[STREAM],
        .d_dropped = call->d_in[BRANCH],
        .dropout = mpd_call_dropout(call),
        .d_weight = call->gradients[0],
        .d_bias = call->gradients[1],
        .add_weights = call->add_parameter[0],
    };
    /* A later norm may share the weight and have no bias, but the kernel adds to both or to neither. */
    if (args.d_bias && args.add_weights && !call->add_parameter[1])
        call->device->backend->fill(call->device, args.d_bias, 0, 4 * args.width);
    call->device->kernels->norm_backward(call->device, &args);
}

mpd_value *mpd_op_norm(mpd_graph *graph, const char *name, mpd_value *x, mpd_norm_spec spec) {
    static const mpd_op op = {"norm", "norm backward", norm_forward, norm_backward, MPD_OP_NORM};
    const int64_t width = spec.head_size ? spec.head_size : mpd_max(x->width, 1);
    const mpd_shape shape = {1, {width}};
    mpd_node *node = mpd_node_add(graph, &op, name);
    node->spec.norm = spec;
    mpd_graph_require(graph, x->width % width == 0, node->name, "its input does not hold heads of size %lld",
                      (long long)width);
    node->parameters[0] =
        mpd_parameter_add(graph, name, ".weight", shape, (mpd_init){MPD_INIT_CONSTANT, !spec.plus_one});
    if (spec.bias)
        node->parameters[1] = mpd_parameter_add(graph, name, ".bias", shape, (mpd_init){0});
    mpd_node_read(node, STREAM, x, MPD_KEPT | MPD_ADDS);
    mpd_node_write(graph, node, STATISTICS, mpd_floats(x->rows, 2 * (x->width / width)), MPD_KEPT);
    return mpd_node_write(graph, node, NORMED, mpd_rows_like(x, x->width), 0);
}
