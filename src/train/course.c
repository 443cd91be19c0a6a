/* Where a run stands in its data and in its schedule, and where it ends. A resumed run keeps both places,
 * unless its data has changed. */
#include "src/train/run.h"

#include <stdlib.h>

typedef struct {
    int64_t step, position;
} ending;

/* Epochs end on their last sample, with a short batch if need be. */
static ending end_of(const mpd_run *run, const mpd_train_config *train, int64_t origin, int64_t samples) {
    if (train->steps > 0)
        return (ending){train->steps, run->position + (train->steps - run->step) * train->batch};
    const int64_t position = origin + (int64_t)fmin(fmax(round(train->epochs * (double)samples), 1), 1e18);
    return (ending){run->step + mpd_ceil_div(position - run->position, mpd_max(train->batch, 1)), position};
}

static int64_t sample_count(const mpd_run *run) {
    return mpd_data_count(run->resolved.data, MPD_SPLIT_TRAIN);
}

void mpd_run_set_end(mpd_run *run) {
    const ending end = end_of(run, &run->given->train, run->start.position, sample_count(run));
    run->last_step = end.step;
    run->last_position = end.position;
    mpd_data_start_at(run->resolved.data, run->start.position);
}

static void start_data_anew(mpd_run *run, int64_t updates) {
    run->start = (mpd_data_start){run->position, updates};
    if (run->given->train.epochs > 0)
        run->clock = (mpd_schedule_clock){1, -(double)updates, -(double)run->step};
    mpd_notice(run->notices, "the data is new, so it starts at its beginning%s; steps count on from %lld",
               run->given->train.epochs > 0 ? ", with all of train.epochs and of the schedule" : "",
               (long long)run->step);
}

/* Under train.epochs, another batch or context changes how many steps the same data takes. */
static void keep_pace(mpd_run *run, const mpd_train_config *saved, int64_t saved_samples, int64_t saved_end,
                      int64_t updates) {
    const mpd_train_config *train = &run->given->train;
    if (train->epochs == 0 || saved->epochs == 0 ||
        (train->batch == saved->batch && sample_count(run) == saved_samples))
        return;
    double ratio = (double)train->batch * (double)saved_samples /
                   ((double)mpd_max(saved->batch, 1) * (double)sample_count(run));
    /* The steps that are left count whole, so their own ratio ends the schedule on the last one. */
    if (train->epochs == saved->epochs && saved_end > run->step && run->last_step > run->step)
        ratio = (double)(saved_end - run->step) / (double)(run->last_step - run->step);
    mpd_schedule_change_pace(&run->clock, ratio, updates, run->step);
}

static mpd_status check_steps_are_left(const mpd_run *run, bool is_same_data, mpd_error *error) {
    const char *origin = mpd_saved_model_describe(run->resumed);
    if (!is_same_data && run->last_step <= run->step)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "no step is left for the new data: %s is at the end that train.steps sets, and steps "
                        "count on; raise it, or give train.epochs",
                        origin);
    const bool is_stepless_branch = run->saves.saved_step < 0 && run->last_position == run->position;
    if (is_stepless_branch && run->given->train.steps > 0)
        mpd_notice(run->notices, "note: train.steps leaves no step, so this only saves a copy of %s", origin);
    else if (is_stepless_branch)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s has been through train.epochs of this data already; raise it", origin);
    if (run->last_position < run->position)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is past the end that train.%s sets; raise it", origin,
                        run->given->train.steps ? "steps" : "epochs");
    return MPD_OK;
}

mpd_status mpd_run_keep_course(mpd_run *run, const mpd_config *saved, bool is_same_data, mpd_error *error) {
    const int64_t updates = json_integer_value(mpd_saved_model_state(run->resumed, NULL, "updates"));
    const int64_t counted = json_integer_value(mpd_saved_model_state(run->resumed, "data", "samples"));
    const int64_t saved_samples = counted > 0 ? counted : sample_count(run);
    /* Without the count, the end of epochs over other data is unknown, and so is the rate at that point. */
    const bool knows_rate = counted > 0 || is_same_data || saved->train.steps > 0;
    const int64_t saved_end = end_of(run, &saved->train, run->start.position, saved_samples).step;
    const double before = mpd_learning_rate(saved, &run->clock, updates, saved_end);
    if (!is_same_data) {
        start_data_anew(run, updates);
    } else if (saved_samples != sample_count(run)) {
        const double epochs = (double)(run->position - run->start.position) / (double)saved_samples;
        run->start.position = run->position - (int64_t)fmin(round(epochs * (double)sample_count(run)), 1e18);
        run->changes.validation = run->step;
    }
    mpd_run_set_end(run);
    MPD_TRY(check_steps_are_left(run, is_same_data, error));
    if (is_same_data)
        keep_pace(run, &saved->train, saved_samples, saved_end, updates);
    const double after = mpd_learning_rate(&run->resolved.config, &run->clock, updates, run->last_step);
    if (knows_rate && run->last_step > run->step && fabs(after - before) > 1e-3 * fmax(after, before))
        mpd_notice(run->notices, "the learning rate moves from %.3g to %.3g", before, after);
    return MPD_OK;
}
