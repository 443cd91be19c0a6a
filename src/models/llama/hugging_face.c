/* Llama and its relatives share most keys of config.json, but each has its own defaults for them. */
#include "src/models/llama/rope_json.h"

#define OWN_COUNT(key, member, fallback) MPD_HF_OWN_FIELD(key, COUNT, mpd_llama_config, member, fallback)

#define FIELDS(usual_kv_heads, usual_head_size, usual_positions, usual_epsilon, usually_tied)                \
    MPD_HF_FIELD("vocab_size", COUNT, vocab, MPD_HF_REQUIRED),                                               \
        MPD_HF_FIELD("hidden_size", COUNT, width, MPD_HF_REQUIRED),                                          \
        MPD_HF_FIELD("intermediate_size", COUNT, ffn_width, MPD_HF_REQUIRED),                                \
        MPD_HF_FIELD("num_hidden_layers", COUNT, layers, MPD_HF_REQUIRED),                                   \
        MPD_HF_FIELD("num_attention_heads", COUNT, heads, MPD_HF_REQUIRED),                                  \
        OWN_COUNT("num_key_value_heads", kv_heads, usual_kv_heads),                                          \
        OWN_COUNT("head_dim", head_size, usual_head_size),                                                   \
        MPD_HF_FIELD("max_position_embeddings", COUNT, positions, usual_positions),                          \
        MPD_HF_FIELD("rms_norm_eps", NUMBER, norm_eps, usual_epsilon),                                       \
        MPD_HF_FIELD("tie_word_embeddings", FLAG, tied, usually_tied)

static const mpd_hf_field llama_fields[] = {FIELDS(0, 0, 2048, 1e-6, false), {0}};
static const mpd_hf_field qwen2_fields[] = {FIELDS(0, 0, 32768, 1e-6, false), {0}};
static const mpd_hf_field mistral_fields[] = {FIELDS(8, 0, 131072, 1e-6, false), {0}};
static const mpd_hf_field qwen3_fields[] = {FIELDS(32, 128, 32768, 1e-6, false), {0}};
static const mpd_hf_field smollm3_fields[] = {FIELDS(4, 0, 32768, 1e-6, true), {0}};
static const mpd_hf_field phi3_fields[] = {FIELDS(0, 0, 4096, 1e-5, false), {0}};
static const mpd_hf_field gemma3_text_fields[] = {
    FIELDS(4, 256, 131072, 1e-6, true), OWN_COUNT("query_pre_attn_scalar", query_scalar, 256), {0}};

/* clang-format off */
#define PLAIN_LAYERS {"attention_bias", "false"}, {"mlp_bias", "false"}, {"is_causal", "true"}
#define SILU {"hidden_act", "\"silu\", \"swish\""}
/* clang-format on */

static const mpd_hf_fixed_key without_window[] = {SILU, PLAIN_LAYERS, {"use_sliding_window", "false"}, {0}};
static const mpd_hf_fixed_key with_window[] = {SILU, PLAIN_LAYERS, {0}};
static const mpd_hf_fixed_key uncapped[] = {{"hidden_activation", "\"gelu_pytorch_tanh\", \"gelu_new\""},
                                            PLAIN_LAYERS,
                                            {"attn_logit_softcapping", "null"},
                                            {"final_logit_softcapping", "null"},
                                            {"use_bidirectional_attention", "false"},
                                            {0}};

static const char *const layer_types[] = {"full_attention", "sliding_attention"};

/* ---- Reading ---- */

static mpd_status read_common(const json_t *json, mpd_rope_form form, double theta, mpd_model_config *model,
                              mpd_error *error) {
    mpd_llama_config *own = mpd_model_own(model);
    MPD_TRY(mpd_rope_from_json(json, form, theta, model, error));
    if (json_is_null(json_object_get(json, "num_key_value_heads")))
        own->kv_heads = 0;
    if (own->head_size == 0)
        MPD_TRY(
            mpd_hf_check_divides("num_attention_heads", model->heads, "hidden_size", model->width, error));
    return mpd_hf_check_divides("num_key_value_heads", own->kv_heads ? own->kv_heads : model->heads,
                                "num_attention_heads", model->heads, error);
}

/* A window of null is none, which need not be what an absent one is. */
static mpd_status read_window(const json_t *json, int64_t if_absent, mpd_llama_config *own,
                              mpd_error *error) {
    const json_t *value = json_object_get(json, "sliding_window");
    own->sliding_window = value ? 0 : if_absent;
    return value && !json_is_null(value)
               ? mpd_hf_read_count(value, "sliding_window", &own->sliding_window, error)
               : MPD_OK;
}

static mpd_status read_switched_window(const json_t *json, int64_t if_absent, mpd_llama_config *own,
                                       mpd_error *error) {
    int is_on = 0;
    MPD_TRY(mpd_hf_read_choice(json, "use_sliding_window", "false, true", &is_on, error));
    return is_on ? read_window(json, if_absent, own, error) : MPD_OK;
}

/* For the types whose layers are all alike. */
static mpd_status check_layer_types(const json_t *json, const mpd_llama_config *own, mpd_error *error) {
    const json_t *types = mpd_json_get(json, "layer_types");
    for (size_t i = 0; i < json_array_size(types); i++) {
        const json_t *type = json_array_get(types, i);
        if (!json_is_string(type) ||
            strcmp(json_string_value(type), layer_types[own->sliding_window > 0]) != 0)
            return MPD_FAIL(error, MPD_BAD_INPUT, "layer_types has %s, which is not supported%s",
                            mpd_hf_show(type).text, own->sliding_window ? " beside a sliding_window" : "");
    }
    return MPD_OK;
}

/* Makes room for a flag a layer. A list among the settings has at least two items. */
static mpd_status start_list(const mpd_model_config *model, mpd_size_list *list, mpd_error *error) {
    if (model->layers > MPD_MAX_SIZES)
        return MPD_FAIL(error, MPD_BAD_INPUT, "num_hidden_layers is over %d, the most where layers differ",
                        MPD_MAX_SIZES);
    list->count = (int)mpd_max(model->layers, 2);
    return MPD_OK;
}

/* All layers but every nth, where n stands under `key`. */
static mpd_status read_interval(const json_t *json, const char *key, int64_t interval,
                                const mpd_model_config *model, mpd_size_list *list, mpd_error *error) {
    MPD_TRY(start_list(model, list, error));
    if (mpd_json_get(json, key))
        MPD_TRY(mpd_hf_read_count(mpd_json_get(json, key), key, &interval, error));
    for (int i = 0; i < list->count; i++)
        list->items[i] = (i + 1) % interval != 0;
    return MPD_OK;
}

/* A list in the file, if there is one, overrides `list`. Its `values` stand for 0 and 1 in turn. */
static mpd_status read_list(const json_t *json, const char *key, const char *values,
                            const mpd_model_config *model, mpd_size_list *list, mpd_error *error) {
    const json_t *items = mpd_json_get(json, key);
    if (items && (int64_t)json_array_size(items) < model->layers)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s does not list all %lld layers", key,
                        (long long)model->layers);
    for (int64_t i = 0; items && i < model->layers; i++) {
        const mpd_hf_text item = mpd_hf_show(json_array_get(items, (size_t)i));
        const int place = mpd_hf_list_find(values, item.text);
        if (place < 0)
            return MPD_FAIL(error, MPD_BAD_INPUT, "%s has %s, which is not supported (supported: %s)", key,
                            item.text, values);
        list->items[i] = place % 2;
    }
    return MPD_OK;
}

/* The window has been read, and sliding_layers holds what a file without layer_types means. */
static mpd_status read_layer_types(const json_t *json, mpd_model_config *model, mpd_error *error) {
    mpd_llama_config *own = mpd_model_own(model);
    MPD_TRY(read_list(json, "layer_types", "\"full_attention\", \"sliding_attention\"", model,
                      &own->sliding_layers, error));
    if (own->sliding_window > 0)
        return MPD_OK;
    for (int64_t i = 0; i < model->layers; i++)
        if (own->sliding_layers.items[i])
            return MPD_FAIL(error, MPD_BAD_INPUT,
                            "layer_types makes layer %lld slide, but no sliding_window is in use",
                            (long long)i);
    return MPD_OK;
}

static mpd_status read_llama(const json_t *json, mpd_model_config *model, mpd_error *error) {
    MPD_TRY(read_common(json, MPD_ROPE_PLAIN, 1e4, model, error));
    return check_layer_types(json, mpd_model_own(model), error);
}

static mpd_status read_qwen2(const json_t *json, mpd_model_config *model, mpd_error *error) {
    ((mpd_llama_config *)mpd_model_own(model))->qkv_bias = true;
    return read_llama(json, model, error);
}

static mpd_status read_mistral(const json_t *json, mpd_model_config *model, mpd_error *error) {
    MPD_TRY(read_window(json, 4096, mpd_model_own(model), error));
    return read_llama(json, model, error);
}

static mpd_status read_qwen3(const json_t *json, mpd_model_config *model, mpd_error *error) {
    mpd_llama_config *own = mpd_model_own(model);
    MPD_TRY(read_switched_window(json, 4096, own, error));
    if (own->sliding_window == 0)
        return read_llama(json, model, error);
    const json_t *first = mpd_json_get(json, "max_window_layers");
    if (first && !json_is_integer(first))
        return MPD_FAIL(error, MPD_BAD_INPUT, "max_window_layers is %s, not a whole number",
                        mpd_hf_show(first).text);
    MPD_TRY(start_list(model, &own->sliding_layers, error));
    for (int i = 0; i < own->sliding_layers.count; i++)
        own->sliding_layers.items[i] = i >= (first ? json_integer_value(first) : 28);
    MPD_TRY(read_layer_types(json, model, error));
    return read_common(json, MPD_ROPE_PLAIN, 1e4, model, error);
}

/* Despite its name, no_rope_layers has a 1 for each layer that rotates. */
static mpd_status read_smollm3(const json_t *json, mpd_model_config *model, mpd_error *error) {
    mpd_llama_config *own = mpd_model_own(model);
    MPD_TRY(read_common(json, MPD_ROPE_PLAIN, 2e6, model, error));
    MPD_TRY(read_interval(json, "no_rope_layer_interval", 4, model, &own->rope_layers, error));
    MPD_TRY(read_list(json, "no_rope_layers", "0, 1, false, true", model, &own->rope_layers, error));
    MPD_TRY(read_switched_window(json, 0, own, error));
    own->sliding_layers.count = own->sliding_window ? own->rope_layers.count : 0;
    for (int i = 0; i < own->sliding_layers.count; i++)
        own->sliding_layers.items[i] = !own->rope_layers.items[i];
    return read_layer_types(json, model, error);
}

static mpd_status read_phi3(const json_t *json, mpd_model_config *model, mpd_error *error) {
    MPD_TRY(read_common(json, MPD_ROPE_PARTIAL, 1e4, model, error));
    MPD_TRY(read_window(json, 0, mpd_model_own(model), error));
    return check_layer_types(json, mpd_model_own(model), error);
}

static mpd_status read_gemma3_text(const json_t *json, mpd_model_config *model, mpd_error *error) {
    mpd_llama_config *own = mpd_model_own(model);
    MPD_TRY(read_common(json, MPD_ROPE_BY_LAYER_TYPE, 1e6, model, error));
    MPD_TRY(read_window(json, 4096, own, error));
    MPD_TRY(read_interval(json, "sliding_window_pattern", 6, model, &own->sliding_layers, error));
    return read_layer_types(json, model, error);
}

/* ---- Writing ---- */

static json_t *write_common(const mpd_model_config *model, mpd_rope_form form, json_t *more) {
    return mpd_hf_with(mpd_hf_with(mpd_rope_to_json(model, form), json_pack("{s:s}", "hidden_act", "silu")),
                       more);
}

static json_t *write_window(const mpd_llama_config *own) {
    return json_pack("{s:o}", "sliding_window",
                     own->sliding_window ? json_integer(own->sliding_window) : json_null());
}

static json_t *with_item(json_t *list, json_t *item) {
    if (json_array_append_new(list, item) == 0)
        return list;
    json_decref(list);
    return NULL;
}

static json_t *write_layer_types(const mpd_model_config *model) {
    const mpd_llama_config *own = mpd_model_own(model);
    json_t *types = json_array();
    for (int64_t i = 0; i < model->layers; i++)
        types = with_item(types, json_string(layer_types[mpd_layer_slides(own, i)]));
    return mpd_hf_with(write_window(own), json_pack("{s:o}", "layer_types", types));
}

/* The first layer that slides, or that does not; or the count of layers. Versions of transformers without
 * layer_types make the others follow from it. */
static json_int_t first_layer(const mpd_model_config *model, bool slides) {
    int64_t layer = 0;
    while (layer < model->layers && mpd_layer_slides(mpd_model_own(model), layer) != slides)
        layer++;
    return layer;
}

static json_t *write_llama(const mpd_model_config *model) {
    return write_common(model, MPD_ROPE_PLAIN,
                        json_pack("{s:b, s:b}", "attention_bias", false, "mlp_bias", false));
}

static json_t *write_qwen2(const mpd_model_config *model) {
    return write_common(model, MPD_ROPE_PLAIN, json_pack("{s:b}", "use_sliding_window", false));
}

static json_t *write_mistral(const mpd_model_config *model) {
    return write_common(model, MPD_ROPE_PLAIN, write_window(mpd_model_own(model)));
}

static json_t *write_qwen3(const mpd_model_config *model) {
    const mpd_llama_config *own = mpd_model_own(model);
    return mpd_hf_with(write_common(model, MPD_ROPE_PLAIN, write_layer_types(model)),
                       json_pack("{s:b, s:I}", "use_sliding_window", own->sliding_window > 0,
                                 "max_window_layers", first_layer(model, true)));
}

static json_t *write_smollm3(const mpd_model_config *model) {
    const mpd_llama_config *own = mpd_model_own(model);
    json_t *rotates = json_array();
    for (int64_t i = 0; i < model->layers; i++)
        rotates = with_item(rotates, json_integer(mpd_layer_rotates(own, i)));
    return mpd_hf_with(
        write_common(model, MPD_ROPE_PLAIN, write_layer_types(model)),
        json_pack("{s:b, s:o}", "use_sliding_window", own->sliding_window > 0, "no_rope_layers", rotates));
}

/* Past the original length, transformers would start its cache afresh, as LongRoPE needs. */
static json_t *write_phi3(const mpd_model_config *model) {
    return mpd_hf_with(write_common(model, MPD_ROPE_PARTIAL, write_window(mpd_model_own(model))),
                       json_pack("{s:I}", "original_max_position_embeddings", (json_int_t)model->positions));
}

static json_t *write_gemma3_text(const mpd_model_config *model) {
    return mpd_hf_with(mpd_hf_with(mpd_rope_to_json(model, MPD_ROPE_BY_LAYER_TYPE), write_layer_types(model)),
                       json_pack("{s:s, s:I}", "hidden_activation", "gelu_pytorch_tanh",
                                 "sliding_window_pattern", first_layer(model, false) + 1));
}

/* ---- The rows ---- */

static const char *qwen2_misfit(const mpd_model_config *model) {
    return ((const mpd_llama_config *)mpd_model_own(model))->qkv_bias ? NULL : "attention without biases";
}

static const char *const frequencies[] = {"*rotary_emb.inv_freq", NULL}; /* old versions saved them */

#define RELATIVE(name, class_name, fixed)                                                                    \
    .type = #name, .architecture = class_name "ForCausalLM", .fixed_keys = (fixed), .fields = name##_fields, \
    .read = read_##name, .write = write_##name, .base_prefix = "model.", .ignored = frequencies,             \
    .tied_head = "lm_head.weight", .embedding = "model.embed_tokens.weight"

const mpd_hf_mapping mpd_llama_mappings[] = {
    {RELATIVE(qwen2, "Qwen2", without_window), .misfit = qwen2_misfit},
    {RELATIVE(llama, "Llama", without_window)},
    {0},
};
const mpd_hf_mapping mpd_mistral_mappings[] = {{RELATIVE(mistral, "Mistral", with_window)}, {0}};
const mpd_hf_mapping mpd_qwen3_mappings[] = {{RELATIVE(qwen3, "Qwen3", with_window)}, {0}};
const mpd_hf_mapping mpd_smollm3_mappings[] = {{RELATIVE(smollm3, "SmolLM3", with_window)}, {0}};
const mpd_hf_mapping mpd_phi3_mappings[] = {{RELATIVE(phi3, "Phi3", with_window)}, {0}};
const mpd_hf_mapping mpd_gemma3_mappings[] = {
    {RELATIVE(gemma3_text, "Gemma3", uncapped)},
    {.type = "gemma3",
     .refusal =
         "a multimodal model, which reads images too; only its text model, gemma3_text, is supported. Save "
         "that with\n"
         "  python -c \"import sys, transformers as t; whole = "
         "t.Gemma3ForConditionalGeneration.from_pretrained(sys.argv[1]); "
         "whole.model.language_model.save_pretrained(sys.argv[2]); "
         "t.AutoTokenizer.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[2])\" MODEL NEW_FOLDER"},
    {0},
};
