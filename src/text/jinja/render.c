/* Walking the tree. */
#include "src/text/jinja/internal.h"

#include <stdlib.h>

typedef struct binding {
    const jinja_name *name;
    jinja_value value;
    struct binding *next;
} binding;

/* Each pass of a loop, each call and each captured block has one. Branches have none. */
struct jinja_scope {
    jinja_scope *outer; /* NULL at the top, whose values are the renderer's `globals` */
    binding *bindings;
};

typedef struct {
    jinja_context context;
    const mpd_jinja *template;
    const mpd_jinja_input *input;
    jinja_value *globals; /* by a name's index; absent until it is first read or set */
    jinja_buffer text, *out;
    mpd_jinja_span *spans;
    int64_t span_count;
    bool is_in_watched;
} renderer;

typedef enum { GOES_ON, BREAKS, CONTINUES } flow;

static jinja_value evaluate(renderer *run, jinja_scope *scope, const jinja_node *node);
static flow execute(renderer *run, jinja_scope *scope, const jinja_node *node);

/* ---- Variables ---- */

static jinja_scope *open_scope(renderer *run, jinja_scope *outer) {
    jinja_scope *scope = jinja_allocate(&run->context, 1, sizeof *scope);
    *scope = (jinja_scope){.outer = outer};
    return scope;
}

static binding *find_binding(renderer *run, const jinja_scope *scope, const jinja_name *name) {
    int64_t passed = 0;
    binding *found = scope->bindings;
    for (; found && found->name != name; passed++)
        found = found->next;
    jinja_charge(&run->context, passed / 8);
    return found;
}

static jinja_value look_up(renderer *run, const jinja_scope *scope, const jinja_name *name) {
    for (; scope->outer; scope = scope->outer) {
        const binding *found = find_binding(run, scope, name);
        if (found)
            return found->value;
    }
    jinja_value *global = &run->globals[name->index];
    if (global->kind != JINJA_ABSENT)
        return *global;
    if (name->hides_variable)
        return jinja_undefined(name->text);
    jinja_buffer key = {0};
    jinja_put(&run->context, &key, name->text);
    jinja_put_point(&run->context, &key, 0);
    const json_t *given = json_object_get(run->input->variables, key.at);
    return *global =
               given ? jinja_from_json(&run->context, given, run->input->watched) : jinja_global(name->text);
}

static void define(renderer *run, jinja_scope *scope, const jinja_name *name, jinja_value value) {
    if (!scope->outer) {
        run->globals[name->index] = value;
        return;
    }
    binding *place = find_binding(run, scope, name);
    if (!place) {
        place = jinja_allocate(&run->context, 1, sizeof *place);
        *place = (binding){.name = name, .next = scope->bindings};
        scope->bindings = place;
    }
    place->value = value;
}

static void assign(renderer *run, jinja_scope *scope, const jinja_node *target, jinja_value value) {
    jinja_context *context = &run->context;
    if (target->kind == JINJA_NODE_NAME) {
        define(run, scope, target->name, value);
    } else if (target->kind == JINJA_NODE_ATTRIBUTE) {
        const jinja_value owner = evaluate(run, scope, target->a);
        if (owner.kind != JINJA_NAMESPACE)
            jinja_refuse(context, "setting an attribute", owner);
        jinja_store(context, &owner.object->content, jinja_string(target->text), value);
    } else {
        const jinja_value parts = jinja_list(context, value);
        int64_t count = 0;
        jinja_descend(context);
        for (target = target->a; target && count < parts.count; target = target->next)
            assign(run, scope, target, parts.items[count++]);
        if (target || count < parts.count)
            jinja_fail(context, "%lld values do not fit the names that take them", (long long)parts.count);
        context->depth--;
    }
}

/* ---- Expressions ---- */

static jinja_value capture(renderer *run, jinja_scope *scope, const jinja_node *body) {
    jinja_buffer text = {0}, *outer = run->out;
    run->out = &text;
    execute(run, scope, body);
    run->out = outer;
    return jinja_string(jinja_text_of(text));
}

static void add_named(jinja_context *context, jinja_arguments *all, jinja_value key, jinja_value value) {
    const jinja_text name = jinja_need_text(context, "the name of an argument", key);
    if (jinja_find(context, all->named, key))
        jinja_fail(context, "the argument %.*s is given twice", JINJA_SHOWN(name));
    jinja_store(context, &all->named, key, value);
}

static void spread(jinja_context *context, jinja_arguments *all, jinja_text symbol, jinja_value value) {
    const bool is_named = jinja_is(symbol, "**");
    if (is_named && value.kind != JINJA_DICT)
        jinja_refuse(context, "**", value);
    value = is_named ? value : jinja_list(context, value);
    jinja_charge(context, value.count);
    for (int64_t i = 0; i < value.count; i++)
        if (is_named)
            add_named(context, all, value.items[2 * i], value.items[2 * i + 1]);
        else
            jinja_append(context, &all->listed, value.items[i]);
}

static jinja_arguments evaluate_all(renderer *run, jinja_scope *scope, const jinja_node *node) {
    jinja_arguments all = {{.kind = JINJA_LIST}, {.kind = JINJA_DICT}};
    for (; node; node = node->next)
        if (node->kind == JINJA_NODE_KEYWORD)
            add_named(&run->context, &all, jinja_string(node->text), evaluate(run, scope, node->a));
        else if (node->kind == JINJA_NODE_SPREAD)
            spread(&run->context, &all, node->text, evaluate(run, scope, node->a));
        else
            jinja_append(&run->context, &all.listed, evaluate(run, scope, node));
    return all;
}

static jinja_value call_macro(renderer *run, const jinja_object *callee, jinja_arguments arguments) {
    jinja_scope *scope = open_scope(run, callee->scope);
    int64_t used = 0;
    for (const jinja_node *parameter = callee->macro->a; parameter; parameter = parameter->next) {
        const jinja_text name = parameter->name->text;
        const jinja_value *given = used < arguments.listed.count
                                       ? &arguments.listed.items[used]
                                       : jinja_find(&run->context, arguments.named, jinja_string(name));
        used += given != NULL;
        jinja_charge(&run->context, 1);
        define(run, scope, parameter->name, given ? *given : jinja_undefined(name));
    }
    if (used < arguments.listed.count + arguments.named.count)
        jinja_fail(&run->context, "the macro %.*s does not take these arguments",
                   JINJA_SHOWN(callee->macro->name->text));
    /* A default may read any argument that was given. */
    int64_t index = 0;
    for (const jinja_node *parameter = callee->macro->a; parameter; parameter = parameter->next)
        if (index++ >= arguments.listed.count && parameter->a &&
            !jinja_find(&run->context, arguments.named, jinja_string(parameter->name->text)))
            define(run, scope, parameter->name, evaluate(run, scope, parameter->a));
    return capture(run, scope, callee->macro->b);
}

static jinja_value evaluate_call(renderer *run, jinja_scope *scope, const jinja_node *node) {
    const jinja_value first = evaluate(run, scope, node->a);
    const jinja_arguments arguments = evaluate_all(run, scope, node->b);
    if (node->kind == JINJA_NODE_FILTER)
        return jinja_filter(&run->context, node->text, first, arguments);
    if (node->kind == JINJA_NODE_TEST)
        return jinja_bool(jinja_test(&run->context, node->text, first, arguments));
    return first.kind == JINJA_MACRO ? call_macro(run, first.object, arguments)
                                     : jinja_call(&run->context, first, arguments);
}

static jinja_value evaluate_collection(renderer *run, jinja_scope *scope, const jinja_node *node) {
    jinja_value list = evaluate_all(run, scope, node->a).listed, dict = {.kind = JINJA_DICT};
    list.kind = node->kind == JINJA_NODE_TUPLE ? JINJA_TUPLE : JINJA_LIST;
    for (int64_t i = 0; node->kind == JINJA_NODE_DICT && i < list.count; i += 2)
        jinja_store(&run->context, &dict, list.items[i], list.items[i + 1]);
    return node->kind == JINJA_NODE_DICT ? dict : list;
}

static jinja_value evaluate_slice(renderer *run, jinja_scope *scope, const jinja_node *node) {
    const jinja_value owner = evaluate(run, scope, node->a);
    const jinja_node *const given[] = {node->b, node->c, node->d};
    jinja_value bounds[3];
    for (int i = 0; i < 3; i++)
        bounds[i] = given[i] ? evaluate(run, scope, given[i]) : JINJA_NONE_VALUE;
    return jinja_slice(&run->context, owner, bounds);
}

/* The nodes that start with the value of `a`. */
static jinja_value evaluate_after(renderer *run, jinja_scope *scope, const jinja_node *node, jinja_value a) {
    jinja_context *context = &run->context;
    switch (node->kind) {
    case JINJA_NODE_ATTRIBUTE:
        return jinja_attribute(context, a, node->text);
    case JINJA_NODE_ITEM:
        return jinja_item(context, a, evaluate(run, scope, node->b));
    case JINJA_NODE_NOT:
        return jinja_bool(!jinja_truth(a));
    case JINJA_NODE_AND:
        return jinja_truth(a) ? evaluate(run, scope, node->b) : a;
    case JINJA_NODE_OR:
        return jinja_truth(a) ? a : evaluate(run, scope, node->b);
    case JINJA_NODE_OPERATOR:
        return jinja_operate(context, node->text, a, evaluate(run, scope, node->b));
    case JINJA_NODE_SIGN:
        if (!jinja_is_number(a))
            jinja_refuse(context, "a sign", a);
        return jinja_operate(context, JINJA_TEXT("*"), a, jinja_int(*node->text.at == '-' ? -1 : 1));
    case JINJA_NODE_CHOICE:
        node = jinja_truth(a) ? node->b : node->c;
        return node ? evaluate(run, scope, node) : jinja_undefined(JINJA_TEXT("an if without an else"));
    default:
        for (const jinja_node *step = node->b; step; step = step->next) {
            const jinja_value right = evaluate(run, scope, step->b);
            if (!jinja_truth(jinja_operate(context, step->text, a, right)))
                return jinja_bool(false);
            a = right;
        }
        return jinja_bool(true);
    }
}

static jinja_value evaluate(renderer *run, jinja_scope *scope, const jinja_node *node) {
    const int outer_line = run->context.line;
    run->context.line = node->line;
    jinja_descend(&run->context);
    jinja_value value;
    switch (node->kind) {
    case JINJA_NODE_CONSTANT:
        value = node->value;
        break;
    case JINJA_NODE_NAME:
        value = look_up(run, scope, node->name);
        break;
    case JINJA_NODE_LIST:
    case JINJA_NODE_TUPLE:
    case JINJA_NODE_DICT:
        value = evaluate_collection(run, scope, node);
        break;
    case JINJA_NODE_CALL:
    case JINJA_NODE_FILTER:
    case JINJA_NODE_TEST:
        value = evaluate_call(run, scope, node);
        break;
    case JINJA_NODE_SLICE:
        value = evaluate_slice(run, scope, node);
        break;
    case JINJA_NODE_CAPTURE:
        value = capture(run, open_scope(run, scope), node->a);
        break;
    default:
        value = evaluate_after(run, scope, node, evaluate(run, scope, node->a));
    }
    run->context.depth--;
    run->context.line = outer_line;
    return value;
}

/* ---- Statements ---- */

static flow execute_as_span(renderer *run, jinja_scope *scope, const jinja_node *body, int64_t item) {
    const int64_t begin = run->text.bytes;
    const flow result = execute(run, scope, body);
    if (run->out == &run->text) {
        run->spans = jinja_grow(&run->context, run->spans, run->span_count, sizeof *run->spans);
        run->spans[run->span_count++] = (mpd_jinja_span){item, begin, run->text.bytes};
    }
    return result;
}

/* Only the outermost loop over watched objects makes spans. */
static flow execute_pass(renderer *run, jinja_scope *scope, const jinja_node *body, jinja_value item) {
    if (item.kind != JINJA_DICT || !item.watched || run->is_in_watched)
        return execute(run, scope, body);
    run->is_in_watched = true;
    const flow result = execute_as_span(run, scope, body, item.watched - 1);
    run->is_in_watched = false;
    return result;
}

static bool passes(renderer *run, jinja_scope *outer, const jinja_node *node, jinja_value item) {
    if (!node->b->next)
        return true;
    jinja_scope *scope = open_scope(run, outer);
    assign(run, scope, node->a, item);
    return jinja_truth(evaluate(run, scope, node->b->next));
}

/* Jinja tests a loop's condition as it goes, or ahead where the body asks what is to come. Here it is tested
 * first. So it is tested again after each pass, and a body that changes its outcome is refused. */
static void check_condition(renderer *run, jinja_scope *scope, const jinja_node *node, jinja_value all,
                            const bool *passed, int64_t *next) {
    for (bool found = false; !found && *next < all.count; ++*next) {
        found = passed[*next];
        if (passes(run, scope, node, all.items[*next]) != found)
            jinja_fail(&run->context, "a loop whose body changes its condition is not supported");
    }
}

static flow execute_for(renderer *run, jinja_scope *outer, const jinja_node *node) {
    jinja_context *context = &run->context;
    const jinja_value source = evaluate(run, outer, node->b), all = jinja_list(context, source);
    jinja_value items = node->b->next ? (jinja_value){.kind = JINJA_LIST} : all;
    bool *passed = node->b->next ? jinja_allocate(context, all.count, sizeof *passed) : NULL;
    for (int64_t i = 0; passed && i < all.count; i++) {
        passed[i] = passes(run, outer, node, all.items[i]);
        if (passed[i])
            jinja_append(context, &items, all.items[i]);
    }
    const jinja_value loop = jinja_new_object(context, JINJA_LOOP, (jinja_object){.content = items});
    jinja_scope *scope = open_scope(run, outer);
    flow result = GOES_ON;
    bool has_finished_a_pass = false;
    if (source.kind == JINJA_GENERATOR)
        source.object->is_begun = true;
    for (int64_t i = 0, checked = 0; result != BREAKS; i++) {
        if (passed)
            check_condition(run, outer, node, all, passed, &checked);
        if (i == items.count)
            break;
        loop.object->index = i;
        scope->bindings = NULL;
        define(run, scope, run->template->loop, loop);
        assign(run, scope, node->a, items.items[i]);
        result = execute_pass(run, scope, node->c, items.items[i]);
        has_finished_a_pass |= result == GOES_ON;
    }
    if (source.kind == JINJA_GENERATOR)
        source.object->is_begun = result == BREAKS;
    return has_finished_a_pass || !node->d ? GOES_ON : execute(run, open_scope(run, outer), node->d);
}

static flow execute_one(renderer *run, jinja_scope *scope, const jinja_node *node) {
    jinja_context *context = &run->context;
    switch (node->kind) {
    case JINJA_NODE_IF:
        return execute(run, scope, jinja_truth(evaluate(run, scope, node->a)) ? node->b : node->c);
    case JINJA_NODE_FOR:
        return execute_for(run, scope, node);
    case JINJA_NODE_GENERATION:
        return execute_as_span(run, open_scope(run, scope), node->a, MPD_JINJA_GENERATION);
    case JINJA_NODE_BREAK:
        return BREAKS;
    case JINJA_NODE_CONTINUE:
        return CONTINUES;
    case JINJA_NODE_SET:
        assign(run, scope, node->a, evaluate(run, scope, node->b));
        break;
    case JINJA_NODE_MACRO:
        define(run, scope, node->name,
               jinja_new_object(context, JINJA_MACRO, (jinja_object){.macro = node, .scope = scope}));
        break;
    default:
        jinja_put(context, run->out, jinja_str(context, evaluate(run, scope, node->a)));
    }
    return GOES_ON;
}

static flow execute(renderer *run, jinja_scope *scope, const jinja_node *node) {
    flow result = GOES_ON;
    jinja_descend(&run->context);
    for (; node && result == GOES_ON; node = node->next) {
        run->context.line = node->line;
        jinja_charge(&run->context, 1);
        result = execute_one(run, scope, node);
    }
    run->context.depth--;
    return result;
}

static void render(void *argument) {
    renderer *run = argument;
    const int count = run->template->name_count;
    run->globals = jinja_allocate(&run->context, count, sizeof *run->globals);
    memset(run->globals, 0, (size_t)count * sizeof *run->globals);
    run->out = &run->text;
    execute(run, open_scope(run, NULL), run->template->body);
}

/* With a zero byte after it. */
static void *copy_out(const void *from, size_t bytes) {
    char *copy = calloc(bytes + 1, 1);
    return copy && bytes ? memcpy(copy, from, bytes) : copy;
}

mpd_status mpd_jinja_render(const mpd_jinja *template, const mpd_jinja_input *input, mpd_jinja_output *output,
                            mpd_error *error) {
    renderer run = {.context = {.most_steps = input->most_steps ? input->most_steps : MPD_JINJA_STEPS,
                                .line = 1,
                                .now = input->now,
                                .error = error},
                    .template = template,
                    .input = input};
    mpd_status status = jinja_try(&run.context, render, &run);
    *output = (mpd_jinja_output){0};
    if (status == MPD_OK) {
        *output = (mpd_jinja_output){copy_out(run.text.at, (size_t)run.text.bytes), run.text.bytes,
                                     copy_out(run.spans, (size_t)run.span_count * sizeof *run.spans),
                                     run.span_count};
        status = output->text && output->spans ? MPD_OK : MPD_OUT_OF_MEMORY(error);
    }
    jinja_free(run.context.blocks);
    return status;
}

void mpd_jinja_output_destroy(mpd_jinja_output *output) {
    free(output->text);
    free(output->spans);
    *output = (mpd_jinja_output){0};
}
