/* The global functions, and the methods of strings, lists and dicts. */
#include "src/text/jinja/internal.h"

enum { LONGEST_RANGE = 100000 }; /* as in Jinja's sandbox */

void jinja_bind(jinja_context *context, jinja_arguments arguments, const char *names, jinja_value *bound) {
    int count = *names != '\0';
    for (const char *at = names; *at; at++)
        count += *at == ' ';
    if (arguments.listed.count > count)
        jinja_fail(context, "only these arguments are supported here: %s", count ? names : "none");
    for (int i = 0; i < count; i++)
        bound[i] = i < arguments.listed.count ? arguments.listed.items[i] : (jinja_value){0};
    for (int64_t i = 0; i < arguments.named.count; i++) {
        const jinja_text name = arguments.named.items[2 * i].text;
        const int index = jinja_among(name, names);
        if (index < arguments.listed.count)
            jinja_fail(context, "the argument %.*s is not supported here", JINJA_SHOWN(name));
        bound[index] = arguments.named.items[2 * i + 1];
    }
}

/* ---- Functions ---- */

jinja_value jinja_global(jinja_text name) {
    if (jinja_among(name, "range dict namespace raise_exception strftime_now lipsum cycler joiner") < 0)
        return jinja_undefined(name);
    return (jinja_value){.kind = JINJA_FUNCTION, .text = name};
}

static jinja_value make_range(jinja_context *context, jinja_arguments arguments) {
    jinja_value given[3], range = {.kind = JINJA_RANGE};
    jinja_bind(context, arguments, "start stop step", given);
    const bool has_start = given[1].kind != JINJA_ABSENT;
    const int64_t stop = jinja_need_int(context, "range", given[has_start]),
                  step = given[2].kind == JINJA_ABSENT ? 1 : jinja_need_int(context, "range", given[2]);
    for (int64_t at = has_start ? jinja_need_int(context, "range", given[0]) : 0;
         step < 0 ? at > stop : at < stop;) {
        if (range.count == LONGEST_RANGE)
            jinja_fail(context, "it is over the limit of %d numbers in a range", LONGEST_RANGE);
        jinja_append(context, &range, jinja_int(at));
        if (__builtin_add_overflow(at, step, &at))
            break;
    }
    return range;
}

static jinja_value make_dict(jinja_context *context, jinja_arguments arguments) {
    jinja_value first, dict = {.kind = JINJA_DICT};
    jinja_bind(context, (jinja_arguments){.listed = arguments.listed}, "mapping", &first);
    const jinja_value pairs = first.kind == JINJA_DICT     ? jinja_pairs(context, first)
                              : first.kind == JINJA_ABSENT ? first
                                                           : jinja_list(context, first);
    for (int64_t i = 0; i < pairs.count; i++) {
        const jinja_value pair = jinja_list(context, pairs.items[i]);
        if (pair.count != 2)
            jinja_fail(context, "dict takes pairs");
        jinja_store(context, &dict, pair.items[0], pair.items[1]);
    }
    for (int64_t i = 0; i < arguments.named.count; i++)
        jinja_store(context, &dict, arguments.named.items[2 * i], arguments.named.items[2 * i + 1]);
    /* A changed copy of a message still stands for it. */
    dict.watched = first.kind == JINJA_DICT ? first.watched : 0;
    return dict;
}

/* One conversion at a time, and only those that neither Python nor a time zone changes. */
static jinja_value format_time(jinja_context *context, jinja_text format) {
    jinja_buffer out = {0};
    for (int64_t at = 0; at < format.bytes; at++) {
        char conversion[4] = "%", text[64] = {format.at[at]};
        size_t bytes = 1;
        if (format.at[at] == '%') {
            const int length = 1 + (at + 1 < format.bytes && format.at[at + 1] == '-');
            if (at + length >= format.bytes || !format.at[at + length] ||
                !strchr("aAbBcCdDeFGhHIjmMpRSTuUVwWxXyY%", format.at[at + length]))
                jinja_fail(context, "the time's format \"%.*s\" is not supported", JINJA_SHOWN(format));
            memcpy(conversion + 1, format.at + at + 1, (size_t)length);
            at += length;
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
            bytes = strftime(text, sizeof text, conversion, &context->now);
#pragma GCC diagnostic pop
        }
        jinja_put(context, &out, (jinja_text){text, (int64_t)bytes});
    }
    return jinja_string(jinja_text_of(out));
}

static jinja_value call_function(jinja_context *context, jinja_text name, jinja_arguments arguments) {
    jinja_value given;
    if (jinja_is(name, "range"))
        return make_range(context, arguments);
    if (jinja_is(name, "dict"))
        return make_dict(context, arguments);
    if (jinja_is(name, "namespace"))
        return jinja_new_object(context, JINJA_NAMESPACE,
                                (jinja_object){.content = make_dict(context, arguments)});
    if (jinja_is(name, "strftime_now")) {
        jinja_bind(context, arguments, "format", &given);
        return format_time(context, jinja_need_text(context, "strftime_now", given));
    }
    if (!jinja_is(name, "raise_exception"))
        jinja_fail(context, "the function %.*s is not supported", JINJA_SHOWN(name));
    jinja_bind(context, arguments, "message", &given);
    const jinja_text message = jinja_str(context, given);
    jinja_fail(context, "it says: %.*s", JINJA_SHOWN(message));
}

/* ---- Methods ---- */

static int64_t optional_int(jinja_context *context, const char *what, jinja_value value) {
    return value.kind == JINJA_ABSENT ? -1 : jinja_need_int(context, what, value);
}

static bool has_affix(jinja_context *context, jinja_text text, jinja_value affix, bool is_at_end) {
    const jinja_value all = affix.kind == JINJA_TUPLE ? affix : jinja_sequence(JINJA_TUPLE, &affix, 1);
    for (int64_t i = 0; i < all.count; i++) {
        const jinja_text part = jinja_need_text(context, is_at_end ? "endswith" : "startswith", all.items[i]);
        const int64_t begin = is_at_end ? text.bytes - part.bytes : 0;
        jinja_charge(context, 1 + part.bytes / 16);
        if (part.bytes <= text.bytes && jinja_same(part, jinja_part(text, begin, begin + part.bytes)))
            return true;
    }
    return false;
}

static jinja_text reversed(jinja_context *context, jinja_value string) {
    return jinja_filter(context, JINJA_TEXT("reverse"), string, (jinja_arguments){0}).text;
}

static jinja_value split_from_right(jinja_context *context, jinja_value string, jinja_value separator,
                                    int64_t most) {
    if (separator.kind == JINJA_STRING)
        separator.text = reversed(context, separator);
    const jinja_value backwards = jinja_split(context, reversed(context, string), separator, most);
    jinja_value parts = {.kind = JINJA_LIST};
    for (int64_t i = backwards.count - 1; i >= 0; i--)
        jinja_append(context, &parts, jinja_string(reversed(context, backwards.items[i])));
    return parts;
}

/* {}, {0} and {name}, without conversions. */
static jinja_value format_braces(jinja_context *context, jinja_text format, jinja_arguments arguments) {
    jinja_buffer out = {0};
    for (int64_t at = 0, used = 0; at < format.bytes; at++) {
        const bool is_brace = format.at[at] == '{' || format.at[at] == '}';
        if (!is_brace || (at + 1 < format.bytes && format.at[at + 1] == format.at[at])) {
            jinja_put(context, &out, jinja_part(format, at, at + 1));
            at += is_brace;
            continue;
        }
        const int64_t end = format.at[at] == '{' ? jinja_search(context, format, JINJA_TEXT("}"), at) : -1;
        const jinja_text name = end < 0 ? JINJA_TEXT("?") : jinja_part(format, at + 1, end);
        const int64_t index = name.bytes == 0 ? used++ : jinja_among(name, "0 1 2 3 4 5 6 7 8 9");
        const jinja_value *value = index >= 0 && index < arguments.listed.count
                                       ? &arguments.listed.items[index]
                                       : jinja_find(context, arguments.named, jinja_string(name));
        if (!value)
            jinja_fail(
                context,
                "of formats with braces, only {}, {0} and {name} are supported, with a value for each");
        jinja_put(context, &out, jinja_str(context, *value));
        at = end;
    }
    return jinja_string(jinja_text_of(out));
}

static jinja_value join_strings(jinja_context *context, jinja_text separator, jinja_value iterable) {
    const jinja_value parts = jinja_list(context, iterable);
    jinja_buffer out = {0};
    for (int64_t i = 0; i < parts.count; i++) {
        jinja_put(context, &out, i ? separator : JINJA_TEXT(""));
        jinja_put(context, &out, jinja_need_text(context, "join", parts.items[i]));
    }
    return jinja_string(jinja_text_of(out));
}

/* The methods of a string that take one argument. */
#define SEARCHES "startswith endswith removeprefix removesuffix find rfind count join"
enum { STARTS_WITH, ENDS_WITH, REMOVE_PREFIX, REMOVE_SUFFIX, FIND, FIND_LAST, COUNT, JOIN };

static jinja_value search_string(jinja_context *context, jinja_value string, int which, jinja_value part) {
    const jinja_text text = string.text;
    if (which <= ENDS_WITH)
        return jinja_bool(has_affix(context, text, part, which == ENDS_WITH));
    if (which == JOIN)
        return join_strings(context, text, part);
    const int64_t bytes = jinja_need_text(context, "this method", part).bytes;
    if (which <= REMOVE_SUFFIX) {
        const int64_t cut = has_affix(context, text, part, which == REMOVE_SUFFIX) ? bytes : 0;
        return jinja_string(which == REMOVE_PREFIX ? jinja_part(text, cut, text.bytes)
                                                   : jinja_part(text, 0, text.bytes - cut));
    }
    if (which == COUNT)
        return jinja_int(jinja_split(context, text, part, -1).count - 1);
    const jinja_value halves =
        which == FIND ? jinja_split(context, text, part, 1) : split_from_right(context, string, part, 1);
    return jinja_int(halves.count == 1 ? -1 : jinja_length(context, halves.items[0]));
}

/* Absent if there is no such method. */
static jinja_value call_on_string(jinja_context *context, jinja_value string, jinja_text name,
                                  jinja_arguments arguments) {
    jinja_value given[3];
    const int sides = 1 + jinja_among(name, "lstrip rstrip strip"),
              new_case = jinja_among(name, "upper lower capitalize title"),
              search = jinja_among(name, SEARCHES);
    if (sides > 0) {
        jinja_bind(context, arguments, "chars", given);
        string.text =
            jinja_strip(context, string.text, sides,
                        jinja_is_given(*given) ? jinja_need_text(context, "strip", *given) : (jinja_text){0});
        return string;
    }
    if (new_case >= 0) {
        string.text = jinja_change_case(context, string.text, (jinja_case)new_case);
        return string;
    }
    if (string.is_markup && search != STARTS_WITH && search != ENDS_WITH)
        jinja_refuse(context, "this method", string);
    if (search >= 0) {
        jinja_bind(context, arguments, "text", given);
        return search_string(context, string, search, *given);
    }
    if (jinja_is(name, "split") || jinja_is(name, "rsplit")) {
        jinja_bind(context, arguments, "sep maxsplit", given);
        const int64_t most = optional_int(context, "split", given[1]);
        return *name.at == 's' ? jinja_split(context, string.text, *given, most)
                               : split_from_right(context, string, *given, most);
    }
    if (jinja_is(name, "replace")) {
        jinja_bind(context, arguments, "old new count", given);
        return jinja_string(jinja_replace(context, string.text, jinja_need_text(context, "replace", given[0]),
                                          jinja_need_text(context, "replace", given[1]),
                                          optional_int(context, "replace", given[2])));
    }
    if (jinja_is(name, "splitlines")) {
        jinja_bind(context, arguments, "", given);
        return jinja_split_lines(context, string.text);
    }
    return jinja_is(name, "format") ? format_braces(context, string.text, arguments) : (jinja_value){0};
}

static jinja_value call_on_dict(jinja_context *context, jinja_value dict, jinja_text name,
                                jinja_arguments arguments) {
    if (jinja_is(name, "get")) {
        jinja_value given[2];
        jinja_bind(context, arguments, "key default", given);
        const jinja_value *found = jinja_find(context, dict, given[0]);
        return found ? *found : given[1].kind == JINJA_ABSENT ? JINJA_NONE_VALUE : given[1];
    }
    const int column = jinja_among(name, "keys values items");
    if (column < 0)
        return (jinja_value){0};
    jinja_value view = {.kind = JINJA_VIEW};
    for (const jinja_value *pair = dict.items; view.count < dict.count; pair += 2)
        jinja_append(context, &view, column == 2 ? jinja_sequence(JINJA_TUPLE, pair, 2) : pair[column]);
    return view;
}

static jinja_value search_list(jinja_context *context, jinja_value list, bool counts,
                               jinja_arguments arguments) {
    jinja_value wanted;
    int64_t count = 0;
    jinja_bind(context, arguments, "value", &wanted);
    for (int64_t i = 0; i < list.count; i++) {
        count += jinja_equal(context, list.items[i], wanted);
        if (count > 0 && !counts)
            return jinja_int(i);
    }
    if (!counts)
        jinja_fail(context, "index does not find its value in the list");
    return jinja_int(count);
}

jinja_value jinja_call(jinja_context *context, jinja_value callee, jinja_arguments arguments) {
    if (callee.kind == JINJA_FUNCTION)
        return call_function(context, callee.text, arguments);
    if (callee.kind != JINJA_METHOD)
        jinja_refuse(context, "a call", callee);
    const jinja_value owner = callee.object->content;
    const jinja_text name = callee.object->name;
    jinja_value result = {0};
    if (jinja_is(name, "copy"))
        result = owner;
    else if (owner.kind == JINJA_STRING)
        result = call_on_string(context, owner, name, arguments);
    else if (owner.kind == JINJA_DICT)
        result = call_on_dict(context, owner, name, arguments);
    else if (owner.kind != JINJA_LOOP)
        result = search_list(context, owner, jinja_is(name, "count"), arguments);
    else if (jinja_is(name, "cycle") && arguments.listed.count > 0)
        result = arguments.listed.items[owner.object->index % arguments.listed.count];
    if (result.kind == JINJA_ABSENT)
        jinja_fail(context, "the method %.*s is not supported", JINJA_SHOWN(name));
    return result;
}
