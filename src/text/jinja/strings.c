/* Python's operations on strings, which count characters and know Unicode's white space. */
#include "src/text/jinja/internal.h"

#include <utf8proc.h>

int32_t jinja_next_point(jinja_text text, int64_t *offset) {
    int32_t point = (uint8_t)text.at[*offset];
    const int64_t bytes =
        point < 0x80 ? 1 : utf8proc_iterate((const uint8_t *)text.at + *offset, text.bytes - *offset, &point);
    *offset += mpd_max(bytes, 1);
    return bytes > 0 ? point : 0xfffd;
}

int64_t jinja_count_points(jinja_context *context, jinja_text text) {
    int64_t count = 0;
    jinja_charge(context, text.bytes / 16);
    for (int64_t at = 0; at < text.bytes; count++)
        jinja_next_point(text, &at);
    return count;
}

int64_t jinja_search(jinja_context *context, jinja_text text, jinja_text part, int64_t from) {
    const char *found = memmem(text.at + from, (size_t)(text.bytes - from), part.at, (size_t)part.bytes);
    jinja_charge(context, 1 + ((found ? found - text.at : text.bytes) - from + part.bytes) / 16);
    return found ? found - text.at : -1;
}

static bool is_line_end(int32_t point) {
    return (point >= '\n' && point <= '\r') || (point >= 0x1c && point <= 0x1e) || point == 0x85 ||
           point == 0x2028 || point == 0x2029;
}

static bool is_space(int32_t point) {
    return point == ' ' || point == '\t' || point == 0x1f || is_line_end(point) ||
           (point >= 0x80 && utf8proc_category(point) == UTF8PROC_CATEGORY_ZS);
}

/* The bytes of the character at `begin` if it is to be stripped, else 0. */
static int64_t strippable(jinja_context *context, jinja_text text, int64_t begin, jinja_text characters) {
    int64_t end = begin;
    const int32_t point = jinja_next_point(text, &end);
    jinja_charge(context, 1);
    const bool is_listed = characters.at
                               ? jinja_search(context, characters, jinja_part(text, begin, end), 0) >= 0
                               : is_space(point);
    return is_listed ? end - begin : 0;
}

jinja_text jinja_strip(jinja_context *context, jinja_text text, int sides, jinja_text characters) {
    int64_t begin = 0, end = text.bytes;
    for (int64_t bytes = sides & JINJA_LEFT; bytes && begin < end; begin += bytes)
        bytes = strippable(context, text, begin, characters);
    while ((sides & JINJA_RIGHT) && begin < end) {
        int64_t last = end - 1;
        while (last > begin && (text.at[last] & 0xc0) == 0x80)
            last--;
        if (!strippable(context, text, last, characters))
            break;
        end = last;
    }
    return jinja_part(text, begin, end);
}

/* Some letters become several, or depend on their neighbours. Of those only the sharp s is done. */
static void put_cased(jinja_context *context, jinja_buffer *out, int32_t point, int32_t (*change)(int32_t)) {
    int32_t folded[4];
    const bool is_special =
        change == utf8proc_tolower
            ? point == 0x130 || point == 0x3a3
            : point >= 0x80 && utf8proc_decompose_char(point, folded, 4, UTF8PROC_CASEFOLD, NULL) > 1;
    if (is_special && point != 0xdf)
        jinja_fail(context, "changing the case of U+%04X is not supported", (unsigned)point);
    if (is_special)
        jinja_puts(context, out, change == utf8proc_toupper ? "SS" : "Ss");
    else
        jinja_put_point(context, out, change(point));
}

jinja_text jinja_change_case(jinja_context *context, jinja_text text, jinja_case wanted) {
    jinja_buffer out = {0};
    bool starts_word = true;
    for (int64_t at = 0; at < text.bytes;) {
        const int32_t point = jinja_next_point(text, &at);
        const bool is_lower = wanted == JINJA_LOWER || (wanted != JINJA_UPPER && !starts_word);
        const bool is_upper = wanted == JINJA_UPPER || wanted == JINJA_TITLE_FILTER;
        put_cased(context, &out, point,
                  is_lower   ? utf8proc_tolower
                  : is_upper ? utf8proc_toupper
                             : utf8proc_totitle);
        const utf8proc_category_t category = utf8proc_category(point);
        if (wanted == JINJA_TITLE)
            starts_word = category < UTF8PROC_CATEGORY_LU || category > UTF8PROC_CATEGORY_LT;
        else
            starts_word = wanted == JINJA_TITLE_FILTER &&
                          (is_space(point) || (point > 0 && point < 0x80 && strchr("-({[<", point)));
    }
    return jinja_text_of(out);
}

jinja_text jinja_replace(jinja_context *context, jinja_text text, jinja_text old, jinja_text new,
                         int64_t most) {
    jinja_buffer out = {0};
    int64_t copied = 0;
    for (int64_t from = 0, done = 0; done != most; done++) {
        const int64_t found = jinja_search(context, text, old, from);
        if (found < 0)
            break;
        jinja_put(context, &out, jinja_part(text, copied, found));
        jinja_put(context, &out, new);
        from = copied = found + old.bytes;
        if (from == text.bytes)
            break;
        if (old.bytes == 0)
            jinja_next_point(text, &from);
    }
    if (!out.at)
        return text;
    jinja_put(context, &out, jinja_part(text, copied, text.bytes));
    return jinja_text_of(out);
}

static jinja_value split_words(jinja_context *context, jinja_text text, int64_t most) {
    jinja_value words = {.kind = JINJA_LIST};
    while ((text = jinja_strip(context, text, JINJA_LEFT, (jinja_text){0})).bytes > 0) {
        int64_t end = words.count == most ? text.bytes : 0;
        for (int64_t next = 0; end < text.bytes && !is_space(jinja_next_point(text, &next));)
            end = next;
        jinja_charge(context, end / 16);
        jinja_append(context, &words, jinja_string(jinja_part(text, 0, end)));
        text = jinja_part(text, end, text.bytes);
    }
    return words;
}

jinja_value jinja_split(jinja_context *context, jinja_text text, jinja_value separator, int64_t most) {
    if (!jinja_is_given(separator))
        return split_words(context, text, most);
    if (jinja_need_text(context, "split", separator).bytes == 0)
        jinja_fail(context, "split's separator is empty");
    jinja_value parts = {.kind = JINJA_LIST};
    for (int64_t from = 0, found = 0; found >= 0; from = found + separator.text.bytes) {
        found = parts.count == most ? -1 : jinja_search(context, text, separator.text, from);
        jinja_append(context, &parts, jinja_string(jinja_part(text, from, found < 0 ? text.bytes : found)));
    }
    return parts;
}

jinja_value jinja_split_lines(jinja_context *context, jinja_text text) {
    jinja_value lines = {.kind = JINJA_LIST};
    jinja_charge(context, text.bytes / 16);
    for (int64_t begin = 0, at = 0; at < text.bytes;) {
        const int64_t end = at;
        const int32_t point = jinja_next_point(text, &at);
        at += point == '\r' && at < text.bytes && text.at[at] == '\n';
        if (is_line_end(point) || at == text.bytes) {
            jinja_append(context, &lines,
                         jinja_string(jinja_part(text, begin, is_line_end(point) ? end : at)));
            begin = at;
        }
    }
    return lines;
}
