/* Finding out why a step was skipped. */
#include "src/train/run.h"

typedef struct {
    int64_t sample; /* -1 if every activation is finite */
    char op[MPD_NAME_BYTES];
} culprit;

/* Reads what the probe of a pass over this micro-batch has found. */
static culprit read_probe(const mpd_runner *runner, const mpd_graph *graph, mpd_pass pass, int64_t number) {
    const bool packs = runner->footprint.batching.packs;
    culprit found = {.sample = -1};
    uint64_t probe;
    mpd_error latched; /* the next step reports it */
    if (mpd_storage_wait(&pass.storage, runner->device, &latched) != MPD_OK ||
        mpd_device_read(runner->device, &probe, pass.probe, sizeof probe, &latched) != MPD_OK ||
        probe == UINT64_MAX)
        return found;
    /* As samples of one token each, a packed row gives the token's place. */
    if (packs)
        pass.batch.sizes[0] = 1;
    int64_t within;
    snprintf(found.op, sizeof found.op, "%s", mpd_graph_probed(graph, probe, &pass.batch, &within));
    found.sample = mpd_data_number(runner->data, packs ? mpd_loader_position(runner->loader, number, within)
                                                       : pass.batch.first_sample + within);
    return found;
}

/* Collective. The weights are as they were, so the forward pass overflows again on `rank`, and this time it
 * is watched. The other ranks' passes are idle. */
static culprit find_forward_overflow(const mpd_trainer *trainer, int objective, mpd_batch_range batch,
                                     int rank) {
    const mpd_runner *runner = &trainer->runner;
    const mpd_graph *graph = runner->model.graphs[objective];
    const mpd_batching batching = runner->footprint.batching;
    culprit found = {.sample = -1};
    for (int64_t round = 0; round < mpd_runner_rounds(runner, batch); round++) {
        mpd_pass pass = mpd_runner_pass(runner, batch, round, batching.rank != rank || found.sample >= 0);
        pass.storage = mpd_binding_storage(&trainer->bindings[objective]);
        pass.training = true;
        pass.probe = pass.batch.samples > 0 ? &runner->findings->probe : NULL;
        if (pass.probe)
            runner->device->backend->fill(runner->device, pass.probe, 0xff, sizeof *pass.probe);
        mpd_graph_evaluate(graph, &pass);
        mpd_comm_keep_alive(runner->comm);
        if (pass.probe)
            found = read_probe(runner, graph, pass, round * batching.ranks + rank);
    }
    return found;
}

static mpd_status explain_forward_overflow(const mpd_run *run, int objective, mpd_batch_range batch, int rank,
                                           mpd_error *cause, mpd_error *error) {
    culprit found = find_forward_overflow(&run->trainer, objective, batch, rank);
    MPD_TRY(mpd_comm_broadcast(run->comm, "tracing an overflow", rank, &found, sizeof found, error));
    char sample[48] = "";
    if (found.sample >= 0)
        snprintf(sample, sizeof sample, " for sample %lld", (long long)found.sample);
    mpd_error_set(cause, "forward overflow in %s%s on rank %d (host %s), which no loss scale can cure",
                  found.sample >= 0 ? found.op : "the loss", sample, rank, run->logs.hosts[rank].text);
    return MPD_OK;
}

static mpd_status explain(const mpd_run *run, int objective, mpd_batch_range batch,
                          const mpd_step_result *result, mpd_error *cause, mpd_error *error) {
    switch (result->outcome) {
    case MPD_STEP_FORWARD_OVERFLOW:
        return explain_forward_overflow(run, objective, batch, result->rank, cause, error);
    case MPD_STEP_BACKWARD_OVERFLOW:
        mpd_error_set(cause, "backward overflow in the gradient of %s on rank %d (host %s)",
                      mpd_graph_parameter(run->trainer.runner.model.graphs[objective], result->tensor)->name,
                      result->rank, run->logs.hosts[result->rank].text);
        break;
    case MPD_STEP_SUM_OVERFLOW:
        mpd_error_set(cause, "each rank's gradient is finite, but their sum or its norm overflows");
        break;
    case MPD_STEP_SPIKE:
        mpd_error_set(cause, "the gradient norm %.3g is a spike over the usual %.3g", result->grad_norm,
                      result->usual_norm);
        break;
    default:
        mpd_error_set(cause, "the batch has no targets");
    }
    return MPD_OK;
}

bool mpd_run_blame_input(const mpd_run *run, mpd_batch_range batch, mpd_error *blame) {
    /* Weights start at about 1 or below, so smaller values do not take a layer out of fp16's range. */
    static const float suspect_from = 1000, fp16_limit = 65504;
    mpd_extreme_value found = {0};
    for (int64_t i = 0; i < batch.samples; i++)
        mpd_data_find_extreme(run->resolved.data, batch.first + i, &found);
    const float size = fabsf(found.value);
    if (isfinite(size) && (size < suspect_from || run->resolved.config.precision.dtype != MPD_FP16))
        return false;
    char value[32] = "a missing value";
    if (isfinite(size))
        snprintf(value, sizeof value, "%g", (double)found.value);
    mpd_error_set(
        blame, "the input is the cause: %s has %s in row %lld, column %lld%s", found.path, value,
        (long long)found.row, (long long)found.column,
        !isfinite(size) ? ""
        : size > fp16_limit
            ? ", beyond fp16's 65,504; standardise that column, or set precision.dtype=bf16"
            : ", too large for fp16's products; standardise that column, or set precision.dtype=bf16");
    return true;
}

static void announce(const mpd_run *run, const char *objective, const mpd_step_result *result,
                     const char *cause) {
    char change[96] = "";
    if (result->next_scale != result->scale)
        snprintf(change, sizeof change, "; scale %.10g -> %.10g", result->scale, result->next_scale);
    mpd_notice(run->notices, "step %lld skipped%s%s: %s%s", (long long)run->step + 1,
               objective ? " by the " : "", objective ? objective : "", cause, change);
}

mpd_status mpd_run_explain_skips(mpd_run *run, mpd_batch_range batch, const mpd_step_report *report,
                                 mpd_error *cause, mpd_error *error) {
    const mpd_model *model = &run->trainer.runner.model;
    for (int i = 0; i < model->objectives; i++) {
        if (report->results[i].outcome == MPD_STEP_APPLIED)
            continue;
        mpd_error reason;
        MPD_TRY(explain(run, i, batch, &report->results[i], &reason, error));
        const mpd_step_result *result = &report->results[i];
        mpd_error blame;
        if (result->outcome != MPD_STEP_SPIKE && result->next_scale == result->scale &&
            mpd_run_blame_input(run, batch, &blame)) {
            mpd_error_prefix(&blame, "%s; ", reason.message);
            reason = blame;
        }
        if (run->leads)
            announce(run, model->names[i], result, reason.message);
        if (i == report->diverged)
            *cause = reason;
    }
    return MPD_OK;
}
