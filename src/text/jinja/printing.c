/* Values as text, as Python's str(), repr() and json.dumps() write them. */
#include "src/text/jinja/internal.h"

#include <stdlib.h>
#include <utf8proc.h>

/* The fewest digits that read back as the same number. */
static void put_float(jinja_context *context, jinja_buffer *out, double real) {
    char text[40];
    int decimals = -1;
    jinja_charge(context, 100);
    do
        snprintf(text, sizeof text, "%.*e", ++decimals, real);
    while (decimals < 16 && strtod(text, NULL) != real);
    const int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(text, sizeof text, "%.*f", (int)mpd_max(decimals - exponent, 1), real);
    jinja_puts(context, out, text);
}

static void put_number(jinja_context *context, jinja_buffer *out, jinja_value number) {
    char text[24];
    if (number.kind == JINJA_FLOAT) {
        put_float(context, out, number.real);
        return;
    }
    snprintf(text, sizeof text, "%lld", (long long)number.integer);
    jinja_puts(context, out, text);
}

static void put_code(jinja_context *context, jinja_buffer *out, char letter, int digits, int32_t point) {
    char text[16];
    snprintf(text, sizeof text, "\\%c%0*x", letter, digits, (unsigned)point);
    jinja_puts(context, out, text);
}

static bool is_printable(int32_t point) {
    const utf8proc_category_t category = utf8proc_category(point);
    return point == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

/* Python's way if `json` is NULL. */
static void put_quoted(jinja_context *context, jinja_buffer *out, jinja_text text,
                       const jinja_json_style *json) {
    const bool is_double =
        json || (memchr(text.at, '\'', (size_t)text.bytes) && !memchr(text.at, '"', (size_t)text.bytes));
    const char quote = is_double ? '"' : '\'', *controls = json ? "\n\r\t\b\f" : "\n\r\t";
    jinja_put_point(context, out, quote);
    for (int64_t at = 0; at < text.bytes;) {
        const int32_t point = jinja_next_point(text, &at);
        const char *control = point > 0 && point < ' ' ? strchr(controls, point) : NULL;
        if (control || point == quote || point == '\\') {
            jinja_put_point(context, out, '\\');
            jinja_put_point(context, out, control ? "nrtbf"[control - controls] : point);
        } else if (json ? point >= ' ' && (point < 0x7f || !json->is_ascii) : is_printable(point)) {
            jinja_put_point(context, out, point);
        } else if (point > 0xffff && json) {
            put_code(context, out, 'u', 4, 0xd800 + ((point - 0x10000) >> 10));
            put_code(context, out, 'u', 4, 0xdc00 + (point & 0x3ff));
        } else {
            const int width = point > 0xffff ? 2 : point > 0xff || json;
            put_code(context, out, "xuU"[width], 2 << width, point);
        }
    }
    jinja_put_point(context, out, quote);
}

static void put_repr(jinja_context *context, jinja_buffer *out, jinja_value value);

static void put_repr_items(jinja_context *context, jinja_buffer *out, jinja_value value) {
    const bool is_dict = value.kind == JINJA_DICT;
    const char *brackets = is_dict ? "{}" : value.kind == JINJA_TUPLE ? "()" : "[]";
    jinja_descend(context);
    jinja_put_point(context, out, brackets[0]);
    for (int64_t i = 0; i < value.count << is_dict; i++) {
        jinja_puts(context, out, i == 0 ? "" : is_dict && i % 2 ? ": " : ", ");
        put_repr(context, out, value.items[i]);
    }
    jinja_puts(context, out, value.kind == JINJA_TUPLE && value.count == 1 ? ",)" : brackets + 1);
    context->depth--;
}

static void put_repr(jinja_context *context, jinja_buffer *out, jinja_value value) {
    if (value.kind == JINJA_UNDEFINED || value.kind == JINJA_NONE)
        jinja_puts(context, out, value.kind == JINJA_NONE ? "None" : "Undefined");
    else if (value.kind == JINJA_BOOL)
        jinja_puts(context, out, value.integer ? "True" : "False");
    else if (jinja_is_number(value))
        put_number(context, out, value);
    else if (value.kind == JINJA_STRING && !value.is_markup)
        put_quoted(context, out, value.text, NULL);
    else if (value.kind == JINJA_LIST || value.kind == JINJA_TUPLE || value.kind == JINJA_DICT)
        put_repr_items(context, out, value);
    else
        jinja_refuse(context, "printing", value);
}

jinja_text jinja_str(jinja_context *context, jinja_value value) {
    if (value.kind == JINJA_STRING)
        return value.text;
    jinja_buffer out = {0};
    if (value.kind != JINJA_UNDEFINED)
        put_repr(context, &out, value);
    return jinja_text_of(out);
}

typedef struct {
    jinja_context *context;
    const jinja_json_style *style;
    jinja_buffer out;
    int level;
} json_writer;

static void put_json(json_writer *writer, jinja_value value);

static void start_line(json_writer *writer) {
    if (!writer->style->indent.at)
        return;
    jinja_puts(writer->context, &writer->out, "\n");
    for (int i = 0; i < writer->level; i++)
        jinja_put(writer->context, &writer->out, writer->style->indent);
}

static void put_member(json_writer *writer, jinja_value key, jinja_value value) {
    if (key.kind > JINJA_STRING)
        jinja_refuse(writer->context, "a key in JSON", key);
    put_json(writer,
             key.kind == JINJA_STRING ? key : jinja_string(jinja_json(writer->context, key, writer->style)));
    jinja_put(writer->context, &writer->out, writer->style->colon);
    put_json(writer, value);
}

static void put_json_items(json_writer *writer, jinja_value value) {
    jinja_context *context = writer->context;
    const bool is_dict = value.kind == JINJA_DICT;
    if (is_dict)
        value = jinja_pairs(context, value);
    if (is_dict && writer->style->sorts_keys)
        value = jinja_sort(context, value, value, false);
    jinja_descend(context);
    jinja_puts(context, &writer->out, is_dict ? "{" : "[");
    writer->level++;
    for (int64_t i = 0; i < value.count; i++) {
        jinja_put(context, &writer->out, i ? writer->style->comma : JINJA_TEXT(""));
        start_line(writer);
        if (is_dict)
            put_member(writer, value.items[i].items[0], value.items[i].items[1]);
        else
            put_json(writer, value.items[i]);
    }
    writer->level--;
    if (value.count > 0)
        start_line(writer);
    jinja_puts(context, &writer->out, is_dict ? "}" : "]");
    context->depth--;
}

static void put_json(json_writer *writer, jinja_value value) {
    if (value.kind == JINJA_NONE || value.kind == JINJA_BOOL)
        jinja_puts(writer->context, &writer->out,
                   value.kind == JINJA_NONE ? "null"
                   : value.integer          ? "true"
                                            : "false");
    else if (jinja_is_number(value))
        put_number(writer->context, &writer->out, value);
    else if (value.kind == JINJA_STRING)
        put_quoted(writer->context, &writer->out, value.text, writer->style);
    else if (value.kind == JINJA_LIST || value.kind == JINJA_TUPLE || value.kind == JINJA_DICT)
        put_json_items(writer, value);
    else
        jinja_refuse(writer->context, "tojson", value);
}

jinja_text jinja_json(jinja_context *context, jinja_value value, const jinja_json_style *style) {
    json_writer writer = {context, style, {0}, 0};
    put_json(&writer, value);
    return jinja_text_of(writer.out);
}

jinja_value jinja_escape(jinja_context *context, jinja_value value) {
    static const char *const entities[][2] = {
        {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
    if (value.kind == JINJA_STRING && value.is_markup)
        return value;
    jinja_text text = jinja_str(context, value);
    for (int i = 0; i < MPD_COUNT_OF(entities); i++)
        text = jinja_replace(context, text, (jinja_text){entities[i][0], 1},
                             (jinja_text){entities[i][1], (int64_t)strlen(entities[i][1])}, -1);
    return (jinja_value){.kind = JINJA_STRING, .is_markup = true, .text = text};
}

jinja_value jinja_percent(jinja_context *context, jinja_text format, jinja_value arguments) {
    const jinja_value all =
        arguments.kind == JINJA_TUPLE ? arguments : jinja_sequence(JINJA_TUPLE, &arguments, 1);
    jinja_buffer out = {0};
    int64_t used = 0;
    for (int64_t at = 0; at < format.bytes;) {
        const int32_t point = jinja_next_point(format, &at);
        const int32_t kind = point != '%' ? '%' : at < format.bytes ? jinja_next_point(format, &at) : 0;
        if (kind == '%')
            jinja_put_point(context, &out, point);
        else if (used < all.count && (kind == 's' || (kind == 'd' && all.items[used].kind == JINJA_INT)))
            jinja_put(context, &out, jinja_str(context, all.items[used++]));
        else
            jinja_fail(context, "of formats with %%, only %%s and %%d are supported, with a value for each");
    }
    if (used < all.count)
        jinja_fail(context, "a format has fewer places than values");
    return jinja_string(jinja_text_of(out));
}
