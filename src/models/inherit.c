/* Taking a model's type and sizes from a saved one. */
#include "src/config/values.h"
#include "src/models/lora.h"
#include "src/models/model.h"

static bool is_chosen(const mpd_key *key, const mpd_config *config) {
    const bool is_null = strcmp(key->fallback, "null") == 0 && mpd_value_is_default(key, config);
    return mpd_config_is_given(config, key->name) && !is_null;
}

/* One side of an image stands for both. */
static bool is_adjusted(const mpd_key *key, const mpd_config *config, const mpd_family *family) {
    const bool is_side = mpd_keys_include("model.image_height model.image_width", key->name);
    return mpd_keys_include(family->adjustable, key->name) &&
           (is_side ? config->model.image_height || config->model.image_width : is_chosen(key, config));
}

bool mpd_model_inherit(mpd_config *config, const mpd_model_config *saved, mpd_error *conflicts) {
    const mpd_config given = *config;
    mpd_config theirs = given, chosen = given;
    theirs.model = *saved;
    for (const mpd_key *key = mpd_keys; key < mpd_keys + mpd_key_count; key++) {
        if (!mpd_key_is_inherited(key) || (conflicts && is_adjusted(key, &given, mpd_family_of(saved))))
            continue;
        const char *value = (const char *)&theirs + key->offset;
        if (!is_chosen(key, &given))
            memcpy((char *)&chosen + key->offset, value, key->bytes);
        memcpy((char *)config + key->offset, value, key->bytes);
    }
    const bool fits = !conflicts || !mpd_config_differences(config, &chosen, MPD_CHANGE_MODEL, conflicts);
    return mpd_lora_inherit(config, &saved->lora, conflicts) && fits;
}
