#include "src/infer/generation.h"

#include "src/hub/hf_cache.h"
#include "src/infer/weights.h"
#include "src/models/model.h"

#include <stdlib.h>

typedef struct {
    double weight;
    int32_t id;
} candidate;

struct mpd_generator {
    mpd_generator_options options;
    mpd_model_config model;
    mpd_device *device;
    mpd_model network;
    mpd_inference_weights weights;
    mpd_storage storage;
    void *arena, *tokens; /* device memory */
    float *logits;
    candidate *candidates;
    int64_t first, cached; /* the cache holds so many tokens of the text, from `first` on */
};

mpd_status mpd_generation_open_tokenizer(const mpd_saved_model *source, const char *path,
                                         mpd_tokenizer **tokenizer, mpd_error *error) {
    mpd_path named;
    if (path)
        MPD_TRY(mpd_hf_fetch_tokenizer(path, NULL, NULL, &named, error));
    path = path ? named.text : mpd_saved_model_tokenizer(source);
    if (!path && !mpd_saved_model_is_bytes(source))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s has no tokenizer; name one with --tokenizer",
                        mpd_saved_model_describe(source));
    return mpd_tokenizer_open(path, tokenizer, error);
}

mpd_status mpd_generation_prepare_prompt(const mpd_saved_model *source, const mpd_tokenizer *tokenizer,
                                         mpd_tokens *prompt, mpd_error *error) {
    /* A byte model has seen no mark between texts, so it starts on a new line. */
    const int32_t start = mpd_saved_model_is_bytes(source) ? '\n' : mpd_tokenizer_end_of_text(tokenizer);
    if (prompt->count == 0 && start < 0)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "this tokenizer has no token that starts a text; give a --prompt");
    if (prompt->count == 0)
        MPD_TRY(mpd_tokens_append(prompt, start, error));
    const int64_t vocab = mpd_saved_model_sizes(source)->vocab;
    for (int64_t i = 0; i < prompt->count; i++)
        if (prompt->ids[i] >= vocab)
            return MPD_FAIL(error, MPD_BAD_INPUT,
                            "the prompt has token %d, but the model has only %lld; is the tokenizer its own?",
                            prompt->ids[i], (long long)vocab);
    return MPD_OK;
}

mpd_status mpd_generator_open(mpd_saved_model *source, const mpd_generator_options *options,
                              mpd_device *device, mpd_generator **generator, mpd_error *error) {
    mpd_generator *made = *generator = malloc(sizeof *made);
    if (!made)
        return MPD_OUT_OF_MEMORY(error);
    *made = (mpd_generator){.options = *options, .model = *mpd_saved_model_sizes(source), .device = device};
    mpd_model_config *model = &made->model;
    made->options.vocab = mpd_min(options->vocab, model->vocab);
    model->context = mpd_min(options->length, model->positions ? model->positions : model->context);
    int64_t bytes = 0;
    MPD_TRY(mpd_model_build(model, (mpd_graph_options){.dtype = options->dtype, .generates = true},
                            &made->network, error));
    MPD_TRY(mpd_model_plan(&made->network, 1, false, &bytes, error));
    made->arena = device->backend->allocate(device, MPD_MEMORY_DEVICE, bytes);
    made->tokens =
        device->backend->allocate(device, MPD_MEMORY_DEVICE, model->context * (int64_t)sizeof(int32_t));
    made->logits = calloc((size_t)model->vocab, sizeof *made->logits);
    made->candidates = calloc((size_t)model->vocab, sizeof *made->candidates);
    if (!made->arena || !made->tokens || !made->logits || !made->candidates)
        return MPD_FAIL(error, MPD_BAD_INPUT, "too little memory for a text of %lld tokens",
                        (long long)model->context);
    MPD_TRY(mpd_model_bind(&made->network, device, made->arena, error));
    return mpd_inference_weights_load(source, made->network.graphs[0], options->dtype, device, &made->weights,
                                      &made->storage, error);
}

void mpd_generator_close(mpd_generator *generator) {
    if (!generator)
        return;
    void *const blocks[] = {generator->arena, generator->tokens};
    for (int i = 0; i < MPD_COUNT_OF(blocks); i++)
        generator->device->backend->release(generator->device, MPD_MEMORY_DEVICE, blocks[i]);
    mpd_inference_weights_destroy(&generator->weights);
    mpd_model_destroy(&generator->network);
    free(generator->logits);
    free(generator->candidates);
    free(generator);
}

void mpd_generator_restart(mpd_generator *generator) {
    generator->first = generator->cached = 0;
}

static int likeliest_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    return a->weight != b->weight ? (a->weight < b->weight) - (a->weight > b->weight) : a->id - b->id;
}

static double total_weight(const candidate *candidates, int64_t count) {
    double total = 0;
    for (int64_t i = 0; i < count; i++)
        total += candidates[i].weight;
    return total;
}

/* How many candidates it takes to reach this share of their weight. */
static int64_t count_to_reach(const candidate *candidates, int64_t count, double share) {
    double left = share * total_weight(candidates, count);
    int64_t taken = 0;
    do
        left -= candidates[taken++].weight;
    while (left > 0 && taken < count);
    return taken;
}

static int32_t draw(const mpd_generator *generator, float largest, int64_t position) {
    const mpd_generator_options *options = &generator->options;
    candidate *candidates = generator->candidates;
    int64_t count = 0;
    for (int32_t id = 0; id < options->vocab; id++) {
        candidates[count] = (candidate){exp((generator->logits[id] - largest) / options->temperature), id};
        count += candidates[count].weight > 0;
    }
    if (options->top_k > 0 || options->top_p < 1)
        qsort(candidates, (size_t)count, sizeof *candidates, likeliest_first);
    count =
        count_to_reach(candidates, options->top_k ? mpd_min(options->top_k, count) : count, options->top_p);
    const double share =
        mpd_random_uniform(mpd_random_key(options->seed, MPD_RANDOM_SAMPLING), (uint64_t)position);
    return candidates[count_to_reach(candidates, count, share) - 1].id;
}

/* Takes in at most a context of tokens, and gives the logits after them. */
static mpd_status read_tokens(mpd_generator *generator, const int32_t *ids, int64_t fresh, mpd_error *error) {
    MPD_TRY(mpd_device_write(generator->device, generator->tokens, ids, fresh * (int64_t)sizeof *ids, error));
    const mpd_pass pass = {{.samples = 1, .sizes = {fresh}, .fields = {generator->tokens}},
                           generator->storage,
                           .past = generator->cached};
    MPD_TRY(mpd_device_read(generator->device, generator->logits,
                            mpd_graph_predict(generator->network.graphs[0], &pass),
                            generator->options.vocab * (int64_t)sizeof(float), error));
    generator->cached += fresh;
    return MPD_OK;
}

mpd_status mpd_generator_next(mpd_generator *generator, const int32_t *text, int64_t count, int32_t *next,
                              mpd_error *error) {
    const int64_t context = generator->model.context;
    /* Positions are part of what is cached, so a full window starts over, with room for many more tokens. A
     * recurrent model has none, and goes on without end. */
    if (generator->model.positions > 0 && count - generator->first > context) {
        generator->first = count - (generator->cached ? context - context / 4 : context);
        generator->cached = 0;
    }
    for (int64_t at = generator->first + generator->cached; at < count; at += context)
        MPD_TRY(read_tokens(generator, text + at, mpd_min(context, count - at), error));
    *next = 0;
    for (int32_t id = 0; id < generator->options.vocab; id++) {
        if (!mpd_is_finite(generator->logits[id]))
            return MPD_FAIL(error, MPD_FAILED, "the model's output is not finite in %s; try --dtype fp32",
                            mpd_dtype_name(generator->options.dtype));
        *next = generator->logits[id] > generator->logits[*next] ? id : *next;
    }
    if (generator->options.temperature > 0)
        *next = draw(generator, generator->logits[*next], count);
    return MPD_OK;
}
