/* What follows "is". */
#include "src/text/jinja/internal.h"

#define KIND(name) (1U << JINJA_##name)
#define INDEXED (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT))

static const struct {
    const char *name;
    unsigned kinds;
} kind_tests[] = {
    {"defined", ~KIND(UNDEFINED)},
    {"undefined", KIND(UNDEFINED)},
    {"none", KIND(NONE)},
    {"string", KIND(STRING)},
    {"mapping", KIND(DICT)},
    {"boolean", KIND(BOOL)},
    {"integer", KIND(INT)},
    {"float", KIND(FLOAT)},
    {"number", KIND(BOOL) | KIND(INT) | KIND(FLOAT)},
    {"sequence", INDEXED},
    {"iterable", INDEXED | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP)},
    {"callable", KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION) | KIND(METHOD)},
};

static const char *const comparisons[][2] = {
    {"==", "== eq equalto"}, {"!=", "!= ne"}, {"<", "< lt lessthan"}, {">", "> gt greaterthan"},
    {"<=", "<= le"},         {">=", ">= ge"}, {"in", "in"},
};

static bool has_remainder(jinja_context *context, jinja_value value, jinja_value divisor, int64_t remainder) {
    return jinja_equal(context, jinja_operate(context, JINJA_TEXT("%"), value, divisor),
                       jinja_int(remainder));
}

/* Only none, true and false have an identity that does not depend on how Python keeps its objects. */
static bool is_same_object(jinja_context *context, jinja_value value, jinja_value other) {
    if (value.kind == other.kind && value.kind != JINJA_NONE && value.kind != JINJA_BOOL)
        jinja_refuse(context, "sameas", value);
    return value.kind == other.kind && jinja_truth(value) == jinja_truth(other);
}

bool jinja_test(jinja_context *context, jinja_text name, jinja_value value, jinja_arguments arguments) {
    jinja_value other;
    jinja_bind(context, arguments, "other", &other);
    if (other.kind == JINJA_ABSENT) {
        for (int i = 0; i < MPD_COUNT_OF(kind_tests); i++)
            if (jinja_is(name, kind_tests[i].name))
                return kind_tests[i].kinds >> value.kind & 1;
        if (jinja_is(name, "true") || jinja_is(name, "false"))
            return is_same_object(context, value, jinja_bool(*name.at == 't'));
        if (jinja_is(name, "odd") || jinja_is(name, "even"))
            return has_remainder(context, value, jinja_int(2), *name.at == 'o');
    } else {
        for (int i = 0; i < MPD_COUNT_OF(comparisons); i++) {
            const jinja_text symbol = {comparisons[i][0], (int64_t)strlen(comparisons[i][0])};
            if (jinja_among(name, comparisons[i][1]) >= 0)
                return jinja_truth(jinja_operate(context, symbol, value, other));
        }
        if (jinja_is(name, "divisibleby"))
            return has_remainder(context, value, other, 0);
        if (jinja_is(name, "sameas"))
            return is_same_object(context, value, other);
    }
    jinja_fail(context, "the test %.*s is not supported%s", JINJA_SHOWN(name),
               other.kind == JINJA_ABSENT ? "" : " with an argument");
}
