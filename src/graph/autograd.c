/* Autograd: reverse-mode differentiation, done once, ahead of every pass.
 *
 * Nodes stand in the order in which the model made them, so each comes after its inputs. Walking them in
 * reverse therefore reaches a node only when all its readers have given their share of its gradient. The walk
 * runs no kernel. It writes instructions, and notes from when to when each buffer is in use, for the planner.
 * With ' for backward, and bars between units:
 *
 *     forward    0 1 2 | 3 4 5 | 6 loss
 *     training   0 1 2 | 3 4 5 | 6 loss' 6' | 5' 4' 3' | 2' 1' 0'
 *     recompute  0 1 2 | 3 4 5 | 6 loss' 6' | 3 4 5' 4' 3' | 0 1 2' 1' 0'
 *     0-3 frozen 0 1 2 | 3 4 5 | 6 loss' 6' | 5' 4'
 *
 * A loss computes its value and its gradient in one go, so it waits for the backward pass. A node has a
 * backward only if a trained parameter lies at or below it. An activation lives until the last backward that
 * reads it, and one that is recomputed has two buffers, so that neither lives through the gap.
 *
 * A value with several readers gets a share of its gradient from each. The first share becomes the gradient.
 * A later reader adds its share in place if its kernel can. If not, it writes to a new buffer, and a sum of
 * the two follows.
 *
 * Some shares need no kernel at all: both inputs of an add have the gradient of its output, and simply take
 * that buffer. So a buffer counts its holders, the values whose gradient it is, and is changed in place only
 * while it has one. For y = add(x, linear(tanh(x))):
 *
 *     instruction   buffer A is the gradient of   B of      C of
 *                   y
 *     add'          x, linear
 *     linear'       x                             tanh
 *     tanh'         x                                       x, a second share
 *     sum           x, now A + C
 */
#include "src/graph/autograd.h"

#include <stdlib.h>

/* Where a value stands at the point that the schedule has reached. */
typedef struct {
    int data, gradient;
    bool wanted; /* while recomputing: the unit's backward needs it */
} place;

typedef struct {
    const mpd_graph *graph;
    mpd_schedule *schedule;
    place *places; /* by value */
    int *holders;  /* by buffer */
} scheduler;

static const mpd_node *node_at(const scheduler *state, int index) {
    return state->graph->nodes.items[index];
}

/* Keeps a buffer live through the newest instruction. */
static int touch(scheduler *state, int buffer) {
    if (buffer != MPD_NONE)
        state->schedule->buffers[buffer].last = state->schedule->instruction_count - 1;
    return buffer;
}

static int add_buffer(scheduler *state, const mpd_value *value) {
    mpd_schedule *schedule = state->schedule;
    schedule->buffers[schedule->buffer_count].first = schedule->instruction_count - 1;
    schedule->contents[schedule->buffer_count] = value;
    return touch(state, schedule->buffer_count++);
}

static mpd_instruction *add_instruction(scheduler *state, const mpd_node *node, mpd_action action) {
    mpd_instruction *added = &state->schedule->instructions[state->schedule->instruction_count++];
    *added = (mpd_instruction){.node = node, .action = action};
    for (int slot = 0; slot < MPD_MAX_INPUTS; slot++)
        added->in[slot] = added->d_in[slot] = MPD_NONE;
    for (int slot = 0; slot < MPD_MAX_OUTPUTS; slot++)
        added->out[slot] = added->d_out[slot] = MPD_NONE;
    return added;
}

static void add_forward(scheduler *state, const mpd_node *node, mpd_action action) {
    mpd_instruction *forward = add_instruction(state, node, action);
    for (int slot = 0; slot < MPD_MAX_INPUTS; slot++)
        if (node->in[slot] && !(node->in_use[slot] & MPD_SAVED))
            forward->in[slot] = touch(state, state->places[node->in[slot]->id].data);
    for (int slot = 0; slot < MPD_MAX_OUTPUTS; slot++) {
        const mpd_value *value = node->out[slot];
        if (!value)
            continue;
        int *data = &state->places[value->id].data;
        if (!value->lasting)
            *data = node->op->kind == MPD_OP_VIEW ? forward->in[0] : add_buffer(state, value);
        forward->out[slot] = *data;
    }
}

static bool backward_reads(const mpd_node *node, unsigned use) {
    return (use & (MPD_KEPT | MPD_SAVED) && mpd_node_learns(node)) ||
           (use & MPD_KEPT_FOR_WEIGHT && mpd_is_trained(node->parameters[0]));
}

static void assign_outputs(scheduler *state, mpd_instruction *backward) {
    for (int slot = 0; slot < MPD_MAX_OUTPUTS; slot++) {
        const mpd_value *value = backward->node->out[slot];
        if (!value)
            continue;
        if (backward->node->out_use[slot] & MPD_SCRATCH)
            backward->out[slot] = add_buffer(state, value);
        if (backward->node->out_use[slot] & MPD_KEPT)
            backward->out[slot] = touch(state, state->places[value->id].data);
        backward->d_out[slot] = touch(state, state->places[value->id].gradient);
    }
}

/* Returns the buffer with the input's share of its gradient. MPD_NONE if it has none, or it is added in
 * place.
 */
static int assign_input(scheduler *state, mpd_instruction *backward, int slot) {
    const mpd_value *value = backward->node->in[slot];
    const unsigned use = backward->node->in_use[slot];
    const place *at = &state->places[value->id];
    if (backward_reads(backward->node, use))
        backward->in[slot] = touch(state, at->data);
    if (use & MPD_SAVED || value->lasting)
        return MPD_NONE;
    if (use & MPD_ADDS && at->gradient != MPD_NONE && state->holders[at->gradient] == 1) {
        backward->add_input[slot] = true;
        backward->d_in[slot] = touch(state, at->gradient);
        return MPD_NONE;
    }
    int share = MPD_NONE;
    if (use & MPD_PASSES)
        share = backward->d_out[0];
    else if (use & MPD_SAME_AS_FIRST)
        share = backward->d_in[0];
    else if (value->differentiable || !(use & MPD_OPTIONAL))
        share = backward->d_in[slot] = add_buffer(state, value);
    return value->differentiable ? share : MPD_NONE;
}

/* The value counts among the share's holders already. */
static void add_share(scheduler *state, const mpd_node *node, const mpd_value *value, int share) {
    int *gradient = &state->places[value->id].gradient;
    if (*gradient == MPD_NONE) {
        *gradient = share;
        return;
    }
    mpd_instruction *sum = add_instruction(state, node, MPD_SUM_GRADIENTS);
    sum->in[0] = touch(state, share);
    sum->in[1] = touch(state, *gradient);
    sum->out[0] = state->holders[*gradient] == 1 ? *gradient
                  : state->holders[share] == 1   ? share
                                                 : add_buffer(state, value);
    state->holders[share]--;
    state->holders[*gradient]--;
    *gradient = sum->out[0];
    state->holders[*gradient]++;
}

static void add_backward(scheduler *state, const mpd_node *node) {
    mpd_instruction *backward = add_instruction(state, node, MPD_BACKWARD);
    int shares[MPD_MAX_INPUTS];
    assign_outputs(state, backward);
    for (int slot = 0; slot < MPD_MAX_INPUTS; slot++) {
        shares[slot] = node->in[slot] ? assign_input(state, backward, slot) : MPD_NONE;
        if (shares[slot] != MPD_NONE)
            state->holders[shares[slot]]++;
    }
    /* Only now do the outputs let go, so that the kernel adds to no buffer that it reads. */
    for (int slot = 0; slot < MPD_MAX_OUTPUTS; slot++)
        if (backward->d_out[slot] != MPD_NONE)
            state->holders[backward->d_out[slot]]--;
    for (int slot = 0; slot < MPD_MAX_INPUTS; slot++)
        if (shares[slot] != MPD_NONE)
            add_share(state, node, node->in[slot], shares[slot]);
}

static bool writes_wanted(const scheduler *state, const mpd_node *node) {
    for (int slot = 0; slot < MPD_MAX_OUTPUTS; slot++)
        if (node->out[slot] &&
            (backward_reads(node, node->out_use[slot]) || state->places[node->out[slot]->id].wanted))
            return true;
    return false;
}

/* Runs again those of nodes [begin, end) whose outputs the backward pass of these nodes depends on. */
static void add_recomputation(scheduler *state, int begin, int end) {
    for (int i = end - 1; i >= begin; i--) {
        const mpd_node *node = node_at(state, i);
        const bool runs = writes_wanted(state, node);
        for (int slot = 0; slot < MPD_MAX_INPUTS; slot++)
            if (node->in[slot] && node->in[slot]->producer && node->in[slot]->producer->index >= begin &&
                (runs || backward_reads(node, node->in_use[slot])))
                state->places[node->in[slot]->id].wanted = true;
    }
    for (int i = begin; i < end; i++)
        if (writes_wanted(state, node_at(state, i)))
            add_forward(state, node_at(state, i), MPD_RECOMPUTE);
}

static void add_backward_pass(scheduler *state) {
    const int nodes = state->graph->nodes.count;
    for (int end = nodes, begin = nodes; end > 0; end = begin) {
        while (begin > 0 && node_at(state, begin - 1)->unit == node_at(state, end - 1)->unit)
            begin--;
        if (state->graph->options.recompute && end < nodes)
            add_recomputation(state, begin, end);
        for (int i = end - 1; i >= begin; i--)
            if (mpd_node_learns(node_at(state, i)))
                add_backward(state, node_at(state, i));
    }
}

static void add_instructions(scheduler *state, bool backward) {
    const mpd_graph *graph = state->graph;
    for (int id = 0; id < graph->values.count; id++) {
        const mpd_value *value = graph->values.items[id];
        state->places[id] =
            (place){.data = value->lasting ? add_buffer(state, value) : MPD_NONE, .gradient = MPD_NONE};
    }
    state->schedule->lasting_count = state->schedule->buffer_count;
    for (int i = 0; i < graph->nodes.count; i++) {
        const mpd_node *node = node_at(state, i);
        if (!(backward && node->op->kind == MPD_OP_END && mpd_node_learns(node)))
            add_forward(state, node, MPD_FORWARD);
    }
    if (backward)
        add_backward_pass(state);
}

mpd_status mpd_schedule_create(const mpd_graph *graph, bool backward, mpd_schedule **made, mpd_error *error) {
    mpd_schedule *schedule = *made = calloc(1, sizeof *schedule);
    if (!schedule)
        return MPD_OUT_OF_MEMORY(error);
    /* A node runs at most three times, and so writes its values. Each input may need a share and a sum. */
    const size_t nodes = (size_t)graph->nodes.count, values = (size_t)graph->values.count;
    const size_t runs = backward ? 3 : 1, inputs = backward ? MPD_MAX_INPUTS * nodes : 0;
    const size_t most_buffers = runs * values + 2 * inputs;
    schedule->instructions = calloc(runs * nodes + inputs, sizeof(mpd_instruction));
    schedule->buffers = calloc(most_buffers, sizeof(mpd_buffer));
    schedule->contents = calloc(most_buffers, sizeof(mpd_value *));
    scheduler state = {graph, schedule, calloc(values, sizeof(place)), calloc(most_buffers, sizeof(int))};
    const bool allocated =
        schedule->instructions && schedule->buffers && schedule->contents && state.places && state.holders;
    if (allocated)
        add_instructions(&state, backward);
    free(state.places);
    free(state.holders);
    return allocated ? MPD_OK : MPD_OUT_OF_MEMORY(error);
}

void mpd_schedule_destroy(mpd_schedule *schedule) {
    if (!schedule)
        return;
    free(schedule->instructions);
    free(schedule->buffers);
    free(schedule->contents);
    free(schedule);
}
