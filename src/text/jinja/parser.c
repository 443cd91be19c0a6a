/* Tokens to a tree, by recursive descent with Jinja's precedence. */
#include "src/text/jinja/internal.h"

#include <stdlib.h>
#include <xxhash.h>

typedef struct {
    int scopes, branches; /* how many of each enclose this place */
    bool is_in_loop, is_in_macro;
} surroundings;

typedef struct {
    jinja_context context;
    jinja_text source;
    mpd_jinja *made;
    const jinja_token *token;
    surroundings around;
} parser;

static jinja_node *parse_expression(parser *in);
static jinja_node *parse_statements(parser *in, const char *ends);

/* ---- Tokens and names ---- */

static const jinja_token *take(parser *in) {
    in->context.line = in->token->line;
    return in->token->kind == JINJA_TOKEN_END ? in->token : in->token++;
}

static bool is_at(const jinja_token *token, const char *words) {
    return (token->kind == JINJA_TOKEN_NAME || token->kind == JINJA_TOKEN_SYMBOL) &&
           jinja_among(token->text, words) >= 0;
}

static bool skip(parser *in, const char *word) {
    return is_at(in->token, word) && take(in);
}

static _Noreturn void refuse_token(parser *in, const char *wanted) {
    const jinja_token *token = take(in);
    if (token->kind == JINJA_TOKEN_END || token->kind == JINJA_TOKEN_CLOSE)
        jinja_fail(&in->context, "expected %s before the end of the %s", wanted,
                   token->kind == JINJA_TOKEN_END ? "template" : "tag");
    jinja_fail(&in->context, "expected %s, not \"%.*s\"", wanted, JINJA_SHOWN(token->text));
}

static void expect(parser *in, const char *word) {
    if (!skip(in, word))
        refuse_token(in, word);
}

static jinja_text expect_name(parser *in) {
    if (in->token->kind != JINJA_TOKEN_NAME)
        refuse_token(in, "a name");
    return take(in)->text;
}

static void close_tag(parser *in) {
    if (in->token->kind != JINJA_TOKEN_CLOSE)
        refuse_token(in, "the end of the tag");
    take(in);
}

static size_t chain_of(jinja_text text) {
    return XXH3_64bits(text.at, (size_t)text.bytes) % JINJA_NAME_CHAINS;
}

static jinja_name *find_name(const mpd_jinja *template, jinja_text text) {
    jinja_name *name = template->names[chain_of(text)];
    while (name && !jinja_same(name->text, text))
        name = name->next;
    return name;
}

static jinja_name *intern(parser *in, jinja_text text) {
    jinja_name *name = find_name(in->made, text), **chain = &in->made->names[chain_of(text)];
    if (name)
        return name;
    name = jinja_allocate(&in->context, 1, sizeof *name);
    *name = (jinja_name){.text = text, .index = in->made->name_count++, .next = *chain};
    return *chain = name;
}

static void note_set(const parser *in, jinja_name *name) {
    name->hides_variable |= in->around.scopes + in->around.branches == 0 && !name->is_seen_at_top;
    name->is_seen_at_top |= in->around.scopes == 0;
}

static jinja_node *make(parser *in, jinja_node_kind kind, jinja_node *a) {
    jinja_node *node = jinja_allocate(&in->context, 1, sizeof *node);
    *node = (jinja_node){.kind = kind, .line = in->context.line, .a = a};
    return node;
}

static jinja_node *make_constant(parser *in, jinja_value value) {
    jinja_node *node = make(in, JINJA_NODE_CONSTANT, NULL);
    node->value = value;
    return node;
}

static jinja_node **add_to(jinja_node **tail, jinja_node *node) {
    *tail = node;
    return &node->next;
}

/* ---- Expressions ---- */

/* Whether another element comes before `closing`. A comma may follow the last. */
static bool has_element(parser *in, const jinja_node *first, const char *closing) {
    if (first && !is_at(in->token, closing))
        expect(in, ",");
    return !skip(in, closing);
}

/* One element, or with commas a tuple of them. */
static jinja_node *parse_tuple(parser *in, jinja_node *(*parse_element)(parser *)) {
    jinja_node *first = parse_element(in), **tail = &first->next;
    if (!is_at(in->token, ","))
        return first;
    while (skip(in, ",") && in->token->kind != JINJA_TOKEN_CLOSE && !is_at(in->token, ")"))
        tail = add_to(tail, parse_element(in));
    return make(in, JINJA_NODE_TUPLE, first);
}

static jinja_node *parse_collection(parser *in, jinja_node_kind kind, const char *closing) {
    jinja_node *node = make(in, kind, NULL), **tail = &node->a;
    while (has_element(in, node->a, closing)) {
        tail = add_to(tail, parse_expression(in));
        if (kind == JINJA_NODE_DICT) {
            expect(in, ":");
            tail = add_to(tail, parse_expression(in));
        }
    }
    return node;
}

static jinja_node *parse_name(parser *in) {
    const jinja_text text = take(in)->text;
    const int constant = jinja_among(text, "false False true True none None");
    if (constant >= 0)
        return make_constant(in, constant < 4 ? jinja_bool(constant >= 2) : JINJA_NONE_VALUE);
    if (jinja_is(text, "self") ||
        (in->around.is_in_macro && jinja_among(text, "varargs kwargs caller") >= 0 &&
         !find_name(in->made, text)))
        jinja_fail(&in->context, "%.*s is not supported", JINJA_SHOWN(text));
    jinja_node *node = make(in, JINJA_NODE_NAME, NULL);
    node->name = intern(in, text);
    node->name->is_seen_at_top |= in->around.scopes == 0;
    return node;
}

static jinja_node *parse_primary(parser *in) {
    if (in->token->kind == JINJA_TOKEN_NAME)
        return parse_name(in);
    if (in->token->kind == JINJA_TOKEN_LITERAL) {
        jinja_value value = take(in)->value;
        while (value.kind == JINJA_STRING && in->token->value.kind == JINJA_STRING)
            value = jinja_operate(&in->context, JINJA_TEXT("+"), value, take(in)->value);
        return make_constant(in, value);
    }
    if (skip(in, "["))
        return parse_collection(in, JINJA_NODE_LIST, "]");
    if (skip(in, "{"))
        return parse_collection(in, JINJA_NODE_DICT, "}");
    if (!skip(in, "("))
        refuse_token(in, "a value");
    jinja_node *node =
        is_at(in->token, ")") ? make(in, JINJA_NODE_TUPLE, NULL) : parse_tuple(in, parse_expression);
    expect(in, ")");
    return node;
}

static jinja_node *parse_argument(parser *in) {
    const bool is_keyword = in->token->kind == JINJA_TOKEN_NAME && is_at(in->token + 1, "=");
    if (!is_keyword && !is_at(in->token, "* **"))
        return parse_expression(in);
    jinja_node *node = make(in, is_keyword ? JINJA_NODE_KEYWORD : JINJA_NODE_SPREAD, NULL);
    node->text = take(in)->text;
    if (is_keyword)
        take(in);
    node->a = parse_expression(in);
    return node;
}

static jinja_node *parse_arguments(parser *in) {
    jinja_node *first = NULL, **tail = &first;
    if (!skip(in, "("))
        return NULL;
    while (has_element(in, first, ")"))
        tail = add_to(tail, parse_argument(in));
    return first;
}

static jinja_node *parse_subscript(parser *in, jinja_node *owner) {
    jinja_node *node = make(in, JINJA_NODE_ITEM, owner);
    node->b = is_at(in->token, ":") ? NULL : parse_expression(in);
    if (skip(in, ":")) {
        node->kind = JINJA_NODE_SLICE;
        node->c = is_at(in->token, ": ]") ? NULL : parse_expression(in);
        node->d = skip(in, ":") && !is_at(in->token, "]") ? parse_expression(in) : NULL;
    }
    expect(in, "]");
    return node;
}

static jinja_node *parse_call(parser *in, jinja_node *callee) {
    jinja_node *node = make(in, JINJA_NODE_CALL, callee);
    node->b = parse_arguments(in);
    return node;
}

static jinja_node *parse_postfix(parser *in, jinja_node *node) {
    while (is_at(in->token, ". [ ("))
        if (skip(in, "[")) {
            node = parse_subscript(in, node);
        } else if (!skip(in, ".")) {
            node = parse_call(in, node);
        } else if (in->token->value.kind == JINJA_INT) {
            node = make(in, JINJA_NODE_ITEM, node);
            node->b = make_constant(in, take(in)->value);
        } else {
            node = make(in, JINJA_NODE_ATTRIBUTE, node);
            node->text = expect_name(in);
        }
    return node;
}

/* As in Jinja, a filter that does not exist matters only if it is reached. */
static jinja_node *parse_filter(parser *in, jinja_node *value) {
    jinja_node *node = make(in, JINJA_NODE_FILTER, value);
    node->text = expect_name(in);
    node->b = parse_arguments(in);
    return node;
}

static jinja_node *parse_test(parser *in, jinja_node *value) {
    const bool is_negated = skip(in, "not");
    jinja_node *node = make(in, JINJA_NODE_TEST, value);
    node->text = expect_name(in);
    if (in->token->kind == JINJA_TOKEN_LITERAL || is_at(in->token, "[ {") ||
        (in->token->kind == JINJA_TOKEN_NAME && !is_at(in->token, "else or and")))
        node->b = parse_postfix(in, parse_primary(in));
    else
        node->b = parse_arguments(in);
    return is_negated ? make(in, JINJA_NODE_NOT, node) : node;
}

static jinja_node *parse_signed(parser *in) {
    jinja_descend(&in->context);
    jinja_node *node = is_at(in->token, "- +") ? make(in, JINJA_NODE_SIGN, NULL) : parse_primary(in);
    if (node->kind == JINJA_NODE_SIGN && !node->a) {
        node->text = take(in)->text;
        node->a = parse_signed(in);
    }
    node = parse_postfix(in, node);
    in->context.depth--;
    return node;
}

static jinja_node *parse_filtered(parser *in) {
    jinja_node *node = parse_signed(in);
    while (is_at(in->token, "| is ("))
        node = skip(in, "|")    ? parse_filter(in, node)
               : skip(in, "is") ? parse_test(in, node)
                                : parse_call(in, node);
    return node;
}

static jinja_node *parse_arithmetic(parser *in, int level) {
    static const char *const levels[] = {"+ -", "~", "* / // %", "**"};
    if (level == MPD_COUNT_OF(levels))
        return parse_filtered(in);
    jinja_node *node = parse_arithmetic(in, level + 1);
    while (is_at(in->token, levels[level])) {
        const jinja_text symbol = take(in)->text;
        node = make(in, JINJA_NODE_OPERATOR, node);
        node->text = symbol;
        node->b = parse_arithmetic(in, level + 1);
    }
    return node;
}

static jinja_node *parse_comparison(parser *in) {
    jinja_node *left = parse_arithmetic(in, 0), *first = NULL, **tail = &first;
    while (is_at(in->token, "== != < <= > >= in") ||
           (is_at(in->token, "not") && is_at(in->token + 1, "in"))) {
        const bool is_negated = skip(in, "not");
        const jinja_text symbol = take(in)->text;
        jinja_node *step = make(in, JINJA_NODE_OPERATOR, NULL);
        step->text = is_negated ? JINJA_TEXT("not in") : symbol;
        step->b = parse_arithmetic(in, 0);
        tail = add_to(tail, step);
    }
    if (!first)
        return left;
    jinja_node *node = make(in, JINJA_NODE_COMPARE, left);
    node->b = first;
    return node;
}

static jinja_node *parse_not(parser *in) {
    jinja_descend(&in->context);
    jinja_node *node = skip(in, "not") ? make(in, JINJA_NODE_NOT, parse_not(in)) : parse_comparison(in);
    in->context.depth--;
    return node;
}

static jinja_node *parse_and(parser *in) {
    jinja_node *node = parse_not(in);
    while (skip(in, "and")) {
        node = make(in, JINJA_NODE_AND, node);
        node->b = parse_not(in);
    }
    return node;
}

static jinja_node *parse_or(parser *in) {
    jinja_node *node = parse_and(in);
    while (skip(in, "or")) {
        node = make(in, JINJA_NODE_OR, node);
        node->b = parse_and(in);
    }
    return node;
}

static jinja_node *parse_expression(parser *in) {
    jinja_descend(&in->context);
    jinja_node *node = parse_or(in);
    while (skip(in, "if")) {
        jinja_node *choice = make(in, JINJA_NODE_CHOICE, parse_or(in));
        choice->b = node;
        choice->c = skip(in, "else") ? parse_expression(in) : NULL;
        node = choice;
    }
    in->context.depth--;
    return node;
}

/* ---- Statements ---- */

/* A name, a namespace's attribute, or a tuple of targets in brackets. */
static jinja_node *parse_target(parser *in) {
    jinja_descend(&in->context);
    jinja_node *node;
    if (skip(in, "(")) {
        node = parse_tuple(in, parse_target);
        expect(in, ")");
    } else {
        node = make(in, JINJA_NODE_NAME, NULL);
        node->name = intern(in, expect_name(in));
    }
    if (node->kind == JINJA_NODE_NAME && skip(in, ".")) {
        node = make(in, JINJA_NODE_ATTRIBUTE, node);
        node->text = expect_name(in);
    }
    in->context.depth--;
    return node;
}

/* The rest of a tag, and the statements up to one of `ends`, which have a scope of their own. */
static jinja_node *parse_scope(parser *in, const char *ends, bool is_loop) {
    const surroundings outside = in->around;
    in->around.scopes++;
    in->around.is_in_loop = is_loop;
    close_tag(in);
    jinja_node *body = parse_statements(in, ends);
    in->around = outside;
    return body;
}

static jinja_node *parse_if(parser *in) {
    jinja_descend(&in->context);
    jinja_node *node = make(in, JINJA_NODE_IF, NULL);
    node->a = parse_tuple(in, parse_or);
    in->around.branches++;
    close_tag(in);
    node->b = parse_statements(in, "endif elif else");
    if (skip(in, "elif")) {
        node->c = parse_if(in);
    } else {
        if (skip(in, "else")) {
            close_tag(in);
            node->c = parse_statements(in, "endif");
        }
        take(in);
    }
    in->around.branches--;
    in->context.depth--;
    return node;
}

static jinja_node *parse_for(parser *in) {
    jinja_node *node = make(in, JINJA_NODE_FOR, NULL);
    node->a = parse_tuple(in, parse_target);
    expect(in, "in");
    node->b = parse_tuple(in, parse_or);
    in->around.scopes++;
    node->b->next = skip(in, "if") ? parse_expression(in) : NULL;
    in->around.scopes--;
    if (is_at(in->token, "recursive"))
        jinja_fail(&in->context, "recursive loops are not supported");
    node->c = parse_scope(in, "endfor else", true);
    if (skip(in, "else"))
        node->d = parse_scope(in, "endfor", in->around.is_in_loop);
    take(in);
    return node;
}

/* A block's output, through the filters that its tag names. */
static jinja_node *parse_capture(parser *in, bool starts_with_filter, const char *end) {
    jinja_node *capture = make(in, JINJA_NODE_CAPTURE, NULL), *node = capture;
    while ((starts_with_filter && node == capture) || skip(in, "|"))
        node = parse_filter(in, node);
    capture->a = parse_scope(in, end, false);
    take(in);
    return node;
}

static jinja_node *parse_set(parser *in) {
    jinja_node *node = make(in, JINJA_NODE_SET, NULL);
    node->a = parse_tuple(in, parse_target);
    node->b = skip(in, "=") ? parse_tuple(in, parse_expression) : parse_capture(in, false, "endset");
    for (jinja_node *target = node->a->kind == JINJA_NODE_TUPLE ? node->a->a : node->a; target;
         target = target->next)
        if (target->name)
            note_set(in, target->name);
    return node;
}

static jinja_node *parse_macro(parser *in) {
    jinja_node *node = make(in, JINJA_NODE_MACRO, NULL), **tail = &node->a;
    node->name = intern(in, expect_name(in));
    note_set(in, node->name);
    const surroundings outside = in->around;
    in->around.scopes++;
    in->around.is_in_macro = true;
    expect(in, "(");
    while (has_element(in, node->a, ")")) {
        jinja_node *parameter = make(in, JINJA_NODE_KEYWORD, NULL);
        parameter->name = intern(in, expect_name(in));
        parameter->a = skip(in, "=") ? parse_expression(in) : NULL;
        tail = add_to(tail, parameter);
    }
    node->b = parse_scope(in, "endmacro", false);
    in->around = outside;
    take(in);
    return node;
}

/* Stops before the closing mark of the statement's last tag. */
static jinja_node *parse_tag(parser *in) {
    const jinja_text word = expect_name(in);
    if (jinja_is(word, "if"))
        return parse_if(in);
    if (jinja_is(word, "for"))
        return parse_for(in);
    if (jinja_is(word, "set"))
        return parse_set(in);
    if (jinja_is(word, "macro"))
        return parse_macro(in);
    if (jinja_is(word, "filter"))
        return make(in, JINJA_NODE_PRINT, parse_capture(in, true, "endfilter"));
    if (jinja_is(word, "generation")) {
        jinja_node *body = parse_scope(in, "endgeneration", false);
        take(in);
        return make(in, JINJA_NODE_GENERATION, body);
    }
    if (in->around.is_in_loop && jinja_among(word, "break continue") >= 0)
        return make(in, *word.at == 'b' ? JINJA_NODE_BREAK : JINJA_NODE_CONTINUE, NULL);
    const bool is_lacking =
        jinja_among(word, "include import from extends block call with autoescape print") >= 0;
    jinja_fail(&in->context, "{%% %.*s %%} is %s", JINJA_SHOWN(word),
               is_lacking ? "not supported" : "not a statement that can stand here");
}

/* Stops at the word of a tag that is among `ends`. Without any, it goes to the end of the template. */
static jinja_node *parse_statements(parser *in, const char *ends) {
    jinja_node *first = NULL, **tail = &first;
    const int line = in->context.line;
    jinja_descend(&in->context);
    for (const jinja_token *token = take(in);; token = take(in)) {
        if (token->kind == JINJA_TOKEN_END && *ends) {
            in->context.line = line;
            jinja_fail(&in->context, "this block has no {%% %.*s %%}", (int)strcspn(ends, " "), ends);
        }
        if (token->kind == JINJA_TOKEN_END || (token->kind == JINJA_TOKEN_TAG && is_at(in->token, ends)))
            break;
        if (token->kind == JINJA_TOKEN_DATA) {
            tail = add_to(tail, make(in, JINJA_NODE_PRINT, make_constant(in, jinja_string(token->text))));
            continue;
        }
        tail = add_to(tail, token->kind == JINJA_TOKEN_TAG
                                ? parse_tag(in)
                                : make(in, JINJA_NODE_PRINT, parse_tuple(in, parse_expression)));
        close_tag(in);
    }
    in->context.depth--;
    return first;
}

static void parse(void *argument) {
    parser *in = argument;
    if (in->source.bytes > MPD_JINJA_SOURCE_BYTES)
        jinja_fail(&in->context, "it is over the limit of %d MiB of source", MPD_JINJA_SOURCE_BYTES >> 20);
    in->made = jinja_allocate(&in->context, 1, sizeof *in->made);
    *in->made = (mpd_jinja){0};
    in->made->loop = intern(in, JINJA_TEXT("loop"));
    in->token = jinja_lex(&in->context, in->source);
    in->made->body = parse_statements(in, "");
    in->made->blocks = in->context.blocks;
}

mpd_status mpd_jinja_parse(const char *source, int64_t bytes, mpd_jinja **template, mpd_error *error) {
    parser in = {.context = {.most_steps = MPD_JINJA_STEPS, .line = 1, .error = error},
                 .source = {source, bytes}};
    const mpd_status status = jinja_try(&in.context, parse, &in);
    if (status != MPD_OK)
        jinja_free(in.context.blocks);
    *template = status == MPD_OK ? in.made : NULL;
    return status;
}

void mpd_jinja_destroy(mpd_jinja *template) {
    if (template)
        jinja_free(template->blocks);
}

bool mpd_jinja_mentions(const mpd_jinja *template, const char *name) {
    return find_name(template, (jinja_text){name, (int64_t)strlen(name)}) != NULL;
}
