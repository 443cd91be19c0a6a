#include "src/data/sources/conversation.h"

#include "kernels/scalar.h"
#include "src/base/json_file.h"
#include "src/text/tokenizer.h"

#include <string.h>
#include <strings.h>

/* Returns whether all its strings are text. A null content is one that a reply with tool calls really has. */
static bool drop_nulls(json_t *value) {
    const int64_t bytes = (int64_t)json_string_length(value);
    bool is_text = bytes == 0 || mpd_utf8_valid_bytes(json_string_value(value), bytes) == bytes;
    for (size_t i = 0; i < json_array_size(value); i++)
        is_text &= drop_nulls(json_array_get(value, i));
    for (void *at = json_object_iter(value), *next; at; at = next) {
        next = json_object_iter_next(value, at);
        const char *key = json_object_iter_key(at);
        if (!json_is_null(json_object_iter_value(at)))
            is_text &= drop_nulls(json_object_iter_value(at));
        else if (strcmp(key, "content") != 0 || !mpd_json_get(value, "role"))
            json_object_del(value, key);
    }
    return is_text;
}

static json_t *parse(const json_t *text) {
    json_error_t unused;
    return mpd_json_parse(json_string_value(text), json_string_length(text), MPD_LONG_AS_TEXT, &unused);
}

mpd_status mpd_conversation_read_list(const json_t *value, const char *column, bool drops_nulls,
                                      json_t **list, mpd_error *error) {
    const bool is_text = json_is_string(value);
    *list = NULL;
    if (!value || json_is_null(value) || (is_text && json_string_length(value) == 0))
        return MPD_OK;
    json_t *made = is_text ? parse(value) : json_deep_copy(value);
    mpd_status status = made || is_text ? MPD_OK : MPD_OUT_OF_MEMORY(error);
    if (status == MPD_OK && !json_is_array(made))
        status = MPD_FAIL(
            error, MPD_BAD_INPUT, "its \"%s\" is no list%s", column,
            is_text ? ", nor one written as JSON; save the data as JSON Lines or Parquet, which keep lists"
                    : "");
    if (status == MPD_OK && drops_nulls && !is_text && !drop_nulls(made))
        status = MPD_FAIL(error, MPD_BAD_INPUT, "its \"%s\" holds binary data", column);
    /* The datasets library stores objects whose fields vary as JSON text. */
    for (size_t i = 0; status == MPD_OK && i < json_array_size(made); i++) {
        json_t *item = json_is_string(json_array_get(made, i)) ? parse(json_array_get(made, i)) : NULL;
        if (item)
            json_array_set_new(made, i, item);
    }
    if (status == MPD_OK && json_array_size(made) > 0)
        *list = made;
    else
        json_decref(made);
    return status;
}

/* The value of a function_call is {"name", "arguments"} as JSON text, or a list of those. */
static mpd_status add_tool_calls(json_t *turn, const json_t *value, mpd_error *error) {
    json_t *calls = json_is_string(value) ? parse(value) : NULL;
    if (!calls)
        return MPD_FAIL(error, MPD_BAD_INPUT, "the \"value\" of a function_call is not JSON");
    if (!json_is_array(calls))
        calls = json_pack("[o]", calls);
    int failed = 0;
    for (size_t i = 0; i < json_array_size(calls); i++)
        failed |= json_array_set_new(
            calls, i, json_pack("{s:s, s:O}", "type", "function", "function", json_array_get(calls, i)));
    failed |= json_object_set_new(turn, "tool_calls", calls);
    return failed || json_object_set_new(turn, "content", json_string("")) ? MPD_OUT_OF_MEMORY(error)
                                                                           : MPD_OK;
}

static mpd_status convert(json_t *turn, const char *from, mpd_error *error) {
    static const char *const roles[][2] = {{"human", "user"},
                                           {"user", "user"},
                                           {"gpt", "assistant"},
                                           {"assistant", "assistant"},
                                           {"chatgpt", "assistant"},
                                           {"bot", "assistant"},
                                           {"function_call", "assistant"},
                                           {"model", "assistant"},
                                           {"system", "system"},
                                           {"observation", "tool"},
                                           {"function_response", "tool"},
                                           {"tool", "tool"}};
    int found = 0;
    while (found < MPD_COUNT_OF(roles) && strcasecmp(from, roles[found][0]) != 0)
        found++;
    if (found == MPD_COUNT_OF(roles))
        return MPD_FAIL(
            error, MPD_BAD_INPUT,
            "a turn is from \"%.100s\"; ShareGPT has system, human, gpt, function_call and observation",
            from);
    json_t *value = json_object_get(turn, "value");
    if (json_object_set_new(turn, "role", json_string(roles[found][1])) != 0 ||
        json_object_set(turn, "content", value ? value : json_null()) != 0)
        return MPD_OUT_OF_MEMORY(error);
    if (strcasecmp(from, "function_call") == 0)
        MPD_TRY(add_tool_calls(turn, value, error));
    json_object_del(turn, "from");
    json_object_del(turn, "value");
    return MPD_OK;
}

static bool lower_role(json_t *turn) {
    json_t *role = json_object_get(turn, "role");
    char lower[16];
    const size_t bytes = json_string_length(role);
    if (bytes == 0 || bytes > sizeof lower)
        return true;
    for (size_t i = 0; i < bytes; i++) {
        const char letter = json_string_value(role)[i];
        lower[i] = (char)(letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter);
    }
    return memcmp(lower, json_string_value(role), bytes) == 0 || json_string_setn(role, lower, bytes) == 0;
}

mpd_status mpd_conversation_add_turns(json_t *messages, json_t *turns, mpd_error *error) {
    for (size_t i = 0; i < json_array_size(turns); i++) {
        json_t *turn = json_array_get(turns, i);
        const char *from = json_string_value(json_object_get(turn, "from"));
        if (from && !mpd_json_get(turn, "role"))
            MPD_TRY(convert(turn, from, error));
        if (!lower_role(turn) || json_array_append(messages, turn) != 0)
            return MPD_OUT_OF_MEMORY(error);
    }
    return MPD_OK;
}

mpd_status mpd_conversation_add_variables(json_t *conversation, const json_t *value, bool drops_nulls,
                                          mpd_error *error) {
    const bool is_text = json_is_string(value);
    if (!value || json_is_null(value) || (is_text && json_string_length(value) == 0))
        return MPD_OK;
    json_t *made = is_text ? parse(value) : json_deep_copy(value);
    mpd_status status = made || is_text ? MPD_OK : MPD_OUT_OF_MEMORY(error);
    if (status == MPD_OK && (!json_is_object(made) || (drops_nulls && !is_text && !drop_nulls(made))))
        status = MPD_FAIL(error, MPD_BAD_INPUT, "its \"chat_template_kwargs\" is no JSON object");
    if (status == MPD_OK && json_object_update_missing(conversation, made) != 0)
        status = MPD_OUT_OF_MEMORY(error);
    json_decref(made);
    return status;
}
