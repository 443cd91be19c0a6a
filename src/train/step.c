/* One training step, from the batch to the update. docs/architecture.md follows it line by line. */
#include "src/train/trainer.h"

/* Forward and backward over one micro-batch. Each finished gradient may start its bucket's reduction. */
static void run_pass(mpd_trainer *trainer, int objective, const mpd_trainer_step *step,
                     const mpd_engine_pass *turn) {
    mpd_gradient_stats *stats =
        step->gradient_stats && !turn->is_idle ? step->gradient_stats[objective] : NULL;
    const mpd_binding binding = {trainer->bindings[objective].homes, turn->reduces ? stats : NULL};
    const mpd_pass pass = {
        .batch = turn->is_idle ? (mpd_batch){0}
                               : mpd_loader_micro_batch(trainer->runner.loader, turn->micro_batch),
        .storage = mpd_binding_storage(&binding),
        .training = true,
        .add_gradients = turn->add_gradients,
        .gradient_scale = turn->gradient_scale, /* the loss scale enters here */
        .loss = turn->loss,
        .exponents = stats && turn->micro_batch == 0 ? mpd_gradient_stats_activations(stats) : NULL,
        .timeline = step->timeline,
    };
    mpd_graph_train(trainer->runner.model.graphs[objective], &pass);
}

mpd_status mpd_trainer_passes(mpd_trainer *trainer, const mpd_trainer_step *step, mpd_error *error) {
    const mpd_runner *runner = &trainer->runner;
    mpd_timeline_mark(step->timeline, "data");
    const mpd_status status = mpd_loader_take(runner->loader, step->batch, error);
    mpd_loader_read_ahead(runner->loader, step->next_batch);
    mpd_step whole = {.micro_batches = mpd_runner_micro_batches(runner, step->batch),
                      .targets = mpd_batch_total(runner->data, step->batch).targets,
                      .timeline = step->timeline};
    for (int i = 0; i < trainer->objectives; i++) {
        whole.inject_overflow = step->inject_overflow && i == 0;
        mpd_engine_begin_step(trainer->engines[i], &whole);
        /* Gradient accumulation. A rank that could not read its samples still takes part in the collectives.
         */
        for (mpd_engine_pass turn; mpd_engine_next_pass(trainer->engines[i], &turn);) {
            turn.is_idle |= status != MPD_OK;
            run_pass(trainer, i, step, &turn);
            mpd_comm_keep_alive(runner->comm);
        }
    }
    mpd_loader_prefetch(runner->loader, step->next_batch);
    return status;
}

mpd_status mpd_trainer_finish(mpd_trainer *trainer, const mpd_trainer_step *step,
                              const mpd_step_request *request, mpd_step_report *report, mpd_error *error) {
    const mpd_config *config = trainer->runner.config;
    report->diverged = -1;
    /* Unscale, test for overflow, and agree with the other ranks. */
    for (int i = 0; i < trainer->objectives; i++) {
        report->rates[i] =
            mpd_learning_rate(config, step->clock, mpd_engine_updates(trainer->engines[i]), step->last_step);
        const mpd_status status = mpd_engine_decide(trainer->engines[i], request, &report->results[i], error);
        if (status != MPD_OK && status != MPD_DIVERGED)
            return status;
        if (status == MPD_DIVERGED && report->diverged < 0)
            report->diverged = i;
    }
    if (report->diverged >= 0)
        return MPD_DIVERGED;
    /* All skip, or all clip, update their shards and gather the new replica. Then the scale moves. */
    for (int i = 0; i < trainer->objectives; i++)
        mpd_engine_apply_update(trainer->engines[i], report->rates[i], &report->results[i]);
    return MPD_OK;
}
