#include "src/models/hugging_face.h"

#include <math.h>

mpd_hf_text mpd_hf_show(const json_t *value) {
    mpd_hf_text out = {""};
    if (json_dumpb(value ? value : json_null(), out.text, sizeof out.text - 1,
                   JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)) >= sizeof out.text)
        memcpy(out.text + strnlen(out.text, sizeof out.text - 4), "...", 4);
    return out;
}

int mpd_hf_list_find(const char *list, const char *item) {
    for (int place = 0; *list; place++) {
        const size_t length = strcspn(list, ",");
        if (strlen(item) == length && strncmp(list, item, length) == 0)
            return place;
        list += length + strspn(list + length, ", ");
    }
    return -1;
}

mpd_status mpd_hf_read_choice(const json_t *json, const char *key, const char *values, int *place,
                              mpd_error *error) {
    const json_t *value = mpd_json_get(json, key);
    if (!value)
        return MPD_OK;
    *place = mpd_hf_list_find(values, mpd_hf_show(value).text);
    if (*place < 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is %s, which is not supported (supported: %s)", key,
                        mpd_hf_show(value).text, values);
    return MPD_OK;
}

mpd_status mpd_hf_check_fixed_keys(const json_t *json, const mpd_hf_fixed_key *keys, mpd_error *error) {
    for (const mpd_hf_fixed_key *row = keys; row && row->key; row++)
        MPD_TRY(mpd_hf_read_choice(json, row->key, row->values, &(int){0}, error));
    return MPD_OK;
}

mpd_status mpd_hf_read_count(const json_t *value, const char *key, int64_t *count, mpd_error *error) {
    const double number = json_number_value(value);
    if (number < 1 || number > INT32_MAX || number != floor(number))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is %s, not a whole number from 1 to %d", key,
                        mpd_hf_show(value).text, INT32_MAX);
    *count = (int64_t)number;
    return MPD_OK;
}

static void *member_of(const mpd_model_config *model, const mpd_hf_field *row) {
    return (row->is_own ? (char *)mpd_model_own(model) : (char *)model) + row->offset;
}

static mpd_status read_field(const json_t *value, const mpd_hf_field *row, void *member, mpd_error *error) {
    if (!value && row->fallback == MPD_HF_REQUIRED)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is missing", row->key);
    if (row->kind == MPD_HF_FLAG) {
        if (value && !json_is_boolean(value))
            return MPD_FAIL(error, MPD_BAD_INPUT, "%s is %s, not true or false", row->key,
                            mpd_hf_show(value).text);
        *(bool *)member = value ? json_is_true(value) : row->fallback != 0;
    } else if (row->kind == MPD_HF_NUMBER) {
        if (value && json_number_value(value) <= 0)
            return MPD_FAIL(error, MPD_BAD_INPUT, "%s is %s, not a number above 0", row->key,
                            mpd_hf_show(value).text);
        *(double *)member = value ? json_number_value(value) : row->fallback;
    } else if (value) {
        return mpd_hf_read_count(value, row->key, member, error);
    } else {
        *(int64_t *)member = (int64_t)row->fallback;
    }
    return MPD_OK;
}

mpd_status mpd_hf_read_fields(const json_t *json, const mpd_hf_field *fields, mpd_model_config *model,
                              mpd_error *error) {
    for (const mpd_hf_field *row = fields; row && row->key; row++)
        MPD_TRY(read_field(mpd_json_get(json, row->key), row, member_of(model, row), error));
    return MPD_OK;
}

mpd_status mpd_hf_check_divides(const char *part_key, int64_t part, const char *whole_key, int64_t whole,
                                mpd_error *error) {
    if (whole % part == 0)
        return MPD_OK;
    return MPD_FAIL(error, MPD_BAD_INPUT, "%s (%lld) does not divide %s (%lld)", part_key, (long long)part,
                    whole_key, (long long)whole);
}

json_t *mpd_hf_with(json_t *json, json_t *more) {
    if (json_object_update_new(json, more) == 0)
        return json;
    json_decref(json);
    return NULL;
}

json_t *mpd_hf_with_fields(json_t *json, const mpd_hf_field *fields, const mpd_model_config *model) {
    for (const mpd_hf_field *row = fields; row && row->key; row++) {
        const void *member = member_of(model, row);
        json_t *value = row->kind == MPD_HF_FLAG     ? json_boolean(*(const bool *)member)
                        : row->kind == MPD_HF_NUMBER ? json_real(*(const double *)member)
                                                     : json_integer(*(const int64_t *)member);
        json = mpd_hf_with(json, json_pack("{s:o}", row->key, value));
    }
    return json;
}
