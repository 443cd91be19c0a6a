/* Uniform tokens and pixels, or standard normal values, from the seed. Sequences and images are
 * one batch, over and over. */
#include "kernels/random.h"
#include "src/data/sources/dataset.h"
#include "src/data/sources/image_survey.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { TRAIN_SAMPLES = 1 << 16, BYTE_VOCAB = 256, IMAGE_SIDE = 32, IMAGE_CLASSES = 10 };

enum { NOT_KEPT, BEING_KEPT, KEPT };

typedef struct {
    uint64_t key;
    /* The one batch, made as it is asked for: drawing it anew would take longer than a step on a GPU. */
    float *kept;
    atomic_uchar *states; /* by sample */
} generator;

static void destroy_generator(void *state) {
    generator *random = state;
    free(random->kept);
    free((void *)random->states);
    free(random);
}

static int32_t draw_id(uint64_t key, int64_t index, int64_t limit) {
    return (int32_t)(mpd_random(key, (uint64_t)index) % (uint64_t)limit);
}

static void draw_normal(uint64_t key, float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        values[i] = mpd_random_normal(key, (uint64_t)i);
}

static mpd_status read_tokens(mpd_dataset *dataset, int64_t sample, int64_t length, const mpd_row *row,
                              mpd_error *error) {
    (void)error;
    const uint64_t key = mpd_random(((const generator *)dataset->state)->key, (uint64_t)sample);
    int32_t *tokens = mpd_row_column(row, MPD_TOKENS), *next_tokens = mpd_row_column(row, MPD_NEXT_TOKENS);
    for (int64_t i = 0; i < length; i++) {
        tokens[i] = draw_id(key, i, dataset->shape.vocab);
        next_tokens[i] = draw_id(key, i + 1, dataset->shape.vocab);
    }
    return MPD_OK;
}

static void draw_inputs(const mpd_data_shape *shape, uint64_t key, float *values, int64_t count) {
    for (int64_t i = 0; shape->channels && i < count; i++)
        values[i] = mpd_pixel_value((float)draw_id(key, i, UINT8_MAX + 1));
    if (!shape->channels)
        draw_normal(key, values, count);
}

/* A batch may hold a sample twice, so two threads may come at once. Both draw it, and one keeps it. */
static void keep(generator *random, int64_t sample, const float *values, int64_t count) {
    unsigned char expected = NOT_KEPT;
    if (!random->kept || !atomic_compare_exchange_strong(&random->states[sample], &expected, BEING_KEPT))
        return;
    memcpy(random->kept + sample * count, values, (size_t)count * sizeof(float));
    random->states[sample] = KEPT;
}

static mpd_status read_values(mpd_dataset *dataset, int64_t sample, int64_t length, const mpd_row *row,
                              mpd_error *error) {
    (void)error;
    generator *random = dataset->state;
    const uint64_t key = mpd_random(random->key, (uint64_t)sample);
    const int64_t count = length * dataset->shape.input_width;
    float *inputs = mpd_row_column(row, dataset->shape.input == MPD_INPUT_IMAGE ? MPD_PIXELS : MPD_VALUES),
          *targets = mpd_row_column(row, MPD_TARGETS);
    int32_t *label = mpd_row_column(row, MPD_LABEL);
    if (random->kept && random->states[sample] == KEPT) {
        memcpy(inputs, random->kept + sample * count, (size_t)count * sizeof(float));
    } else {
        draw_inputs(&dataset->shape, mpd_random(key, 0), inputs, count);
        keep(random, sample, inputs, count);
    }
    if (label)
        *label = draw_id(key, 1, dataset->shape.output_width);
    if (targets)
        draw_normal(mpd_random(key, 1), targets, dataset->shape.output_width);
    return MPD_OK;
}

/* Where the settings say nothing, tokens are bytes, images are as CIFAR-10, and vectors have the hidden size.
 */
static mpd_data_shape complete(mpd_data_shape shape, int64_t hidden_size) {
    if (shape.input == MPD_INPUT_TOKENS) {
        shape.vocab = shape.vocab ? shape.vocab : BYTE_VOCAB;
        return shape;
    }
    if (shape.output_width == 0 && shape.target != MPD_TARGET_NONE)
        shape.output_width = shape.input == MPD_INPUT_IMAGE ? IMAGE_CLASSES : hidden_size;
    shape.input_width = shape.input_width ? shape.input_width : hidden_size;
    mpd_image_survey survey = {0};
    mpd_image_survey_add(&survey, (mpd_image_size){IMAGE_SIDE, IMAGE_SIDE, 3}, 1);
    return shape.input == MPD_INPUT_IMAGE ? mpd_image_survey_shape(&survey, &shape) : shape;
}

/* Without the memory, as when a run far too large for this machine is planned, it is drawn each time. */
static void keep_batch(generator *random, const mpd_dataset *dataset) {
    size_t count;
    if (__builtin_mul_overflow(dataset->units, dataset->shape.length * dataset->shape.input_width, &count) ||
        count > (size_t)1 << 32)
        return;
    random->states = (atomic_uchar *)calloc((size_t)dataset->units, sizeof *random->states);
    random->kept = random->states ? calloc(count, sizeof(float)) : NULL;
}

mpd_status mpd_dataset_open_synthetic(const mpd_dataset_request *request, mpd_dataset *dataset,
                                      mpd_error *error) {
    const mpd_config *config = request->config;
    const mpd_input_kind input = request->wanted->input;
    const bool repeats = input == MPD_INPUT_IMAGE || input == MPD_INPUT_SEQUENCE;
    if (request->wanted->length == 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "synthetic data needs model.context");
    generator *random = calloc(1, sizeof *random);
    if (!random)
        return MPD_OUT_OF_MEMORY(error);
    random->key = mpd_random(mpd_random_key((uint64_t)config->run.seed, MPD_RANDOM_DATA), request->split);
    *dataset = (mpd_dataset){
        .shape = complete(*request->wanted, config->model.width),
        .synthetic = true,
        .units = repeats ? config->train.batch : TRAIN_SAMPLES,
        .fingerprint = 1 + request->split,
        .read = input == MPD_INPUT_TOKENS ? read_tokens : read_values,
        .state = random,
        .destroy_state = destroy_generator,
    };
    if (repeats)
        keep_batch(random, dataset);
    return MPD_OK;
}
