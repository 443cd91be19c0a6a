/* Llama and its relatives, with the names and layouts that transformers gives their tensors. */
#include "src/models/blocks/transformer.h"
#include "src/models/llama/llama.h"

/* What a relative's type decides. Windows, and which layers rotate, are settings. */
typedef struct {
    bool head_norms;   /* queries and keys are normalised, head by head */
    bool fused;        /* one layer makes the queries, keys and values, and one the gate and what it gates */
    bool post_norms;   /* each branch is normalised at its end too */
    bool plus_one;     /* norms multiply by 1 + weight */
    bool scales_input; /* by the root of the width */
    bool local_rope;   /* layers with a window have a rotary base of their own, and no scaling */
    mpd_gating gating;
} decoder_options;

static double scaled_frequency(const mpd_llama_config *own, double frequency) {
    if (own->rope_scaling == MPD_ROPE_NONE)
        return frequency;
    /* Llama 3 keeps the pairs that turn often within the original context, and blends in between. */
    const double turns = (double)own->rope_original_context * frequency / (2 * M_PI);
    const double blend = (turns - own->rope_low_factor) / (own->rope_high_factor - own->rope_low_factor);
    const double kept = own->rope_scaling == MPD_ROPE_LLAMA3 ? fmin(fmax(blend, 0), 1) : 0;
    return frequency * (kept + (1 - kept) / own->rope_factor);
}

static mpd_value *rotary_table(mpd_graph *graph, const mpd_llama_config *own, bool is_local) {
    const int64_t size = mpd_rotary_size(own);
    double frequencies[MPD_MAX_ROTARY_HEAD / 2];
    for (int64_t i = 0; i < size / 2; i++) {
        const double power = -2.0 * (double)i / (double)size;
        frequencies[i] =
            is_local ? pow(own->rope_local_theta, power) : scaled_frequency(own, pow(own->rope_theta, power));
    }
    return mpd_op_rotary_table(graph, frequencies, size);
}

static mpd_transformer_names names_for(decoder_options options) {
    return (mpd_transformer_names){
        .attention_norm = "input_layernorm",
        .query = options.fused ? "self_attn.qkv_proj" : "self_attn.q_proj",
        .key = options.fused ? NULL : "self_attn.k_proj",
        .value = options.fused ? NULL : "self_attn.v_proj",
        .query_norm = options.head_norms ? "self_attn.q_norm" : NULL,
        .key_norm = options.head_norms ? "self_attn.k_norm" : NULL,
        .attention_out = "self_attn.o_proj",
        .attention_post_norm = options.post_norms ? "post_attention_layernorm" : NULL,
        .feed_forward_norm = options.post_norms ? "pre_feedforward_layernorm" : "post_attention_layernorm",
        .gate = options.fused ? "mlp.gate_up_proj" : "mlp.gate_proj",
        .up = options.fused ? NULL : "mlp.up_proj",
        .down = "mlp.down_proj",
        .feed_forward_post_norm = options.post_norms ? "post_feedforward_layernorm" : NULL,
    };
}

static void build_decoder(mpd_graph *graph, const mpd_model_config *model, decoder_options options) {
    const mpd_llama_config *own = mpd_model_own(model);
    mpd_transformer_spec block = {
        .names = names_for(options),
        .norm = {.rms = true, .epsilon = model->norm_eps, .plus_one = options.plus_one},
        .attention = {model->heads, own->kv_heads, own->head_size, .causal = true, .dropout = model->dropout,
                      .scale = own->query_scalar ? 1 / sqrt((double)own->query_scalar) : 0},
        .ffn_width = model->ffn_width,
        .gating = options.gating,
        .dropout = model->dropout,
        .qkv_bias = own->qkv_bias,
        .init = mpd_decoder_init(model, false),
        .residual_init = mpd_decoder_init(model, true),
    };
    mpd_value *global = rotary_table(graph, own, false);
    mpd_value *local = options.local_rope ? rotary_table(graph, own, true) : global;
    mpd_graph_scope(graph, "model.");
    mpd_parameter *tokens = mpd_op_table(graph, "embed_tokens", model->vocab, model->width, block.init);
    mpd_value *x = mpd_op_embedding(graph, MPD_TOKENS, tokens, NULL);
    x = options.scales_input ? mpd_op_scale(graph, x, sqrt((double)model->width)) : x;
    for (int i = 0; i < model->layers; i++) {
        const bool slides = mpd_layer_slides(own, i);
        block.attention.window = slides ? own->sliding_window : 0;
        block.rotations = !mpd_layer_rotates(own, i) ? NULL : slides ? local : global;
        x = mpd_build_transformer_block(graph, "model.layers", i, x, &block);
    }
    mpd_graph_unit(graph);
    mpd_graph_scope(graph, "model.");
    mpd_build_logits(graph, model, mpd_op_norm(graph, "norm", x, block.norm), tokens);
}

void mpd_build_llama(mpd_graph *graph, const mpd_model_config *model) {
    build_decoder(graph, model, (decoder_options){0});
}

void mpd_build_qwen3(mpd_graph *graph, const mpd_model_config *model) {
    build_decoder(graph, model, (decoder_options){.head_norms = true});
}

void mpd_build_phi3(mpd_graph *graph, const mpd_model_config *model) {
    build_decoder(graph, model, (decoder_options){.fused = true});
}

void mpd_build_gemma3(mpd_graph *graph, const mpd_model_config *model) {
    build_decoder(graph, model,
                  (decoder_options){.head_norms = true,
                                    .post_norms = true,
                                    .plus_one = true,
                                    .scales_input = true,
                                    .local_rope = true,
                                    .gating = MPD_GEGLU});
}
