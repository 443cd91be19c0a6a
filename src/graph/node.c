/* What the ops share: adding nodes, values and parameters to a graph, and a few kernel calls. */
#include "src/graph/node.h"

#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

bool mpd_graph_require(mpd_graph *graph, bool condition, const char *name, const char *format, ...) {
    if (condition || graph->status != MPD_OK)
        return condition;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(graph->failure.message, sizeof graph->failure.message, format, arguments);
    va_end(arguments);
    mpd_error_prefix(&graph->failure, "%s: ", name);
    graph->status = MPD_FAILED;
    return false;
}

void mpd_graph_out_of_memory(mpd_graph *graph) {
    if (graph->status == MPD_OK)
        graph->status = MPD_OUT_OF_MEMORY(&graph->failure);
}

void mpd_node_require_same_shape(mpd_graph *graph, const mpd_node *node, const mpd_value *x,
                                 const mpd_value *y) {
    mpd_graph_require(graph, x->width == y->width, node->name, "its inputs are %lld and %lld wide",
                      (long long)x->width, (long long)y->width);
    mpd_graph_require(graph, mpd_same_rows(x->rows, y->rows), node->name, "its inputs have different rows");
}

void mpd_graph_scope(mpd_graph *graph, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(graph->scope, sizeof graph->scope, format, arguments);
    va_end(arguments);
}

void mpd_graph_unit(mpd_graph *graph) {
    graph->unit++;
}

void mpd_graph_borrow(mpd_graph *graph, bool borrows) {
    graph->borrows = borrows;
}

void mpd_graph_share(mpd_graph *graph, bool shares) {
    graph->shares = shares;
}

static void *append(mpd_graph *graph, mpd_list *list, size_t item_bytes, void *spare) {
    if (list->count == list->capacity) {
        const int capacity = 2 * list->capacity + 64;
        void **items = realloc(list->items, (size_t)capacity * sizeof *items);
        if (items)
            *list = (mpd_list){items, list->count, capacity};
    }
    void *item = list->count < list->capacity ? calloc(1, item_bytes) : NULL;
    if (!item) {
        mpd_graph_out_of_memory(graph);
        return spare;
    }
    list->items[list->count++] = item;
    return item;
}

static void scoped_name(mpd_graph *graph, const char *name, const char *suffix, char *to) {
    const int length = snprintf(to, MPD_NAME_BYTES, "%s%s%s", graph->scope, name, suffix);
    mpd_graph_require(graph, length < MPD_NAME_BYTES, to, "the name is too long");
}

static int compare_names(const void *a, const void *b) {
    return strcmp(a, b);
}

/* Enters a node or a parameter under the name that it starts with. Returns the first that has this name. */
static void *claim_name(mpd_graph *graph, void **names, void *item) {
    void *const *first = tsearch(item, names, compare_names);
    if (!first)
        mpd_graph_out_of_memory(graph);
    return first ? *first : item;
}

uint64_t mpd_named_key(uint64_t seed, mpd_random_purpose purpose, const char *name) {
    uint64_t key = mpd_random_key(seed, purpose);
    for (; *name; name++)
        key = mpd_random(key, (unsigned char)*name);
    return key;
}

mpd_node *mpd_node_add(mpd_graph *graph, const mpd_op *op, const char *name) {
    mpd_node *node = append(graph, &graph->nodes, sizeof *node, &graph->spare_node);
    *node = (mpd_node){.op = op, .index = graph->nodes.count - 1, .unit = graph->unit, .field = MPD_NONE};
    scoped_name(graph, name ? name : op->name, "", node->name);
    node->key = mpd_named_key(graph->options.seed, MPD_RANDOM_DROPOUT, node->name);
    mpd_node *first = name ? claim_name(graph, &graph->node_names, node) : node;
    if (first != node && mpd_graph_require(graph, graph->shares, node->name, "two ops have this name"))
        node->key = mpd_random(node->key, UINT64_MAX - (uint64_t)first->repeats++);
    return node;
}

mpd_value *mpd_value_add(mpd_graph *graph, mpd_value value) {
    mpd_value *added = append(graph, &graph->values, sizeof *added, &graph->spare_value);
    *added = value;
    added->id = graph->values.count - 1;
    if (added == &graph->spare_value) {
        free(added->fill_data);
        added->fill_data = NULL;
    }
    return added;
}

mpd_parameter *mpd_parameter_add(mpd_graph *graph, const char *name, const char *suffix, mpd_shape shape,
                                 mpd_init init) {
    const mpd_graph_options *options = &graph->options;
    mpd_parameter *added = append(graph, &graph->parameters, sizeof *added, &graph->spare_parameter);
    mpd_tensor *tensor = &added->tensor;
    scoped_name(graph, name, suffix, tensor->name);
    tensor->shape = shape;
    added->init = init;
    added->matches_freeze = options->is_frozen && options->is_frozen(options->context, tensor);
    tensor->role = graph->borrows          ? MPD_ROLE_BORROWED
                   : added->matches_freeze ? MPD_ROLE_FROZEN
                                           : MPD_ROLE_TRAINED;
    mpd_parameter *first = claim_name(graph, &graph->parameter_names, added);
    if (first == added ||
        !mpd_graph_require(graph, graph->shares, tensor->name, "two tensors have this name") ||
        graph->status != MPD_OK)
        return added;
    mpd_graph_require(graph, memcmp(first->tensor.shape.sizes, shape.sizes, sizeof shape.sizes) == 0,
                      tensor->name, "it is shared in two shapes");
    free(graph->parameters.items[--graph->parameters.count]);
    return first;
}

void mpd_node_read(mpd_node *node, int slot, mpd_value *value, unsigned use) {
    node->in[slot] = value;
    node->in_use[slot] = use;
}

mpd_value *mpd_node_write(mpd_graph *graph, mpd_node *node, int slot, mpd_value value, unsigned use) {
    mpd_graph_require(graph, value.width > 0 || value.extra > 0, node->name, "its output is empty");
    value.producer = value.lasting ? NULL : node;
    node->out[slot] = mpd_value_add(graph, value);
    node->out_use[slot] = use;
    return node->out[slot];
}

mpd_field mpd_node_read_field(mpd_graph *graph, mpd_node *node, const char *name, mpd_field_type type) {
    const mpd_batch_spec *batch = &graph->options.batch;
    node->field = name ? mpd_batch_find(batch, name) : MPD_NONE;
    const bool found = mpd_graph_require(graph, node->field >= 0 && batch->fields[node->field].type == type,
                                         node->name, "the batch has no %s field %s",
                                         type == MPD_FIELD_FP32 ? "fp32" : "int32", name ? name : "for it");
    return found ? batch->fields[node->field] : (mpd_field){"", type, MPD_NO_AXIS, 1, 0};
}

void mpd_node_read_rows(mpd_graph *graph, mpd_node *node, const char *name, mpd_field_type type,
                        mpd_rows rows, int64_t width) {
    const mpd_field field = mpd_node_read_field(graph, node, name, type);
    const bool fits = rows.axis == MPD_NO_AXIS ? field.width == rows.fixed * width
                                               : field.width == width && rows.fixed == 0;
    mpd_graph_require(graph, field.axis == rows.axis && fits, node->name,
                      "the field %s does not have a width of %lld for each of its rows", field.name,
                      (long long)width);
}

void mpd_node_read_positions(mpd_graph *graph, mpd_node *node, mpd_rows rows) {
    if (!mpd_holds_records(graph, rows))
        return;
    mpd_node_read_rows(graph, node, MPD_POSITIONS, MPD_FIELD_INT32, rows, 1);
    mpd_graph_require(graph, graph->options.longest_record > 0, node->name,
                      "its records have no longest length");
}

void mpd_node_refuse_records(mpd_graph *graph, const mpd_node *node, mpd_rows rows) {
    mpd_graph_require(graph, !mpd_holds_records(graph, rows), node->name,
                      "it cannot keep packed records apart");
}

int64_t mpd_value_width(const mpd_value *value) {
    return value->width;
}

mpd_value mpd_activations(const mpd_graph *graph, mpd_rows rows, int64_t width) {
    return (mpd_value){.dtype = graph->options.dtype, .rows = rows, .width = width};
}

mpd_value mpd_pixels(const mpd_graph *graph, mpd_image_sides size, int64_t channels) {
    mpd_value pixels = mpd_activations(graph, (mpd_rows){MPD_NO_AXIS, size.height * size.width}, channels);
    pixels.image = size;
    return pixels;
}

mpd_value mpd_rows_like(const mpd_value *x, int64_t width) {
    return (mpd_value){.dtype = x->dtype, .rows = x->rows, .width = width, .image = x->image};
}

mpd_value mpd_floats(mpd_rows rows, int64_t width) {
    return (mpd_value){.dtype = MPD_FP32, .rows = rows, .width = width};
}

mpd_value mpd_loose_floats(int64_t count) {
    return (mpd_value){.dtype = MPD_FP32, .rows = MPD_ONE_ROW, .extra = count};
}

bool mpd_node_learns(const mpd_node *node) {
    bool learns = false;
    for (int slot = 0; slot < MPD_MAX_INPUTS; slot++)
        learns |= node->in[slot] && node->in[slot]->differentiable;
    for (int slot = 0; slot < MPD_MAX_PARAMETERS; slot++)
        learns |= mpd_is_trained(node->parameters[slot]);
    return learns;
}

void mpd_graph_compact(mpd_graph *graph) {
    int count = 0;
    for (int i = 0; i < graph->nodes.count; i++) {
        mpd_node *node = graph->nodes.items[i];
        node->index = count;
        if (node->is_removed)
            free(node);
        else
            graph->nodes.items[count++] = node;
    }
    graph->nodes.count = count;
}

void mpd_call_axpy(const mpd_call *call, const mpd_value *like, double factor, const void *x, const void *y,
                   void *out) {
    const int64_t width = like->width;
    const mpd_axpy_args args = {
        like->dtype, mpd_call_rows(call, like), width, (float)factor, x, y, out, width, width, width};
    call->device->kernels->axpy(call->device, &args);
}

void mpd_call_drop(const mpd_call *call, const void *from, void *to) {
    const mpd_value *x = call->node->in[0];
    const mpd_dropout_args args = {
        .dtype = x->dtype,
        .samples = call->pass->batch.samples,
        .length = mpd_call_length(call, x),
        .width = x->width,
        .dropout = mpd_call_dropout(call),
        .x = from,
        .out = to,
    };
    call->device->kernels->dropout(call->device, &args);
}

void mpd_call_sum_rows(const mpd_call *call, int slot, int64_t rows, int64_t width, const void *d_y) {
    const mpd_column_sums_args args = {
        call->options->dtype, rows, width, width, d_y, call->gradients[slot], call->add_parameter[slot]};
    if (args.sums)
        call->device->kernels->column_sums(call->device, &args);
}
