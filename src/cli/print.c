#include "src/cli/print.h"

#include "src/base/escape.h"
#include "src/base/json_file.h"
#include "src/report/metrics_log.h"

#include <stdlib.h>

/* Returns false when memory runs out. */
static bool escape_strings(json_t *value) {
    if (json_is_string(value)) {
        char *line = mpd_escape_line(json_string_value(value));
        const bool is_set = line && json_string_set(value, line) == 0;
        free(line);
        return is_set;
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!escape_strings(json_array_get(value, i)))
            return false;
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        if (!escape_strings(json_object_iter_value(at)))
            return false;
    return true;
}

static mpd_status print_json(const mpd_invocation *call, const json_t *result, mpd_error *error) {
    char *line = mpd_json_dump(result, 0);
    if (!line)
        return MPD_OUT_OF_MEMORY(error);
    if (call->speaks) {
        mpd_escape_write(stdout, line, strlen(line));
        putchar('\n');
    }
    free(line);
    return MPD_OK;
}

mpd_status mpd_print_result(const mpd_invocation *call, json_t *result, void (*as_text)(json_t *),
                            mpd_error *error) {
    if (result && !as_text)
        return print_json(call, result, error);
    if (!result || !escape_strings(result))
        return MPD_OUT_OF_MEMORY(error);
    if (call->speaks)
        as_text(result);
    return MPD_OK;
}

void mpd_print_memory(json_t *kinds) {
    const char *name;
    const json_t *bytes;
    json_object_foreach(kinds, name, bytes) {
        printf("  %-22s %10s\n", name, mpd_phrase_bytes(json_integer_value(bytes)).text);
    }
}

long long mpd_result_count(const json_t *result, const char *field) {
    return json_integer_value(json_object_get(result, field));
}

bool mpd_result_is(const json_t *result, const char *field) {
    return json_is_true(json_object_get(result, field));
}

const char *mpd_result_text(const json_t *result, const char *field) {
    const char *text = json_string_value(json_object_get(result, field));
    return text ? text : "none";
}

mpd_phrase mpd_result_bytes(const json_t *result, const char *field) {
    return mpd_phrase_bytes(mpd_result_count(result, field));
}

mpd_phrase mpd_result_seconds(const json_t *result, const char *field) {
    return mpd_phrase_seconds(mpd_event_number(result, field));
}
