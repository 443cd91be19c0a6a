#include "src/runtime/footprint.h"

#include "src/base/wording.h"
#include "src/data/loader.h"
#include "src/runtime/patterns.h"

#include <stdlib.h>

/* Resident memory of the bare program, and of Open MPI within it. */
enum { PROGRAM_BYTES = 6 << 20, MPI_BYTES = 8 << 20 };
/* A chunk of logits must be tall enough to repay a pass over the output table's gradient. */
enum { CPU_LOGIT_BYTES = 256 << 20, GPU_LOGIT_BYTES = 1 << 30 };
/* The rest is for NCCL, the page cache and other programs. */
static const double usable_share = 0.85;

mpd_status mpd_model_for(const mpd_config *config, mpd_device_kind kind, bool has_records, mpd_model *model,
                         mpd_error *error) {
    const mpd_data_shape shape = mpd_model_data_shape(&config->model);
    const bool shares_rows =
        shape.input == MPD_INPUT_TOKENS && shape.attends && (has_records || config->data.separate_documents);
    const mpd_graph_options options = {
        .longest_record = shares_rows ? shape.length : 0,
        .dtype = config->precision.dtype,
        .seed = (uint64_t)config->run.seed,
        .recompute = config->train.recompute,
        .logit_bytes = kind == MPD_DEVICE_CPU ? CPU_LOGIT_BYTES : GPU_LOGIT_BYTES,
        .is_frozen = config->train.freeze.count > 0 ? mpd_patterns_freeze : NULL,
        .context = &config->train.freeze,
    };
    MPD_TRY(mpd_model_build(&config->model, options, model, error));
    return mpd_patterns_check(config, model, error);
}

mpd_engine_options mpd_engine_options_for(const mpd_config *config, const mpd_graph *graph,
                                          mpd_batching batching) {
    const int count = mpd_graph_parameter_count(graph, MPD_ROLE_BORROWED);
    mpd_tensor *tensors = calloc((size_t)count, sizeof *tensors);
    for (int i = 0; tensors && i < count; i++)
        tensors[i] = *mpd_graph_parameter(graph, i);
    return (mpd_engine_options){
        .tensors = tensors,
        .count = count,
        .most_passes = mpd_batching_passes(batching),
        .optimizer = config->optimizer,
        .precision = config->precision,
        .comm = config->comm,
    };
}

static mpd_status add_engine(const mpd_config *config, const mpd_graph *graph, mpd_footprint *footprint,
                             mpd_error *error) {
    const mpd_engine_options options = mpd_engine_options_for(config, graph, footprint->batching);
    if (!options.tensors)
        return MPD_OUT_OF_MEMORY(error);
    mpd_engine_measure(&options, footprint->batching.ranks, &footprint->engine);
    for (const mpd_tensor *tensor = options.tensors; tensor < options.tensors + options.count; tensor++) {
        const int64_t count = tensor->is_fp32 ? 0 : mpd_shape_count(&tensor->shape);
        footprint->parameters += count;
        footprint->frozen_parameters += tensor->role == MPD_ROLE_FROZEN ? count : 0;
    }
    free((void *)options.tensors);
    return MPD_OK;
}

static void count_state(const mpd_footprint_request *request, mpd_engine_sizes sizes, int64_t *bytes) {
    const bool on_cpu = request->kind == MPD_DEVICE_CPU;
    bytes[MPD_BYTES_REPLICA] = sizes.replica;
    bytes[MPD_BYTES_RUNTIME] = mpd_device_workspace_bytes(request->kind, request->threads);
    if (on_cpu)
        bytes[MPD_BYTES_RUNTIME] += PROGRAM_BYTES + (request->ranks > 1 ? MPI_BYTES : 0);
    if (!request->trains)
        return;
    bytes[MPD_BYTES_GRADIENTS] = sizes.gradients;
    bytes[MPD_BYTES_WIRE] = sizes.wire + (on_cpu ? sizes.transport : 0);
    bytes[MPD_BYTES_MASTER] = sizes.master;
    bytes[MPD_BYTES_OPTIMIZER] = sizes.optimizer + sizes.buffers;
    bytes[MPD_BYTES_SNAPSHOT] = sizes.saved;
}

static mpd_status measure(const mpd_footprint_request *request, const mpd_model *model, int64_t micro_batch,
                          mpd_footprint *footprint, mpd_error *error) {
    *footprint = (mpd_footprint){.batching = {.batch = request->config->train.batch,
                                              .micro_batch = micro_batch,
                                              .ranks = request->ranks}};
    int64_t *bytes = footprint->bytes;
    for (int i = 0; i < model->objectives; i++)
        MPD_TRY(add_engine(request->config, model->graphs[i], footprint, error));
    count_state(request, footprint->engine, bytes);
    MPD_TRY(mpd_model_plan(model, micro_batch, request->trains, &bytes[MPD_BYTES_ACTIVATIONS], error));
    bytes[MPD_BYTES_BATCH] = mpd_loader_bytes(&model->batch, footprint->batching, request->kind);
    footprint->total = request->kind == MPD_DEVICE_CPU ? 0 : -bytes[MPD_BYTES_SNAPSHOT];
    for (int kind = 0; kind < MPD_BYTES_KINDS; kind++)
        footprint->total += bytes[kind];
    return MPD_OK;
}

/* The largest micro-batch that gives every rank at least one. */
static int64_t busy_micro_batch(int64_t batch, int ranks) {
    const int64_t share = mpd_ceil_div(batch, ranks);
    return ranks == 1 ? batch : mpd_max(1, mpd_min(share, (batch - 1) / (ranks - 1)));
}

/* Batch norm normalises each micro-batch by itself, so their size must follow from the batch alone. This is
 * the size from 16 to 32 that leaves the last one largest, and so a divisor if there is one. */
static int64_t batch_norm_group(int64_t batch) {
    enum { SMALLEST = 16, LARGEST = 32 };
    int64_t best = mpd_min(batch, LARGEST);
    for (int64_t size = best - 1; size >= SMALLEST && batch % best != 0; size--)
        if (batch % size == 0 || batch % size > batch % best)
            best = size;
    return best;
}

static bool has_batch_norm(const mpd_model *model) {
    bool has = false;
    for (int i = 0; i < model->objectives; i++)
        has |= mpd_graph_couples_samples(model->graphs[i]);
    return has;
}

mpd_status mpd_footprint_choose(const mpd_footprint_request *request, const mpd_model *model,
                                mpd_footprint *footprint, mpd_error *error) {
    const mpd_train_config *train = &request->config->train;
    const int64_t kept = has_batch_norm(model) ? request->kept_with_batch_norm : request->kept;
    if (train->micro_batch > 0 || kept > 0)
        return measure(request, model,
                       mpd_min(train->micro_batch > 0 ? train->micro_batch : kept, train->batch), footprint,
                       error);
    if (has_batch_norm(model))
        return measure(request, model, batch_norm_group(train->batch), footprint, error);
    int64_t fits = 1, most = busy_micro_batch(train->batch, request->ranks);
    for (int64_t trial = most; fits < most; trial = (fits + most + 1) / 2) {
        MPD_TRY(measure(request, model, trial, footprint, error));
        if ((double)footprint->total <= usable_share * (double)request->room)
            fits = trial;
        else if (footprint->total - footprint->bytes[MPD_BYTES_ACTIVATIONS] -
                     footprint->bytes[MPD_BYTES_BATCH] >
                 request->room)
            most = 1; /* the weights and their state alone are too large */
        else
            most = trial - 1;
    }
    /* As many passes as that takes, but of even size. */
    const int64_t share = mpd_ceil_div(train->batch, request->ranks);
    return measure(request, model, mpd_ceil_div(share, mpd_ceil_div(share, fits)), footprint, error);
}

static const char *advice_for(const mpd_footprint_request *request, const mpd_model *model,
                              const mpd_footprint *footprint) {
    const int64_t without_activations = footprint->total - footprint->bytes[MPD_BYTES_ACTIVATIONS];
    if (without_activations - footprint->bytes[MPD_BYTES_BATCH] > request->room)
        return "use a smaller model, or more hosts to share the master weights and the optimizer";
    if (without_activations > request->room)
        return "lower train.batch";
    if (footprint->batching.micro_batch > 1)
        return has_batch_norm(model) ? "set train.recompute=true, or lower train.micro_batch"
                                     : "lower train.micro_batch, or leave it auto";
    const bool may_recompute = request->trains && !request->config->train.recompute;
    if (model->batch.axis_count > 0)
        return may_recompute ? "set train.recompute=true, or lower model.context" : "lower model.context";
    return may_recompute ? "set train.recompute=true, or use smaller samples"
                         : "use smaller samples or a smaller model";
}

mpd_status mpd_footprint_check(const mpd_footprint_request *request, const mpd_model *model,
                               const mpd_footprint *footprint, mpd_error *error) {
    if (footprint->total <= request->room)
        return MPD_OK;
    return MPD_FAIL(
        error, MPD_BAD_INPUT,
        "too little memory: a rank needs %s for %s (%s of it for activations, in micro-batches of "
        "%lld) and has %s; %s. `mpdist plan` shows the parts",
        mpd_phrase_bytes(footprint->total).text, mpd_phrase_of(footprint->parameters, "parameter").text,
        mpd_phrase_bytes(footprint->bytes[MPD_BYTES_ACTIVATIONS]).text,
        (long long)footprint->batching.micro_batch, mpd_phrase_bytes(request->room).text,
        advice_for(request, model, footprint));
}

int64_t mpd_footprint_reductions(const mpd_config *config, mpd_batching batching) {
    return config->comm.reduce == MPD_REDUCE_ORDERED ? mpd_batching_passes(batching) : 1;
}

json_t *mpd_footprint_to_json(const mpd_footprint *footprint) {
    static const char *const names[MPD_BYTES_KINDS] = {
        "replica", "gradients", "wire", "master", "optimizer", "activations", "batch", "snapshot", "runtime"};
    json_t *kinds = json_object();
    for (int kind = 0; kind < MPD_BYTES_KINDS; kind++)
        if (json_object_set_new(kinds, names[kind], json_integer(footprint->bytes[kind]))) {
            json_decref(kinds);
            return NULL;
        }
    return kinds;
}
