#include "src/measure/plan.h"

#include "src/base/json_file.h"
#include "src/measure/scaling.h"
#include "src/runtime/remedies.h"
#include "src/runtime/resolved.h"

static const double usual_gpu_bytes = 80e9;

/* CPU ranks are taken to share this host while it has a core for each, or else each to have its like. */
static void guess_machine(const mpd_plan_options *options, const mpd_topology *place,
                          mpd_footprint_request *request) {
    const int cores = place->cores * place->local_ranks,
              sharers = request->ranks <= cores ? request->ranks : 1;
    request->model.kind = mpd_device_expected_kind(request->model.config->run.device);
    request->threads =
        request->model.config->run.threads ? (int)request->model.config->run.threads : cores / sharers;
    request->room = (int64_t)(options->room_gigabytes > 0 ? 1e9 * options->room_gigabytes : usual_gpu_bytes);
    if (options->room_gigabytes <= 0 && request->model.kind == MPD_DEVICE_CPU)
        request->room = mpd_host_available_bytes() / sharers;
}

static mpd_status read_figures(const char *path, json_t **figures, mpd_error *error) {
    return path ? mpd_json_read_path(path, figures, error) : MPD_OK;
}

static mpd_status add_projection(mpd_step_model model, const mpd_plan_options *options, json_t *plan,
                                 mpd_error *error) {
    json_t *doctor = NULL, *bench = NULL;
    mpd_projected_step step = {0};
    mpd_status status = read_figures(options->doctor_path, &doctor, error);
    if (status == MPD_OK)
        status = read_figures(options->bench_path, &bench, error);
    model.doctor = doctor;
    model.bench = bench;
    if (status == MPD_OK)
        status = mpd_project_step(&model, &step, error);
    if (status == MPD_OK &&
        json_object_update_new(plan,
                               json_pack("{s:f, s:f}", "projected_step_seconds", step.compute + step.exposed,
                                         "projected_exposed_seconds", step.exposed)) != 0)
        status = MPD_OUT_OF_MEMORY(error);
    json_decref(doctor);
    json_decref(bench);
    return status;
}

static json_t *plan_fields(const mpd_footprint_request *request, const mpd_footprint *footprint,
                           double sample_flops) {
    const mpd_batching batching = footprint->batching;
    return json_pack("{s:s, s:I, s:o, s:I, s:b, s:s, s:i, s:I, s:I, s:I, s:I, s:f, s:I, s:I, s:i}", "shard",
                     mpd_key_word("comm.shard", footprint->shard), "bytes_per_rank",
                     (json_int_t)footprint->total, "memory", mpd_footprint_to_json(footprint), "room_bytes",
                     (json_int_t)request->room, "fits", footprint->total <= request->room, "device",
                     request->model.kind == MPD_DEVICE_CPU ? "cpu" : "cuda", "ranks", batching.ranks, "batch",
                     (json_int_t)batching.batch, "micro_batch", (json_int_t)batching.micro_batch,
                     "parameters", (json_int_t)footprint->parameters, "frozen_parameters",
                     (json_int_t)footprint->frozen_parameters, "flops_per_step",
                     sample_flops * (double)batching.batch, "gradient_bytes",
                     (json_int_t)mpd_footprint_gradients_sent(footprint), "weight_bytes",
                     (json_int_t)mpd_footprint_weights_sent(footprint), "buckets", footprint->engine.buckets);
}

static mpd_status make_plan(const mpd_resolved *resolved, const mpd_plan_options *options,
                            const mpd_topology *place, const mpd_notices *notices, mpd_model *model,
                            json_t **plan, mpd_error *error) {
    const mpd_config *config = &resolved->config;
    mpd_footprint_request request = {{config, .trains = true, .weights = resolved->source},
                                     .ranks = (int)options->ranks};
    mpd_footprint footprint;
    guess_machine(options, place, &request);
    MPD_TRY(mpd_model_for(&request.model, model, error));
    MPD_TRY(mpd_footprint_choose(&request, model, &footprint, error));
    mpd_batching_warn_of_idle_ranks(footprint.batching, notices);
    const mpd_step_model step = {config, &footprint, mpd_model_flops(model), NULL, NULL};
    *plan = plan_fields(&request, &footprint, step.sample_flops);
    if (!*plan ||
        (footprint.total > request.room &&
         json_object_set_new(*plan, "advice", json_string(mpd_remedies_for(&request, &footprint).text)) != 0))
        return MPD_OUT_OF_MEMORY(error);
    return options->doctor_path ? add_projection(step, options, *plan, error) : MPD_OK;
}

mpd_status mpd_plan(const mpd_config *config, const mpd_plan_options *options, mpd_comm *comm,
                    const mpd_notices *notices, json_t **plan, mpd_error *error) {
    mpd_resolved resolved = {0};
    mpd_model model = {0};
    *plan = NULL;
    mpd_status status = mpd_resolved_open_sizes(config, comm, notices, &resolved, error);
    if (status == MPD_OK)
        status = mpd_comm_agree(
            comm, "planning",
            make_plan(&resolved, options, mpd_comm_topology(comm), notices, &model, plan, error), error);
    mpd_model_destroy(&model);
    mpd_resolved_close(&resolved);
    return status;
}
