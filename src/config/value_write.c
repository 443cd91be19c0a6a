#include "src/config/values.h"

#include <math.h>

static const void *field_of(const mpd_key *key, const mpd_config *config) {
    return (const char *)config + key->offset;
}

const char *mpd_word_name(const mpd_word *words, int64_t value) {
    for (; words && words->name; words++)
        if (words->value == value)
            return words->name;
    return NULL;
}

static json_t *write_text(const char *text) {
    return !text || strcmp(text, "null") == 0 ? json_null() : json_string(text);
}

static json_t *write_count(const mpd_word *words, int64_t count) {
    const char *word = mpd_word_name(words, count);
    return word ? write_text(word) : json_integer(count);
}

static json_t *write_number(const mpd_word *words, double number) {
    const char *word = number == 0 || number == -1 ? mpd_word_name(words, (int64_t)number) : NULL;
    return word ? write_text(word) : json_real(number);
}

static json_t *write_interval(const mpd_key *key, const mpd_interval *interval) {
    if (interval->seconds == 0)
        return write_count(key->words, interval->steps);
    const bool minutes = fmod(interval->seconds, 60) == 0;
    char text[sizeof(mpd_number_text) + 1];
    snprintf(text, sizeof text, "%s%c", mpd_number_format(interval->seconds / (minutes ? 60 : 1)).text,
             minutes ? 'm' : 's');
    return json_string(text);
}

static json_t *write_portion(const mpd_key *key, const mpd_portion *portion) {
    return portion->percent > 0 ? json_sprintf("%s%%", mpd_number_format(portion->percent).text)
                                : write_count(key->words, portion->steps);
}

static json_t *write_group(const mpd_parameter_group *group) {
    json_t *json = json_pack("{s:s, s:s*}", "match", group->match, "type",
                             mpd_word_name(mpd_key_find("optimizer.type")->words, group->type));
    if ((group->lr < 0 || json_object_set_new(json, "lr", json_real(group->lr)) == 0) &&
        (group->weight_decay < 0 ||
         json_object_set_new(json, "weight_decay", json_real(group->weight_decay)) == 0))
        return json;
    json_decref(json);
    return NULL;
}

static json_t *write_item(const mpd_key *key, const mpd_config *config, int i) {
    if (key->type == MPD_KEY_PATHS)
        return json_string(((const mpd_path_list *)field_of(key, config))->items[i]);
    if (key->type == MPD_KEY_NUMBERS)
        return json_real(((const double *)field_of(key, config))[i]);
    if (key->type == MPD_KEY_SIZES)
        return json_integer(((const mpd_size_list *)field_of(key, config))->items[i]);
    if (key->type == MPD_KEY_WEIGHTS)
        return json_real(((const mpd_weight_list *)field_of(key, config))->items[i]);
    if (key->type == MPD_KEY_PATTERNS)
        return json_string(((const mpd_pattern_list *)field_of(key, config))->items[i]);
    if (key->type == MPD_KEY_GROUPS)
        return write_group(&config->optimizer.groups.items[i]);
    return json_pack("{sIsI}", "step", (json_int_t)config->debug.overflow.items[i].step, "rank",
                     (json_int_t)config->debug.overflow.items[i].rank);
}

static json_t *write_list(const mpd_key *key, const mpd_config *config, int count) {
    if (count == 0 && strcmp(key->fallback, "null") == 0)
        return json_null();
    if (count == 1 && key->type == MPD_KEY_PATHS)
        return write_item(key, config, 0);
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        if (json_array_append_new(list, write_item(key, config, i)) != 0) {
            json_decref(list);
            return NULL;
        }
    return list;
}

json_t *mpd_value_write(const mpd_key *key, const mpd_config *config) {
    const void *field = field_of(key, config);
    switch (key->type) {
    case MPD_KEY_FLAG:
        return json_boolean(*(const bool *)field);
    case MPD_KEY_CHOICE:
        return write_count(key->words, *(const int *)field);
    case MPD_KEY_COUNT:
        return write_count(key->words, *(const int64_t *)field);
    case MPD_KEY_NUMBER:
    case MPD_KEY_DURATION:
        return write_number(key->words, *(const double *)field);
    case MPD_KEY_INTERVAL:
        return write_interval(key, field);
    case MPD_KEY_PORTION:
        return write_portion(key, field);
    case MPD_KEY_LOSS_SCALE:
        return config->precision.loss_scale.mode == MPD_SCALE_CONSTANT
                   ? json_real(config->precision.loss_scale.constant)
                   : write_count(key->words, config->precision.loss_scale.mode);
    case MPD_KEY_TEXT:
        return *(char *const *)field ? json_string(*(char *const *)field) : json_null();
    case MPD_KEY_PATH:
        return write_text(*(char *const *)field);
    case MPD_KEY_PATHS:
        return write_list(key, config, ((const mpd_path_list *)field)->count);
    case MPD_KEY_NUMBERS:
        return write_list(key, config, (int)(key->bytes / sizeof(double)));
    case MPD_KEY_SIZES:
        return write_list(key, config, ((const mpd_size_list *)field)->count);
    case MPD_KEY_WEIGHTS:
        return write_list(key, config, ((const mpd_weight_list *)field)->count);
    case MPD_KEY_PATTERNS:
        return write_list(key, config, ((const mpd_pattern_list *)field)->count);
    case MPD_KEY_GROUPS:
        return write_list(key, config, config->optimizer.groups.count);
    case MPD_KEY_OVERFLOWS:
        return write_list(key, config, config->debug.overflow.count);
    }
    return NULL;
}

mpd_number_text mpd_value_spell(const json_t *leaf) {
    mpd_number_text out = {"null"};
    if (json_is_real(leaf))
        out = mpd_number_format(json_real_value(leaf));
    else if (json_is_integer(leaf))
        snprintf(out.text, sizeof out.text, "%lld", (long long)json_integer_value(leaf));
    else if (json_is_boolean(leaf))
        snprintf(out.text, sizeof out.text, "%s", json_is_true(leaf) ? "true" : "false");
    return out;
}

static bool paths_equal(const mpd_path_list *a, const mpd_path_list *b) {
    bool equal = a->count == b->count;
    for (int i = 0; equal && i < a->count; i++)
        equal = strcmp(a->items[i], b->items[i]) == 0;
    return equal;
}

bool mpd_value_equal(const mpd_key *key, const mpd_config *a, const mpd_config *b) {
    const void *first = field_of(key, a), *second = field_of(key, b);
    if (key->type == MPD_KEY_PATHS)
        return paths_equal(first, second);
    if (key->type == MPD_KEY_PATH || key->type == MPD_KEY_TEXT) {
        const char *one = *(char *const *)first, *other = *(char *const *)second;
        return one && other ? strcmp(one, other) == 0 : one == other;
    }
    return memcmp(first, second, key->bytes) == 0; /* padding and unused items stay zero */
}
