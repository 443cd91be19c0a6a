/* Fusion: from the ops that a model names to the kernels that exist.
 *
 * An op that works element by element does almost no arithmetic, so its cost is one more trip of its values
 * through memory. The kernels for norms and matrix products can do such work on the way, while they hold the
 * values anyway. Models do not know that. This pass finds three patterns, hands the small ops' work to the
 * large op, and removes them:
 *
 *     branch - dropout - add - norm -          branch -+------+- normed
 *                       /   \            =>            | norm |
 *               residual     sum             residual -+------+- sum
 *
 *     linear - activation - linear       =>    linear, which activates - linear, whose backward applies the
 *                                                                        activation's derivative
 *     batch norm - add - ReLU            =>    batch norm, which adds and activates
 *                 /
 *         residual
 *
 * Each part of the first and last pattern may be missing, but for the norm itself.
 *
 * Two rules keep it right. A value that is no longer stored must have had one reader, inside the pattern. And
 * the fused node must run after its inputs are made and before its outputs are read: the norm takes over the
 * sum only if it is the sum's first reader, and the batch norm moves down to where the add was. A pattern may
 * cross the border between two units, and its work then belongs to the unit in which the fused node stands.
 *
 * The large op keeps its name, which reports and messages show. */
#include "src/graph/fusion.h"

/* The node of this kind that makes a value, if the value has no other reader than the one that asks. */
static mpd_node *private_producer(const mpd_value *value, mpd_op_kind kind) {
    return value->readers == 1 && value->producer->op->kind == kind ? value->producer : NULL;
}

static void take_output(mpd_node *node, int slot, mpd_node *from) {
    node->out[slot] = from->out[0];
    node->out[slot]->producer = node;
    from->is_removed = true;
}

typedef struct {
    mpd_node *add, *dropout; /* either may be NULL */
    int branch;              /* the add's slot that is not the residual */
} residual_sum;

static residual_sum sum_ahead_of(const mpd_node *node) {
    if (node->op->kind != MPD_OP_NORM || node->spec.norm.head_size || node->in[0]->first_reader != node ||
        node->in[0]->producer->op->kind != MPD_OP_ADD)
        return (residual_sum){0};
    mpd_node *add = node->in[0]->producer;
    const int branch =
        private_producer(add->in[1], MPD_OP_DROPOUT) || !private_producer(add->in[0], MPD_OP_DROPOUT);
    return (residual_sum){add, private_producer(add->in[branch], MPD_OP_DROPOUT), branch};
}

void mpd_graph_key_branches(const mpd_graph *graph) {
    for (int i = 0; i < graph->nodes.count; i++) {
        const mpd_node *node = graph->nodes.items[i];
        mpd_node *dropout = sum_ahead_of(node).dropout;
        if (dropout)
            dropout->key = node->key;
    }
}

static void fuse_sum_into_norm(mpd_node *norm) {
    const residual_sum sum = sum_ahead_of(norm);
    if (!sum.add)
        return;
    mpd_node_read(norm, 0, sum.add->in[!sum.branch], 0);
    mpd_node_read(norm, MPD_NORM_BRANCH, sum.add->in[sum.branch], MPD_SAME_AS_FIRST);
    take_output(norm, MPD_NORM_SUM, sum.add);
    norm->out_use[MPD_NORM_SUM] = MPD_KEPT;
    if (!sum.dropout)
        return;
    mpd_node_read(norm, MPD_NORM_BRANCH, sum.dropout->in[0], MPD_OPTIONAL);
    norm->dropout = sum.dropout->dropout;
    sum.dropout->is_removed = true;
}

/* The activated value's gradient buffer will hold the gradient from before the activation. That takes a
 * single reader, whose product applies the derivative. */
static void fuse_activation_into_products(mpd_node *activation) {
    mpd_value *before = activation->in[0], *after = activation->out[0];
    mpd_node *linear = private_producer(before, MPD_OP_LINEAR), *reader = after->first_reader;
    if (!linear || after->readers != 1 || !(reader->in_use[0] & MPD_PROJECTED))
        return;
    linear->activation = activation->activation;
    take_output(linear, 0, activation);
    if (!after->differentiable)
        return;
    const bool keeps_input = mpd_activation_saves_input(linear->activation);
    linear->out[MPD_LINEAR_PREACTIVATION] = keeps_input ? before : NULL;
    reader->derivative = linear->activation;
    mpd_node_read(reader, MPD_PROJECTION_SAVED, keeps_input ? before : after, MPD_SAVED);
}

static void fuse_sum_into_batch_norm(const mpd_graph *graph, mpd_node *add) {
    for (int slot = 0; slot < 2 && !add->is_removed; slot++) {
        mpd_node *norm = private_producer(add->in[slot], MPD_OP_BATCH_NORM);
        if (!norm || norm->activation != MPD_IDENTITY || norm->in[MPD_BATCH_NORM_RESIDUAL])
            continue;
        mpd_node_read(norm, MPD_BATCH_NORM_RESIDUAL, add->in[!slot], MPD_OPTIONAL);
        take_output(norm, 0, add);
        graph->nodes.items[norm->index] = add;
        graph->nodes.items[add->index] = norm;
        norm->index = add->index;
        norm->unit = add->unit;
    }
}

static void fuse_activation_into_batch_norm(mpd_node *activation) {
    mpd_node *norm = private_producer(activation->in[0], MPD_OP_BATCH_NORM);
    if (!norm || norm->activation != MPD_IDENTITY ||
        (activation->activation != MPD_RELU && activation->activation != MPD_LEAKY_RELU))
        return;
    norm->activation = activation->activation;
    norm->out_use[0] = MPD_KEPT;
    take_output(norm, 0, activation);
}

void mpd_graph_fuse(mpd_graph *graph) {
    for (int i = 0; i < graph->nodes.count; i++) {
        mpd_node *node = graph->nodes.items[i];
        if (node->op->kind == MPD_OP_NORM) {
            fuse_sum_into_norm(node);
        } else if (node->op->kind == MPD_OP_ADD) {
            fuse_sum_into_batch_norm(graph, node);
        } else if (node->op->kind == MPD_OP_ACTIVATION) {
            fuse_activation_into_products(node);
            fuse_activation_into_batch_norm(node);
        }
    }
    mpd_graph_compact(graph);
}
