/* A run's best validation: its checkpoint, the patience with worse ones, and the last word on it. */
#include "src/checkpoint/best.h"
#include "src/base/wording.h"
#include "src/checkpoint/catalog.h"
#include "src/checkpoint/run_files.h"
#include "src/train/run.h"

void mpd_run_note_validation(mpd_run *run, int64_t step, double loss, int64_t count) {
    mpd_validations *seen = &run->validations;
    seen->latest_step = step;
    if (step <= run->changes.validation)
        return;
    /* Another number of targets means other samples, whose losses do not compare. */
    if (count != seen->count)
        *seen = (mpd_validations){step, -1, count, .first_step = step, .first = loss, .best = INFINITY};
    seen->latest = loss;
    if (loss < seen->best) {
        seen->best = loss;
        seen->best_step = step;
        seen->without_gain = 0;
    } else if (step > run->changes.resolved) {
        seen->without_gain++;
    }
}

bool mpd_run_is_out_of_patience(const mpd_run *run) {
    return run->given->eval.patience > 0 && run->validations.without_gain >= run->given->eval.patience;
}

/* A run can overfit if it starts from a trained model, as on new data, or meets its samples again. */
static bool keeps_best(const mpd_run *run) {
    if (run->given->checkpoint.keep_best != MPD_SWITCH_AUTO)
        return run->given->checkpoint.keep_best == MPD_SWITCH_ON;
    const bool repeats =
        mpd_data_most_epochs(run->resolved.data, run->last_position - run->start.position) > 1;
    const bool is_tuning = run->given->model.from || run->start.position > 0 ||
                           (run->given->run.from && run->changes.resolved >= 0);
    return mpd_model_task(&run->resolved.config.model)->loss_ranks_models &&
           (repeats || is_tuning || run->given->eval.patience > 0);
}

static mpd_path checkpoints_of(const mpd_run *run) {
    return mpd_path_join(run->given->run.dir, MPD_CHECKPOINTS_FOLDER);
}

/* Losses on other validation data do not compare with its, so no later checkpoint can be said to beat it. */
static void pin_former_best(const mpd_run *run, const char *folder) {
    const int64_t step = mpd_best_step(folder);
    mpd_error cause;
    if (step < 0 || run->changes.validation != run->step)
        return;
    if (mpd_best_pin(folder, &cause) == MPD_OK)
        mpd_notice(
            run->notices,
            "the validation data has changed, so the best checkpoint so far, of step %lld, is kept for good",
            (long long)step);
    else
        mpd_notice(run->notices, "warning: %s", cause.message);
}

void mpd_run_restore_best(mpd_run *run) {
    const mpd_path folder = checkpoints_of(run);
    if (run->leads && run->saves.saved_step >= 0 && mpd_folder_has(folder.text, MPD_BEST_LINK))
        pin_former_best(run, folder.text);
    if (run->leads && (run->given->checkpoint.keep_best == MPD_SWITCH_OFF || run->saves.saved_step < 0 ||
                       !mpd_folder_has(folder.text, MPD_BEST_LINK)))
        mpd_best_remove(folder.text);
    if (keeps_best(run) && run->validations.best_step >= 0)
        mpd_store_keep_best(run->store, run->validations.best_step);
}

mpd_status mpd_run_keep_best(mpd_run *run, mpd_error *error) {
    if (!keeps_best(run) || run->validations.best_step != run->step)
        return MPD_OK;
    if (run->step > 0 || !run->trainer.started_as_source) {
        MPD_TRY(mpd_run_save_soon(run, error));
        mpd_store_keep_best(run->store, run->step);
        return MPD_OK;
    }
    const char *model = mpd_saved_model_catalog(run->resolved.source)->origin;
    mpd_error cause;
    if (run->leads && mpd_store_is_held(run->store) &&
        mpd_best_link_start(checkpoints_of(run).text, model, &cause) != MPD_OK)
        mpd_notice(run->notices, "warning: %s", cause.message);
    return MPD_OK;
}

void mpd_run_tell_best(const mpd_run *run) {
    const mpd_validations *seen = &run->validations;
    const mpd_path folder = checkpoints_of(run), link = mpd_path_join(folder.text, MPD_BEST_LINK);
    if (!run->leads || seen->best_step < 0)
        return;
    char step[32];
    snprintf(step, sizeof step, MPD_STEP_FOLDER, (long long)seen->best_step);
    const int64_t linked = mpd_best_step(folder.text);
    if (linked == seen->best_step)
        mpd_notice(run->notices, "the best validation loss was %.4f, at step %lld; it is kept as %s (%s)",
                   seen->best, (long long)seen->best_step, link.text, step);
    else if (linked < 0 && seen->best_step == 0 && mpd_path_exists(link.text))
        mpd_notice(run->notices, "the best validation loss was %.4f, at step 0, so %s is the model.from",
                   seen->best, link.text);
    else if (seen->best_step != seen->latest_step)
        mpd_notice(run->notices, "the best validation loss was %.4f, at step %lld", seen->best,
                   (long long)seen->best_step);
    const bool has_baseline =
        seen->first_step == 0 || (run->given->run.from && seen->first_step == run->changes.resolved);
    if (has_baseline && isfinite(seen->first) && !(seen->latest <= seen->first))
        mpd_notice(
            run->notices,
            "warning: training made the model worse: its validation loss was %.4f at step %lld, and is %.4f "
            "at step %lld; try a lower optimizer.lr, or fewer steps",
            seen->first, (long long)seen->first_step, seen->latest, (long long)seen->latest_step);
}
