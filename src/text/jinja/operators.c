/* Python's comparisons and arithmetic. Integers have 64 bits, and what needs more is refused. */
#include "src/text/jinja/internal.h"

#include <math.h>

static double real_of(jinja_context *context, jinja_value number) {
    if (number.kind == JINJA_FLOAT)
        return number.real;
    if (number.integer > 1LL << 53 || number.integer < -(1LL << 53))
        jinja_fail(context, "an integer beyond 2^53 as a float is not supported");
    return (double)number.integer;
}

static bool have_equal_items(jinja_context *context, jinja_value left, jinja_value right) {
    bool equal = left.count == right.count;
    jinja_descend(context);
    for (int64_t i = 0; equal && i < left.count; i++)
        if (left.kind == JINJA_DICT) {
            const jinja_value *other = jinja_find(context, right, left.items[2 * i]);
            equal = other && jinja_equal(context, left.items[2 * i + 1], *other);
        } else {
            equal = jinja_equal(context, left.items[i], right.items[i]);
        }
    context->depth--;
    return equal;
}

bool jinja_equal(jinja_context *context, jinja_value left, jinja_value right) {
    jinja_charge(context, 1);
    if (jinja_is_number(left) && jinja_is_number(right))
        return jinja_order(context, left, right) == 0;
    if (left.kind != right.kind || left.kind <= JINJA_NONE)
        return left.kind == right.kind;
    if (left.kind == JINJA_STRING) {
        jinja_charge(context, left.text.bytes == right.text.bytes ? left.text.bytes / 16 : 0);
        return jinja_same(left.text, right.text);
    }
    if (left.kind == JINJA_VIEW || left.kind >= JINJA_FUNCTION)
        jinja_refuse(context, "==", left);
    return left.kind <= JINJA_DICT ? have_equal_items(context, left, right) : left.object == right.object;
}

static int order_of(int64_t left, int64_t right) {
    return (left > right) - (left < right);
}

int jinja_order(jinja_context *context, jinja_value left, jinja_value right) {
    jinja_charge(context, 1);
    if (jinja_is_whole(left) && jinja_is_whole(right))
        return order_of(left.integer, right.integer);
    if (jinja_is_number(left) && jinja_is_number(right)) {
        const double one = real_of(context, left), other = real_of(context, right);
        return (one > other) - (one < other);
    }
    if (left.kind != right.kind || left.kind < JINJA_STRING || left.kind > JINJA_TUPLE)
        jinja_refuse(context, "this comparison", left.kind <= JINJA_NONE ? left : right);
    if (left.kind == JINJA_STRING) {
        const int64_t shared = mpd_min(left.text.bytes, right.text.bytes);
        jinja_charge(context, shared / 16);
        const int order = memcmp(left.text.at, right.text.at, (size_t)shared);
        return order ? order : order_of(left.text.bytes, right.text.bytes);
    }
    for (int64_t i = 0; i < mpd_min(left.count, right.count); i++)
        if (!jinja_equal(context, left.items[i], right.items[i])) {
            jinja_descend(context);
            const int order = jinja_order(context, left.items[i], right.items[i]);
            context->depth--;
            return order;
        }
    return order_of(left.count, right.count);
}

/* A merge sort of indices, since qsort is not stable and cannot be left by a jump. */
jinja_value jinja_sort(jinja_context *context, jinja_value list, jinja_value keys, bool descends) {
    const int64_t count = list.count;
    int64_t *from = jinja_allocate(context, 2 * count, sizeof *from), *to = from + count;
    for (int64_t i = 0; i < count; i++)
        from[i] = i;
    for (int64_t width = 1; width < count; width *= 2) {
        for (int64_t begin = 0; begin < count; begin += 2 * width) {
            const int64_t middle = mpd_min(begin + width, count), end = mpd_min(middle + width, count);
            for (int64_t i = begin, left = begin, right = middle; i < end; i++) {
                const bool takes_left =
                    right == end ||
                    (left < middle && jinja_order(context, keys.items[from[descends ? right : left]],
                                                  keys.items[from[descends ? left : right]]) <= 0);
                to[i] = from[takes_left ? left++ : right++];
            }
        }
        memcpy(from, to, (size_t)count * sizeof *from);
    }
    jinja_value sorted = {.kind = JINJA_LIST};
    for (int64_t i = 0; i < count; i++)
        jinja_append(context, &sorted, list.items[from[i]]);
    return sorted;
}

bool jinja_contains(jinja_context *context, jinja_value whole, jinja_value part) {
    if (whole.kind == JINJA_STRING)
        return jinja_search(context, whole.text, jinja_need_text(context, "\"in\" a string", part), 0) >= 0;
    if (whole.kind == JINJA_DICT)
        return jinja_find(context, whole, part) != NULL;
    const jinja_value list = jinja_list(context, whole);
    int64_t index = 0;
    while (index < list.count && !jinja_equal(context, list.items[index], part))
        index++;
    if (whole.kind == JINJA_GENERATOR)
        whole.object->is_begun = index < list.count;
    return index < list.count;
}

#define ARITHMETIC "+ - * / // % **"
enum { ADD, SUBTRACT, MULTIPLY, DIVIDE, FLOOR_DIVIDE, MODULO, POWER };

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    bool overflows = false;
    for (*result = 1; exponent > 0 && !overflows; exponent /= 2)
        overflows = (exponent % 2 && __builtin_mul_overflow(*result, base, result)) ||
                    (exponent > 1 && __builtin_mul_overflow(base, base, &base));
    return overflows;
}

/* Division rounds down, and a remainder has the sign of the divisor. */
static int64_t calculate_whole(jinja_context *context, int operation, int64_t left, int64_t right) {
    int64_t result = 0;
    const bool overflows = operation == ADD        ? __builtin_add_overflow(left, right, &result)
                           : operation == SUBTRACT ? __builtin_sub_overflow(left, right, &result)
                           : operation == MULTIPLY ? __builtin_mul_overflow(left, right, &result)
                           : operation == POWER    ? power_overflows(left, right, &result)
                                                   : left == INT64_MIN;
    if (overflows)
        jinja_fail(context, "integers beyond 64 bits are not supported");
    if (operation != FLOOR_DIVIDE && operation != MODULO)
        return result;
    const bool was_rounded_up = left % right != 0 && (left < 0) != (right < 0);
    return operation == MODULO ? left % right + (was_rounded_up ? right : 0) : left / right - was_rounded_up;
}

static double calculate_real(int operation, double left, double right) {
    const double rest = fmod(left, right);
    const double remainder = rest == 0 ? copysign(0, right) : (rest < 0) != (right < 0) ? rest + right : rest;
    switch (operation) {
    case ADD:
        return left + right;
    case SUBTRACT:
        return left - right;
    case MULTIPLY:
        return left * right;
    case DIVIDE:
        return left / right;
    case FLOOR_DIVIDE:
        return copysign(round((left - remainder) / right), left / right);
    case MODULO:
        return remainder;
    default:
        return pow(left, right);
    }
}

static jinja_value calculate(jinja_context *context, int operation, jinja_value left, jinja_value right) {
    if (operation >= DIVIDE && operation <= MODULO && !jinja_truth(right))
        jinja_fail(context, "it divides by zero");
    if (jinja_is_whole(left) && jinja_is_whole(right) && operation != DIVIDE &&
        (operation != POWER || right.integer >= 0))
        return jinja_int(calculate_whole(context, operation, left.integer, right.integer));
    const double result = calculate_real(operation, real_of(context, left), real_of(context, right));
    if (!isfinite(result))
        jinja_fail(context, "numbers that are not finite are not supported");
    return jinja_float(result);
}

static jinja_value join_texts(jinja_context *context, jinja_text left, jinja_text right) {
    const int64_t bytes = mpd_min(left.bytes + right.bytes, MPD_JINJA_TEXT_BYTES);
    jinja_buffer joined = {jinja_allocate(context, bytes, 1), 0, bytes};
    jinja_put(context, &joined, left);
    jinja_put(context, &joined, right);
    return jinja_string(jinja_text_of(joined));
}

static jinja_value concatenate(jinja_context *context, jinja_value left, jinja_value right) {
    if (left.kind == JINJA_STRING && !left.is_markup && !right.is_markup)
        return join_texts(context, left.text, right.text);
    if (left.kind == JINJA_STRING) {
        jinja_value joined =
            join_texts(context, jinja_escape(context, left).text, jinja_escape(context, right).text);
        joined.is_markup = true;
        return joined;
    }
    jinja_value *items = jinja_allocate(context, left.count + right.count, sizeof *items);
    for (int64_t i = 0; i < left.count + right.count; i++)
        items[i] = i < left.count ? left.items[i] : right.items[i - left.count];
    return jinja_sequence(left.kind, items, left.count + right.count);
}

static jinja_value repeat(jinja_context *context, jinja_value once, int64_t times) {
    jinja_value list = {.kind = once.kind};
    jinja_buffer text = {0};
    for (int64_t i = 0; i < times && jinja_truth(once); i++)
        if (once.kind == JINJA_STRING)
            jinja_put(context, &text, once.text);
        else
            for (int64_t j = 0; j < once.count; j++)
                jinja_append(context, &list, once.items[j]);
    once.text = jinja_text_of(text);
    return once.kind == JINJA_STRING ? once : list;
}

static bool is_sequence(jinja_value value) {
    return value.kind >= JINJA_STRING && value.kind <= JINJA_TUPLE;
}

jinja_value jinja_operate(jinja_context *context, jinja_text symbol, jinja_value left, jinja_value right) {
    if (jinja_is(symbol, "==") || jinja_is(symbol, "!="))
        return jinja_bool(jinja_equal(context, left, right) == (*symbol.at == '='));
    if (jinja_is(symbol, "in") || jinja_is(symbol, "not in"))
        return jinja_bool(jinja_contains(context, right, left) == (*symbol.at == 'i'));
    if (*symbol.at == '<' || *symbol.at == '>') {
        const int order = jinja_order(context, left, right);
        return jinja_bool(order == 0 ? symbol.bytes == 2 : (order < 0) == (*symbol.at == '<'));
    }
    if (*symbol.at == '~')
        return join_texts(context, jinja_str(context, left), jinja_str(context, right));
    const int operation = jinja_among(symbol, ARITHMETIC);
    if (jinja_is_number(left) && jinja_is_number(right))
        return calculate(context, operation, left, right);
    if (operation == ADD && is_sequence(left) && left.kind == right.kind)
        return concatenate(context, left, right);
    if (operation == MULTIPLY && is_sequence(left) && jinja_is_whole(right))
        return repeat(context, left, right.integer);
    if (operation == MULTIPLY && is_sequence(right) && jinja_is_whole(left))
        return repeat(context, right, left.integer);
    if (operation == MODULO && left.kind == JINJA_STRING && !left.is_markup)
        return jinja_percent(context, left.text, right);
    char what[16];
    snprintf(what, sizeof what, "this %.*s", (int)symbol.bytes, symbol.at);
    jinja_refuse(context, what, left.kind <= JINJA_NONE || right.kind == JINJA_STRING ? left : right);
}
