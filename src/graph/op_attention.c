/* Attention within a sequence or across two, with a KV cache for generating. */
#include "src/graph/node.h"

enum { Q, K, V };
/* Generating needs a cache for each input that holds keys or values. */
enum { OUT, LOG_SUM_EXP, SCRATCH, FIRST_CACHE };

static bool is_packed(const mpd_node *node) {
    return node->in[K] == NULL;
}

/* Where queries, keys or values start, given one buffer for each input. */
static void *start_of(const mpd_call *call, void *const *buffers, int which) {
    const mpd_value *out = call->node->out[OUT];
    return is_packed(call->node) ? mpd_element(buffers[Q], out->dtype, which * out->width) : buffers[which];
}

static mpd_attention_args arguments(const mpd_call *call) {
    const mpd_node *node = call->node;
    const mpd_attention_spec *spec = &node->spec.attention;
    const mpd_value *keys = node->in[is_packed(node) ? Q : K];
    return (mpd_attention_args){
        .dtype = call->options->dtype,
        .samples = call->pass->batch.samples,
        .heads = spec->heads,
        .kv_heads = spec->kv_heads,
        .head_size = spec->head_size,
        .query_length = mpd_call_length(call, node->in[Q]),
        .key_length = mpd_call_past(call, keys) + mpd_call_length(call, keys),
        .causal = spec->causal,
        .visible = mpd_call_field(call),
        .window = (int32_t)spec->window,
        .scale = (float)spec->scale,
        .dropout = mpd_call_dropout(call),
        .q = start_of(call, call->in, Q),
        .k = start_of(call, call->in, K),
        .v = start_of(call, call->in, V),
        .q_stride = node->in[Q]->width,
        .kv_stride = keys->width,
        .out = call->out[OUT],
        .log_sum_exp = call->out[LOG_SUM_EXP],
    };
}

static void use_cache(const mpd_call *call, mpd_attention_args *args) {
    const int first = is_packed(call->node) ? Q : K;
    const int64_t row_bytes = args->kv_stride * mpd_dtype_bytes(args->dtype);
    void *caches[MPD_MAX_INPUTS] = {NULL};
    for (int slot = first; slot < MPD_MAX_INPUTS && call->in[slot]; slot++) {
        caches[slot] = call->out[FIRST_CACHE + slot - first];
        mpd_call_copy(call, (char *)caches[slot] + call->pass->past * row_bytes, call->in[slot],
                      (args->key_length - call->pass->past) * row_bytes);
    }
    args->k = start_of(call, caches, K);
    args->v = start_of(call, caches, V);
}

static void attention_forward(const mpd_call *call) {
    mpd_attention_args args = arguments(call);
    if (call->out[FIRST_CACHE])
        use_cache(call, &args);
    call->device->kernels->attention(call->device, &args);
}

static void attention_backward(const mpd_call *call) {
    const mpd_attention_backward_args args = {
        .forward = arguments(call),
        .d_out = call->d_out[OUT],
        .d_q = start_of(call, call->d_in, Q),
        .d_k = start_of(call, call->d_in, K),
        .d_v = start_of(call, call->d_in, V),
        .scratch = call->out[SCRATCH],
    };
    call->device->kernels->attention_backward(call->device, &args);
}

static void check_inputs(mpd_graph *graph, const mpd_node *node) {
    const mpd_attention_spec *spec = &node->spec.attention;
    const mpd_value *q = node->in[Q], *k = node->in[K], *v = node->in[V];
    const int64_t width = spec->heads * spec->head_size;
    const bool fits = k ? v && q->width == width && k->width == spec->kv_heads * spec->head_size
                        : !v && q->width == 3 * width && spec->kv_heads == spec->heads;
    if (!mpd_graph_require(graph, fits && spec->kv_heads > 0 && spec->heads % spec->kv_heads == 0, node->name,
                           "its inputs do not hold %lld and %lld heads of size %lld", (long long)spec->heads,
                           (long long)spec->kv_heads, (long long)spec->head_size) ||
        !k || !v)
        return;
    mpd_node_require_same_shape(graph, node, k, v);
    mpd_graph_require(graph, !spec->causal || mpd_same_rows(q->rows, k->rows), node->name,
                      "it is causal, but its queries and keys have different rows");
}

/* That a query meets in each of the two products, if every record is of the longest. */
static double mean_keys(const mpd_graph *graph, const mpd_attention_spec *spec, mpd_rows rows) {
    const double keys = (double)mpd_min(mpd_most_positions(graph, rows), mpd_most_length(graph, rows));
    const double window = spec->window ? fmin((double)spec->window, keys) : keys;
    return spec->causal ? window - window * window / (2 * keys) : keys;
}

mpd_value *mpd_op_attention(mpd_graph *graph, const char *name, mpd_value *q, mpd_value *k, mpd_value *v,
                            mpd_attention_spec spec) {
    static const mpd_op op = {"attention", "attention backward", attention_forward, attention_backward,
                              MPD_OP_OTHER};
    const mpd_value keys = mpd_rows_like(k ? k : q, (k ? k : q)->width);
    const mpd_value out = mpd_rows_like(q, spec.heads * spec.head_size);
    mpd_node *node = mpd_node_add(graph, &op, name);
    node->spec.attention = spec;
    node->dropout = spec.dropout;
    node->flops =
        4 * (double)mpd_most_length(graph, out.rows) * mean_keys(graph, &spec, keys.rows) * (double)out.width;
    mpd_node_read(node, Q, q, MPD_KEPT);
    mpd_node_read(node, K, k, MPD_KEPT);
    mpd_node_read(node, V, v, MPD_KEPT);
    check_inputs(graph, node);
    mpd_graph_require(graph, spec.causal || !spec.window, node->name, "it has a window, but is not causal");
    if (spec.visible || mpd_holds_records(graph, keys.rows))
        mpd_node_read_rows(graph, node, spec.visible ? spec.visible : MPD_VISIBLE, MPD_FIELD_INT32, out.rows,
                           2);
    mpd_node_write(graph, node, LOG_SUM_EXP, mpd_floats(out.rows, spec.heads), MPD_KEPT);
    if (!graph->options.predicts)
        mpd_node_write(graph, node, SCRATCH, mpd_floats(out.rows, spec.heads), MPD_SCRATCH);
    mpd_value cache = keys;
    cache.lasting = true;
    for (int i = 0; i < (k ? 2 : 1) && mpd_is_generated(&graph->options, keys.rows); i++)
        mpd_node_write(graph, node, FIRST_CACHE + i, cache, 0);
    return mpd_node_write(graph, node, OUT, out, MPD_KEPT);
}
