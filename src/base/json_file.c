#include "src/base/json_file.h"

#include "src/base/files.h"
#include "src/base/text_file.h"

#include <errno.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static atomic_bool has_lacked_memory;
static _Thread_local jmp_buf *escape; /* out of the parser, while it runs */

static void *allocate(size_t bytes) {
    void *block = malloc(bytes);
    if (!block)
        has_lacked_memory = true;
    if (!block && escape)
        longjmp(*escape, 1);
    return block;
}

void mpd_json_watch_memory(void) {
    json_set_alloc_funcs(allocate, free);
}

/* Leaving the parser loses the memory of what it had read, but it holds nothing else. */
json_t *mpd_json_load(const char *text, size_t bytes, size_t flags, json_error_t *cause) {
    jmp_buf here;
    if (setjmp(here)) {
        escape = NULL;
        if (cause)
            *cause = (json_error_t){.text = "out of memory"};
        errno = ENOMEM;
        return NULL;
    }
    escape = &here;
    json_t *json = json_loadb(text, bytes, flags, cause);
    escape = NULL;
    return json;
}

char *mpd_json_dump(const json_t *json, size_t flags) {
    const size_t bytes = json_dumpb(json, NULL, 0, flags);
    char *text = bytes > 0 ? calloc(bytes + 1, 1) : NULL;
    if (text && json_dumpb(json, text, bytes, flags) == bytes)
        return text;
    free(text);
    return NULL;
}

static bool is_long_integer(const char *text, size_t bytes) {
    char digits[32] = "";
    for (size_t i = text[0] == '-'; i < bytes; i++)
        if (text[i] < '0' || text[i] > '9')
            return false;
    memcpy(digits, text, bytes < sizeof digits ? bytes : sizeof digits - 1);
    errno = 0;
    (void)strtoll(digits, NULL, 10);
    return errno == ERANGE;
}

/* The length of the string or number that the text starts with, or else 1. */
static size_t token_bytes(const char *text, size_t bytes) {
    size_t at = 0;
    if (text[0] == '"') {
        for (at = 1; at < bytes && text[at] != '"'; at++)
            at += text[at] == '\\';
        return at < bytes ? at + 1 : bytes;
    }
    while (at < bytes && text[at] != '\0' && strchr("0123456789+-.eE", text[at]))
        at++;
    return at > 0 ? at : 1;
}

/* Two bytes more for each long integer, which has at least 19. Returns the new length. */
static size_t respell(const char *text, size_t bytes, mpd_long_integers way, char *out) {
    char *end = out;
    for (size_t at = 0, length; at < bytes; at += length) {
        length = token_bytes(text + at, bytes - at);
        const bool is_long = is_long_integer(text + at, length);
        if (is_long && way == MPD_LONG_AS_TEXT)
            *end++ = '"';
        end = (char *)memcpy(end, text + at, length) + length;
        if (is_long)
            end = stpcpy(end, way == MPD_LONG_AS_TEXT ? "\"" : ".0");
    }
    return (size_t)(end - out);
}

json_t *mpd_json_parse(const char *text, size_t bytes, mpd_long_integers way, json_error_t *cause) {
    json_t *json = mpd_json_load(text, bytes, JSON_ALLOW_NUL, cause);
    if (json || json_error_code(cause) != json_error_numeric_overflow)
        return json;
    char *copy = malloc(bytes + bytes / 8 + 1);
    if (copy)
        json = mpd_json_load(copy, respell(text, bytes, way, copy), JSON_ALLOW_NUL, cause);
    free(copy);
    return json;
}

mpd_status mpd_json_read_path(const char *path, json_t **json, mpd_error *error) {
    char *text = NULL;
    int64_t bytes = 0;
    *json = NULL;
    MPD_TRY(mpd_text_file_read(path, MPD_TEXT_LIMIT_BYTES, &text, &bytes, error));
    json_error_t cause;
    *json = mpd_json_parse(text, (size_t)bytes, MPD_LONG_AS_REAL, &cause);
    free(text);
    if (!*json)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s:%d: not valid JSON: %s", path, cause.line, cause.text);
    if (json_is_object(*json))
        return MPD_OK;
    json_decref(*json);
    *json = NULL;
    return MPD_FAIL(error, MPD_BAD_INPUT, "%s is not a JSON object", path);
}

mpd_status mpd_json_read(const char *folder, const char *name, json_t **json, mpd_error *error) {
    const mpd_path path = mpd_path_join(folder, name);
    *json = NULL;
    return mpd_path_exists(path.text) ? mpd_json_read_path(path.text, json, error) : MPD_OK;
}

mpd_status mpd_json_write(const char *folder, const char *name, json_t *json, mpd_error *error) {
    /* 15 digits give back any number that a person wrote, without a tail of noise. */
    char *text = mpd_json_dump(json, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    mpd_status status = text && !has_lacked_memory ? MPD_OK : MPD_OUT_OF_MEMORY(error);
    if (status == MPD_OK) {
        const size_t length = strlen(text);
        text[length] = '\n';
        status = mpd_file_replace(mpd_path_join(folder, name).text, text, (int64_t)length + 1, error);
    }
    free(text);
    json_decref(json);
    return status;
}

json_t *mpd_json_get(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

json_t *mpd_json_text(const char *text) {
    json_t *string = json_string(text);
    char *plain = string ? NULL : mpd_format("%s", text);
    for (char *at = plain; at && *at; at++)
        if ((unsigned char)*at >= 0x80)
            *at = '?';
    if (plain)
        string = json_string(plain);
    free(plain);
    return string;
}
