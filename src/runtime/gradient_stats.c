#include "src/runtime/gradient_stats.h"

#include "src/report/exponents.h"
#include "src/report/metrics_log.h"

#include <stdlib.h>

/* Updates are sampled: so many elements from the middle of each slice of the masters. */
enum { SAMPLE_COUNT = 1024 };

typedef struct {
    int64_t sampled, moved, lost;
} update_counts;

enum { COUNTS_A_PARAMETER = sizeof(update_counts) / sizeof(int64_t) };

struct mpd_gradient_stats {
    const mpd_graph *graph;
    mpd_engine *engine;
    const mpd_precision_options *precision;
    mpd_device *device;
    int parameters, rows;    /* of the histograms: the parameters', then the ops' */
    uint64_t *counts, *copy; /* on the device, and pinned */
    const mpd_slice *slices;
    int64_t slice_count;
    float *before, *after;  /* pinned */
    update_counts *updates; /* by parameter */
    int64_t updates_before; /* the engine's count, which a skipped step leaves alone */
};

static int64_t count_bytes(const mpd_gradient_stats *stats) {
    return (int64_t)stats->rows * MPD_EXPONENTS * (int64_t)sizeof *stats->counts;
}

mpd_status mpd_gradient_stats_create(const mpd_graph *graph, mpd_engine *engine,
                                     const mpd_precision_options *precision, mpd_device *device,
                                     mpd_gradient_stats **stats, mpd_error *error) {
    mpd_gradient_stats *made = *stats = malloc(sizeof *made);
    if (!made)
        return MPD_OUT_OF_MEMORY(error);
    *made = (mpd_gradient_stats){graph, engine, precision, device,
                                 .parameters = mpd_graph_parameter_count(graph, MPD_ROLE_BUFFER)};
    made->rows = made->parameters + mpd_graph_op_count(graph);
    int64_t all_slices;
    made->slices = mpd_engine_slices(engine, &all_slices, &made->slice_count);
    const int64_t sample_bytes = (made->slice_count + 1) * SAMPLE_COUNT * (int64_t)sizeof(float);
    made->counts = device->backend->allocate(device, MPD_MEMORY_DEVICE, count_bytes(made));
    made->copy = device->backend->allocate(device, MPD_MEMORY_PINNED, count_bytes(made));
    made->before = device->backend->allocate(device, MPD_MEMORY_PINNED, sample_bytes);
    made->after = device->backend->allocate(device, MPD_MEMORY_PINNED, sample_bytes);
    made->updates = calloc((size_t)made->parameters, sizeof *made->updates);
    return made->counts && made->copy && made->before && made->after && made->updates
               ? MPD_OK
               : MPD_OUT_OF_MEMORY(error);
}

void mpd_gradient_stats_destroy(mpd_gradient_stats *stats) {
    if (!stats)
        return;
    void *const pinned[] = {stats->copy, stats->before, stats->after};
    for (int i = 0; i < MPD_COUNT_OF(pinned); i++)
        stats->device->backend->release(stats->device, MPD_MEMORY_PINNED, pinned[i]);
    stats->device->backend->release(stats->device, MPD_MEMORY_DEVICE, stats->counts);
    free(stats->updates);
    free(stats);
}

static void sample_masters(const mpd_gradient_stats *stats, float *to) {
    mpd_error latched; /* the next wait reports it */
    if (stats->slice_count > 0 && stats->slices->is_on_host)
        (void)mpd_engine_wait(stats->engine, &latched);
    for (const mpd_slice *slice = stats->slices; slice < stats->slices + stats->slice_count;
         slice++, to += SAMPLE_COUNT) {
        const int64_t count = mpd_min(slice->count, SAMPLE_COUNT), bytes = count * (int64_t)sizeof *to;
        const float *middle = (const float *)slice->values + (slice->count - count) / 2;
        if (slice->is_on_host)
            memcpy(to, middle, (size_t)bytes);
        else
            stats->device->backend->copy(stats->device, MPD_STREAM_COMPUTE, MPD_TO_HOST, to, middle, bytes);
    }
}

void mpd_gradient_stats_begin(mpd_gradient_stats *stats) {
    stats->device->backend->fill(stats->device, stats->counts, 0, count_bytes(stats));
    sample_masters(stats, stats->before);
    stats->updates_before = mpd_engine_updates(stats->engine);
}

uint64_t *mpd_gradient_stats_activations(const mpd_gradient_stats *stats) {
    return stats->counts + (int64_t)stats->parameters * MPD_EXPONENTS;
}

void mpd_gradient_stats_gradient(mpd_gradient_stats *stats, int parameter) {
    const mpd_tensor *tensor = mpd_graph_parameter(stats->graph, parameter);
    const mpd_exponents_args args = {MPD_FP32, mpd_shape_count(&tensor->shape),
                                     mpd_engine_gradient_buffer(stats->engine, parameter),
                                     stats->counts + (int64_t)parameter * MPD_EXPONENTS};
    stats->device->kernels->exponents(stats->device, &args);
}

static float rounded(mpd_dtype dtype, float value) {
    return dtype == MPD_BF16 ? mpd_bf16_to_float(mpd_float_to_bf16(value))
                             : mpd_fp16_to_float(mpd_float_to_fp16(value));
}

static mpd_status count_lost_updates(mpd_gradient_stats *stats, mpd_comm *comm, mpd_error *error) {
    const mpd_dtype dtype = stats->precision->dtype;
    memset(stats->updates, 0, (size_t)stats->parameters * sizeof *stats->updates);
    for (int64_t slice = 0; slice < stats->slice_count; slice++) {
        update_counts *counts =
            &stats->updates[mpd_engine_slice_tensor(stats->engine, &stats->slices[slice])];
        const float *before = stats->before + slice * SAMPLE_COUNT,
                    *after = stats->after + slice * SAMPLE_COUNT;
        for (int64_t i = 0; i < mpd_min(stats->slices[slice].count, SAMPLE_COUNT); i++) {
            const float update = after[i] - before[i], narrow = rounded(dtype, before[i]);
            counts->sampled++;
            counts->moved += update != 0;
            counts->lost += update != 0 && rounded(dtype, narrow + update) == narrow;
        }
    }
    const int at_once = MPD_REDUCE_LIMIT / COUNTS_A_PARAMETER;
    for (int first = 0; first < stats->parameters; first += at_once) {
        const int values = COUNTS_A_PARAMETER * (int)mpd_min(at_once, stats->parameters - first);
        MPD_TRY(mpd_comm_reduce(comm, "the precision figures", (int64_t *)&stats->updates[first], values, 0,
                                error));
    }
    return MPD_OK;
}

/* Without master weights a lost update leaves no trace, so only the weights that stayed can be counted. */
static bool add_updates(const mpd_gradient_stats *stats, update_counts counts, json_t *tensor) {
    if (stats->precision->master_weights)
        return json_object_set_new(tensor, "lost_updates",
                                   mpd_json_number((double)counts.lost / (double)counts.moved)) == 0;
    if (stats->precision->dtype == MPD_FP32 || mpd_engine_updates(stats->engine) == stats->updates_before)
        return true;
    return json_object_set_new(tensor, "unchanged",
                               mpd_json_number(1 - (double)counts.moved / (double)counts.sampled)) == 0;
}

/* A weight gradient is counted in FP32, before the lift is taken out of it for the wire. */
static bool add_row(const mpd_gradient_stats *stats, int row, int lift_exponent, json_t *tensors) {
    const bool is_weight = row < stats->parameters;
    mpd_exponent_histogram histogram = {0};
    mpd_histogram_add_biased(&histogram, stats->copy + (int64_t)row * MPD_EXPONENTS,
                             is_weight ? -lift_exponent : 0);
    if (histogram.total == 0)
        return true;
    const char *name = is_weight ? mpd_graph_parameter(stats->graph, row)->name
                                 : mpd_graph_op_name(stats->graph, row - stats->parameters);
    json_t *tensor = json_pack("{s:s, s:s}", "name", name, "kind", is_weight ? "weight" : "activation");
    bool failed = json_object_update_new(tensor, mpd_histogram_to_json(&histogram)) != 0;
    failed |= is_weight && !add_updates(stats, stats->updates[row], tensor);
    return json_array_append_new(tensors, tensor) == 0 && !failed;
}

mpd_status mpd_gradient_stats_read(mpd_gradient_stats *stats, mpd_comm *comm, double lift, json_t *tensors,
                                   mpd_error *error) {
    const char *what = "the precision figures";
    sample_masters(stats, stats->after);
    stats->device->backend->copy(stats->device, MPD_STREAM_COMPUTE, MPD_TO_HOST, stats->copy, stats->counts,
                                 count_bytes(stats));
    MPD_TRY(mpd_comm_agree(comm, what, mpd_engine_wait(stats->engine, error), error));
    MPD_TRY(count_lost_updates(stats, comm, error));
    bool is_whole = tensors != NULL;
    for (int row = 0; row < stats->rows && is_whole; row++)
        is_whole = add_row(stats, row, ilogb(lift), tensors);
    return mpd_comm_agree(comm, what, is_whole ? MPD_OK : MPD_OUT_OF_MEMORY(error), error);
}
