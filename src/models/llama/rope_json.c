#include "src/models/llama/rope_json.h"

#define NUMBER(key, member, fallback) MPD_HF_OWN_FIELD(key, NUMBER, mpd_llama_config, member, fallback)

static const mpd_hf_field linear[] = {NUMBER("factor", rope_factor, MPD_HF_REQUIRED), {0}};
static const mpd_hf_field llama3[] = {
    NUMBER("factor", rope_factor, MPD_HF_REQUIRED),
    NUMBER("low_freq_factor", rope_low_factor, MPD_HF_REQUIRED),
    NUMBER("high_freq_factor", rope_high_factor, MPD_HF_REQUIRED),
    MPD_HF_OWN_FIELD("original_max_position_embeddings", COUNT, mpd_llama_config, rope_original_context, 0),
    {0}};

static const struct {
    const char *name;
    const mpd_hf_field *fields;
} types[] = {[MPD_ROPE_NONE] = {"default", NULL},
             [MPD_ROPE_LINEAR] = {"linear", linear},
             [MPD_ROPE_LLAMA3] = {"llama3", llama3}};

static const mpd_hf_fixed_key whole_heads[] = {
    {"partial_rotary_factor", "1, 1.0"}, {"rope_interleaved", "false"}, {0}};
static const mpd_hf_fixed_key *const halves = whole_heads + 1;

static mpd_status find_object(const json_t *json, const char *key, const json_t **found, mpd_error *error) {
    *found = mpd_json_get(json, key);
    if (*found && !json_is_object(*found))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is %s, not an object", key, mpd_hf_show(*found).text);
    return MPD_OK;
}

/* The number stands among the rotary parameters, or else at the top of the file, perhaps under another key.
 */
static mpd_status read_number(const json_t *rope, const char *key, const json_t *json, mpd_hf_field at_top,
                              mpd_model_config *model, mpd_error *error) {
    const bool is_nested = mpd_json_get(rope, key) != NULL;
    mpd_hf_field fields[] = {at_top, {0}};
    fields->key = is_nested ? key : at_top.key;
    return mpd_hf_read_fields(is_nested ? rope : json, fields, model, error);
}

/* The object that stands under `key`, whose type must be one of the first `count`. */
static mpd_status read_scaling(const json_t *rope, const char *key, int count, mpd_model_config *model,
                               mpd_error *error) {
    const json_t *type = mpd_json_get(rope, mpd_json_get(rope, "rope_type") ? "rope_type" : "type");
    const char *name = type ? json_string_value(type) : types[MPD_ROPE_NONE].name;
    for (int i = 0; name && i < count; i++)
        if (strcmp(name, types[i].name) == 0) {
            ((mpd_llama_config *)mpd_model_own(model))->rope_scaling = (mpd_rope_scaling)i;
            const mpd_status status = mpd_hf_read_fields(rope, types[i].fields, model, error);
            if (status != MPD_OK)
                mpd_error_prefix(error, "in %s, ", key);
            return status;
        }
    return MPD_FAIL(error, MPD_BAD_INPUT, "%s has the type %s, which is not supported (supported: default%s)",
                    key, mpd_hf_show(type).text, count > 1 ? ", linear, llama3" : "");
}

static mpd_status read_local(const json_t *json, const json_t *parameters, mpd_model_config *model,
                             mpd_error *error) {
    const json_t *local;
    MPD_TRY(find_object(parameters, "sliding_attention", &local, error));
    MPD_TRY(mpd_hf_check_fixed_keys(local, whole_heads, error));
    MPD_TRY(read_scaling(local, "rope_parameters.sliding_attention", 1, model, error));
    return read_number(local, "rope_theta", json,
                       (mpd_hf_field)NUMBER("rope_local_base_freq", rope_local_theta, 10000), model, error);
}

mpd_status mpd_rope_from_json(const json_t *json, mpd_rope_form form, double theta, mpd_model_config *model,
                              mpd_error *error) {
    mpd_llama_config *own = mpd_model_own(model);
    const json_t *old, *parameters;
    MPD_TRY(find_object(json, "rope_scaling", &old, error));
    MPD_TRY(find_object(json, "rope_parameters", &parameters, error));
    if (form == MPD_ROPE_BY_LAYER_TYPE) {
        MPD_TRY(read_local(json, parameters, model, error));
        MPD_TRY(find_object(parameters, "full_attention", &parameters, error));
    }
    /* The old key replaces the new one; but where that goes by the layer's type, only its scaling. */
    const bool is_old = json_object_size(old) > 0;
    const json_t *rope = is_old ? old : parameters;
    const json_t *base =
        form == MPD_ROPE_BY_LAYER_TYPE && !mpd_json_get(rope, "rope_theta") ? parameters : rope;
    MPD_TRY(mpd_hf_check_fixed_keys(json, form == MPD_ROPE_PARTIAL ? halves : whole_heads, error));
    MPD_TRY(mpd_hf_check_fixed_keys(rope, form == MPD_ROPE_PARTIAL ? halves : whole_heads, error));
    MPD_TRY(read_number(base, "rope_theta", json, (mpd_hf_field)NUMBER("rope_theta", rope_theta, theta),
                        model, error));
    MPD_TRY(read_number(rope, whole_heads->key, json,
                        (mpd_hf_field)NUMBER(whole_heads->key, rope_fraction, 1), model, error));
    MPD_TRY(read_scaling(rope, is_old ? "rope_scaling" : "rope_parameters",
                         form == MPD_ROPE_PARTIAL ? 1 : MPD_COUNT_OF(types), model, error));
    if (own->rope_original_context == 0)
        own->rope_original_context = model->positions;
    if (own->rope_low_factor >= own->rope_high_factor)
        return MPD_FAIL(error, MPD_BAD_INPUT, "low_freq_factor is not below high_freq_factor");
    return MPD_OK;
}

static json_t *write_scaling(const mpd_model_config *model, mpd_rope_scaling scaling) {
    return mpd_hf_with_fields(json_pack("{s:s}", "rope_type", types[scaling].name), types[scaling].fields,
                              model);
}

static json_t *write_numbers(const mpd_llama_config *own, mpd_rope_form form) {
    json_t *json = json_pack("{s:f}", "rope_theta", own->rope_theta);
    return form == MPD_ROPE_PARTIAL
               ? mpd_hf_with(json, json_pack("{s:f}", whole_heads->key, own->rope_fraction))
               : json;
}

json_t *mpd_rope_to_json(const mpd_model_config *model, mpd_rope_form form) {
    const mpd_llama_config *own = mpd_model_own(model);
    json_t *json = write_numbers(own, form);
    json_t *parameters = mpd_hf_with(write_scaling(model, own->rope_scaling), write_numbers(own, form));
    if (form == MPD_ROPE_BY_LAYER_TYPE) {
        json = mpd_hf_with(json, json_pack("{s:f}", "rope_local_base_freq", own->rope_local_theta));
        parameters = json_pack("{s:o, s:{s:s, s:f}}", "full_attention", parameters, "sliding_attention",
                               "rope_type", "default", "rope_theta", own->rope_local_theta);
    }
    json_t *old = own->rope_scaling == MPD_ROPE_NONE ? json_null() : write_scaling(model, own->rope_scaling);
    return mpd_hf_with(json, json_pack("{s:o, s:o}", "rope_scaling", old, "rope_parameters", parameters));
}
