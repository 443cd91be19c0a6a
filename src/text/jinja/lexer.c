/* Source to tokens, with Jinja's rules for the white space around tags. */
#include "src/text/jinja/internal.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <utf8proc.h>

typedef struct {
    jinja_context *context;
    const char *begin, *at, *end; /* with a zero byte at the end */
    jinja_token *tokens;
    int64_t count;
} lexer;

static const jinja_text WHITE_SPACE = {NULL, 0};

/* Every line end becomes \n, and the very last is dropped. */
static void copy_source(lexer *in, jinja_text source) {
    char *copy = jinja_allocate(in->context, source.bytes + 1, 1), *end = copy;
    for (int64_t i = 0, bytes; i < source.bytes; i += bytes) {
        int32_t point;
        bytes = utf8proc_iterate((const uint8_t *)source.at + i, source.bytes - i, &point);
        if (bytes <= 0)
            jinja_fail(in->context, "it is not UTF-8 text");
        if (point == '\r' && i + 1 < source.bytes && source.at[i + 1] == '\n')
            continue;
        end = mempcpy(end, point == '\r' ? "\n" : source.at + i, (size_t)bytes);
        in->context->line += end[-1] == '\n';
    }
    end -= end > copy && end[-1] == '\n';
    *end = '\0';
    in->begin = in->at = copy;
    in->end = end;
    in->context->line = 1;
}

static void advance(lexer *in, const char *to) {
    for (; in->at < to; in->at++)
        in->context->line += *in->at == '\n';
}

static bool starts(const char *at, const char *word) {
    return strncmp(at, word, strlen(word)) == 0;
}

static const char *after_space(const lexer *in, const char *at) {
    return jinja_strip(in->context, (jinja_text){at, in->end - at}, JINJA_LEFT, WHITE_SPACE).at;
}

static void add(lexer *in, jinja_token_kind kind, const char *end, jinja_value value) {
    in->tokens = jinja_grow(in->context, in->tokens, in->count, sizeof *in->tokens);
    in->tokens[in->count++] = (jinja_token){kind, in->context->line, {in->at, end - in->at}, value};
    advance(in, end);
}

/* The text up to a tag. A minus strips the white space before it. So does a statement or a comment that is
 * the first thing on its line, back to the line's start, unless it has a plus. */
static void add_data(lexer *in, const char *tag) {
    const char *end = tag;
    if (tag < in->end) {
        const char *stripped =
            in->at +
            jinja_strip(in->context, (jinja_text){in->at, tag - in->at}, JINJA_RIGHT, WHITE_SPACE).bytes;
        const char *line = tag;
        while (line > stripped && line[-1] != '\n')
            line--;
        if (tag[2] == '-')
            end = stripped;
        else if (tag[2] != '+' && tag[1] != '{' && (line == in->begin || line[-1] == '\n'))
            end = line;
    }
    if (end > in->at)
        add(in, JINJA_TOKEN_DATA, end, JINJA_NONE_VALUE);
    advance(in, tag);
}

static const char *after_opening(const char *tag) {
    return tag + 2 + (tag[2] == '-' || tag[2] == '+');
}

/* Where the text goes on, if `at` has the closing mark, with or without a sign; else NULL. */
static const char *after_closing(const lexer *in, const char *at, const char *mark) {
    const bool is_print = *mark == '}';
    if (*at == '-' && starts(at + 1, mark))
        return after_space(in, at + 3);
    if (*at == '+' && !is_print && starts(at + 1, mark))
        return at + 3;
    return starts(at, mark) ? at + 2 + (!is_print && at[2] == '\n') : NULL;
}

static int32_t read_digits(const lexer *in, const char **at, int base, int least, int most) {
    int64_t point = 0;
    int count = 0;
    for (; count < most && (base == 8 ? **at >= '0' && **at < '8' : isxdigit((uint8_t) * *at));
         count++, ++*at)
        point = point * base + (**at <= '9' ? **at - '0' : (**at | 32) - 'a' + 10);
    if (count < least || point > 0x10ffff || (point >= 0xd800 && point < 0xe000))
        jinja_fail(in->context, "a string has an escape that is no character");
    return (int32_t)point;
}

/* `at` is after the backslash. */
static const char *read_escape(const lexer *in, const char *at, jinja_buffer *out) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char letter = *at, *known = letter ? strchr(letters, letter) : NULL;
    if (letter == 'N' || (letter & 0x80))
        jinja_fail(in->context, "a backslash before N or before a character beyond ASCII is not supported");
    if (known) {
        jinja_put_point(in->context, out, meanings[known - letters]);
    } else if (letter == 'x' || letter == 'u' || letter == 'U') {
        const int digits = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
        at++;
        jinja_put_point(in->context, out, read_digits(in, &at, 16, digits, digits));
    } else if (letter >= '0' && letter < '8') {
        jinja_put_point(in->context, out, read_digits(in, &at, 8, 1, 3));
    } else if (letter != '\n') {
        jinja_puts(in->context, out, "\\");
    }
    return at + (known || letter == '\n');
}

static void add_string(lexer *in) {
    jinja_buffer out = {0};
    const char *at = in->at + 1;
    while (at < in->end && *at != *in->at)
        if (*at++ == '\\')
            at = read_escape(in, at, &out);
        else
            jinja_put(in->context, &out, (jinja_text){at - 1, 1});
    if (at == in->end)
        jinja_fail(in->context, "a string is never closed");
    add(in, JINJA_TOKEN_LITERAL, at + 1, jinja_string(jinja_text_of(out)));
}

static const char *after_digits(const char *at) {
    while (isdigit((uint8_t)*at) || (*at == '_' && isdigit((uint8_t)at[1])))
        at++;
    return at;
}

/* After a dot, as in pair.0.1, a number is whole. */
static void add_number(lexer *in) {
    const char *whole_end = after_digits(in->at), *end = whole_end;
    if (in->at[-1] != '.') {
        if (*end == '.' && isdigit((uint8_t)end[1]))
            end = after_digits(end + 1);
        const char *exponent = (*end | 32) == 'e' ? end + 1 + (end[1] == '+' || end[1] == '-') : "";
        if (isdigit((uint8_t)*exponent))
            end = after_digits(exponent);
    }
    jinja_buffer digits = {0};
    jinja_put(
        in->context, &digits,
        jinja_replace(in->context, (jinja_text){in->at, end - in->at}, JINJA_TEXT("_"), JINJA_TEXT(""), -1));
    jinja_put_point(in->context, &digits, 0);
    errno = 0;
    const jinja_value value =
        end == whole_end ? jinja_int(strtoll(digits.at, NULL, 10)) : jinja_float(strtod(digits.at, NULL));
    if (errno != 0)
        jinja_fail(in->context, "the number %.40s does not fit 64 bits", digits.at);
    add(in, JINJA_TOKEN_LITERAL, end, value);
}

static void add_name(lexer *in) {
    const char *end = in->at;
    while (isalnum((uint8_t)*end) || *end == '_')
        end++;
    add(in, JINJA_TOKEN_NAME, end, JINJA_NONE_VALUE);
}

/* Within brackets, }} closes dicts. */
static void add_tag(lexer *in) {
    const bool is_print = in->at[1] == '{';
    const int line = in->context->line;
    add(in, is_print ? JINJA_TOKEN_PRINT : JINJA_TOKEN_TAG, after_opening(in->at), JINJA_NONE_VALUE);
    for (int open = 0;;) {
        advance(in, after_space(in, in->at));
        const char *after = open > 0 ? NULL : after_closing(in, in->at, is_print ? "}}" : "%}");
        const uint8_t first = (uint8_t)*in->at;
        if (after) {
            add(in, JINJA_TOKEN_CLOSE, after, JINJA_NONE_VALUE);
            return;
        }
        if (first == '"' || first == '\'') {
            add_string(in);
        } else if (isdigit(first)) {
            add_number(in);
        } else if (isalpha(first) || first == '_') {
            add_name(in);
        } else if (first && strchr("+-*/%~[](){}=!<>.:|,", first)) {
            const bool is_pair = jinja_among((jinja_text){in->at, 2}, "// ** == != <= >=") >= 0;
            open += (strchr("([{", first) != NULL) - (strchr(")]}", first) != NULL);
            add(in, JINJA_TOKEN_SYMBOL, in->at + 1 + is_pair, JINJA_NONE_VALUE);
        } else {
            in->context->line = in->at == in->end ? line : in->context->line;
            jinja_fail(in->context, in->at == in->end ? "a tag is never closed"
                                                      : "a tag has a character that is not supported there");
        }
    }
}

/* The closing mark of a statement that has just this word; or NULL. */
static const char *closing_after(const lexer *in, const char *tag, const char *word) {
    const char *at = starts(tag, "{%") ? after_space(in, after_opening(tag)) : "";
    at = starts(at, word) ? after_space(in, at + strlen(word)) : "";
    return after_closing(in, at, "%}") ? at : NULL;
}

/* {% raw %} alone among the statements keeps the line end after it. */
static void add_raw(lexer *in, const char *closing) {
    advance(in, *closing == '%' ? closing + 2 : after_closing(in, closing, "%}"));
    for (const char *tag = in->at; tag < in->end; tag++) {
        closing = closing_after(in, tag, "endraw");
        if (closing) {
            add_data(in, tag);
            advance(in, after_closing(in, closing, "%}"));
            return;
        }
    }
    jinja_fail(in->context, "raw has no endraw");
}

static void skip_comment(lexer *in) {
    for (const char *at = after_opening(in->at); at < in->end; at++) {
        const char *after = after_closing(in, at, "#}");
        if (after) {
            advance(in, after);
            return;
        }
    }
    jinja_fail(in->context, "a comment is never closed");
}

const jinja_token *jinja_lex(jinja_context *context, jinja_text source) {
    lexer in = {.context = context};
    copy_source(&in, source);
    while (in.at < in.end) {
        const char *tag = in.at;
        while (tag < in.end && !(tag[0] == '{' && (tag[1] == '{' || tag[1] == '%' || tag[1] == '#')))
            tag++;
        add_data(&in, tag);
        const char *raw = closing_after(&in, tag, "raw");
        if (raw)
            add_raw(&in, raw);
        else if (starts(tag, "{#"))
            skip_comment(&in);
        else if (tag < in.end)
            add_tag(&in);
    }
    add(&in, JINJA_TOKEN_END, in.at, JINJA_NONE_VALUE);
    return in.tokens;
}
