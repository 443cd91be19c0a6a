#include "src/infer/evaluate.h"

#include "src/checkpoint/run_files.h"
#include "src/infer/weights.h"
#include "src/runtime/machine.h"

#include <stdlib.h>

typedef struct {
    mpd_resolved resolved;
    mpd_device *device;
    mpd_runner runner;
    mpd_inference_weights weights;
} evaluation;

static mpd_status find_default_model(const mpd_config *config, mpd_comm *comm, const char **path,
                                     mpd_error *error) {
    mpd_step_list saved = {0};
    const mpd_status status =
        mpd_steps_list(mpd_path_join(config->run.dir, MPD_CHECKPOINTS_FOLDER).text, &saved, error);
    free(saved.steps);
    MPD_TRY(mpd_comm_agree(comm, "looking at run.dir", status, error));
    bool has_saved = saved.count + saved.damaged > 0;
    MPD_TRY(mpd_comm_broadcast(comm, "looking at run.dir", 0, &has_saved, sizeof has_saved, error));
    *path = has_saved ? config->run.dir : config->run.from;
    *path = *path ? *path : config->model.from;
    if (!*path)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s holds no checkpoint, and model.from is not set; name a MODEL", config->run.dir);
    return MPD_OK;
}

static mpd_status open_and_validate(evaluation *job, const mpd_config *config, const char *path,
                                    mpd_comm *comm, const mpd_notices *notices, mpd_validation *result,
                                    mpd_error *error) {
    if (!path)
        MPD_TRY(find_default_model(config, comm, &path, error));
    MPD_TRY(mpd_resolved_open_model(config, path, comm, notices, &job->resolved, error));
    if (mpd_data_count(job->resolved.data, MPD_SPLIT_VALID) == 0)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "there is nothing to validate on; set data.valid or data.valid_fraction");
    MPD_TRY(mpd_machine_open(config, comm, notices, &job->device, error));
    MPD_TRY(mpd_runner_open(&job->resolved, comm, job->device, false, &job->runner, error));
    const mpd_dtype dtype = job->resolved.config.precision.dtype;
    mpd_notice(notices, "evaluating %s in %s on %s", mpd_saved_model_describe(job->resolved.source),
               mpd_dtype_name(dtype), job->device->name);
    const mpd_status loaded =
        mpd_inference_weights_load(job->resolved.source, job->runner.model.graphs[0], dtype, job->device,
                                   &job->weights, &job->runner.storage, error);
    MPD_TRY(mpd_comm_agree(comm, "loading the weights", loaded, error));
    MPD_TRY(mpd_validate(&job->runner, NULL, result, error));
    return isfinite(result->all.loss)
               ? MPD_OK
               : MPD_FAIL(error, MPD_DIVERGED, "there is no loss: " MPD_VALIDATION_OVERFLOW);
}

mpd_status mpd_evaluate(const mpd_config *config, const char *path, mpd_comm *comm,
                        const mpd_notices *notices, mpd_validation *result, mpd_path *origin,
                        mpd_error *error) {
    evaluation job = {0};
    const mpd_status status = open_and_validate(&job, config, path, comm, notices, result, error);
    if (status == MPD_OK)
        snprintf(origin->text, sizeof origin->text, "%s", mpd_saved_model_describe(job.resolved.source));
    mpd_inference_weights_destroy(&job.weights);
    mpd_runner_close(&job.runner);
    mpd_machine_close(job.device);
    mpd_resolved_close(&job.resolved);
    return status;
}
