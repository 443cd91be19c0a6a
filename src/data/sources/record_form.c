#include "src/data/sources/record_form.h"

#include "src/base/json_file.h"
#include "src/data/rows/rows.h"
#include "src/data/sources/places.h"

#include <xxhash.h>

static bool is_set(const char *value, const char *fallback) {
    return value && strcmp(value, fallback) != 0;
}

static const char *pair_key_set(const mpd_data_config *settings) {
    if (is_set(settings->prompt, "{prompt}"))
        return "data.prompt";
    return is_set(settings->response, "{response}") ? "data.response" : NULL;
}

const char *mpd_record_key_set(const mpd_data_config *settings) {
    if (is_set(settings->text, "auto"))
        return "data.text";
    if (pair_key_set(settings))
        return pair_key_set(settings);
    if (is_set(settings->messages, "auto"))
        return "data.messages";
    return settings->system ? "data.system" : NULL;
}

mpd_status mpd_record_check_keys(const mpd_data_config *settings, mpd_error *error) {
    mpd_data_config others = *settings;
    const char *first = mpd_record_key_set(settings);
    if (is_set(settings->text, "auto"))
        others.text = NULL;
    else if (pair_key_set(settings))
        others.prompt = others.response = others.system = NULL;
    else
        return MPD_OK;
    if (mpd_record_key_set(&others))
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s and %s are both set, but a record is read in one way; keep one", first,
                        mpd_record_key_set(&others));
    if (is_set(settings->text, "auto") && !strchr(settings->text, '{'))
        return MPD_FAIL(error, MPD_BAD_INPUT, "data.text has no place for a column; write \"{%.100s}\"",
                        settings->text);
    return MPD_OK;
}

uint64_t mpd_record_hash_keys(const mpd_data_config *settings, uint64_t hash) {
    const char *const texts[] = {is_set(settings->text, "auto") ? settings->text : NULL, settings->system,
                                 is_set(settings->messages, "auto") ? settings->messages : NULL,
                                 settings->too_long == MPD_TOO_LONG_DROP ? "drop" : NULL};
    for (int i = 0; i < MPD_COUNT_OF(texts); i++)
        hash = texts[i] ? XXH64(texts[i], strlen(texts[i]), hash + (uint64_t)i) : hash;
    return hash;
}

static mpd_record_form text_form(const char *text, bool is_known) {
    return (mpd_record_form){MPD_RECORD_TEXT, is_known, .text = text};
}

static mpd_record_form conversation_form(const char *column) {
    return (mpd_record_form){MPD_RECORD_CONVERSATION, true, .messages = column};
}

static mpd_record_form legacy_form(const mpd_data_config *settings, const json_t *record) {
    if (!pair_key_set(settings) && mpd_json_get(record, "messages"))
        return conversation_form("messages");
    if (!pair_key_set(settings) && !json_object_get(record, "response") && json_object_get(record, "text"))
        return text_form("{text}", true);
    return (mpd_record_form){MPD_RECORD_PAIR, true, .prompt = settings->prompt,
                             .response = settings->response};
}

/* A setting replaces its own half of a pair. A record without a response is one to predict for. */
static mpd_record_form pair_form(const mpd_data_config *settings, const json_t *record) {
    static const char *const responses[][2] = {
        {"response", "{response}"}, {"completion", "{completion}"}, {"output", "{output}"}};
    mpd_record_form form = {MPD_RECORD_PAIR, .prompt = "{prompt}", .response = "{response}"};
    const bool has_prompt = mpd_row_get(record, "prompt"),
               has_instruction = mpd_row_get(record, "instruction");
    bool has_response = false;
    for (int i = 0; i < MPD_COUNT_OF(responses) && !has_response; i++) {
        has_response = mpd_row_get(record, responses[i][0]);
        form.response = has_response ? responses[i][1] : form.response;
    }
    /* Beside Alpaca's "output", a "prompt" is the instruction within some model's template. */
    if (has_instruction && (!has_prompt || strcmp(form.response, "{output}") == 0)) {
        form.prompt = "{instruction}";
        form.input = mpd_row_get(record, "input") || !mpd_row_get(record, "context") ? "input" : "context";
    }
    if (is_set(settings->prompt, "{prompt}")) {
        form.prompt = settings->prompt;
        form.input = NULL;
    }
    form.response = is_set(settings->response, "{response}") ? settings->response : form.response;
    form.is_known = pair_key_set(settings) ||
                    ((has_prompt || has_instruction) && (has_response || !mpd_row_get(record, "text")));
    return form;
}

mpd_record_form mpd_record_recognise(const mpd_record_rules *rules, const json_t *record) {
    static const char *const lists[] = {"messages", "conversations", "conversation"};
    const mpd_data_config *settings = rules->settings;
    if (rules->is_legacy)
        return legacy_form(settings, record);
    if (is_set(settings->text, "auto"))
        return text_form(settings->text, true);
    if (rules->is_for_tokenize)
        return text_form("{text}", mpd_row_get(record, "text"));
    if (is_set(settings->messages, "auto"))
        return conversation_form(settings->messages);
    const char *null_list = NULL;
    for (int i = 0; i < MPD_COUNT_OF(lists) && !pair_key_set(settings); i++) {
        const json_t *list = mpd_row_get(record, lists[i]);
        if (list && !json_is_null(list))
            return conversation_form(lists[i]);
        null_list = list ? lists[i] : null_list;
    }
    const mpd_record_form pair = pair_form(settings, record);
    if (pair.is_known || mpd_row_get(record, "response"))
        return pair;
    const bool has_text = mpd_row_get(record, "text");
    return null_list && !has_text ? conversation_form(null_list) : text_form("{text}", has_text);
}

json_t *mpd_record_columns(const mpd_record_rules *rules, const mpd_record_form *form) {
    const char *const patterns[] = {form->text,
                                    form->prompt,
                                    form->response,
                                    rules->settings->system,
                                    form->kind == MPD_RECORD_TEXT ? NULL
                                                                  : "{system}{tools}{chat_template_kwargs}",
                                    form->input ? "{history}" : NULL};
    const char *column = form->input ? form->input : form->messages;
    mpd_path own = {""};
    if (column)
        snprintf(own.text, sizeof own.text, "{%s}", column);
    json_t *columns = json_object();
    bool is_whole = mpd_places_list(own.text, columns);
    for (int i = 0; i < MPD_COUNT_OF(patterns); i++)
        is_whole &= mpd_places_list(patterns[i], columns);
    if (is_whole)
        return columns;
    json_decref(columns);
    return NULL;
}

bool mpd_record_has_turns(const mpd_record_rules *rules, const mpd_record_form *form, const json_t *record) {
    if (form->kind != MPD_RECORD_PAIR || rules->is_legacy)
        return form->kind == MPD_RECORD_CONVERSATION;
    return rules->settings->system || mpd_row_get(record, "system") || mpd_row_get(record, "tools") ||
           (form->input && mpd_row_get(record, "history")) ||
           json_is_array(mpd_places_find_only(form->prompt, record));
}

mpd_path mpd_record_describe(const mpd_record_rules *rules, const mpd_record_form *form,
                             const json_t *record) {
    const char *const extras[] = {form->input, form->input ? "history" : NULL, "system", "tools",
                                  "chat_template_kwargs"};
    mpd_path line;
    int used;
    if (form->kind == MPD_RECORD_TEXT)
        used = snprintf(line.text, sizeof line.text, "the text is %.300s", form->text);
    else if (form->kind == MPD_RECORD_PAIR)
        used = snprintf(line.text, sizeof line.text, "the prompt is %.300s and the response %.300s",
                        form->prompt, form->response);
    else
        used = snprintf(line.text, sizeof line.text, "the conversation is in \"%.300s\"", form->messages);
    for (int i = 0; i < MPD_COUNT_OF(extras) && form->kind != MPD_RECORD_TEXT && !rules->is_legacy; i++)
        if (extras[i] && mpd_row_get(record, extras[i]))
            used += snprintf(line.text + used, sizeof line.text - (size_t)used, ", with \"%s\"", extras[i]);
    return line;
}
