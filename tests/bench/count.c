/* The FLOPs, bytes and kernel calls of one pass of a GPT-2 config on a GPU, with its update. It runs the real
 * graph on kernels that only count. Bytes are each operand once, which is the least that a kernel can move.
 *
 *     bench_count CONFIG [key=value...] */
#include "src/models/model.h"
#include "src/runtime/footprint.h"

#include <stdlib.h>

enum { PRODUCTS, ATTENTION, LOSS, NORMS, BIAS_GRADIENTS, EMBEDDING, UPDATE, KINDS };

typedef struct {
    mpd_device device;
    struct {
        double calls, flops, bytes;
    } totals[KINDS];
} counter;

static void count(mpd_device *device, int kind, int64_t flops, int64_t bytes) {
    counter *all = (counter *)device;
    all->totals[kind].calls++;
    all->totals[kind].flops += (double)flops;
    all->totals[kind].bytes += (double)bytes;
}

static void matmul(mpd_device *device, const mpd_matmul_args *x) {
    const int64_t outputs = 1 + x->add + (x->preactivation != NULL) + (x->saved != NULL);
    count(device, PRODUCTS, 2 * x->m * x->n * x->k,
          (x->m + x->n) * x->k * mpd_dtype_bytes(x->dtype) +
              outputs * x->m * x->n * mpd_dtype_bytes(x->out_dtype));
}

static void count_attention(mpd_device *device, const mpd_attention_args *x, int64_t products,
                            int64_t tensors) {
    const int64_t elements = x->samples * x->query_length * x->heads * x->head_size;
    count(device, ATTENTION, products * elements * x->key_length * (x->causal ? 1 : 2),
          tensors * elements * mpd_dtype_bytes(x->dtype));
}

static void attention(mpd_device *device, const mpd_attention_args *x) {
    count_attention(device, x, 2, 4);
}

/* Its two passes each make the scores and their gradients again, so that neither needs atomics. */
static void attention_backward(mpd_device *device, const mpd_attention_backward_args *x) {
    count_attention(device, &x->forward, 7, 12);
}

static void cross_entropy(mpd_device *device, const mpd_cross_entropy_args *x) {
    count(device, LOSS, 0, x->rows * x->stride * (4 + mpd_dtype_bytes(x->dtype)));
}

static void sum(mpd_device *device, const mpd_sum_args *x) {
    count(device, LOSS, 0, 4 * x->count);
}

static void norm(mpd_device *device, const mpd_norm_args *x) {
    count(device, NORMS, 0,
          (x->residual ? 4 : 2) * x->samples * x->length * x->width * mpd_dtype_bytes(x->dtype));
}

static void norm_backward(mpd_device *device, const mpd_norm_backward_args *x) {
    const int64_t tensors = 3 + (x->d_sum != NULL) + (x->d_dropped != NULL);
    count(device, NORMS, 0, tensors * x->samples * x->length * x->width * mpd_dtype_bytes(x->dtype));
}

static void column_sums(mpd_device *device, const mpd_column_sums_args *x) {
    count(device, BIAS_GRADIENTS, 0, x->rows * x->width * mpd_dtype_bytes(x->dtype));
}

static void embedding(mpd_device *device, const mpd_embedding_args *x) {
    count(device, EMBEDDING, 0, 2 * x->samples * x->length * x->width * mpd_dtype_bytes(x->dtype));
}

static void embedding_backward(mpd_device *device, const mpd_embedding_backward_args *x) {
    count(device, EMBEDDING, 0, x->samples * x->length * x->width * (8 + mpd_dtype_bytes(x->dtype)));
}

static void fill(mpd_device *device, void *to, uint8_t byte, int64_t bytes) {
    (void)to, (void)byte;
    count(device, EMBEDDING, 0, bytes);
}

/* For each bucket: round to the wire, take the norm, update. */
static void count_update(counter *all, const mpd_engine_sizes *sizes) {
    const int64_t wire = sizes->gradients / 4 * mpd_dtype_bytes(sizes->wire_dtype);
    count(&all->device, UPDATE, 0,
          sizes->gradients + 3 * wire + 2 * (sizes->master + sizes->optimizer) + sizes->replica);
    all->totals[UPDATE].calls = 3 * sizes->buckets;
}

/* Never touched: the kernels only look at whether a pointer is NULL. */
static float nowhere;

static const void *no_weights(void *context, int parameter) {
    (void)context, (void)parameter;
    return &nowhere;
}

static float *no_gradient(void *context, int parameter) {
    (void)context, (void)parameter;
    return &nowhere;
}

static mpd_status run(mpd_config *config, mpd_model *model, counter *all, mpd_error *error) {
    if (strcmp(mpd_family_of(&config->model)->name, "gpt2") != 0 || config->model.vocab == 0 ||
        config->model.dropout > 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "this counts gpt2 with a model.vocab and no dropout");
    const mpd_footprint_request request = {
        {config, MPD_DEVICE_CUDA, .trains = true}, 1, 1, .room = INT64_MAX};
    mpd_footprint footprint;
    MPD_TRY(mpd_model_resolve(&config->model, error));
    MPD_TRY(mpd_model_for(&request.model, model, error));
    MPD_TRY(mpd_footprint_choose(&request, model, &footprint, error));
    MPD_TRY(mpd_model_bind(model, &all->device, &nowhere, error));
    mpd_pass pass = {.batch = mpd_batch_largest(&model->batch, footprint.batching.micro_batch),
                     .storage = {.acquire_weights = no_weights, .gradient_buffer = no_gradient}};
    for (int i = 0; i < model->batch.field_count; i++)
        pass.batch.fields[i] = &nowhere;
    mpd_graph_train(model->graphs[0], &pass);
    count_update(all, &footprint.engine);
    return MPD_OK;
}

int main(int argc, char **argv) {
    static const char *const names[KINDS] = {"matrix products",          "attention",      "cross-entropy",
                                             "norms with residuals",     "bias gradients", "embedding",
                                             "rounding, norm and update"};
    static const mpd_backend backend = {.fill = fill};
    static const mpd_kernels kernels = {.matmul = matmul,
                                        .column_sums = column_sums,
                                        .embedding = embedding,
                                        .embedding_backward = embedding_backward,
                                        .norm = norm,
                                        .norm_backward = norm_backward,
                                        .attention = attention,
                                        .attention_backward = attention_backward,
                                        .cross_entropy = cross_entropy,
                                        .sum = sum};
    counter all = {.device = {&backend, &kernels, MPD_DEVICE_CUDA}};
    mpd_config config = {0};
    mpd_model model = {0};
    mpd_error error = {"usage: bench_count CONFIG [key=value...]"};
    mpd_status status =
        argc < 2 ? MPD_BAD_INPUT
                 : mpd_config_load(argv[1], (const char *const *)argv + 2, argc - 2, &config, &error);
    if (status == MPD_OK)
        status = run(&config, &model, &all, &error);
    puts(status == MPD_OK ? "| | calls | TFLOP | GB |\n|---|---|---|---|" : error.message);
    for (int kind = 0; status == MPD_OK && kind < KINDS; kind++)
        printf("| %s | %.0f | %.1f | %.1f |\n", names[kind], all.totals[kind].calls,
               all.totals[kind].flops / 1e12, all.totals[kind].bytes / 1e9);
    mpd_model_destroy(&model);
    mpd_config_destroy(&config);
    return (int)status;
}
