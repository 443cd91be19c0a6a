/* Ops that rearrange a value: slices, concatenation, reshaping and pooling. */
#include "src/graph/node.h"

/* Either direction sees a value as a matrix, of which a part is some of the columns. Along the rows, each
 * sample is one line of that matrix. */
static int64_t columns_of(const mpd_call *call, const mpd_value *value) {
    return value->width * (call->node->spec.part.along == MPD_ALONG_ROWS ? mpd_call_length(call, value) : 1);
}

typedef struct {
    const mpd_value *value;
    void *data;
    int64_t first_column;
} operand;

static void copy_part(const mpd_call *call, const mpd_value *part, operand from, operand to, bool add) {
    const int64_t columns = columns_of(call, part);
    void *out = mpd_element(to.data, part->dtype, to.first_column);
    const mpd_axpy_args args = {
        .dtype = part->dtype,
        .rows = mpd_call_count(call, part) / columns,
        .width = columns,
        .factor = 1,
        .x = mpd_element(from.data, part->dtype, from.first_column),
        .y = add ? out : NULL,
        .out = out,
        .x_stride = columns_of(call, from.value),
        .y_stride = columns_of(call, to.value),
        .out_stride = columns_of(call, to.value),
    };
    call->device->kernels->axpy(call->device, &args);
}

static void slice_forward(const mpd_call *call) {
    const mpd_value *x = call->node->in[0], *part = call->node->out[0];
    copy_part(call, part, (operand){x, call->in[0], call->node->spec.part.first},
              (operand){part, call->out[0], 0}, false);
}

static void slice_backward(const mpd_call *call) {
    const mpd_value *x = call->node->in[0], *part = call->node->out[0];
    if (!call->add_input[0])
        call->device->backend->fill(call->device, call->d_in[0], 0,
                                    mpd_call_count(call, x) * mpd_dtype_bytes(x->dtype));
    copy_part(call, part, (operand){part, call->d_out[0], 0},
              (operand){x, call->d_in[0], call->node->spec.part.first}, call->add_input[0]);
}

mpd_value *mpd_op_slice(mpd_graph *graph, mpd_value *x, mpd_along along, int64_t first, int64_t count) {
    static const mpd_op op = {"slice", "slice backward", slice_forward, slice_backward, MPD_OP_OTHER};
    const bool of_rows = along == MPD_ALONG_ROWS;
    const int64_t size = of_rows ? x->rows.fixed + (x->rows.axis != MPD_NO_AXIS) : x->width;
    mpd_node *node = mpd_node_add(graph, &op, NULL);
    mpd_graph_require(graph, first >= 0 && count > 0 && first + count <= size, node->name,
                      "%lld from %lld on do not lie within %lld", (long long)count, (long long)first,
                      (long long)size);
    node->spec.part.along = along;
    node->spec.part.first = of_rows ? first * x->width : first;
    mpd_node_read(node, 0, x, MPD_ADDS);
    return mpd_node_write(graph, node, 0,
                          of_rows ? mpd_activations(graph, (mpd_rows){MPD_NO_AXIS, count}, x->width)
                                  : mpd_rows_like(x, count),
                          0);
}

static operand place_of_input(const mpd_call *call, void *whole, int slot) {
    return (operand){call->node->out[0], whole, slot * columns_of(call, call->node->in[0])};
}

static void concatenate_forward(const mpd_call *call) {
    for (int slot = 0; slot < 2; slot++) {
        const mpd_value *part = call->node->in[slot];
        copy_part(call, part, (operand){part, call->in[slot], 0}, place_of_input(call, call->out[0], slot),
                  false);
    }
}

static void concatenate_backward(const mpd_call *call) {
    for (int slot = 0; slot < 2; slot++) {
        const mpd_value *part = call->node->in[slot];
        if (call->d_in[slot])
            copy_part(call, part, place_of_input(call, call->d_out[0], slot),
                      (operand){part, call->d_in[slot], 0}, call->add_input[slot]);
    }
}

mpd_value *mpd_op_concatenate(mpd_graph *graph, mpd_value *x, mpd_value *y, mpd_along along) {
    static const mpd_op op = {"concatenation", "concatenation backward", concatenate_forward,
                              concatenate_backward, MPD_OP_OTHER};
    mpd_node *node = mpd_node_add(graph, &op, NULL);
    node->spec.part.along = along;
    mpd_node_read(node, 0, x, MPD_ADDS | MPD_OPTIONAL);
    mpd_node_read(node, 1, y, MPD_ADDS | MPD_OPTIONAL);
    if (along == MPD_ALONG_WIDTH) {
        mpd_graph_require(graph, mpd_same_rows(x->rows, y->rows), node->name,
                          "its inputs have different rows");
        return mpd_node_write(graph, node, 0, mpd_rows_like(x, x->width + y->width), 0);
    }
    const mpd_rows rows = {x->rows.axis == MPD_NO_AXIS ? y->rows.axis : x->rows.axis,
                           x->rows.fixed + y->rows.fixed};
    mpd_graph_require(graph,
                      x->width == y->width && (x->rows.axis == MPD_NO_AXIS || y->rows.axis == MPD_NO_AXIS),
                      node->name, "its inputs must be equally wide, and only one may have an axis");
    return mpd_node_write(graph, node, 0, mpd_activations(graph, rows, x->width), 0);
}

mpd_value *mpd_op_reshape(mpd_graph *graph, mpd_value *x, int64_t rows) {
    static const mpd_op op = {"reshape", NULL, NULL, NULL, MPD_OP_VIEW};
    const int64_t count = x->rows.fixed * x->width;
    mpd_node *node = mpd_node_add(graph, &op, NULL);
    const bool fits = mpd_graph_require(graph, x->rows.axis == MPD_NO_AXIS && rows > 0 && count % rows == 0,
                                        node->name, "its input does not make %lld rows", (long long)rows);
    mpd_node_read(node, 0, x, MPD_PASSES);
    return mpd_node_write(graph, node, 0,
                          mpd_activations(graph, (mpd_rows){MPD_NO_AXIS, rows}, fits ? count / rows : 1), 0);
}

mpd_value *mpd_op_reshape_to_image(mpd_graph *graph, mpd_value *x, mpd_image_sides size) {
    mpd_value *image = mpd_op_reshape(graph, x, size.height * size.width);
    image->image = size;
    return image;
}

static mpd_mean_pool_args pool_arguments(const mpd_call *call, const void *from, void *to) {
    const mpd_value *x = call->node->in[0];
    return (mpd_mean_pool_args){x->dtype, call->pass->batch.samples, mpd_call_length(call, x), x->width, from,
                                to};
}

static void pool_forward(const mpd_call *call) {
    const mpd_mean_pool_args args = pool_arguments(call, call->in[0], call->out[0]);
    call->device->kernels->mean_pool(call->device, &args);
}

static void pool_backward(const mpd_call *call) {
    const mpd_mean_pool_args args = pool_arguments(call, call->d_out[0], call->d_in[0]);
    call->device->kernels->mean_pool_backward(call->device, &args);
}

mpd_value *mpd_op_mean_pool(mpd_graph *graph, mpd_value *x) {
    static const mpd_op op = {"pooling", "pooling backward", pool_forward, pool_backward, MPD_OP_OTHER};
    mpd_node *node = mpd_node_add(graph, &op, NULL);
    mpd_node_read(node, 0, x, 0);
    return mpd_node_write(graph, node, 0, mpd_activations(graph, MPD_ONE_ROW, x->width), 0);
}
