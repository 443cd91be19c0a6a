#include "src/text/messages.h"

#include "src/base/json_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

bool mpd_message_has_role(const json_t *message, const char *role) {
    const char *own = json_string_value(json_object_get(message, "role"));
    return own && strcmp(own, role) == 0;
}

bool mpd_message_is_learned(const json_t *message) {
    const json_t *weight = mpd_json_get(message, "weight");
    return mpd_message_has_role(message, "assistant") &&
           (!weight || json_is_true(weight) || json_number_value(weight) != 0);
}

json_t *mpd_message_with_content(json_t *message, json_t *content) {
    json_t *copy = json_object();
    const bool failed = json_object_update(copy, message) != 0;
    if (json_object_set_new(copy, "content", content) == 0 && !failed)
        return copy;
    json_decref(copy);
    return NULL;
}

/* Returns false when memory runs out, as does the next. */
static bool join_parts(json_t *message) {
    const json_t *parts = mpd_json_get(message, "content");
    if (parts && !json_is_array(parts))
        return true;
    size_t bytes = 0;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *text = json_object_get(json_array_get(parts, i), "text");
        if (!json_is_string(text))
            return true;
        bytes += strlen(json_string_value(text));
    }
    char *joined = calloc(bytes + 1, 1), *end = joined;
    for (size_t i = 0; joined && i < json_array_size(parts); i++)
        end = stpcpy(end, json_string_value(json_object_get(json_array_get(parts, i), "text")));
    const bool is_set = json_object_set_new(message, "content", json_string_nocheck(joined)) == 0;
    free(joined);
    return is_set;
}

static bool parse_arguments(json_t *call) {
    json_t *function =
        json_is_object(json_object_get(call, "function")) ? json_object_get(call, "function") : call;
    const json_t *text = json_object_get(function, "arguments");
    if (!json_is_string(text))
        return true;
    json_error_t unused;
    errno = 0;
    json_t *parsed =
        mpd_json_parse(json_string_value(text), json_string_length(text), MPD_LONG_AS_TEXT, &unused);
    return parsed ? json_object_set_new(function, "arguments", parsed) == 0 : errno != ENOMEM;
}

json_t *mpd_messages_plainest(const json_t *messages) {
    json_t *copy = json_deep_copy(messages), *message, *call;
    size_t number, index;
    bool is_whole = true;
    json_array_foreach(copy, number, message) {
        is_whole &= join_parts(message);
        json_array_foreach(json_object_get(message, "tool_calls"), index, call) {
            is_whole &= parse_arguments(call);
        }
    }
    if (is_whole)
        return copy;
    json_decref(copy);
    return NULL;
}
