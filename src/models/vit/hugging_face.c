#include "src/models/vit/vit.h"

static const mpd_hf_field fields[] = {MPD_HF_FIELD("hidden_size", COUNT, width, 768),
                                      MPD_HF_FIELD("num_hidden_layers", COUNT, layers, 12),
                                      MPD_HF_FIELD("num_attention_heads", COUNT, heads, 12),
                                      MPD_HF_FIELD("intermediate_size", COUNT, ffn_width, 3072),
                                      MPD_HF_FIELD("layer_norm_eps", NUMBER, norm_eps, 1e-12),
                                      MPD_HF_FIELD("num_channels", COUNT, channels, 3),
                                      MPD_HF_OWN_FIELD("patch_size", COUNT, mpd_vit_config, patch_size, 16),
                                      {0}};

static const mpd_hf_fixed_key fixed_keys[] = {{"hidden_act", "\"gelu\""}, {"qkv_bias", "true"}, {0}};

/* image_size is one side for both, or the height and the width. */
static mpd_status read_config(const json_t *json, mpd_model_config *model, mpd_error *error) {
    const json_t *size = mpd_json_get(json, "image_size");
    int64_t *const sides[] = {&model->image_height, &model->image_width};
    for (size_t i = 0; i < 2; i++) {
        *sides[i] = 224;
        if (size)
            MPD_TRY(mpd_hf_read_count(json_array_size(size) == 2 ? json_array_get(size, i) : size,
                                      "image_size", sides[i], error));
    }
    return mpd_hf_check_divides("num_attention_heads", model->heads, "hidden_size", model->width, error);
}

static json_t *write_config(const mpd_model_config *model) {
    const json_int_t height = model->image_height, width = model->image_width;
    return json_pack("{s:o, s:s, s:b, s:f, s:f}", "image_size",
                     height == width ? json_integer(height) : json_pack("[II]", height, width), "hidden_act",
                     "gelu", "qkv_bias", true, "hidden_dropout_prob", model->dropout,
                     "attention_probs_dropout_prob", model->dropout);
}

static const char *const pooler[] = {"*pooler.*", NULL}; /* a classifier reads the class token without it */

static const mpd_hf_renaming module_names[] = {{"encoder.layer.", "layers."},
                                               {"attention.attention.query", "attention.q_proj"},
                                               {"attention.attention.key", "attention.k_proj"},
                                               {"attention.attention.value", "attention.v_proj"},
                                               {"attention.output.dense", "attention.o_proj"},
                                               {"intermediate.dense", "mlp.fc1"},
                                               {"output.dense", "mlp.fc2"},
                                               {0}};

const mpd_hf_mapping mpd_vit_mappings[] = {{.type = "vit",
                                            .architecture = "ViTForImageClassification",
                                            .image_processor = "ViT",
                                            .fixed_keys = fixed_keys,
                                            .fields = fields,
                                            .read = read_config,
                                            .write = write_config,
                                            .base_prefix = "vit.",
                                            .ignored = pooler,
                                            .always_has_biases = true,
                                            .module_names = module_names},
                                           {0}};
