/* What it takes to run a graph on the CPU: a batch with two axes, and a storage that checks its use. */
#ifndef MPD_TEST_GRAPH_FIXTURE_H
#define MPD_TEST_GRAPH_FIXTURE_H

#include "src/graph/autograd.h"
#include "tests/harness.h"

#include <stdlib.h>

enum { VOCAB = 11, FEATURES = 3, SOURCE_LENGTH = 3, CHANNELS = 2, PIXELS = 5 * 4 * CHANNELS };
enum { MOST_ROWS = 256, MOST_ELEMENTS = 8192, MOST_TENSORS = 128 };

static const mpd_init some_init = {MPD_INIT_NORMAL, 0.3};
static const mpd_image_sides image_size = {5, 4};

static inline mpd_graph_options options_for(mpd_dtype dtype, int64_t length) {
    const mpd_batch_spec batch = {2,
                                  8,
                                  {{"source", SOURCE_LENGTH + 1}, {"target", length}},
                                  {{"tokens", MPD_FIELD_INT32, 1, 1, 0},
                                   {"classes", MPD_FIELD_INT32, 1, 1, 0},
                                   {"label", MPD_FIELD_INT32, MPD_NO_AXIS, 1, 0},
                                   {"visible", MPD_FIELD_INT32, 1, 2, 0},
                                   {"values", MPD_FIELD_FP32, 1, FEATURES, 0},
                                   {"wanted", MPD_FIELD_FP32, 1, FEATURES, 0},
                                   {"source", MPD_FIELD_FP32, 0, FEATURES, 0},
                                   {"pixels", MPD_FIELD_FP32, MPD_NO_AXIS, PIXELS, 0}}};
    return (mpd_graph_options){.dtype = dtype, .batch = batch, .seed = 5, .logit_bytes = 1 << 20};
}

static inline mpd_value *linear(mpd_graph *graph, const char *name, mpd_value *x, int64_t width,
                                mpd_activation activation) {
    x = mpd_op_linear(graph, name, x, (mpd_linear_spec){width, true, false, some_init});
    return mpd_op_activate(graph, x, activation);
}

typedef struct {
    int64_t offset, count; /* in the fixture's arrays, with the padding */
    bool is_held;
    int acquired, asked, done; /* the calls that the last run made for it; `asked` for its gradient buffer */
} stored_tensor;

/* Tensors lie in the order of their names, so that graphs which number them differently can be compared. */
typedef struct {
    mpd_device *device;
    mpd_graph *graph;
    char *arena;
    int64_t arena_bytes, elements;
    int count, done, misuses;
    stored_tensor tensors[MOST_TENSORS];
    float weights[MOST_ELEMENTS], gradients[MOST_ELEMENTS];
    float lent_weights[MOST_ELEMENTS], lent_gradients[MOST_ELEMENTS]; /* NaN while the graph has no claim */
    int32_t tokens[MOST_ROWS], classes[MOST_ROWS], visible[2 * MOST_ROWS];
    float values[2 * MOST_ROWS * FEATURES], wanted[MOST_ROWS * FEATURES];
} fixture;

static inline void poison(float *values, int64_t count) {
    memset(values, 0xff, (size_t)count * sizeof *values);
}

static inline const void *acquire_weights(void *context, int number) {
    fixture *f = context;
    stored_tensor *t = &f->tensors[number];
    f->misuses += t->is_held;
    t->is_held = true;
    t->acquired++;
    return memcpy(f->lent_weights + t->offset, f->weights + t->offset, (size_t)t->count * sizeof(float));
}

static inline void release_weights(void *context, int number) {
    fixture *f = context;
    stored_tensor *t = &f->tensors[number];
    f->misuses += !t->is_held;
    t->is_held = false;
    poison(f->lent_weights + t->offset, t->count);
}

static inline float *gradient_buffer(void *context, int number) {
    fixture *f = context;
    stored_tensor *t = &f->tensors[number];
    const mpd_role role = mpd_graph_parameter(f->graph, number)->role;
    f->misuses += t->done || role > MPD_ROLE_BUFFER;
    if (role == MPD_ROLE_BUFFER)
        return f->gradients + t->offset;
    if (t->asked++ == 0)
        memcpy(f->lent_gradients + t->offset, f->gradients + t->offset, (size_t)t->count * sizeof(float));
    return f->lent_gradients + t->offset;
}

/* Takes the gradient away, so that a later write is lost. One op's parameters finish together. */
static inline void gradient_done(void *context, int number) {
    fixture *f = context;
    stored_tensor *t = &f->tensors[number];
    f->misuses += !t->asked || t->done || abs(number - f->done) >= MPD_MAX_PARAMETERS;
    t->done++;
    f->done++;
    memcpy(f->gradients + t->offset, f->lent_gradients + t->offset, (size_t)t->count * sizeof(float));
    poison(f->lent_gradients + t->offset, t->count);
}

static inline int tensor_named(const fixture *f, const char *name) {
    for (int number = 0; number < f->count; number++)
        if (strcmp(mpd_graph_parameter(f->graph, number)->name, name) == 0)
            return number;
    abort();
}

/* Biases and norm weights are disturbed too, since a 0 or a 1 can hide a missing term. */
static inline void store_tensor(fixture *f, int number) {
    const mpd_tensor *tensor = mpd_graph_parameter(f->graph, number);
    const int64_t count = mpd_shape_count(&tensor->shape);
    stored_tensor *t = &f->tensors[number];
    t->count = count + tensor->padding;
    f->elements += t->count;
    for (int i = 0; i < f->count; i++) {
        const mpd_tensor *other = mpd_graph_parameter(f->graph, i);
        t->offset +=
            strcmp(other->name, tensor->name) < 0 ? mpd_shape_count(&other->shape) + other->padding : 0;
    }
    CU_ASSERT_FATAL(t->offset + t->count <= MOST_ELEMENTS);
    float *gradient = f->gradients + t->offset;
    mpd_graph_initial_values(f->graph, number, 0, count, gradient);
    for (int64_t i = 0; i < count; i++) {
        mpd_store(f->weights + t->offset, tensor->is_fp32 ? MPD_FP32 : f->graph->options.dtype, i,
                  gradient[i] + 0.2F * mpd_random_normal((uint64_t)t->offset, (uint64_t)i));
        gradient[i] = tensor->role == MPD_ROLE_TRAINED ? NAN : 0;
    }
}

/* The arena starts as NaN, so that a read of what was never written shows. */
static inline void bind_arena(fixture *f, int64_t bytes) {
    mpd_error error;
    f->device->backend->release(f->device, MPD_MEMORY_DEVICE, f->arena);
    f->arena = f->device->backend->allocate(f->device, MPD_MEMORY_DEVICE, bytes);
    if (!f->arena)
        abort();
    f->arena_bytes = bytes;
    memset(f->arena, 0xff, (size_t)bytes);
    REQUIRE_OK(mpd_graph_bind(f->graph, f->device, f->arena, &error), &error);
}

static inline mpd_device *the_device(void) {
    static mpd_device *device;
    mpd_error error;
    if (!device)
        REQUIRE_OK(
            mpd_device_open(&(mpd_device_options){.kind = MPD_DEVICE_CPU, .threads = 1}, &device, &error),
            &error);
    return device;
}

static inline fixture *fixture_create(void (*build)(mpd_graph *), mpd_graph_options options,
                                      int64_t samples) {
    fixture *f = calloc(1, sizeof *f);
    mpd_graph *graph = mpd_graph_create(&options);
    if (!f || !graph)
        abort();
    f->graph = graph;
    f->device = the_device();
    build(graph);
    mpd_error error;
    int64_t bytes = 0;
    REQUIRE_OK(mpd_graph_finish(graph, &error), &error);
    REQUIRE_OK(mpd_graph_plan(graph, samples, !graph->options.predicts, &bytes, &error), &error);
    bind_arena(f, bytes);
    f->count = mpd_graph_parameter_count(graph, MPD_ROLES);
    CU_ASSERT_FATAL(f->count <= MOST_TENSORS);
    for (int number = 0; number < f->count; number++)
        store_tensor(f, number);
    for (uint64_t i = 0; i < MOST_ROWS; i++) {
        f->tokens[i] = (int32_t)(mpd_random(1, i) % VOCAB);
        f->classes[i] = i % 7 == 3 ? MPD_NO_TARGET : (int32_t)(mpd_random(2, i) % VOCAB);
    }
    for (uint64_t i = 0; i < MPD_COUNT_OF(f->values); i++)
        f->values[i] = (float)(3.4 * mpd_random_uniform(3, i) - 1.7);
    for (uint64_t i = 0; i < MPD_COUNT_OF(f->wanted); i++)
        f->wanted[i] = (float)(3.4 * mpd_random_uniform(4, i) - 1.7);
    return f;
}

static inline void fixture_destroy(fixture *f) {
    mpd_graph_destroy(f->graph);
    f->device->backend->release(f->device, MPD_MEMORY_DEVICE, f->arena);
    free(f);
}

/* Samples [first, first + samples) of the fixture's data. A query's visible keys are its own and the one
 * before.
 */
static inline mpd_pass pass_over(fixture *f, int64_t first, int64_t samples, int64_t length) {
    const int64_t row = first * length;
    for (int64_t i = 0; i < samples * length; i++) {
        f->visible[2 * i] = (int32_t)mpd_max(i % length - 1, 0);
        f->visible[2 * i + 1] = (int32_t)(i % length);
    }
    const mpd_batch batch = {samples,
                             first,
                             {SOURCE_LENGTH, length},
                             .fields = {f->tokens + row, f->classes + row, f->classes + first, f->visible,
                                        f->values + row * FEATURES, f->wanted + row * FEATURES,
                                        f->values + first * SOURCE_LENGTH * FEATURES,
                                        f->values + first * PIXELS}};
    return (mpd_pass){batch,
                      {f, acquire_weights, gradient_buffer, .release_weights = release_weights,
                       .gradient_done = gradient_done},
                      .training = true,
                      .gradient_scale = 0.5F};
}

/* The sum of the losses that `run`, mpd_graph_train or mpd_graph_evaluate, reports. It must give back all
 * weights, and finish every trained tensor's gradient if it trains. */
static inline double loss_of(void (*run)(const mpd_graph *, const mpd_pass *), fixture *f, mpd_pass pass) {
    mpd_exact_sum loss = {0};
    pass.loss = &loss;
    f->done = 0;
    for (stored_tensor *t = f->tensors; t < f->tensors + f->count; t++)
        t->acquired = t->asked = t->done = 0;
    run(f->graph, &pass);
    for (stored_tensor *t = f->tensors; t < f->tensors + f->count; t++)
        f->misuses += t->is_held || (t->asked && run != mpd_graph_train);
    CU_ASSERT_EQUAL(f->misuses, 0);
    CU_ASSERT_EQUAL(f->done,
                    run == mpd_graph_train ? mpd_graph_parameter_count(f->graph, MPD_ROLE_BUFFER) : 0);
    return mpd_exact_value(&loss);
}

/* In the L2 norm. False if anything is NaN. */
static inline bool is_close(const float *got, const float *wanted, int64_t count, double relative,
                            double absolute) {
    double difference = 0, size = 0;
    for (int64_t i = 0; i < count; i++) {
        difference += pow((double)got[i] - wanted[i], 2);
        size += pow(wanted[i], 2);
    }
    return sqrt(difference) <= relative * sqrt(size) + absolute;
}

#endif
