/* GPT-2, with the names and layouts that transformers gives its tensors. */
#include "src/models/blocks/transformer.h"
#include "src/models/gpt2/gpt2.h"

void mpd_build_gpt2(mpd_graph *graph, const mpd_model_config *model) {
    const mpd_transformer_spec block = {
        .names = {.attention_norm = "ln_1",
                  .query = "attn.c_attn",
                  .attention_out = "attn.c_proj",
                  .feed_forward_norm = "ln_2",
                  .up = "mlp.c_fc",
                  .down = "mlp.c_proj"},
        .norm = {.bias = model->bias, .epsilon = model->norm_eps},
        .attention = {model->heads, model->heads, model->width / model->heads, .causal = true,
                      .dropout = model->dropout},
        .ffn_width = model->ffn_width,
        .activation = MPD_GELU,
        .dropout = model->dropout,
        .qkv_bias = model->bias,
        .bias = model->bias,
        .inputs_first = true,
        .init = mpd_decoder_init(model, false),
        .residual_init = mpd_decoder_init(model, true),
    };
    mpd_graph_scope(graph, "transformer.");
    mpd_parameter *tokens = mpd_op_table(graph, "wte", model->vocab, model->width, block.init);
    mpd_parameter *positions = mpd_op_table(graph, "wpe", model->positions, model->width, block.init);
    mpd_value *x = mpd_op_embedding(graph, MPD_TOKENS, tokens, positions);
    x = mpd_op_dropout(graph, "dropout", x, model->dropout);
    for (int i = 0; i < model->layers; i++)
        x = mpd_build_transformer_block(graph, "transformer.h", i, x, &block);
    mpd_graph_unit(graph);
    mpd_graph_scope(graph, "transformer.");
    mpd_build_logits(graph, model, mpd_op_norm(graph, "ln_f", x, block.norm), tokens);
}
