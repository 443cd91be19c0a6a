#include "src/data/sources/records.h"

#include "src/base/json_file.h"
#include "src/data/sources/conversation.h"
#include "src/data/sources/places.h"
#include "src/text/messages.h"

#include <stdlib.h>

/* Whatever keeps it from being read as records leaves it to be read as text. */
static mpd_status starts_with_record(const mpd_record_rules *rules, const mpd_file_info *file, bool *does,
                                     mpd_error *error) {
    *does = false;
    if (!mpd_file_is_compressed(file) && !memchr(file->head, '{', 64))
        return MPD_OK;
    mpd_rows rows;
    mpd_file_row first = {0};
    mpd_status status = mpd_rows_open(file->path, NULL, &rows, error);
    if (status == MPD_OK)
        status = mpd_rows_next(&rows, &first, error);
    if (status == MPD_OK && first.number && (status = mpd_row_parse(&first, error)) == MPD_OK)
        *does = mpd_record_recognise(rules, first.columns).is_known;
    mpd_row_free(&first);
    mpd_rows_close(&rows);
    return status == MPD_BAD_INPUT ? MPD_OK : status;
}

mpd_status mpd_records_classify(const mpd_record_rules *rules, const char *path, mpd_file_info *file,
                                mpd_file_kind *kind, mpd_error *error) {
    MPD_TRY(mpd_file_inspect(path, file, error));
    MPD_TRY(mpd_file_classify(file, kind, error));
    if (rules->is_legacy) {
        const bool was_json =
            mpd_path_has_type(path, "json|jsonl|ndjson") && !strcasestr(basename(path), ".txt");
        *kind = *kind == MPD_FILE_CSV || (*kind == MPD_FILE_JSON && !was_json) ? MPD_FILE_TEXT : *kind;
        return MPD_OK;
    }
    bool is_json = false;
    if (*kind == MPD_FILE_TEXT)
        MPD_TRY(starts_with_record(rules, file, &is_json, error));
    *kind = is_json ? MPD_FILE_JSON : *kind;
    const char *key = mpd_record_key_set(rules->settings);
    if (key && !mpd_file_has_rows(*kind))
        return MPD_FAIL(
            error, MPD_BAD_INPUT,
            "%s is set, but %s holds %s, not records; records are JSON, Parquet, Arrow, or a file "
            "whose name ends in .csv or .tsv",
            rules->is_for_tokenize ? "--text" : key, path, *kind == MPD_FILE_TEXT ? "plain text" : "tokens");
    return MPD_OK;
}

/* Where a column is missing, all stay, so that the failure can list them. */
static mpd_status select_columns(const mpd_record_rules *rules, mpd_rows *rows, mpd_error *error) {
    const json_t *names = rows->header.names;
    const mpd_record_form form = mpd_record_recognise(rules, names);
    const char *const patterns[] = {form.text, form.prompt, form.response, rules->settings->system};
    bool is_complete = !form.messages || mpd_place_has_column(names, form.messages);
    for (int i = 0; i < MPD_COUNT_OF(patterns); i++)
        is_complete &= mpd_places_have_columns(patterns[i], names);
    if (!is_complete)
        return MPD_OK;
    json_t *wanted = mpd_record_columns(rules, &form);
    if (!wanted)
        return MPD_OUT_OF_MEMORY(error);
    mpd_rows_select(rows, wanted);
    json_decref(wanted);
    return MPD_OK;
}

mpd_status mpd_records_open(const mpd_record_rules *rules, const char *path, mpd_rows *rows,
                            mpd_error *error) {
    const mpd_record_form named = mpd_record_recognise(rules, NULL);
    json_t *columns = mpd_record_columns(rules, &named);
    *rows = (mpd_rows){0};
    const mpd_status status =
        columns ? mpd_rows_open(path, json_object_iter_key(json_object_iter(columns)), rows, error)
                : MPD_OUT_OF_MEMORY(error);
    json_decref(columns);
    return status == MPD_OK ? select_columns(rules, rows, error) : status;
}

/* A conversation that is being made of a record. */
typedef struct {
    const mpd_record_rules *rules;
    const json_t *record;
    bool drops_nulls, awaits_reply;
    json_t *messages;
    bool is_null;
    unsigned unread_fields;
} dialog;

/* Takes over `content`, which may be null. */
static mpd_status add_message(dialog *made, const char *role, json_t *content, mpd_error *error) {
    made->is_null |= json_is_null(content);
    return json_array_append_new(made->messages, json_pack("{s:s, s:o}", "role", role, "content", content))
               ? MPD_OUT_OF_MEMORY(error)
               : MPD_OK;
}

static mpd_status add_turns(dialog *made, const json_t *value, const char *column, mpd_error *error) {
    json_t *turns;
    MPD_TRY(mpd_conversation_read_list(value, column, made->drops_nulls, &turns, error));
    made->is_null |= !turns;
    const mpd_status status = mpd_conversation_add_turns(made->messages, turns, error);
    json_decref(turns);
    return status;
}

/* One half of a pair is text. It may also be a list of messages, as TRL has it, if it is a place alone. */
static mpd_status add_half(dialog *made, const char *role, const char *pattern, mpd_error *error) {
    const json_t *value = mpd_places_find_only(pattern, made->record);
    if (json_is_object(json_array_get(value, 0)))
        return add_turns(made, value, pattern, error);
    json_t *text;
    MPD_TRY(mpd_places_fill(pattern, made->record, &text, error));
    if (json_is_string(text) && strlen(json_string_value(text)) < json_string_length(text)) {
        json_decref(text);
        return MPD_FAIL(error, MPD_BAD_INPUT, "its %s holds the character \\u0000", pattern);
    }
    return add_message(made, role, text, error);
}

/* Alpaca's earlier turns are pairs of a prompt and a response. */
static mpd_status add_history(dialog *made, mpd_error *error) {
    json_t *pairs;
    MPD_TRY(mpd_conversation_read_list(mpd_row_get(made->record, "history"), "history", made->drops_nulls,
                                       &pairs, error));
    mpd_status status = MPD_OK;
    for (size_t i = 0; i < 2 * json_array_size(pairs) && status == MPD_OK; i++) {
        json_t *text = json_array_get(json_array_get(pairs, i / 2), i % 2);
        status = json_is_string(text)
                     ? add_message(made, i % 2 ? "assistant" : "user", json_incref(text), error)
                     : MPD_FAIL(error, MPD_BAD_INPUT, "its \"history\" is no list of [prompt, response]");
    }
    json_decref(pairs);
    return status;
}

static mpd_status add_pair(dialog *made, const mpd_record_form *form, mpd_error *error) {
    const json_t *input = form->input ? mpd_row_get(made->record, form->input) : NULL;
    const bool has_input =
        json_is_string(input) ? json_string_length(input) > 0 : input && !json_is_null(input);
    char with_input[64];
    if (has_input)
        snprintf(with_input, sizeof with_input, "%s\n\n{%s}", form->prompt, form->input);
    if (form->input)
        MPD_TRY(add_history(made, error));
    const size_t first = json_array_size(made->messages);
    MPD_TRY(add_half(made, "user", has_input ? with_input : form->prompt, error));
    for (size_t i = first; i < json_array_size(made->messages); i++) {
        json_t *message = json_array_get(made->messages, i);
        if (mpd_message_has_role(message, "assistant") &&
            json_object_set_new(message, "weight", json_integer(0)))
            return MPD_OUT_OF_MEMORY(error);
    }
    return made->awaits_reply ? MPD_OK : add_half(made, "assistant", form->response, error);
}

static mpd_status add_conversation(dialog *made, const char *column, mpd_error *error) {
    const json_t *list = mpd_place_find(made->record, column);
    MPD_TRY(list ? add_turns(made, list, column, error) : mpd_place_refuse(made->record, column, error));
    size_t count = json_array_size(made->messages);
    if (made->awaits_reply && mpd_message_has_role(json_array_get(made->messages, count - 1), "assistant")) {
        json_array_remove(made->messages, --count);
        if (count == 0)
            return MPD_FAIL(error, MPD_BAD_INPUT,
                            "its only message is the assistant's, so there is none to answer");
    }
    for (size_t i = 0; i < count; i++) {
        const json_t *message = json_array_get(made->messages, i);
        made->is_null |= json_is_null(json_object_get(message, "content")) &&
                         json_array_size(json_object_get(message, "tool_calls")) == 0;
    }
    return MPD_OK;
}

static mpd_status add_system(dialog *made, mpd_error *error) {
    const json_t *own = mpd_row_get(made->record, "system");
    const char *pattern = json_string_length(own) > 0 ? "{system}" : made->rules->settings->system;
    if (!pattern || mpd_message_has_role(json_array_get(made->messages, 0), "system"))
        return MPD_OK;
    json_t *text;
    MPD_TRY(mpd_places_fill(pattern, made->record, &text, error));
    if (json_is_null(text))
        return MPD_OK;
    return json_array_insert_new(made->messages, 0,
                                 json_pack("{s:s, s:o}", "role", "system", "content", text))
               ? MPD_OUT_OF_MEMORY(error)
               : MPD_OK;
}

static mpd_status fill_conversation(dialog *made, json_t *conversation, mpd_error *error) {
    mpd_record_form form = mpd_record_recognise(made->rules, made->record);
    if (form.kind == MPD_RECORD_TEXT) /* it fails for the first column that it lacks */
        form = (mpd_record_form){MPD_RECORD_PAIR, .prompt = "{prompt}", .response = "{response}"};
    MPD_TRY(form.messages ? add_conversation(made, form.messages, error) : add_pair(made, &form, error));
    if (made->rules->is_legacy)
        return MPD_OK;
    MPD_TRY(add_system(made, error));
    MPD_TRY(mpd_conversation_add_variables(conversation, mpd_row_get(made->record, "chat_template_kwargs"),
                                           made->drops_nulls, error));
    json_t *tools;
    MPD_TRY(mpd_conversation_read_list(mpd_row_get(made->record, "tools"), "tools", made->drops_nulls, &tools,
                                       error));
    return tools && json_object_set_new(conversation, "tools", tools) ? MPD_OUT_OF_MEMORY(error) : MPD_OK;
}

/* Without its calls, a turn that has nothing else would teach the model to answer with nothing. */
static mpd_status unlearn_bare_calls(const dialog *made, mpd_error *error) {
    for (size_t i = 0; i < json_array_size(made->messages); i++) {
        json_t *message = json_array_get(made->messages, i);
        const json_t *content = json_object_get(message, "content");
        if (json_array_size(json_object_get(message, "tool_calls")) > 0 &&
            json_string_length(content) + json_array_size(content) == 0 &&
            json_object_set_new(message, "weight", json_integer(0)) != 0)
            return MPD_OUT_OF_MEMORY(error);
    }
    return MPD_OK;
}

static mpd_status encode_dialog(dialog *made, const mpd_chat *chat, mpd_encoder *encoder, mpd_tokens *tokens,
                                mpd_error *error) {
    json_t *conversation = json_pack("{s:[]}", "messages");
    made->messages = json_object_get(conversation, "messages");
    mpd_status status =
        conversation ? fill_conversation(made, conversation, error) : MPD_OUT_OF_MEMORY(error);
    made->unread_fields = mpd_chat_unread_fields(chat, conversation);
    if (status == MPD_OK && made->unread_fields >> MPD_CHAT_CALLS & 1)
        status = unlearn_bare_calls(made, error);
    if (status == MPD_OK && !made->is_null)
        status = mpd_chat_encode(chat, encoder, conversation, made->awaits_reply, tokens, error);
    json_decref(conversation);
    return status;
}

static mpd_status encode_text(dialog *made, mpd_encoder *encoder, mpd_tokens *tokens, mpd_error *error) {
    const char *pattern = mpd_record_recognise(made->rules, NULL).text;
    json_t *text;
    MPD_TRY(mpd_places_fill(pattern ? pattern : "{text}", made->record, &text, error));
    made->is_null = json_is_null(text);
    const mpd_status status = made->is_null
                                  ? MPD_OK
                                  : mpd_encode(encoder, json_string_value(text),
                                               (int64_t)json_string_length(text), true, tokens, error);
    json_decref(text);
    return status;
}

mpd_status mpd_record_encode(mpd_file_row *record, const mpd_record_rules *rules, const mpd_chat *chat,
                             bool awaits_reply, mpd_encoder *encoder, mpd_tokens *tokens,
                             mpd_record_loss *loss, mpd_error *error) {
    MPD_TRY(mpd_row_parse(record, error));
    dialog made = {rules, record->columns, .drops_nulls = !record->is_line, .awaits_reply = awaits_reply};
    const mpd_status status = chat ? encode_dialog(&made, chat, encoder, tokens, error)
                                   : encode_text(&made, encoder, tokens, error);
    if (status != MPD_OK)
        mpd_error_prefix(error, "%s: ", mpd_row_place(record).text);
    *loss = (mpd_record_loss){made.is_null, made.unread_fields};
    return status;
}
