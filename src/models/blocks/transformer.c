#include "src/models/blocks/transformer.h"

/* Linear layers that all read x. Where one fused layer stands for them, each takes its next columns. */
typedef struct {
    mpd_value *x, *fused;
    int64_t taken;
    mpd_linear_spec layer;
} projections;

static mpd_value *project(mpd_graph *graph, projections *from, const char *name, int64_t width) {
    from->taken += width;
    from->layer.width = width;
    return from->fused ? mpd_op_slice(graph, from->fused, MPD_ALONG_WIDTH, from->taken - width, width)
                       : mpd_op_linear(graph, name, from->x, from->layer);
}

static mpd_value *prepare_heads(mpd_graph *graph, mpd_value *x, const char *norm_name,
                                const mpd_transformer_spec *spec) {
    mpd_norm_spec norm = spec->norm;
    norm.head_size = spec->attention.head_size;
    x = norm_name ? mpd_op_norm(graph, norm_name, x, norm) : x;
    return spec->rotations ? mpd_op_rotary(graph, x, spec->rotations, norm.head_size) : x;
}

static mpd_value *attend(mpd_graph *graph, mpd_value *x, const mpd_transformer_spec *spec) {
    const mpd_transformer_names *names = &spec->names;
    const mpd_attention_spec attention = spec->attention;
    const int64_t width = attention.heads * attention.head_size,
                  kv_width = attention.kv_heads * attention.head_size;
    projections from = {x, .layer = {width + 2 * kv_width, spec->qkv_bias, spec->inputs_first, spec->init}};
    from.fused = names->key ? NULL : mpd_op_linear(graph, names->query, x, from.layer);
    if (from.fused && width == kv_width && !spec->rotations && !names->query_norm)
        return mpd_op_attention(graph, "attention", from.fused, NULL, NULL, attention);
    mpd_value *q = prepare_heads(graph, project(graph, &from, names->query, width), names->query_norm, spec);
    mpd_value *k = prepare_heads(graph, project(graph, &from, names->key, kv_width), names->key_norm, spec);
    return mpd_op_attention(graph, "attention", q, k, project(graph, &from, names->value, kv_width),
                            attention);
}

static mpd_value *widen(mpd_graph *graph, mpd_value *x, const mpd_transformer_spec *spec) {
    const mpd_transformer_names *names = &spec->names;
    projections from = {x, .layer = {2 * spec->ffn_width, spec->bias, spec->inputs_first, spec->init}};
    if (!names->gate)
        return mpd_op_activate(graph, project(graph, &from, names->up, spec->ffn_width), spec->activation);
    from.fused = names->up ? NULL : mpd_op_linear(graph, names->gate, x, from.layer);
    mpd_value *gate = project(graph, &from, names->gate, spec->ffn_width);
    return mpd_op_glu(graph, gate, project(graph, &from, names->up, spec->ffn_width), spec->gating);
}

mpd_value *mpd_build_transformer_block(mpd_graph *graph, const char *prefix, int index, mpd_value *x,
                                       const mpd_transformer_spec *spec) {
    const mpd_transformer_names *names = &spec->names;
    const mpd_linear_spec back = {mpd_value_width(x), spec->bias, spec->inputs_first, spec->residual_init};
    mpd_graph_unit(graph);
    mpd_graph_scope(graph, "%s.%d.", prefix, index);

    mpd_value *y = attend(graph, mpd_op_norm(graph, names->attention_norm, x, spec->norm), spec);
    y = mpd_op_linear(graph, names->attention_out, y, back);
    y = names->attention_post_norm ? mpd_op_norm(graph, names->attention_post_norm, y, spec->norm) : y;
    x = mpd_op_add(graph, x, mpd_op_dropout(graph, "dropout1", y, spec->dropout));

    y = widen(graph, mpd_op_norm(graph, names->feed_forward_norm, x, spec->norm), spec);
    y = mpd_op_linear(graph, names->down, y, back);
    y = names->feed_forward_post_norm ? mpd_op_norm(graph, names->feed_forward_post_norm, y, spec->norm) : y;
    return mpd_op_add(graph, x, mpd_op_dropout(graph, "dropout2", y, spec->dropout));
}
