/* The interpreter's parts: source -> lexer.c -> tokens -> parser.c -> tree -> render.c -> text.
 *
 * A parse or a rendering takes its memory from one arena and frees none on the way, so a failure at any depth
 * simply jumps back to where it began. Values never change, except namespaces, loops and generators. They
 * have Python's types, of which JSON has only some; their text stays in the caller's JSON. */
#ifndef MPD_JINJA_INTERNAL_H
#define MPD_JINJA_INTERNAL_H

#include "kernels/scalar.h"
#include "src/text/jinja/jinja.h"

#include <setjmp.h>
#include <string.h>

/* ---- context.c ---- */

typedef struct jinja_block jinja_block;

typedef struct {
    jinja_block *blocks;
    int64_t memory_bytes, steps, most_steps;
    int depth, line;
    struct tm now;
    mpd_status status;
    mpd_error *error;
    jmp_buf escape;
} jinja_context;

/* UTF-8, which may hold zero bytes and need not end in one. */
typedef struct {
    const char *at;
    int64_t bytes;
} jinja_text;

#define JINJA_TEXT(literal) ((jinja_text){literal, sizeof(literal) - 1})
#define JINJA_SHOWN(text) (int)mpd_min((text).bytes, 1000), (text).at /* for %.*s */

typedef struct {
    char *at;
    int64_t bytes, capacity;
} jinja_buffer;

/* Runs `work`, and returns the failure that ended it, if any. */
mpd_status jinja_try(jinja_context *context, void (*work)(void *), void *argument);
_Noreturn void jinja_fail(jinja_context *context, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void jinja_charge(jinja_context *context, int64_t steps);
void jinja_descend(jinja_context *context); /* the caller takes 1 off `depth` on its way back */

void *jinja_allocate(jinja_context *context, int64_t count, size_t bytes); /* not cleared */
/* Makes room for one more element in an array that only this function has grown, from NULL. */
void *jinja_grow(jinja_context *context, void *array, int64_t count, size_t bytes);
void jinja_free(jinja_block *blocks);

void jinja_put(jinja_context *context, jinja_buffer *buffer, jinja_text text);
void jinja_puts(jinja_context *context, jinja_buffer *buffer, const char *text);
void jinja_put_point(jinja_context *context, jinja_buffer *buffer, int32_t point);

static inline jinja_text jinja_text_of(jinja_buffer buffer) {
    return (jinja_text){buffer.at ? buffer.at : "", buffer.bytes};
}

static inline jinja_text jinja_part(jinja_text text, int64_t begin, int64_t end) {
    return (jinja_text){text.at + begin, end - begin};
}

static inline bool jinja_same(jinja_text one, jinja_text other) {
    return one.bytes == other.bytes && memcmp(one.at, other.at, (size_t)one.bytes) == 0;
}

static inline bool jinja_is(jinja_text text, const char *word) {
    return (text.bytes == 0 || *text.at == *word) &&
           jinja_same(text, (jinja_text){word, (int64_t)strlen(word)});
}

/* The word's index among `words`, which have a space between them; or -1. */
int jinja_among(jinja_text word, const char *words);

/* ---- values.c ---- */

typedef enum {
    JINJA_ABSENT, /* an argument that was not given */
    JINJA_UNDEFINED,
    JINJA_NONE,
    JINJA_BOOL,
    JINJA_INT,
    JINJA_FLOAT,
    JINJA_STRING,
    JINJA_LIST,
    JINJA_TUPLE,
    JINJA_RANGE,
    JINJA_VIEW, /* a dict's keys(), values() or items() */
    JINJA_DICT,
    JINJA_GENERATOR, /* what map, select and the like give: true even if empty, and good for one pass */
    JINJA_NAMESPACE,
    JINJA_LOOP,
    JINJA_MACRO,
    JINJA_FUNCTION,
    JINJA_METHOD,
} jinja_kind;

typedef struct jinja_node jinja_node;
typedef struct jinja_scope jinja_scope;
typedef struct jinja_object jinja_object;

typedef struct jinja_value {
    jinja_kind kind;
    union {
        bool is_markup;  /* a string that is marked safe, which escapes the HTML in what is added to it */
        int32_t watched; /* a dict's index among the watched, plus 1; or 0 */
    };
    union {
        int64_t integer; /* a bool too */
        double real;
        jinja_text text; /* a string, or the name of a function or of what is undefined */
        struct {
            const struct jinja_value *items; /* a dict has a key and a value for each of `count` */
            int64_t count;
        };
        jinja_object *object; /* from JINJA_GENERATOR on, but for a function */
    };
} jinja_value;

struct jinja_object {
    jinja_value content; /* the list of a generator or loop, a namespace's dict, a method's owner */
    int64_t index;       /* of a loop's pass */
    bool is_begun;       /* a generator was left part way */
    jinja_text name;     /* of a method */
    const jinja_node *macro;
    jinja_scope *scope; /* in which the macro was defined */
};

#define JINJA_NONE_VALUE ((jinja_value){.kind = JINJA_NONE})

static inline jinja_value jinja_undefined(jinja_text name) {
    return (jinja_value){.kind = JINJA_UNDEFINED, .text = name};
}

static inline jinja_value jinja_bool(bool truth) {
    return (jinja_value){.kind = JINJA_BOOL, .integer = truth};
}

static inline jinja_value jinja_int(int64_t integer) {
    return (jinja_value){.kind = JINJA_INT, .integer = integer};
}

static inline jinja_value jinja_float(double real) {
    return (jinja_value){.kind = JINJA_FLOAT, .real = real};
}

static inline jinja_value jinja_string(jinja_text text) {
    return (jinja_value){.kind = JINJA_STRING, .text = text};
}

static inline jinja_value jinja_sequence(jinja_kind kind, const jinja_value *items, int64_t count) {
    return (jinja_value){.kind = kind, .items = items, .count = count};
}

static inline bool jinja_is_whole(jinja_value value) {
    return value.kind == JINJA_INT || value.kind == JINJA_BOOL;
}

static inline bool jinja_is_number(jinja_value value) {
    return jinja_is_whole(value) || value.kind == JINJA_FLOAT;
}

static inline bool jinja_is_given(jinja_value value) {
    return value.kind != JINJA_ABSENT && value.kind != JINJA_NONE;
}

jinja_value jinja_from_json(jinja_context *context, const json_t *json, const json_t *watched);
jinja_value jinja_new_object(jinja_context *context, jinja_kind kind, jinja_object object);

/* To a list that began empty and has grown only so. */
void jinja_append(jinja_context *context, jinja_value *list, jinja_value item);
/* The same for a dict, where an old key keeps its place. */
void jinja_store(jinja_context *context, jinja_value *dict, jinja_value key, jinja_value value);
const jinja_value *jinja_find(jinja_context *context, jinja_value dict, jinja_value key); /* or NULL */
jinja_value jinja_pairs(jinja_context *context, jinja_value dict);

/* Fails with "WHAT does not take a list", or with the name of what is undefined. */
_Noreturn void jinja_refuse(jinja_context *context, const char *what, jinja_value value);
int64_t jinja_need_int(jinja_context *context, const char *what, jinja_value value);
jinja_text jinja_need_text(jinja_context *context, const char *what, jinja_value value);

bool jinja_truth(jinja_value value);
int64_t jinja_length(jinja_context *context, jinja_value value);
jinja_value jinja_list(jinja_context *context, jinja_value iterable); /* uses a generator up */
jinja_value jinja_attribute(jinja_context *context, jinja_value owner, jinja_text name); /* owner.name */
jinja_value jinja_item(jinja_context *context, jinja_value owner, jinja_value key);      /* owner[key] */
jinja_value jinja_slice(jinja_context *context, jinja_value owner, const jinja_value bounds[3]);

/* ---- operators.c ---- */

bool jinja_equal(jinja_context *context, jinja_value left, jinja_value right);
int jinja_order(jinja_context *context, jinja_value left, jinja_value right); /* as strcmp */
/* The list in the order of `keys`, which has one for each element. Equal ones keep their order. */
jinja_value jinja_sort(jinja_context *context, jinja_value list, jinja_value keys, bool descends);
bool jinja_contains(jinja_context *context, jinja_value whole, jinja_value part);
/* `symbol` is any of Jinja's between two values, but for `and` and `or`. */
jinja_value jinja_operate(jinja_context *context, jinja_text symbol, jinja_value left, jinja_value right);

/* ---- printing.c ---- */

typedef struct {
    bool is_ascii, sorts_keys;
    jinja_text indent; /* with `at` NULL, all is on one line */
    jinja_text comma, colon;
} jinja_json_style;

jinja_text jinja_str(jinja_context *context, jinja_value value); /* as Python's str() */
jinja_text jinja_json(jinja_context *context, jinja_value value, const jinja_json_style *style);
jinja_value jinja_escape(jinja_context *context, jinja_value value);
jinja_value jinja_percent(jinja_context *context, jinja_text format, jinja_value arguments);

/* ---- strings.c ---- */

enum { JINJA_LEFT = 1, JINJA_RIGHT = 2 };
typedef enum { JINJA_UPPER, JINJA_LOWER, JINJA_CAPITALIZE, JINJA_TITLE, JINJA_TITLE_FILTER } jinja_case;

int32_t jinja_next_point(jinja_text text, int64_t *offset); /* moves the offset past it */
int64_t jinja_count_points(jinja_context *context, jinja_text text);
int64_t jinja_search(jinja_context *context, jinja_text text, jinja_text part, int64_t from); /* or -1 */
/* Strips white space if `characters.at` is NULL. */
jinja_text jinja_strip(jinja_context *context, jinja_text text, int sides, jinja_text characters);
jinja_text jinja_change_case(jinja_context *context, jinja_text text, jinja_case wanted);
jinja_text jinja_replace(jinja_context *context, jinja_text text, jinja_text old, jinja_text new,
                         int64_t most);
jinja_value jinja_split(jinja_context *context, jinja_text text, jinja_value separator, int64_t most);
jinja_value jinja_split_lines(jinja_context *context, jinja_text text);

/* ---- calls.c ---- */

typedef struct {
    jinja_value listed, named; /* a list and a dict */
} jinja_arguments;

/* Sorts the arguments into `bound` by the parameters' names, which have a space between them. */
void jinja_bind(jinja_context *context, jinja_arguments arguments, const char *names, jinja_value *bound);
jinja_value jinja_global(jinja_text name); /* a function, or undefined */
jinja_value jinja_call(jinja_context *context, jinja_value callee, jinja_arguments arguments); /* no macro */

/* ---- filters.c, tests.c ---- */

jinja_value jinja_filter(jinja_context *context, jinja_text name, jinja_value value,
                         jinja_arguments arguments);
bool jinja_test(jinja_context *context, jinja_text name, jinja_value value, jinja_arguments arguments);

/* ---- lexer.c ---- */

typedef enum {
    JINJA_TOKEN_END,
    JINJA_TOKEN_DATA,
    JINJA_TOKEN_PRINT, /* {{ */
    JINJA_TOKEN_TAG,   /* {% */
    JINJA_TOKEN_CLOSE, /* }} or %} */
    JINJA_TOKEN_NAME,
    JINJA_TOKEN_SYMBOL,
    JINJA_TOKEN_LITERAL,
} jinja_token_kind;

typedef struct {
    jinja_token_kind kind;
    int line;
    jinja_text text;
    jinja_value value; /* of a literal */
} jinja_token;

/* The last is JINJA_TOKEN_END. None points into `source`. */
const jinja_token *jinja_lex(jinja_context *context, jinja_text source);

/* ---- parser.c ---- */

typedef struct jinja_name {
    jinja_text text;
    int index;
    bool is_seen_at_top;
    bool hides_variable; /* the top level sets it before reading it, so it starts undefined */
    struct jinja_name *next;
} jinja_name;

/* With what each keeps in a, b, c and d. A list is linked by `next`. */
typedef enum {
    JINJA_NODE_CONSTANT,
    JINJA_NODE_NAME,
    JINJA_NODE_LIST,      /* elements */
    JINJA_NODE_TUPLE,     /* elements */
    JINJA_NODE_DICT,      /* keys and values in turn */
    JINJA_NODE_ATTRIBUTE, /* owner; `text` */
    JINJA_NODE_ITEM,      /* owner, key */
    JINJA_NODE_SLICE,     /* owner, start, stop, step */
    JINJA_NODE_CALL,      /* callee, arguments */
    JINJA_NODE_FILTER,    /* value, arguments; `text` */
    JINJA_NODE_TEST,      /* value, arguments; `text` */
    JINJA_NODE_KEYWORD,   /* an argument's value or a parameter's default; `text` or `name` */
    JINJA_NODE_SPREAD,    /* the arguments after * or **, which is `text` */
    JINJA_NODE_NOT,
    JINJA_NODE_SIGN,     /* operand; `text` */
    JINJA_NODE_OPERATOR, /* left, right; `text` */
    JINJA_NODE_COMPARE,  /* left, then operators that have only their right */
    JINJA_NODE_AND,
    JINJA_NODE_OR,
    JINJA_NODE_CHOICE,  /* condition, value, otherwise */
    JINJA_NODE_CAPTURE, /* statements, whose output is its value */

    JINJA_NODE_PRINT,      /* value */
    JINJA_NODE_IF,         /* condition, body, otherwise */
    JINJA_NODE_FOR,        /* target, iterable with the condition as its `next`, body, otherwise */
    JINJA_NODE_SET,        /* target, value */
    JINJA_NODE_MACRO,      /* parameters, body; `name` */
    JINJA_NODE_GENERATION, /* body */
    JINJA_NODE_BREAK,
    JINJA_NODE_CONTINUE,
} jinja_node_kind;

struct jinja_node {
    jinja_node_kind kind;
    int line;
    jinja_node *a, *b, *c, *d, *next;
    jinja_name *name;
    jinja_text text;
    jinja_value value;
};

enum { JINJA_NAME_CHAINS = 256 };

struct mpd_jinja {
    jinja_block *blocks;
    jinja_node *body;
    jinja_name *names[JINJA_NAME_CHAINS], *loop;
    int name_count;
};

#endif
