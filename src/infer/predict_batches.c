/* Answers that take one forward pass each, a batch at a time. */
#include "src/base/wording.h"
#include "src/data/inputs.h"
#include "src/data/sources/table.h"
#include "src/infer/predict.h"
#include "src/infer/weights.h"
#include "src/models/model.h"

#include <stdlib.h>

/* Larger batches are no faster. */
enum { MOST_SAMPLES = 256, CPU_BATCH_BYTES = 128 << 20, GPU_BATCH_BYTES = 1 << 30 };

typedef struct {
    const mpd_prediction *request;
    const mpd_model_config *sizes;
    mpd_data_shape shape;
    mpd_inputs *inputs;
    mpd_model model;
    mpd_batch_spec spec; /* the model's, without its targets */
    mpd_inference_weights weights;
    mpd_storage storage;
    int64_t samples; /* of a full batch */
    void *arena;
    mpd_batch host, on_device;
    float *outputs; /* host memory */
} predictor;

static int64_t sample_bytes(const predictor *job) {
    return mpd_field_bytes(&job->spec.fields[0], &job->host);
}

static mpd_status plan(predictor *job, int64_t *arena_bytes, mpd_error *error) {
    const mpd_prediction *request = job->request;
    const mpd_graph_options options = {.dtype = request->config->precision.dtype, .predicts = true};
    MPD_TRY(mpd_model_build(job->sizes, options, &job->model, error));
    job->spec = job->model.batch;
    job->spec.field_count = 1;
    job->host = job->on_device = mpd_batch_largest(&job->spec, 0);
    const int64_t room = request->device->kind == MPD_DEVICE_CPU ? CPU_BATCH_BYTES : GPU_BATCH_BYTES;
    const int64_t share =
        mpd_ceil_div(mpd_inputs_count(job->inputs), mpd_comm_topology(request->comm)->ranks);
    for (job->samples = mpd_min(share, MOST_SAMPLES);; job->samples /= 2) {
        MPD_TRY(mpd_model_plan(&job->model, job->samples, false, arena_bytes, error));
        if (job->samples == 1 || *arena_bytes + job->samples * sample_bytes(job) <= room)
            return MPD_OK;
    }
}

static mpd_status load(predictor *job, mpd_error *error) {
    mpd_device *device = job->request->device;
    int64_t arena_bytes = 0;
    MPD_TRY(plan(job, &arena_bytes, error));
    const mpd_graph *graph = job->model.graphs[0];
    const int64_t batch_bytes = job->samples * sample_bytes(job);
    job->arena = device->backend->allocate(device, MPD_MEMORY_DEVICE, arena_bytes);
    job->on_device.fields[0] = device->backend->allocate(device, MPD_MEMORY_DEVICE, batch_bytes);
    if (!job->arena || !job->on_device.fields[0])
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s has too little memory for %s of activations", device->name,
                        mpd_phrase_bytes(arena_bytes + batch_bytes).text);
    job->host.fields[0] = malloc((size_t)batch_bytes);
    job->outputs = calloc((size_t)(job->samples * mpd_graph_prediction_stride(graph)), sizeof(float));
    if (!job->host.fields[0] || !job->outputs)
        return MPD_OUT_OF_MEMORY(error);
    MPD_TRY(mpd_model_bind(&job->model, device, job->arena, error));
    return mpd_inference_weights_load(job->request->source, graph, job->request->config->precision.dtype,
                                      device, &job->weights, &job->storage, error);
}

static mpd_status read_batch(predictor *job, int64_t first, mpd_error *error) {
    job->host.first_sample = first;
    job->host.samples = mpd_min(job->samples, mpd_inputs_count(job->inputs) - first);
    return mpd_inputs_read(job->inputs, &job->spec, &job->host, error);
}

static mpd_status add_answer(const predictor *job, int64_t sample, const float *output, mpd_error *error) {
    const mpd_prediction *request = job->request;
    const mpd_dtype dtype = request->config->precision.dtype;
    int64_t row;
    const char *path = mpd_inputs_locate(job->inputs, sample, &row);
    const mpd_path name = mpd_input_name(path, row);
    for (int64_t i = 0; i < job->shape.output_width; i++)
        if (!mpd_is_finite(output[i]))
            return MPD_FAIL(error, MPD_FAILED, "%s: the model's output is not finite in %s%s", name.text,
                            mpd_dtype_name(dtype), dtype == MPD_FP32 ? "" : "; try --dtype fp32");
    const json_t *state = mpd_saved_model_state(request->source, NULL, "data");
    json_t *fields =
        mpd_model_task(job->sizes)
            ->decode(output, &job->shape,
                     json_object_get(state, "table") ? NULL : mpd_saved_model_classes(request->source));
    if (fields && !mpd_table_restate(state, fields)) {
        json_decref(fields);
        fields = NULL;
    }
    return mpd_answers_add(request->answers, name.text, fields, error);
}

/* Answers the batch that has been read. The one from `next` on is read while a GPU computes. */
static mpd_status answer_batch(predictor *job, int64_t next, mpd_error *error) {
    mpd_device *device = job->request->device;
    const mpd_graph *graph = job->model.graphs[0];
    const int64_t first = job->host.first_sample, samples = job->host.samples;
    const int64_t stride = mpd_graph_prediction_stride(graph);
    if (samples <= 0)
        return MPD_OK;
    job->on_device.samples = samples;
    MPD_TRY(mpd_device_write(device, job->on_device.fields[0], job->host.fields[0],
                             samples * sample_bytes(job), error));
    const float *outputs = mpd_graph_predict(graph, &(mpd_pass){job->on_device, .storage = job->storage});
    MPD_TRY(read_batch(job, next, error));
    const int64_t values = (samples - 1) * stride + job->shape.output_width;
    MPD_TRY(mpd_device_read(device, job->outputs, outputs, values * (int64_t)sizeof(float), error));
    for (int64_t i = 0; i < samples; i++)
        MPD_TRY(add_answer(job, first + i, job->outputs + i * stride, error));
    return MPD_OK;
}

static mpd_status answer_all(predictor *job, mpd_error *error) {
    const mpd_prediction *request = job->request;
    mpd_comm *comm = request->comm;
    const mpd_topology *place = mpd_comm_topology(comm);
    MPD_TRY(mpd_inputs_open(request->files, &job->shape, mpd_saved_model_state(request->source, NULL, "data"),
                            comm, request->notices, &job->inputs, error));
    MPD_TRY(mpd_comm_agree(comm, "loading the weights", load(job, error), error));
    const int64_t own = place->rank * job->samples, round = place->ranks * job->samples;
    MPD_TRY(mpd_comm_agree(comm, "reading the inputs", read_batch(job, own, error), error));
    for (int64_t first = 0; first < mpd_inputs_count(job->inputs) && !request->answers->is_unread;
         first += round)
        MPD_TRY(mpd_answers_write(request->answers, answer_batch(job, first + round + own, error), error));
    return MPD_OK;
}

mpd_status mpd_predict_batches(const mpd_prediction *prediction, mpd_error *error) {
    mpd_device *device = prediction->device;
    predictor job = {prediction, .sizes = mpd_saved_model_sizes(prediction->source)};
    job.shape = mpd_model_data_shape(job.sizes);
    const mpd_status status = answer_all(&job, error);
    mpd_inference_weights_destroy(&job.weights);
    device->backend->release(device, MPD_MEMORY_DEVICE, job.arena);
    device->backend->release(device, MPD_MEMORY_DEVICE, job.on_device.fields[0]);
    free(job.host.fields[0]);
    free(job.outputs);
    mpd_model_destroy(&job.model);
    mpd_inputs_close(job.inputs);
    return status;
}
