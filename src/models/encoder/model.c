/* The transformer benchmark: post-norm blocks without a mask, the mean over time, and a linear head. */
#include "src/models/encoder/encoder.h"

static mpd_init init_for(int64_t inputs, double gain) {
    return (mpd_init){MPD_INIT_NORMAL, sqrt(gain / (double)inputs)};
}

static mpd_value *block(mpd_graph *graph, const mpd_model_config *model, mpd_value *x) {
    const int64_t width = model->width;
    const mpd_norm_spec norm = {.bias = model->bias, .epsilon = model->norm_eps};
    const mpd_attention_spec attention = {model->heads, model->heads, width / model->heads,
                                          .dropout = model->dropout};
    const mpd_linear_spec qkv = {.width = 3 * width, .init = init_for(width, 1)};
    const mpd_linear_spec out = {.width = width, .init = init_for(width, 1)};
    const mpd_linear_spec up = {.width = model->ffn_width, .bias = model->bias, .init = init_for(width, 2)};
    const mpd_linear_spec down = {.width = width, .bias = model->bias, .init = init_for(model->ffn_width, 2)};

    mpd_value *y =
        mpd_op_attention(graph, "attention", mpd_op_linear(graph, "qkv", x, qkv), NULL, NULL, attention);
    y = mpd_op_dropout(graph, "dropout1", mpd_op_linear(graph, "out", y, out), model->dropout);
    x = mpd_op_norm(graph, "norm1", mpd_op_add(graph, x, y), norm);

    y = mpd_op_activate(graph, mpd_op_linear(graph, "up", x, up), MPD_RELU);
    y = mpd_op_dropout(graph, "dropout2", mpd_op_linear(graph, "down", y, down), model->dropout);
    return mpd_op_norm(graph, "norm2", mpd_op_add(graph, x, y), norm);
}

void mpd_build_encoder(mpd_graph *graph, const mpd_model_config *model) {
    const mpd_linear_spec embed = {
        .width = model->width, .bias = model->bias, .init = init_for(model->inputs, 2)};
    mpd_value *x = mpd_op_linear(graph, "embed", mpd_op_values(graph, MPD_VALUES), embed);
    x = mpd_op_add_sinusoids(graph, x);
    for (int i = 0; i < model->layers; i++) {
        mpd_graph_unit(graph);
        mpd_graph_scope(graph, "blocks.%d.", i);
        x = block(graph, model, x);
    }
    mpd_graph_scope(graph, "%s", "");
    x = mpd_op_mean_pool(graph, x);
    mpd_build_head(
        graph, model, x,
        (mpd_head){"head", model->width, model->outputs, model->bias, .init = init_for(model->width, 2)});
}
