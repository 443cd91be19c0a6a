/* ViT, with the names that transformers gives its tensors. */
#include "src/models/blocks/transformer.h"
#include "src/models/vit/vit.h"

static const mpd_init init = {MPD_INIT_NORMAL, 0.02};

/* The class token and then a row for each patch, with their learned positions added. */
static mpd_value *embed(mpd_graph *graph, const mpd_model_config *model) {
    const int64_t patch = ((const mpd_vit_config *)mpd_model_own(model))->patch_size, width = model->width;
    const int64_t positions = 1 + model->image_height / patch * (model->image_width / patch);
    mpd_graph_scope(graph, "vit.embeddings.");
    mpd_value *x = mpd_op_images(graph, MPD_PIXELS,
                                 (mpd_image_sides){model->image_height, model->image_width}, model->channels);
    x = mpd_op_convolution(graph, "patch_embeddings.projection", x,
                           (mpd_convolution_spec){width, patch, patch, 0, init, model->bias});
    x = mpd_op_concatenate(graph, mpd_op_learned(graph, "cls_token", (mpd_shape){3, {1, 1, width}}, init), x,
                           MPD_ALONG_ROWS);
    x = mpd_op_add(graph, x,
                   mpd_op_learned(graph, "position_embeddings", (mpd_shape){3, {1, positions, width}}, init));
    return mpd_op_dropout(graph, "dropout", x, model->dropout);
}

void mpd_build_vit(mpd_graph *graph, const mpd_model_config *model) {
    const mpd_transformer_spec block = {
        .names = {.attention_norm = "layernorm_before",
                  .query = "attention.attention.query",
                  .key = "attention.attention.key",
                  .value = "attention.attention.value",
                  .attention_out = "attention.output.dense",
                  .feed_forward_norm = "layernorm_after",
                  .up = "intermediate.dense",
                  .down = "output.dense"},
        .norm = {.bias = model->bias, .epsilon = model->norm_eps},
        .attention = {model->heads, model->heads, model->width / model->heads, .dropout = model->dropout},
        .ffn_width = model->ffn_width,
        .activation = MPD_GELU_ERF,
        .dropout = model->dropout,
        .qkv_bias = model->bias,
        .bias = model->bias,
        .init = init,
        .residual_init = init,
    };
    mpd_value *x = embed(graph, model);
    for (int i = 0; i < model->layers; i++)
        x = mpd_build_transformer_block(graph, "vit.encoder.layer", i, x, &block);
    mpd_graph_unit(graph);
    mpd_graph_scope(graph, "vit.");
    x = mpd_op_norm(graph, "layernorm", mpd_op_slice(graph, x, MPD_ALONG_ROWS, 0, 1), block.norm);
    mpd_build_head(graph, model, x,
                   (mpd_head){"classifier", model->width, model->outputs, model->bias, .init = init});
}
