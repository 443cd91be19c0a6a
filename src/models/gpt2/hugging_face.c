#include "src/models/gpt2/gpt2.h"

static const mpd_hf_field fields[] = {MPD_HF_FIELD("vocab_size", COUNT, vocab, 50257),
                                      MPD_HF_FIELD("n_positions", COUNT, positions, 1024),
                                      MPD_HF_FIELD("n_embd", COUNT, width, 768),
                                      MPD_HF_FIELD("n_layer", COUNT, layers, 12),
                                      MPD_HF_FIELD("n_head", COUNT, heads, 12),
                                      MPD_HF_FIELD("n_inner", COUNT, ffn_width, 0),
                                      MPD_HF_FIELD("layer_norm_epsilon", NUMBER, norm_eps, 1e-5),
                                      MPD_HF_FIELD("tie_word_embeddings", FLAG, tied, true),
                                      {0}};

static const mpd_hf_fixed_key fixed_keys[] = {
    {"activation_function", "\"gelu_new\", \"gelu_pytorch_tanh\", \"gelu_fast\""},
    {"scale_attn_weights", "true"},
    {"scale_attn_by_inverse_layer_idx", "false"},
    {"add_cross_attention", "false"},
    {"is_causal", "true"},
    {0}};

static mpd_status read_config(const json_t *json, mpd_model_config *model, mpd_error *error) {
    (void)json;
    return mpd_hf_check_divides("n_head", model->heads, "n_embd", model->width, error);
}

static json_t *write_config(const mpd_model_config *model) {
    return json_pack("{s:s, s:f, s:f, s:f}", "activation_function", "gelu_new", "attn_pdrop", model->dropout,
                     "embd_pdrop", model->dropout, "resid_pdrop", model->dropout);
}

static const char *const masks[] = {"*.attn.bias", "*.attn.masked_bias", NULL}; /* old versions saved them */

const mpd_hf_mapping mpd_gpt2_mappings[] = {{.type = "gpt2",
                                             .architecture = "GPT2LMHeadModel",
                                             .fixed_keys = fixed_keys,
                                             .fields = fields,
                                             .read = read_config,
                                             .write = write_config,
                                             .base_prefix = "transformer.",
                                             .ignored = masks,
                                             .tied_head = "lm_head.weight",
                                             .embedding = "transformer.wte.weight",
                                             .always_has_biases = true},
                                            {0}};
