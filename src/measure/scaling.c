#include "src/measure/scaling.h"

#include "src/measure/links.h"
#include "src/report/metrics_log.h"

static double op_seconds(const json_t *bench, const char *label) {
    return json_number_value(json_object_get(json_object_get(bench, "ops"), label));
}

/* Seconds of one sample's passes, and of the rest that a rank computes in a step. */
static mpd_status compute_times(const mpd_step_model *model, double *sample, double *rest, mpd_error *error) {
    const json_t *bench = model->bench;
    *sample = model->sample_flops / mpd_event_number(model->doctor, "product_flops_per_second");
    *rest = 0;
    if (!bench)
        return *sample > 0
                   ? MPD_OK
                   : MPD_FAIL(error, MPD_BAD_INPUT, "--doctor needs the output of `mpdist doctor --json`");
    const double ranks = mpd_event_number(bench, "ranks"),
                 samples = mpd_event_number(bench, "samples_per_rank");
    const double sharded =
        op_seconds(bench, "update") + op_seconds(bench, "offload") + op_seconds(bench, "gradient norm");
    const double whole = op_seconds(bench, "round gradients");
    *sample = (mpd_event_number(bench, "step_seconds") - mpd_event_number(bench, "exposed_seconds") -
               sharded - whole) /
              samples;
    *rest = whole + sharded * ranks / model->footprint->batching.ranks;
    if (!isfinite(*sample) || !isfinite(*rest) ||
        mpd_event_number(bench, "parameters") != (double)model->footprint->parameters)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "--bench needs the output of `mpdist bench --json` for this model");
    return MPD_OK;
}

/* Latency grows as the depth of a tree over the ranks, and the rate of each rank's link stays. */
static double latency(const mpd_step_model *model, const char *name) {
    const json_t *figures = json_object_get(json_object_get(model->doctor, "collectives"), name);
    return mpd_event_number(figures, "latency_seconds") * log2(model->footprint->batching.ranks) /
           log2(mpd_event_number(model->doctor, "ranks"));
}

static double bucket_seconds(const mpd_step_model *model, mpd_collective_kind kind, int64_t sent_bytes) {
    const json_t *figures =
        json_object_get(json_object_get(model->doctor, "collectives"), mpd_link_name(kind));
    return latency(model, mpd_link_name(kind)) + (double)sent_bytes / model->footprint->engine.buckets /
                                                     mpd_event_number(figures, "bytes_per_second");
}

/* Buckets take turns on the link beside `work`, which is spread evenly over them. One is always left bare. */
static double left_exposed(double bucket, int buckets, double work) {
    return fmax(bucket, buckets * bucket - work * (buckets - 1) / buckets);
}

mpd_status mpd_project_step(const mpd_step_model *model, mpd_projected_step *step, mpd_error *error) {
    mpd_comm_options comm = model->config->comm;
    comm.shard = model->footprint->shard;
    const mpd_engine_sizes *sizes = &model->footprint->engine;
    const mpd_batching batching = model->footprint->batching;
    double sample = 0, rest = 0;
    MPD_TRY(compute_times(model, &sample, &rest, error));
    *step = (mpd_projected_step){sample * (double)mpd_batching_share(batching) + rest, 0};
    if (batching.ranks == 1)
        return MPD_OK;
    const double reduce = bucket_seconds(model, mpd_reduce_collective(&comm), sizes->gradients_sent);
    const double gather = bucket_seconds(model, MPD_ALL_GATHER, sizes->weights_sent);
    if (!isfinite(reduce + gather + latency(model, "agreement")))
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "--doctor needs the output of `mpdist doctor --json` on two or more ranks");
    const double pass = comm.overlap ? sample * (double)batching.micro_batch : 0;
    step->exposed = left_exposed(reduce, sizes->buckets, pass * 2 / 3) +
                    left_exposed(gather, sizes->buckets, pass / 3) + latency(model, "agreement");
    /* The gathers of sharded weights share the link with the reductions, in every pass. */
    const double passes = (double)mpd_batching_passes(batching), reductions = sizes->buckets * reduce;
    const double gathers = sizes->gathers_sent > 0
                               ? sizes->buckets * bucket_seconds(model, MPD_ALL_GATHER, sizes->gathers_sent)
                               : 0;
    if (sizes->reduces_each_pass)
        step->exposed += (passes - 1) * fmax(0, reductions + gathers - pass);
    step->exposed += fmax(0, gathers - fmax(0, pass - reductions));
    return MPD_OK;
}
