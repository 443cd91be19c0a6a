/* Seeded random graphs against finite differences. Any value may be read again, so the patterns that fusion
 * looks for occur both whole and spoilt by a second reader. */
#include "tests/unit/graph_fixture.h"

#include <stdio.h>

enum {
    GRAPHS = 400,
    STEPS = 10,
    MOST_VALUES = 128,
    SAMPLES = 3,
    LENGTH = 3,
    WIDEST = 12,
    MOST_FIXED_ROWS = 24
};

typedef struct {
    mpd_graph *graph;
    uint64_t choices;
    mpd_value *values[MOST_VALUES];
    int count;
    char name[MPD_NAME_BYTES];
} maker;

static int pick(maker *m, int64_t options) {
    return (int)(mpd_random(m->graph->options.seed, m->choices++) % (uint64_t)options);
}

static mpd_value *keep(maker *m, mpd_value *value) {
    return m->values[m->count++] = value;
}

/* Ops of one kind and size often get one name, and so share their parameters. */
static const char *name_for(maker *m, const char *kind, int64_t a, int64_t b) {
    snprintf(m->name, sizeof m->name, "%s %d x %d.%d", kind, (int)a, (int)b, pick(m, 2));
    return m->name;
}

static mpd_value *project(maker *m, mpd_value *x, int64_t width) {
    const mpd_linear_spec spec = {width, pick(m, 3) > 0, width % 4 == 0, some_init};
    return keep(m, mpd_op_linear(m->graph, name_for(m, "linear", x->width, width), x, spec));
}

/* A value with x's rows and this width, which may be x. */
static mpd_value *partner(maker *m, mpd_value *x, int64_t width) {
    for (int tries = 0; tries < 8; tries++) {
        mpd_value *other = m->values[pick(m, m->count)];
        if (mpd_same_rows(other->rows, x->rows) && other->width == width)
            return other;
    }
    return project(m, x, width);
}

static mpd_value *add_to(maker *m, mpd_value *x, mpd_value *other) {
    return keep(m, pick(m, 3) ? mpd_op_add(m->graph, other, x) : mpd_op_add(m->graph, x, other));
}

static mpd_value *activate(maker *m, mpd_value *x) {
    return keep(m, mpd_op_activate(m->graph, x, (mpd_activation)pick(m, MPD_GELU_ERF + 1)));
}

static mpd_value *residual_and_norm(maker *m, mpd_value *x) {
    mpd_value *residual = partner(m, x, x->width);
    x = keep(
        m, mpd_op_dropout(m->graph, "dropout", pick(m, 2) ? project(m, x, x->width) : x, 0.25 * pick(m, 2)));
    x = pick(m, 4) ? add_to(m, x, residual) : x;
    if (pick(m, 3) == 0)
        mpd_graph_unit(m->graph);
    const mpd_norm_spec spec = {x->width % 4 == 0, pick(m, 2), .epsilon = 0.1};
    return mpd_op_norm(m->graph, name_for(m, "norm", x->width, 1), x, spec);
}

static mpd_value *feed_forward(maker *m, mpd_value *x) {
    x = activate(m, project(m, x, 4));
    return pick(m, 4) ? project(m, x, 4 + 2 * pick(m, 2)) : x;
}

static mpd_value *batch_norm(maker *m, mpd_value *x) {
    const mpd_batch_norm_spec spec = {0.1, pick(m, 3) > 0};
    x = keep(m, mpd_op_batch_norm(m->graph, name_for(m, "batch norm", x->width, 1), x, spec));
    x = pick(m, 2) ? add_to(m, x, partner(m, x, x->width)) : x;
    return pick(m, 2) ? activate(m, x) : mpd_op_activate(m->graph, x, pick(m, 2) ? MPD_RELU : MPD_LEAKY_RELU);
}

static mpd_value *attend(maker *m, mpd_value *x) {
    mpd_value *memory = pick(m, 2) ? x : m->values[pick(m, m->count)];
    memory = pick(m, 4) ? memory : mpd_op_values(m->graph, "source");
    mpd_attention_spec spec = {2, 2, 2, memory == x && pick(m, 2), .dropout = 0.25 * pick(m, 2)};
    if (memory == x && mpd_same_rows(x->rows, (mpd_rows){1, 0}) && pick(m, 2))
        spec.visible = "visible";
    if (memory == x && pick(m, 2))
        return mpd_op_attention(m->graph, "attention", project(m, x, 12), NULL, NULL, spec);
    spec.kv_heads = 1 + pick(m, 2);
    mpd_value *q = x->width == 4 ? x : project(m, x, 4), *k = partner(m, memory, 2 * spec.kv_heads);
    if (pick(m, 2))
        q = mpd_op_rotary(m->graph, q, mpd_op_rotary_table(m->graph, (const double[]){0.7}, 2), 2);
    return mpd_op_attention(m->graph, "attention", q, k, partner(m, memory, k->width), spec);
}

static mpd_value *learned(maker *m, int64_t rows, int64_t width) {
    return keep(m, mpd_op_learned(m->graph, name_for(m, "learned", rows, width),
                                  (mpd_shape){3, {1, rows, width}}, some_init));
}

static mpd_value *rearrange(maker *m, mpd_value *x) {
    const bool is_fixed = x->rows.axis == MPD_NO_AXIS;
    const int64_t rows = x->rows.fixed + !is_fixed;
    const int kind = pick(m, 6), first = pick(m, kind == 0 ? rows : x->width);
    if (kind == 0)
        return mpd_op_slice(m->graph, x, MPD_ALONG_ROWS, first, 1 + pick(m, rows - first));
    if (kind == 1)
        return mpd_op_slice(m->graph, x, MPD_ALONG_WIDTH, first, 1 + pick(m, x->width - first));
    if (kind == 2 && 2 * x->width <= WIDEST)
        return mpd_op_concatenate(m->graph, x, partner(m, x, x->width), MPD_ALONG_WIDTH);
    if (kind == 3 && 2 * rows <= MOST_FIXED_ROWS)
        return mpd_op_concatenate(m->graph, is_fixed && pick(m, 2) ? x : learned(m, 2, x->width), x,
                                  MPD_ALONG_ROWS);
    if (is_fixed && x->width % 2 == 0 && 2 * rows <= MOST_FIXED_ROWS)
        return mpd_op_reshape(m->graph, x, 2 * rows);
    return is_fixed ? add_to(m, x, learned(m, rows, x->width)) : mpd_op_mean_pool(m->graph, x);
}

static mpd_value *slide_window(maker *m, mpd_value *x) {
    const int64_t rows = x->rows.axis == MPD_NO_AXIS ? x->rows.fixed : 0;
    if (x->image.height == 0)
        x = rows ? mpd_op_reshape_to_image(m->graph, x, (mpd_image_sides){rows, 1})
                 : mpd_op_images(m->graph, "pixels", image_size, CHANNELS);
    const mpd_convolution_spec spec = {2, 3, 1 + pick(m, 2), 1, {MPD_INIT_NORMAL, 0.1}, pick(m, 2)};
    const mpd_image_sides larger = {spec.stride * x->image.height, spec.stride * x->image.width};
    const int kind = pick(m, 4);
    if (kind == 0)
        return mpd_op_max_pool(m->graph, x, 3, 2, 1);
    if (kind == 1 && larger.height * larger.width <= MOST_FIXED_ROWS)
        return mpd_op_transposed_convolution(m->graph, name_for(m, "transposed", x->width, 2), x, spec,
                                             larger);
    return mpd_op_convolution(m->graph, name_for(m, "convolution", x->width, 2), x, spec);
}

static mpd_value *combine(maker *m, mpd_value *x) {
    mpd_value *other = partner(m, x, x->width);
    return pick(m, 4) ? add_to(m, x, other) : mpd_op_glu(m->graph, x, other, MPD_SWIGLU);
}

static mpd_value *transform(maker *m, mpd_value *x) {
    const int kind = pick(m, 4);
    if (kind == 0)
        return mpd_op_lstm(m->graph, name_for(m, "lstm", 1, 1), project(m, x, 8), some_init);
    return kind == 1 ? mpd_op_add_sinusoids(m->graph, x) : mpd_op_scale(m->graph, x, -0.7);
}

static mpd_value *input(maker *m) {
    const int kind = pick(m, 6);
    if (kind == 0)
        return mpd_op_images(m->graph, "pixels", image_size, CHANNELS);
    if (kind == 1)
        return mpd_op_noise(m->graph, 4);
    if (kind <= 3)
        return mpd_op_values(m->graph, kind == 2 ? "values" : "source");
    mpd_parameter *tokens = mpd_op_table(m->graph, "table 4", VOCAB, 4, some_init);
    return mpd_op_embedding(m->graph, "tokens", tokens,
                            kind == 4 ? mpd_op_table(m->graph, "positions", LENGTH, 4, some_init) : NULL);
}

static void add_loss(maker *m, mpd_value *x) {
    const bool is_sequence = mpd_same_rows(x->rows, (mpd_rows){1, 0});
    const int kind = pick(m, 3);
    mpd_loss_spec spec = {0.5 * (1 + pick(m, 3)), is_sequence ? "classes" : "label", "part", NULL};
    if (kind == 0) {
        mpd_op_logistic(m->graph, x, pick(m, 2), spec);
    } else if (kind == 1 && is_sequence) {
        spec.targets = "wanted";
        mpd_op_squared_error(m->graph, partner(m, x, FEATURES), spec);
    } else {
        x = is_sequence || mpd_same_rows(x->rows, MPD_ONE_ROW) ? x : mpd_op_mean_pool(m->graph, x);
        x = pick(m, 3) ? x : activate(m, project(m, x, 4));
        snprintf(m->name, sizeof m->name, "table %d", (int)x->width);
        mpd_op_cross_entropy(m->graph, x, mpd_op_table(m->graph, m->name, VOCAB, x->width, some_init),
                             pick(m, 2) ? "logits" : NULL, spec);
    }
}

static void build_random(mpd_graph *graph) {
    static mpd_value *(*const steps[])(maker *, mpd_value *) = {
        residual_and_norm, residual_and_norm, feed_forward, batch_norm, attend,
        rearrange,         rearrange,         slide_window, combine,    transform};
    maker m = {.graph = graph};
    mpd_graph_share(graph, true);
    keep(&m, input(&m));
    mpd_value *x = keep(&m, input(&m));
    for (int step = 0; step < STEPS; step++) {
        if (pick(&m, 4) == 0)
            mpd_graph_unit(graph);
        mpd_graph_borrow(graph, pick(&m, 16) == 0);
        x = pick(&m, 6) ? x : m.values[pick(&m, m.count)];
        x = keep(&m, steps[pick(&m, MPD_COUNT_OF(steps))](&m, x));
        if (pick(&m, 6) == 0)
            add_loss(&m, m.values[m.count - 1 - pick(&m, 3)]);
    }
    add_loss(&m, x);
}

/* From graph to graph, none, a quarter, half or three quarters of the tensors. */
static bool is_frozen(const void *context, const mpd_tensor *tensor) {
    const uint64_t seed = *(const uint64_t *)context;
    return mpd_named_key(seed, MPD_RANDOM_NOISE, tensor->name) % 4 < seed % 4;
}

static float direction_at(int64_t element) {
    return mpd_random(7, (uint64_t)element) % 2 ? 1 : -1;
}

static double loss_after_step(fixture *f, mpd_pass pass, int number, float step) {
    const int64_t offset = f->tensors[number].offset;
    const int64_t count = mpd_shape_count(&mpd_graph_parameter(f->graph, number)->shape);
    float kept[MOST_ELEMENTS];
    memcpy(kept, f->weights + offset, (size_t)count * sizeof(float));
    for (int64_t i = offset; i < offset + count; i++)
        f->weights[i] += step * direction_at(i);
    const double loss = loss_of(mpd_graph_evaluate, f, pass);
    memcpy(f->weights + offset, kept, (size_t)count * sizeof(float));
    return loss;
}

/* Along one random direction. A step that crosses a ReLU's kink spoils the difference, and a small step
 * drowns it in rounding, so it is enough that one of several steps agrees, on both sides or on one. */
static bool matches_finite_differences(fixture *f, mpd_pass pass, int number, double loss) {
    const stored_tensor *t = &f->tensors[number];
    double slope = 0, squares = 0;
    for (int64_t i = t->offset; i < t->offset + t->count; i++) {
        slope += f->gradients[i] * direction_at(i) / pass.gradient_scale;
        squares += pow((double)f->gradients[i] / pass.gradient_scale, 2);
    }
    for (int exponent = 8; exponent <= 16; exponent += 2) {
        const float step = ldexpf(1, -exponent);
        const double up = (loss_after_step(f, pass, number, step) - loss) / step - slope;
        const double down = (loss - loss_after_step(f, pass, number, -step)) / step - slope;
        const double tolerance = 3e-3 * sqrt(squares) + 1e-7 * loss / fmax(step, 0x1p-12);
        if (fmin(fabs(up + down) / 2, fmin(fabs(up), fabs(down))) <= tolerance)
            return true;
    }
    return false;
}

enum {
    SUM_IN_NORM,
    DROPOUT_IN_NORM,
    SUM_FROM_AN_EARLIER_UNIT,
    DERIVATIVE_FROM_OUTPUT,
    DERIVATIVE_FROM_INPUT,
    DERIVATIVE_IN_LOSS,
    SUM_IN_BATCH_NORM,
    ACTIVATION_IN_BATCH_NORM,
    FROZEN_BATCH_NORM,
    ADDED_IN_PLACE,
    SUM_INTO_GRADIENT,
    SUM_INTO_SHARE,
    SUM_INTO_NEW_BUFFER,
    RECOMPUTED,
    SHARED_WEIGHT,
    FROZEN_WEIGHT_WITH_TRAINED_BIAS,
    VISIBLE_KEYS,
    ACROSS_AXES,
    CASES
};

static const char *const op_names[] = {
    "embedding",  "learned",  "add",        "scale",         "activation",     "glu",
    "dropout",    "slice",    "reshape",    "pooling",       "linear",         "norm",
    "attention",  "rotary",   "positions",  "lstm",          "loss",           "convolution",
    "transposed", "max pool", "batch norm", "concatenation", "logits and loss"};

typedef struct {
    int cases[CASES], ops[MPD_COUNT_OF(op_names)];
} coverage;

static void note_backward(const mpd_node *node, coverage *seen) {
    const mpd_op_kind kind = node->op->kind;
    const bool has_two = node->in[1] != NULL, attends = strcmp(node->op->name, "attention") == 0;
    const mpd_parameter *weight = node->parameters[0];
    int *cases = seen->cases;
    cases[SUM_IN_NORM] += kind == MPD_OP_NORM && has_two;
    cases[DROPOUT_IN_NORM] += kind == MPD_OP_NORM && node->dropout > 0;
    cases[SUM_FROM_AN_EARLIER_UNIT] +=
        kind == MPD_OP_NORM && has_two && node->in[1]->producer->unit < node->unit;
    cases[DERIVATIVE_FROM_OUTPUT] += node->derivative && node->in[1] == node->in[0];
    cases[DERIVATIVE_FROM_INPUT] += node->derivative && node->in[1] != node->in[0];
    cases[DERIVATIVE_IN_LOSS] += node->derivative && kind == MPD_OP_END;
    cases[SUM_IN_BATCH_NORM] += kind == MPD_OP_BATCH_NORM && has_two;
    cases[ACTIVATION_IN_BATCH_NORM] += kind == MPD_OP_BATCH_NORM && node->activation;
    cases[FROZEN_BATCH_NORM] += kind == MPD_OP_BATCH_NORM && !node->couples_samples;
    cases[SHARED_WEIGHT] += mpd_is_trained(weight) && weight->first_user != node;
    cases[FROZEN_WEIGHT_WITH_TRAINED_BIAS] += !mpd_is_trained(weight) && mpd_is_trained(node->parameters[1]);
    cases[VISIBLE_KEYS] += attends && node->field != MPD_NONE;
    cases[ACROSS_AXES] += attends && has_two && node->in[0]->rows.axis + node->in[1]->rows.axis == 1;
    for (int i = 0; i < MPD_COUNT_OF(op_names); i++)
        seen->ops[i] += strcmp(node->op->name, op_names[i]) == 0;
}

static void note_schedule(const mpd_schedule *schedule, coverage *seen) {
    for (int i = 0; i < schedule->instruction_count; i++) {
        const mpd_instruction *at = &schedule->instructions[i];
        seen->cases[ADDED_IN_PLACE] += at->add_input[0];
        seen->cases[RECOMPUTED] += at->action == MPD_RECOMPUTE;
        if (at->action == MPD_SUM_GRADIENTS)
            seen->cases[at->out[0] == at->in[1]   ? SUM_INTO_GRADIENT
                        : at->out[0] == at->in[0] ? SUM_INTO_SHARE
                                                  : SUM_INTO_NEW_BUFFER]++;
        if (at->action == MPD_BACKWARD)
            note_backward(at->node, seen);
    }
}

static void expect(bool holds, uint64_t seed, const char *what) {
    char message[2 * MPD_NAME_BYTES];
    snprintf(message, sizeof message, "graph %d: %s", (int)seed, what);
    CU_assertImplementation(holds, __LINE__, message, __FILE__, "", CU_FALSE);
}

/* Recomputing must give the very bits that have passed finite differences. Returns the loss. */
static double check_graph(uint64_t seed, bool unfused, coverage *seen) {
    mpd_graph_options options = options_for(MPD_FP32, LENGTH);
    options.seed = seed;
    options.unfused = unfused;
    options.is_frozen = is_frozen;
    options.context = &seed;
    fixture *f = fixture_create(build_random, options, SAMPLES);
    options.recompute = true;
    fixture *again = fixture_create(build_random, options, SAMPLES);
    const mpd_pass pass = pass_over(f, 0, SAMPLES, LENGTH);
    const double loss = loss_of(mpd_graph_train, f, pass);
    expect(isfinite(loss) && loss == loss_of(mpd_graph_evaluate, f, pass), seed, "the loss without backward");
    for (int number = 0; number < mpd_graph_parameter_count(f->graph, MPD_ROLE_BUFFER); number++)
        expect(matches_finite_differences(f, pass, number, loss), seed,
               mpd_graph_parameter(f->graph, number)->name);
    expect(loss == loss_of(mpd_graph_train, again, pass_over(again, 0, SAMPLES, LENGTH)) &&
               is_close(again->gradients, f->gradients, f->elements, 0, 0),
           seed, "recomputation");
    note_schedule(again->graph->training, seen);
    fixture_destroy(f);
    fixture_destroy(again);
    return loss;
}

static void random_graphs_pass_finite_differences_fused_and_unfused(void) {
    coverage fused = {0}, unfused = {0};
    for (uint64_t seed = 0; seed < GRAPHS; seed++) {
        const double loss = check_graph(seed, false, &fused);
        expect(fabs(check_graph(seed, true, &unfused) - loss) <= 1e-5 * loss, seed,
               "the loss without fusion");
    }
    for (int i = 0; i < CASES; i++) {
        if (fused.cases[i] < 3)
            printf("case %d occurred %d times\n", i, fused.cases[i]);
        CU_ASSERT(fused.cases[i] >= 3);
        CU_ASSERT(i > ACTIVATION_IN_BATCH_NORM || unfused.cases[i] == 0);
    }
    for (int i = 0; i < MPD_COUNT_OF(op_names); i++)
        CU_assertImplementation(fused.ops[i] >= 3, __LINE__, op_names[i], __FILE__, "", CU_FALSE);
}

int main(void) {
    const test_case cases[] = {TEST(random_graphs_pass_finite_differences_fused_and_unfused)};
    return test_run("random graphs", cases, MPD_COUNT_OF(cases));
}
