/* Batch norm. Fusion may give it the residual addition and the activation after it. */
#include "src/graph/node.h"

enum { X, RESIDUAL = MPD_BATCH_NORM_RESIDUAL };
enum { OUT, STATISTICS };
enum { WEIGHT, BIAS, MEAN, VARIANCE };

static mpd_batch_norm_args arguments(const mpd_call *call) {
    const mpd_batch_norm_spec *spec = &call->node->spec.batch_norm;
    const mpd_value *x = call->node->in[X];
    const bool measures = !spec->running_statistics || (call->pass->training && call->node->couples_samples);
    float *statistics = call->out[STATISTICS];
    return (mpd_batch_norm_args){
        .dtype = x->dtype,
        .rows = mpd_call_rows(call, x),
        .channels = x->width,
        .epsilon = (float)spec->epsilon,
        .activation = call->node->activation,
        .measures = measures,
        .mean = measures ? statistics : (float *)call->weights[MEAN],
        .variance = measures ? statistics + x->width : (float *)call->weights[VARIANCE],
        .x = call->in[X],
        .weight = call->weights[WEIGHT],
        .bias = call->weights[BIAS],
        .residual = call->in[RESIDUAL],
        .out = call->out[OUT],
    };
}

static void report(const mpd_call *call, int slot, const float *measured, double factor) {
    const mpd_convert_args args = {
        .from_dtype = MPD_FP32,
        .to_dtype = MPD_FP32,
        .count = call->node->in[X]->width,
        .from = measured,
        .to = call->gradients[slot],
        .factor = (float)factor,
    };
    if (args.to)
        call->device->kernels->convert(call->device, &args);
}

static void batch_norm_forward(const mpd_call *call) {
    const mpd_batch_norm_args args = arguments(call);
    call->device->kernels->batch_norm(call->device, &args);
    if (!args.measures)
        return;
    /* The running variance is the unbiased one, as in PyTorch. */
    report(call, MEAN, args.mean, 1);
    report(call, VARIANCE, args.variance, (double)args.rows / (double)mpd_max(args.rows - 1, 1));
}

static void batch_norm_backward(const mpd_call *call) {
    mpd_batch_norm_backward_args args = {
        .forward = arguments(call),
        .d_out = call->d_out[OUT],
        .d_x = call->d_in[X],
        .d_residual = call->d_in[RESIDUAL],
        .d_weight = call->gradients[WEIGHT],
        .d_bias = call->gradients[BIAS],
        .add_weights = call->add_parameter[WEIGHT],
    };
    /* The kernel may load a value that was not kept, but no gradient that is wanted depends on it. */
    args.forward.x = call->in[X] ? call->in[X] : call->d_out[OUT];
    args.forward.out = call->out[OUT] ? call->out[OUT] : call->d_out[OUT];
    call->device->kernels->batch_norm_backward(call->device, &args);
}

mpd_value *mpd_op_batch_norm(mpd_graph *graph, const char *name, mpd_value *x, mpd_batch_norm_spec spec) {
    static const mpd_op op = {"batch norm", "batch norm backward", batch_norm_forward, batch_norm_backward,
                              MPD_OP_BATCH_NORM};
    static const char *const suffixes[] = {".weight", ".bias", ".running_mean", ".running_var"};
    mpd_node *node = mpd_node_add(graph, &op, name);
    node->spec.batch_norm = spec;
    for (int slot = WEIGHT; slot <= (spec.running_statistics ? VARIANCE : BIAS); slot++) {
        const mpd_init init = {MPD_INIT_CONSTANT, slot == WEIGHT || slot == VARIANCE};
        node->parameters[slot] =
            mpd_parameter_add(graph, name, suffixes[slot], (mpd_shape){1, {x->width}}, init);
        mpd_tensor *tensor = &node->parameters[slot]->tensor;
        tensor->is_fp32 = slot >= MEAN;
        if (slot >= MEAN && tensor->role != MPD_ROLE_BORROWED)
            tensor->role = node->parameters[WEIGHT]->matches_freeze ? MPD_ROLE_FROZEN : MPD_ROLE_BUFFER;
    }
    node->couples_samples =
        !spec.running_statistics || !(node->parameters[WEIGHT]->matches_freeze || graph->options.predicts);
    const unsigned kept = node->couples_samples ? MPD_KEPT : 0;
    mpd_node_read(node, X, x, kept);
    mpd_node_write(graph, node, STATISTICS, mpd_loose_floats(2 * x->width), kept);
    return mpd_node_write(graph, node, OUT, mpd_rows_like(x, x->width), 0);
}
