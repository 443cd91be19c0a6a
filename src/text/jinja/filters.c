/* What follows "|". To add a filter, write its function and give it a row in the table at the end. */
#include "src/text/jinja/internal.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

enum { MOST_PARAMETERS = 4 };

typedef struct {
    jinja_context *context;
    jinja_value value;
    jinja_value given[MOST_PARAMETERS]; /* by the row's parameters */
    jinja_arguments arguments;
    int variant; /* the row's */
} filtering;

static jinja_value or_else(jinja_value given, jinja_value fallback) {
    return given.kind == JINJA_ABSENT ? fallback : given;
}

static jinja_value generator(const filtering *in, jinja_value list) {
    return jinja_new_object(in->context, JINJA_GENERATOR, (jinja_object){.content = list});
}

/* ---- Strings and numbers ---- */

/* A string that is marked safe stays so. */
static jinja_value as_string(const filtering *in) {
    return in->value.kind == JINJA_STRING ? in->value : jinja_string(jinja_str(in->context, in->value));
}

static jinja_value safe(const filtering *in) {
    return (jinja_value){.kind = JINJA_STRING, .is_markup = true, .text = as_string(in).text};
}

static jinja_value escape(const filtering *in) {
    return jinja_escape(in->context, in->value);
}

static jinja_value trim(const filtering *in) {
    jinja_value string = as_string(in);
    string.text = jinja_strip(in->context, string.text, JINJA_LEFT | JINJA_RIGHT,
                              jinja_is_given(*in->given) ? jinja_need_text(in->context, "trim", *in->given)
                                                         : (jinja_text){0});
    return string;
}

static jinja_value change_case(const filtering *in) {
    jinja_value string = as_string(in);
    string.text = jinja_change_case(in->context, string.text, (jinja_case)in->variant);
    string.is_markup &= in->variant != JINJA_TITLE_FILTER;
    return string;
}

static jinja_value replace(const filtering *in) {
    jinja_context *context = in->context;
    const int64_t most = jinja_is_given(in->given[2]) ? jinja_need_int(context, "replace", in->given[2]) : -1;
    return jinja_string(jinja_replace(context, as_string(in).text, jinja_str(context, in->given[0]),
                                      jinja_str(context, in->given[1]), most));
}

static jinja_value format(const filtering *in) {
    jinja_value values = in->arguments.listed;
    values.kind = JINJA_TUPLE;
    jinja_bind(in->context, (jinja_arguments){.named = in->arguments.named}, "", NULL);
    return jinja_operate(in->context, JINJA_TEXT("%"), as_string(in), values);
}

/* The indentation that a number of spaces, or a string, stands for. */
static jinja_text indentation(jinja_context *context, jinja_value width) {
    if (width.kind == JINJA_STRING)
        return width.text;
    return jinja_operate(context, JINJA_TEXT("*"), jinja_string(JINJA_TEXT(" ")),
                         jinja_int(jinja_need_int(context, "indent", width)))
        .text;
}

static jinja_value indent(const filtering *in) {
    jinja_context *context = in->context;
    const jinja_text margin = indentation(context, or_else(in->given[0], jinja_int(4)));
    jinja_value string = jinja_operate(context, JINJA_TEXT("+"), in->value, jinja_string(JINJA_TEXT("\n")));
    const jinja_value lines = jinja_split_lines(context, string.text);
    jinja_buffer out = {0};
    for (int64_t i = 0; i < lines.count; i++) {
        jinja_puts(context, &out, i ? "\n" : "");
        if (i ? jinja_truth(in->given[2]) || jinja_truth(lines.items[i]) : jinja_truth(in->given[1]))
            jinja_put(context, &out, margin);
        jinja_put(context, &out, lines.items[i].text);
    }
    string.text = jinja_text_of(out);
    return string;
}

static jinja_value tojson(const filtering *in) {
    jinja_context *context = in->context;
    jinja_json_style style = {.is_ascii = jinja_truth(in->given[0]),
                              .sorts_keys = jinja_truth(in->given[3]),
                              .comma = JINJA_TEXT(", "),
                              .colon = JINJA_TEXT(": ")};
    if (jinja_is_given(in->given[1])) {
        style.indent = indentation(context, in->given[1]);
        style.comma = JINJA_TEXT(",");
    }
    if (jinja_is_given(in->given[2])) {
        const jinja_value pair = jinja_list(context, in->given[2]);
        if (pair.count != 2)
            jinja_fail(context, "tojson takes two separators");
        style.comma = jinja_need_text(context, "a separator", pair.items[0]);
        style.colon = jinja_need_text(context, "a separator", pair.items[1]);
    }
    return jinja_string(jinja_json(context, in->value, &style));
}

/* A plain decimal number, or absent. Python reads more: underscores, other scripts' digits, inf and nan. */
static jinja_value read_number(jinja_context *context, jinja_text text) {
    text = jinja_strip(context, text, JINJA_LEFT | JINJA_RIGHT, (jinja_text){0});
    jinja_buffer copy = {0};
    jinja_put(context, &copy, text);
    jinja_put_point(context, &copy, 0);
    const char *rest = copy.at + strspn(copy.at, "0123456789+-.eE"), *end = copy.at + text.bytes;
    if ((*rest & 0x80) || (*rest == '_' && rest > copy.at) || strcasecmp(rest, "nan") == 0 ||
        strcasecmp(rest, "inf") == 0 || strcasecmp(rest, "infinity") == 0)
        jinja_fail(context, "reading \"%.*s\" as a number is not supported", JINJA_SHOWN(text));
    char *whole_end, *real_end;
    errno = 0;
    const int64_t whole = strtoll(copy.at, &whole_end, 10);
    const bool fits = errno == 0;
    const double real = strtod(copy.at, &real_end);
    if (rest != end || real_end != end || text.bytes == 0)
        return (jinja_value){0};
    return whole_end == end && fits && whole != 0 ? jinja_int(whole) : jinja_float(real);
}

static jinja_value to_number(const filtering *in) {
    const jinja_value number =
        in->value.kind == JINJA_STRING ? read_number(in->context, in->value.text) : in->value;
    if (number.kind == JINJA_UNDEFINED)
        jinja_refuse(in->context, "a number", number);
    if (!jinja_is_number(number))
        return or_else(*in->given, in->variant == JINJA_INT ? jinja_int(0) : jinja_float(0));
    if (in->variant == JINJA_FLOAT)
        return jinja_operate(in->context, JINJA_TEXT("*"), number, jinja_float(1));
    if (number.kind == JINJA_FLOAT && !(fabs(number.real) < 0x1p63))
        jinja_fail(in->context, "integers beyond 64 bits are not supported");
    return jinja_int(number.kind == JINJA_FLOAT ? (int64_t)number.real : number.integer);
}

static jinja_value absolute(const filtering *in) {
    if (in->value.kind == JINJA_FLOAT)
        return jinja_float(fabs(in->value.real));
    const int64_t sign = jinja_need_int(in->context, "abs", in->value) < 0 ? -1 : 1;
    return jinja_operate(in->context, JINJA_TEXT("*"), in->value, jinja_int(sign));
}

static jinja_value fall_back(const filtering *in) {
    const bool is_lacking =
        in->value.kind == JINJA_UNDEFINED || (jinja_truth(in->given[1]) && !jinja_truth(in->value));
    return is_lacking ? or_else(in->given[0], jinja_string(JINJA_TEXT(""))) : in->value;
}

/* ---- Sequences ---- */

/* `path` is a key, or several with dots between them; or not given, for the item itself. */
static jinja_value follow(jinja_context *context, jinja_value item, jinja_value path, jinja_value fallback) {
    if (path.kind != JINJA_STRING)
        return jinja_is_given(path) ? jinja_item(context, item, path) : item;
    if (memchr(path.text.at, ',', (size_t)path.text.bytes))
        jinja_fail(context, "several attributes at once are not supported");
    const jinja_value keys = jinja_split(context, path.text, jinja_string(JINJA_TEXT(".")), -1);
    for (int64_t i = 0; i < keys.count; i++) {
        const jinja_text key = keys.items[i].text;
        const bool is_index =
            key.bytes && !jinja_strip(context, key, JINJA_LEFT, JINJA_TEXT("0123456789")).bytes;
        const jinja_value index = is_index ? read_number(context, key) : keys.items[i];
        item = jinja_item(context, item, index.kind == JINJA_FLOAT && index.real == 0 ? jinja_int(0) : index);
        item = item.kind == JINJA_UNDEFINED && jinja_is_given(fallback) ? fallback : item;
    }
    return item;
}

static jinja_value keys_of(jinja_context *context, jinja_value list, jinja_value path, bool keeps_case) {
    jinja_value keys = {.kind = JINJA_LIST};
    for (int64_t i = 0; i < list.count; i++) {
        jinja_value key = follow(context, list.items[i], path, JINJA_NONE_VALUE);
        if (key.kind == JINJA_STRING && !keeps_case)
            key.text = jinja_change_case(context, key.text, JINJA_LOWER);
        jinja_append(context, &keys, key);
    }
    return keys;
}

static jinja_value length(const filtering *in) {
    return jinja_int(jinja_length(in->context, in->value));
}

static jinja_value as_list(const filtering *in) {
    return jinja_list(in->context, in->value);
}

static jinja_value first_or_last(const filtering *in) {
    const jinja_value list = as_list(in);
    if (in->value.kind == JINJA_GENERATOR)
        in->value.object->is_begun = list.count > 1;
    return jinja_item(in->context, list, jinja_int(in->variant));
}

static jinja_value reverse(const filtering *in) {
    const jinja_value backwards[] = {JINJA_NONE_VALUE, JINJA_NONE_VALUE, jinja_int(-1)};
    if (in->value.kind == JINJA_STRING)
        return jinja_slice(in->context, in->value, backwards);
    const jinja_value list = jinja_slice(in->context, as_list(in), backwards);
    return in->value.kind == JINJA_GENERATOR ? list : generator(in, list);
}

static jinja_value join(const filtering *in) {
    const jinja_value parts = keys_of(in->context, as_list(in), in->given[1], true);
    const jinja_text separator = jinja_str(in->context, or_else(in->given[0], jinja_string(JINJA_TEXT(""))));
    jinja_buffer out = {0};
    for (int64_t i = 0; i < parts.count; i++) {
        jinja_put(in->context, &out, i ? separator : JINJA_TEXT(""));
        jinja_put(in->context, &out, jinja_str(in->context, parts.items[i]));
    }
    return jinja_string(jinja_text_of(out));
}

/* Python's versions round a sum of floats differently. */
static jinja_value sum(const filtering *in) {
    const jinja_value terms = keys_of(in->context, as_list(in), in->given[0], true);
    jinja_value total = or_else(in->given[1], jinja_int(0));
    for (int64_t i = 0; i < terms.count; i++) {
        if (terms.items[i].kind == JINJA_FLOAT)
            jinja_refuse(in->context, "sum", terms.items[i]);
        total = jinja_operate(in->context, JINJA_TEXT("+"), total, terms.items[i]);
    }
    return total;
}

static jinja_value items(const filtering *in) {
    if (in->value.kind != JINJA_DICT && in->value.kind != JINJA_UNDEFINED)
        jinja_refuse(in->context, "items", in->value);
    return generator(in, in->value.kind == JINJA_DICT ? jinja_pairs(in->context, in->value) : as_list(in));
}

/* Each key is put in a tuple, so that equal ones need not have an order, as undefined ones have none. */
static jinja_value sort(const filtering *in) {
    const jinja_value list = as_list(in),
                      keys = keys_of(in->context, list, in->given[2], jinja_truth(in->given[1]));
    jinja_value tuples = {.kind = JINJA_LIST};
    for (int64_t i = 0; i < keys.count; i++)
        jinja_append(in->context, &tuples, jinja_sequence(JINJA_TUPLE, &keys.items[i], 1));
    return jinja_sort(in->context, list, tuples, jinja_truth(in->given[0]));
}

static jinja_value dictsort(const filtering *in) {
    jinja_context *context = in->context;
    if (in->value.kind != JINJA_DICT)
        jinja_refuse(context, "dictsort", in->value);
    const int column =
        jinja_among(jinja_str(context, or_else(in->given[1], jinja_string(JINJA_TEXT("key")))), "key value");
    if (column < 0)
        jinja_fail(context, "dictsort sorts by \"key\" or \"value\"");
    const jinja_value pairs = jinja_pairs(context, in->value);
    return jinja_sort(context, pairs, keys_of(context, pairs, jinja_int(column), jinja_truth(in->given[0])),
                      jinja_truth(in->given[2]));
}

static jinja_value extreme(const filtering *in) {
    const jinja_value list = as_list(in),
                      keys = keys_of(in->context, list, in->given[1], jinja_truth(in->given[0]));
    return jinja_item(in->context, jinja_sort(in->context, list, keys, in->variant), jinja_int(0));
}

static jinja_value unique(const filtering *in) {
    const jinja_value list = as_list(in),
                      keys = keys_of(in->context, list, in->given[1], jinja_truth(in->given[0]));
    jinja_value kept = {.kind = JINJA_LIST};
    for (int64_t i = 0; i < list.count; i++)
        if (!jinja_contains(in->context, jinja_sequence(JINJA_LIST, keys.items, i), keys.items[i]))
            jinja_append(in->context, &kept, list.items[i]);
    return generator(in, kept);
}

/* The name of a filter or test among the arguments, which keep only what comes after it. */
static jinja_text take_name(jinja_context *context, jinja_arguments *arguments, int64_t index) {
    const jinja_value name =
        index < arguments->listed.count ? arguments->listed.items[index] : (jinja_value){0};
    const jinja_text text = jinja_need_text(context, "the name of a filter or test", name);
    arguments->listed.items += index + 1;
    arguments->listed.count -= index + 1;
    return text;
}

static jinja_value map(const filtering *in) {
    jinja_context *context = in->context;
    const jinja_value list = jinja_truth(in->value) ? as_list(in) : (jinja_value){0};
    jinja_value mapped = {.kind = JINJA_LIST}, given[2];
    for (int64_t i = 0; i < list.count; i++) {
        jinja_arguments rest = in->arguments;
        if (rest.listed.count == 0) {
            jinja_bind(context, rest, "attribute default", given);
            jinja_append(context, &mapped, follow(context, list.items[i], given[0], given[1]));
        } else {
            const jinja_text name = take_name(context, &rest, 0);
            jinja_append(context, &mapped, jinja_filter(context, name, list.items[i], rest));
        }
    }
    return generator(in, mapped);
}

enum { BY_ATTRIBUTE = 1, REJECTS = 2 };

static jinja_value choose(const filtering *in) {
    jinja_context *context = in->context;
    const jinja_value list = jinja_truth(in->value) ? as_list(in) : (jinja_value){0};
    const int skipped = in->variant & BY_ATTRIBUTE;
    const jinja_value path =
        skipped && in->arguments.listed.count ? *in->arguments.listed.items : JINJA_NONE_VALUE;
    jinja_arguments rest = in->arguments;
    const jinja_text test =
        rest.listed.count > skipped ? take_name(context, &rest, skipped) : (jinja_text){0};
    jinja_value kept = {.kind = JINJA_LIST};
    for (int64_t i = 0; i < list.count; i++) {
        const jinja_value tested = follow(context, list.items[i], path, JINJA_NONE_VALUE);
        if ((test.at ? jinja_test(context, test, tested, rest) : jinja_truth(tested)) ==
            !(in->variant & REJECTS))
            jinja_append(context, &kept, list.items[i]);
    }
    return generator(in, kept);
}

static const struct {
    const char *name;
    jinja_value (*apply)(const filtering *);
    const char *parameters; /* NULL if it takes any arguments */
    int variant;
} filters[] = {
    {"abs", absolute, "", 0},
    {"capitalize", change_case, "", JINJA_CAPITALIZE},
    {"count", length, "", 0},
    {"d", fall_back, "default_value boolean", 0},
    {"default", fall_back, "default_value boolean", 0},
    {"dictsort", dictsort, "case_sensitive by reverse", 0},
    {"e", escape, "", 0},
    {"escape", escape, "", 0},
    {"first", first_or_last, "", 0},
    {"float", to_number, "default", JINJA_FLOAT},
    {"format", format, NULL, 0},
    {"indent", indent, "width first blank", 0},
    {"int", to_number, "default", JINJA_INT},
    {"items", items, "", 0},
    {"join", join, "d attribute", 0},
    {"last", first_or_last, "", -1},
    {"length", length, "", 0},
    {"list", as_list, "", 0},
    {"lower", change_case, "", JINJA_LOWER},
    {"map", map, NULL, 0},
    {"max", extreme, "case_sensitive attribute", true},
    {"min", extreme, "case_sensitive attribute", false},
    {"reject", choose, NULL, REJECTS},
    {"rejectattr", choose, NULL, REJECTS | BY_ATTRIBUTE},
    {"replace", replace, "old new count", 0},
    {"reverse", reverse, "", 0},
    {"safe", safe, "", 0},
    {"select", choose, NULL, 0},
    {"selectattr", choose, NULL, BY_ATTRIBUTE},
    {"sort", sort, "reverse case_sensitive attribute", 0},
    {"string", as_string, "", 0},
    {"sum", sum, "attribute start", 0},
    {"title", change_case, "", JINJA_TITLE_FILTER},
    {"tojson", tojson, "ensure_ascii indent separators sort_keys", 0},
    {"trim", trim, "chars", 0},
    {"unique", unique, "case_sensitive attribute", 0},
    {"upper", change_case, "", JINJA_UPPER},
};

jinja_value jinja_filter(jinja_context *context, jinja_text name, jinja_value value,
                         jinja_arguments arguments) {
    for (int i = 0; i < MPD_COUNT_OF(filters); i++) {
        if (!jinja_is(name, filters[i].name))
            continue;
        filtering in = {
            .context = context, .value = value, .arguments = arguments, .variant = filters[i].variant};
        if (filters[i].parameters)
            jinja_bind(context, arguments, filters[i].parameters, in.given);
        jinja_descend(context);
        value = filters[i].apply(&in);
        context->depth--;
        return value;
    }
    jinja_fail(context, "the filter %.*s is not supported", JINJA_SHOWN(name));
}
