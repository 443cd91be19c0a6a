#include "src/base/escape.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { LONGEST_ESCAPE = sizeof "\\u009b" - 1 };

typedef struct {
    char text[LONGEST_ESCAPE + 1];
    size_t source_bytes;
} spelling;

static spelling spell_first_character(const char *text, size_t bytes) {
    static const char controls[] = "\t\n\r", letters[] = "tnr";
    utf8proc_int32_t point = 0;
    const utf8proc_ssize_t length =
        utf8proc_iterate((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)bytes, &point);
    spelling spelled = {.source_bytes = length > 0 ? (size_t)length : 1};
    const char *named = *text ? strchr(controls, *text) : NULL;
    if (named)
        snprintf(spelled.text, sizeof spelled.text, "\\%c", letters[named - controls]);
    else if (length <= 0 || point < ' ')
        snprintf(spelled.text, sizeof spelled.text, "\\x%02x", (unsigned char)*text);
    else if (utf8proc_category(point) == UTF8PROC_CATEGORY_CC)
        snprintf(spelled.text, sizeof spelled.text, "\\u%04x", (unsigned char)point);
    else
        memcpy(spelled.text, text, spelled.source_bytes);
    return spelled;
}

void mpd_escape_write(FILE *out, const char *text, size_t bytes) {
    for (size_t at = 0; at < bytes;) {
        const spelling spelled = spell_first_character(text + at, bytes - at);
        if (text[at] == '\n' || text[at] == '\t')
            fputc(text[at], out);
        else
            fputs(spelled.text, out);
        at += spelled.source_bytes;
    }
}

char *mpd_escape_line(const char *text) {
    const size_t bytes = strlen(text);
    char *line = calloc(LONGEST_ESCAPE * bytes + 1, 1), *end = line;
    for (size_t at = 0; line && at < bytes;) {
        const spelling spelled = spell_first_character(text + at, bytes - at);
        end = stpcpy(end, spelled.text);
        at += spelled.source_bytes;
    }
    return line;
}
