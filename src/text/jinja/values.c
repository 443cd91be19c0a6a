/* Values, and what is inside them. */
#include "src/text/jinja/internal.h"

/* Jansson's iteration does not take const, though it changes nothing. */
static jinja_value from_object(jinja_context *context, json_t *object, const json_t *watched) {
    jinja_value *items = jinja_allocate(context, 2 * (int64_t)json_object_size(object), sizeof *items);
    int64_t count = 0;
    const char *key;
    const json_t *member;
    json_object_foreach(object, key, member) {
        items[2 * count] = jinja_string((jinja_text){key, (int64_t)strlen(key)});
        items[2 * count++ + 1] = jinja_from_json(context, member, watched);
    }
    return jinja_sequence(JINJA_DICT, items, count);
}

static jinja_value from_array(jinja_context *context, const json_t *array, const json_t *watched) {
    const int64_t count = (int64_t)json_array_size(array);
    jinja_value *items = jinja_allocate(context, count, sizeof *items);
    for (int64_t i = 0; i < count; i++) {
        items[i] = jinja_from_json(context, json_array_get(array, (size_t)i), watched);
        if (array == watched && items[i].kind == JINJA_DICT)
            items[i].watched = (int32_t)i + 1;
    }
    return jinja_sequence(JINJA_LIST, items, count);
}

jinja_value jinja_from_json(jinja_context *context, const json_t *json, const json_t *watched) {
    if (json_is_string(json))
        return jinja_string((jinja_text){json_string_value(json), (int64_t)json_string_length(json)});
    if (json_is_number(json))
        return json_is_real(json) ? jinja_float(json_real_value(json)) : jinja_int(json_integer_value(json));
    if (!json_is_array(json) && !json_is_object(json))
        return json_is_boolean(json) ? jinja_bool(json_is_true(json)) : JINJA_NONE_VALUE;
    jinja_descend(context);
    const jinja_value value = json_is_array(json) ? from_array(context, json, watched)
                                                  : from_object(context, (json_t *)json, watched);
    context->depth--;
    return value;
}

jinja_value jinja_new_object(jinja_context *context, jinja_kind kind, jinja_object object) {
    const jinja_value value = {.kind = kind, .object = jinja_allocate(context, 1, sizeof object)};
    *value.object = object;
    return value;
}

void jinja_append(jinja_context *context, jinja_value *list, jinja_value item) {
    jinja_value *items = jinja_grow(context, (void *)list->items, list->count, sizeof item);
    items[list->count++] = item;
    list->items = items;
}

const jinja_value *jinja_find(jinja_context *context, jinja_value dict, jinja_value key) {
    if (key.kind == JINJA_LIST || key.kind == JINJA_DICT)
        jinja_refuse(context, "a dict's key", key);
    for (int64_t i = 0; i < dict.count; i++)
        if (jinja_equal(context, dict.items[2 * i], key))
            return &dict.items[2 * i + 1];
    return NULL;
}

void jinja_store(jinja_context *context, jinja_value *dict, jinja_value key, jinja_value value) {
    jinja_value *place = (jinja_value *)jinja_find(context, *dict, key);
    if (!place) {
        jinja_value *items = jinja_grow(context, (void *)dict->items, dict->count, 2 * sizeof key);
        items[2 * dict->count] = key;
        place = &items[2 * dict->count++ + 1];
        dict->items = items;
    }
    *place = value;
}

jinja_value jinja_pairs(jinja_context *context, jinja_value dict) {
    jinja_value *pairs = jinja_allocate(context, dict.count, sizeof *pairs);
    for (int64_t i = 0; i < dict.count; i++)
        pairs[i] = jinja_sequence(JINJA_TUPLE, dict.items + 2 * i, 2);
    return jinja_sequence(JINJA_LIST, pairs, dict.count);
}

void jinja_refuse(jinja_context *context, const char *what, jinja_value value) {
    static const char *const nouns[] = {
        [JINJA_NONE] = "none",      [JINJA_BOOL] = "a boolean",        [JINJA_INT] = "an integer",
        [JINJA_FLOAT] = "a float",  [JINJA_STRING] = "a string",       [JINJA_LIST] = "a list",
        [JINJA_TUPLE] = "a tuple",  [JINJA_RANGE] = "a range",         [JINJA_VIEW] = "a dict's view",
        [JINJA_DICT] = "a dict",    [JINJA_GENERATOR] = "a generator", [JINJA_NAMESPACE] = "a namespace",
        [JINJA_LOOP] = "a loop",    [JINJA_MACRO] = "a macro",         [JINJA_FUNCTION] = "a function",
        [JINJA_METHOD] = "a method"};
    if (value.kind == JINJA_ABSENT)
        jinja_fail(context, "%s lacks an argument", what);
    if (value.kind == JINJA_UNDEFINED)
        jinja_fail(context, "\"%.*s\" is undefined", JINJA_SHOWN(value.text));
    jinja_fail(context, "%s does not take %s", what,
               value.kind == JINJA_STRING && value.is_markup ? "a string that is marked safe"
                                                             : nouns[value.kind]);
}

int64_t jinja_need_int(jinja_context *context, const char *what, jinja_value value) {
    if (!jinja_is_whole(value))
        jinja_refuse(context, what, value);
    return value.integer;
}

jinja_text jinja_need_text(jinja_context *context, const char *what, jinja_value value) {
    if (value.kind != JINJA_STRING)
        jinja_refuse(context, what, value);
    return value.text;
}

static bool has_items(jinja_value value) {
    return value.kind >= JINJA_LIST && value.kind <= JINJA_DICT;
}

bool jinja_truth(jinja_value value) {
    if (jinja_is_number(value))
        return value.kind == JINJA_FLOAT ? value.real != 0 : value.integer != 0;
    if (value.kind == JINJA_STRING)
        return value.text.bytes > 0;
    return has_items(value) ? value.count > 0 : value.kind > JINJA_NONE;
}

int64_t jinja_length(jinja_context *context, jinja_value value) {
    if (value.kind == JINJA_STRING)
        return jinja_count_points(context, value.text);
    if (!has_items(value) && value.kind != JINJA_UNDEFINED)
        jinja_refuse(context, "length", value);
    return has_items(value) ? value.count : 0;
}

jinja_value jinja_list(jinja_context *context, jinja_value iterable) {
    jinja_value list = {.kind = JINJA_LIST};
    if (iterable.kind == JINJA_STRING) {
        for (int64_t begin = 0, end = 0; begin < iterable.text.bytes; begin = end) {
            jinja_next_point(iterable.text, &end);
            jinja_append(context, &list, jinja_string(jinja_part(iterable.text, begin, end)));
        }
    } else if (iterable.kind == JINJA_DICT) {
        for (int64_t i = 0; i < iterable.count; i++)
            jinja_append(context, &list, iterable.items[2 * i]);
    } else if (iterable.kind == JINJA_GENERATOR) {
        if (iterable.object->is_begun)
            jinja_fail(context, "going on with a generator that is partly used is not supported");
        list = iterable.object->content;
        iterable.object->content.count = 0;
    } else if (has_items(iterable)) {
        list = jinja_sequence(JINJA_LIST, iterable.items, iterable.count);
    } else if (iterable.kind != JINJA_UNDEFINED) {
        jinja_refuse(context, "iteration", iterable);
    }
    jinja_charge(context, list.count);
    return list;
}

static jinja_value loop_attribute(const jinja_object *loop, jinja_text name) {
    const int64_t at = loop->index, count = loop->content.count;
    const int number = jinja_among(name, "index0 index length revindex revindex0 depth0 depth");
    if (number >= 0)
        return jinja_int((const int64_t[]){at, at + 1, count, count - at, count - at - 1, 0, 1}[number]);
    if (jinja_is(name, "first") || jinja_is(name, "last"))
        return jinja_bool(at == (*name.at == 'f' ? 0 : count - 1));
    if (jinja_is(name, "previtem") && at > 0)
        return loop->content.items[at - 1];
    return jinja_is(name, "nextitem") && at + 1 < count ? loop->content.items[at + 1] : jinja_undefined(name);
}

/* All that Python has, whether or not it can be called here, since a template may ask if it is defined. */
static const char *methods_of(jinja_kind kind) {
    switch (kind) {
    case JINJA_STRING:
        return "strip lstrip rstrip split startswith endswith capitalize casefold center count encode "
               "expandtabs find format format_map index isalnum isalpha isascii isdecimal isdigit "
               "isidentifier islower isnumeric isprintable isspace istitle isupper join ljust lower "
               "maketrans partition removeprefix removesuffix replace rfind rindex rjust rpartition rsplit "
               "splitlines swapcase title translate upper zfill";
    case JINJA_DICT:
        return "get items keys values copy fromkeys";
    case JINJA_LIST:
        return "count index copy";
    case JINJA_TUPLE:
        return "count index";
    case JINJA_LOOP:
        return "cycle changed";
    default:
        return "";
    }
}

/* Python's own attribute, or absent. The sandbox makes those undefined that would change their owner. */
static jinja_value own_attribute(jinja_context *context, jinja_value owner, jinja_text name) {
    jinja_charge(context, owner.kind == JINJA_STRING ? 16 : 1);
    if (jinja_among(name, methods_of(owner.kind)) >= 0)
        return jinja_new_object(context, JINJA_METHOD, (jinja_object){.content = owner, .name = name});
    if (owner.kind == JINJA_DICT && jinja_among(name, "clear pop popitem setdefault update") >= 0)
        return jinja_undefined(name);
    if (owner.kind == JINJA_LOOP)
        return loop_attribute(owner.object, name);
    if (owner.kind == JINJA_NAMESPACE && name.bytes > 0 && *name.at != '_') {
        const jinja_value *found = jinja_find(context, owner.object->content, jinja_string(name));
        return found ? *found : jinja_undefined(name);
    }
    const bool is_of_number =
        jinja_is_number(owner) && jinja_among(name, "real imag numerator denominator") >= 0;
    const bool is_opaque = owner.kind == JINJA_RANGE || owner.kind == JINJA_MACRO;
    if (is_of_number || is_opaque || (name.bytes > 1 && memcmp(name.at, "__", 2) == 0))
        jinja_fail(context, "the attribute %.*s is not supported", JINJA_SHOWN(name));
    return (jinja_value){0};
}

jinja_value jinja_attribute(jinja_context *context, jinja_value owner, jinja_text name) {
    if (owner.kind == JINJA_UNDEFINED)
        jinja_refuse(context, "an attribute", owner);
    const jinja_value own = own_attribute(context, owner, name);
    if (own.kind != JINJA_ABSENT)
        return own;
    const jinja_value *found =
        owner.kind == JINJA_DICT ? jinja_find(context, owner, jinja_string(name)) : NULL;
    return found ? *found : jinja_undefined(name);
}

static bool is_indexed(jinja_value value) {
    return value.kind >= JINJA_STRING && value.kind <= JINJA_RANGE;
}

/* The offset after `points` more characters. */
static int64_t skip_points(jinja_text text, int64_t offset, int64_t points) {
    while (points-- > 0)
        jinja_next_point(text, &offset);
    return offset;
}

static jinja_value substring(jinja_value string, int64_t first, int64_t count) {
    const int64_t begin = skip_points(string.text, 0, first);
    string.text = jinja_part(string.text, begin, skip_points(string.text, begin, count));
    return string;
}

jinja_value jinja_item(jinja_context *context, jinja_value owner, jinja_value key) {
    if (owner.kind == JINJA_UNDEFINED)
        jinja_refuse(context, "an index", owner);
    if (is_indexed(owner) && jinja_is_whole(key)) {
        const int64_t count = jinja_length(context, owner),
                      index = key.integer + (key.integer < 0 ? count : 0);
        if (index >= 0 && index < count)
            return owner.kind == JINJA_STRING ? substring(owner, index, 1) : owner.items[index];
    }
    const bool is_key = owner.kind == JINJA_DICT && key.kind != JINJA_LIST && key.kind != JINJA_DICT;
    const jinja_value *found = is_key ? jinja_find(context, owner, key) : NULL;
    if (found)
        return *found;
    if (key.kind != JINJA_STRING)
        return jinja_undefined(JINJA_TEXT("that element"));
    const jinja_value own = own_attribute(context, owner, key.text);
    return own.kind != JINJA_ABSENT ? own : jinja_undefined(key.text);
}

static int64_t clamp_bound(jinja_context *context, jinja_value bound, int64_t count, bool is_stop,
                           bool is_back) {
    if (bound.kind == JINJA_NONE)
        return (is_stop != is_back ? count : 0) - is_back;
    const int64_t index = jinja_need_int(context, "a slice's bound", bound);
    return mpd_min(mpd_max(index + (index < 0 ? count : 0), -(int64_t)is_back), count - is_back);
}

jinja_value jinja_slice(jinja_context *context, jinja_value owner, const jinja_value bounds[3]) {
    if (!is_indexed(owner))
        jinja_refuse(context, "a slice", owner);
    const int64_t length = jinja_length(context, owner);
    int64_t step = bounds[2].kind == JINJA_NONE ? 1 : jinja_need_int(context, "a slice's step", bounds[2]);
    if (step == 0)
        jinja_fail(context, "a slice's step is 0");
    step = mpd_min(mpd_max(step, -length - 1), length + 1);
    const int64_t start = clamp_bound(context, bounds[0], length, false, step < 0),
                  stop = clamp_bound(context, bounds[1], length, true, step < 0);
    if (step == 1 && owner.kind == JINJA_STRING)
        return substring(owner, start, stop - start);
    if (step == 1 && stop > start)
        return jinja_sequence(owner.kind, owner.items + start, stop - start);
    const jinja_value all = jinja_list(context, owner);
    jinja_value part = {.kind = owner.kind};
    jinja_buffer text = {0};
    for (int64_t i = start; step < 0 ? i > stop : i < stop; i += step)
        if (owner.kind == JINJA_STRING)
            jinja_put(context, &text, all.items[i].text);
        else
            jinja_append(context, &part, all.items[i]);
    owner.text = jinja_text_of(text);
    return owner.kind == JINJA_STRING ? owner : part;
}
