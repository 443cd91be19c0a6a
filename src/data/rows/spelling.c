#include "src/data/rows/spelling.h"

#include "kernels/scalar.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

enum { LONGEST_NUMBER = 80, LONGEST_DECOMPOSITION = 18 /* of U+FDFA */ };

static const char *const spaces[] = {" ", "\t", "\u00a0", "\u202f", NULL};

/* Passes over the first of these that the text starts with. */
static bool skip_any(const char **text, const char *const *words) {
    for (; *words; words++)
        if (**text == **words && strncmp(*text, *words, strlen(*words)) == 0) {
            *text += strlen(*words);
            return true;
        }
    return false;
}

size_t mpd_spelling_trim(const char **text) {
    while (skip_any(text, spaces))
        continue;
    size_t bytes = 0;
    for (const char *at = *text; *at;)
        if (!skip_any(&at, spaces))
            bytes = (size_t)(++at - *text);
    return bytes;
}

/* A text's characters, with accents apart from their letters, and wide forms as the plain ones. */
typedef struct {
    const char *at, *end;
    int32_t parts[LONGEST_DECOMPOSITION];
    utf8proc_ssize_t count, taken;
} letters;

static void start_letters(const char *text, letters *from) {
    const size_t bytes = mpd_spelling_trim(&text);
    from->at = text;
    from->end = text + bytes;
    from->count = from->taken = 0;
}

/* 0 at the end. */
static int32_t next_in_lower_case(letters *from) {
    if (from->taken < from->count)
        return utf8proc_tolower(from->parts[from->taken++]);
    if (from->at == from->end)
        return 0;
    int32_t point;
    const utf8proc_ssize_t bytes = utf8proc_iterate((const uint8_t *)from->at, from->end - from->at, &point);
    if (bytes <= 0)
        return -(uint8_t)*from->at++;
    from->at += bytes;
    if (bytes == 1)
        return utf8proc_tolower(point);
    from->count = utf8proc_decompose_char(point, from->parts, LONGEST_DECOMPOSITION,
                                          UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT, NULL);
    from->taken = 1;
    return utf8proc_tolower(from->parts[0]);
}

bool mpd_spelling_matches(const char *one, const char *other) {
    letters first, second;
    start_letters(one, &first);
    start_letters(other, &second);
    for (int32_t letter; (letter = next_in_lower_case(&first)) == next_in_lower_case(&second);)
        if (letter == 0)
            return true;
    return false;
}

static size_t copy_digits(const char **from, char **to) {
    const size_t count = strspn(*from, "0123456789");
    *to = mempcpy(*to, *from, count);
    *from += count;
    return count;
}

/* Thousands are set apart by the other mark, a space or an apostrophe. */
static size_t copy_whole_part(const char **from, char point, char **to) {
    const char *const separators[] = {point == '.' ? "," : ".", "'", "\u2019", NULL};
    const bool starts_with_zero = **from == '0';
    const size_t first = copy_digits(from, to);
    for (const char *at = *from; first >= 1 && first <= 3 && !starts_with_zero; *from = at) {
        if (!(skip_any(&at, separators) || skip_any(&at, spaces)) || strspn(at, "0123456789") != 3)
            break;
        copy_digits(&at, to);
    }
    return first;
}

static void skip_currency(const char **text) {
    static const char *const signs[] = {"$", "\u20ac", "\u00a3", "\u00a5", NULL};
    skip_any(text, spaces);
    if (skip_any(text, signs))
        skip_any(text, spaces);
}

/* Spells it again for strtod, with an exponent in place of the point, so that no locale matters. */
static bool read_with(const char *text, size_t bytes, char point, double *number) {
    static const char *const minus[] = {"-", "\u2212", NULL};
    if (bytes > LONGEST_NUMBER)
        return false;
    const char *end = text + bytes;
    char plain[LONGEST_NUMBER + 32], *to = plain;
    skip_currency(&text);
    const bool is_bracketed = *text == '(' && end[-1] == ')'; /* a negative one, in accounts */
    text += is_bracketed;
    end -= is_bracketed;
    if (is_bracketed || skip_any(&text, minus))
        *to++ = '-';
    else
        text += *text == '+';
    skip_currency(&text);
    size_t digits = copy_whole_part(&text, point, &to), places = 0;
    if (*text == point) {
        text++;
        digits += places = copy_digits(&text, &to);
    }
    long exponent = 0;
    if ((*text == 'e' || *text == 'E') &&
        strspn(text + 1 + (text[1] == '-' || text[1] == '+'), "0123456789")) {
        char *after;
        exponent = mpd_max(mpd_min(strtol(text + 1, &after, 10), 9999), -9999);
        text = after;
    }
    skip_currency(&text);
    const bool is_percent = *text == '%';
    if (digits == 0 || text + is_percent < end)
        return false;
    snprintf(to, 32, "e%ld", exponent - (long)places - (is_percent ? 2 : 0));
    *number = strtod(plain, NULL);
    return true;
}

static mpd_spelled read_word(const char *text, size_t bytes, double *number) {
    static const struct {
        const char *word;
        double value;
    } words[] = {{"", NAN},
                 {"na", NAN},
                 {"n/a", NAN},
                 {"#n/a", NAN},
                 {"<na>", NAN},
                 {"nan", NAN},
                 {"null", NAN},
                 {"none", NAN},
                 {"?", NAN},
                 {"-", NAN},
                 {"true", 1},
                 {"false", 0},
                 {"inf", INFINITY},
                 {"-inf", -INFINITY},
                 {"infinity", INFINITY},
                 {"-infinity", -INFINITY}};
    for (int i = 0; i < MPD_COUNT_OF(words); i++)
        if (strlen(words[i].word) == bytes && strncasecmp(text, words[i].word, bytes) == 0) {
            *number = words[i].value;
            return isnan(*number) ? MPD_SPELLS_NOTHING : MPD_SPELLS_NUMBER;
        }
    return MPD_SPELLS_TEXT;
}

mpd_spelled mpd_spelling_read(const char *text, mpd_decimal_mark mark, double *number) {
    const size_t bytes = mpd_spelling_trim(&text);
    const bool has_comma = memchr(text, ',', bytes), prefers_point = !has_comma && mark == MPD_MARK_UNSTATED;
    const bool by_point = read_with(text, bytes, '.', number);
    if (by_point && (mark == MPD_MARK_POINT || prefers_point))
        return MPD_SPELLS_NUMBER;
    double other;
    if (!read_with(text, bytes, ',', &other))
        return by_point ? MPD_SPELLS_NUMBER : read_word(text, bytes, number);
    if (by_point && other != *number && mark != MPD_MARK_COMMA)
        return MPD_SPELLS_EITHER_NUMBER;
    *number = other;
    return MPD_SPELLS_NUMBER;
}

mpd_decimal_mark mpd_spelling_mark(const char *text) {
    const size_t bytes = mpd_spelling_trim(&text);
    double unused;
    const bool by_point = read_with(text, bytes, '.', &unused);
    if (by_point == read_with(text, bytes, ',', &unused))
        return MPD_MARK_UNSTATED;
    return by_point ? MPD_MARK_POINT : MPD_MARK_COMMA;
}
