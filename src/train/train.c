/* Starting a run. Nothing is written until every check has passed. */
#include "src/train/train.h"

#include "src/runtime/machine.h"
#include "src/train/run.h"

static mpd_status has_work(const mpd_run *run, bool *work, mpd_error *error) {
    const mpd_run_config *settings = &run->given->run;
    bool done = false;
    MPD_TRY(mpd_run_is_done(run, &done, error));
    *work = false;
    if (done && !run->resumed)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s holds a finished run whose checkpoints are gone; choose another run.dir",
                        settings->dir);
    const int64_t patience = run->given->eval.patience;
    if (done && run->step < run->last_step && !run->is_changed && patience > 0 &&
        patience == run->resolved.saved.eval.patience)
        mpd_notice(run->notices,
                   "%s is finished: it ran out of eval.patience at step %lld. To go on, raise that; to start "
                   "afresh, choose another run.dir.",
                   settings->dir, (long long)run->step);
    else if (done && run->step == run->last_step)
        mpd_notice(run->notices,
                   "%s is finished, at step %lld. To go on, raise train.%s and add run.resume=changed; to "
                   "start afresh, choose another run.dir.",
                   settings->dir, (long long)run->step, run->given->train.steps ? "steps" : "epochs");
    else if (settings->stop_at > 0 && run->step >= settings->stop_at && settings->stop_at < run->last_step)
        mpd_notice(run->notices, "%s is at step %lld already, and run.stop_at is %lld; nothing to do.",
                   run->saves.saved_step < 0 ? settings->from : settings->dir, (long long)run->step,
                   (long long)settings->stop_at);
    else
        *work = true;
    return MPD_OK;
}

static mpd_status load_weights(mpd_run *run, mpd_error *error) {
    if (!run->resumed)
        return mpd_trainer_start(&run->trainer, &run->resolved, run->notices, error);
    return mpd_trainer_restore(&run->trainer, run->resumed, run->is_changed, error);
}

static mpd_status create_gradient_stats(mpd_run *run, mpd_error *error) {
    const mpd_trainer *trainer = &run->trainer;
    for (int i = 0; i < trainer->objectives; i++)
        MPD_TRY(mpd_gradient_stats_create(trainer->runner.model.graphs[i], trainer->engines[i],
                                          &run->resolved.config.precision, run->device,
                                          &run->gradient_stats[i], error));
    return MPD_OK;
}

static mpd_status start_and_train(mpd_run *run, mpd_error *error) {
    bool work = false;
    MPD_TRY(mpd_run_lock_folder(run, false, error));
    MPD_TRY(mpd_run_find_start(run, error));
    MPD_TRY(has_work(run, &work, error));
    if (!work)
        return MPD_OK;
    MPD_TRY(mpd_machine_open(run->given, run->comm, run->notices, &run->device, error));
    mpd_run_keep_choices(run);
    MPD_TRY(mpd_trainer_open(&run->resolved, run->comm, run->device, &run->trainer, error));
    MPD_TRY(load_weights(run, error));
    MPD_TRY(mpd_run_refer_to_base(run, error));
    MPD_TRY(mpd_comm_agree(run->comm, "starting", create_gradient_stats(run, error), error));
    MPD_TRY(mpd_run_check_room(run, error));

    MPD_TRY(mpd_run_lock_folder(run, true, error));
    MPD_TRY(mpd_run_prepare_folder(run, error));
    MPD_TRY(mpd_run_start_saving(run, error));
    MPD_TRY(mpd_run_open_logs(run, error));
    mpd_run_hold_base(run);
    mpd_run_restore_best(run);
    mpd_run_introduce(run);
    /* Open files would keep a pruned checkpoint's space taken. */
    mpd_saved_model_close(run->resumed);
    run->resolved.resumed = run->resumed = NULL;
    const mpd_status status = mpd_run_loop(run, error);
    mpd_run_write_report(run);
    return status;
}

/* `touched_at` is the step at which a file of the data turned out to have been written to, or -1. */
static mpd_status train_once(const mpd_config *config, mpd_comm *comm, const mpd_notices *notices,
                             double started, int64_t *touched_at, mpd_error *error) {
    mpd_run run = {
        .given = config,
        .comm = comm,
        .notices = notices,
        .leads = mpd_comm_topology(comm)->rank == 0,
        .stopper.deadline = config->run.time_limit > 0 ? started + config->run.time_limit : 0,
        .clock.pace = 1,
        .changes = {-1, -1},
        .saves.saved_step = -1,
    };
    if (run.leads)
        run.stopper.stop_file = mpd_path_join(config->run.dir, MPD_STOP_FILE);
    const mpd_status status = start_and_train(&run, error);
    const bool is_saved = run.step > 0 && run.saves.saved_step == run.step;
    *touched_at =
        status == MPD_BAD_INPUT && is_saved && run.resolved.data && mpd_data_was_written_to(run.resolved.data)
            ? run.step
            : -1;
    mpd_error broken;
    if (status == MPD_BAD_INPUT &&
        mpd_comm_reduce(comm, "looking at the data", touched_at, 0, 1, &broken) != MPD_OK)
        *touched_at = -1;
    /* Releasing a device waits for its work, which a lost rank leaves unfinished. The job aborts anyway. */
    if (mpd_comm_is_broken(comm))
        return status;
    mpd_run_close_logs(&run);
    json_decref(run.base);
    mpd_store_close(run.store);
    for (int i = 0; i < MPD_MAX_OBJECTIVES; i++)
        mpd_gradient_stats_destroy(run.gradient_stats[i]);
    mpd_trainer_close(&run.trainer);
    mpd_machine_close(run.device);
    mpd_resolved_close(&run.resolved);
    mpd_saved_model_close(run.resumed);
    return status;
}

/* A file that was written to may still have its content, as after `touch` or a second download. The run has
 * been saved, so resuming it settles that: it compares the content, and refuses a change. */
mpd_status mpd_train(const mpd_config *config, mpd_comm *comm, const mpd_notices *notices, double started,
                     mpd_error *error) {
    mpd_config unchanged = *config;
    unchanged.run.resume = MPD_RESUME_AUTO;
    int64_t touched_at = -1, touched_before = -1;
    mpd_status status = train_once(config, comm, notices, started, &touched_at, error);
    while (touched_at > touched_before) {
        const mpd_error cause = *error;
        mpd_notice(notices, "note: %s; the run goes on only if the content is the same", cause.message);
        touched_before = touched_at;
        status = train_once(&unchanged, comm, notices, started, &touched_at, error);
        if (status == MPD_BAD_INPUT && touched_at < 0)
            mpd_error_prefix(error, "%s, and ", cause.message);
    }
    return status;
}
