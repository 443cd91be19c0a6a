/* When a run saves, and what it does about a save that fails. */
#include "comm/thread.h"
#include "src/base/wording.h"
#include "src/train/run.h"

#include <sys/resource.h>

static const double retry_seconds = 30, least_patience_seconds = 60, first_pause_seconds = 0.25,
                    longest_pause_seconds = 8;
/* Until a save has been timed, for run.time_limit: a slow shared disk, and the time to end the job. */
static const double guessed_bytes_per_second = 100e6, exit_seconds = 0.5;

mpd_status mpd_run_start_saving(mpd_run *run, mpd_error *error) {
    const int64_t host_bytes =
        run->trainer.runner.footprint.engine.saved * mpd_comm_topology(run->comm)->local_ranks;
    run->saves.begun = run->saves.safe_at = mpd_clock_seconds();
    run->saves.seconds = exit_seconds + (double)host_bytes / guessed_bytes_per_second;
    return mpd_store_attach(run->store, run->device, run->trainer.slices, run->trainer.slice_count, error);
}

bool mpd_run_wants_save(const mpd_run *run) {
    const double now = mpd_clock_seconds(), interval = run->given->checkpoint.every.seconds;
    return (interval > 0 && now >= run->saves.begun + interval) ||
           (run->saves.retry_at > 0 && now >= run->saves.retry_at);
}

static mpd_status check_held(const mpd_run *run, mpd_error *error) {
    return mpd_run_agree(run, "looking at run.dir", mpd_store_check_held(run->store, error), error);
}

static mpd_status begin(mpd_run *run, bool pinned, mpd_error *error) {
    MPD_TRY(check_held(run, error));
    json_t *state = run->leads ? mpd_run_state(run) : NULL;
    run->saves.begun = mpd_clock_seconds();
    run->saves.retry_at = 0;
    run->saves.pending_step = run->step;
    mpd_store_begin(run->store, run->step, state, pinned);
    json_decref(state);
    return MPD_OK;
}

/* The metrics go first, so that no checkpoint is ahead of them after a power cut. */
static mpd_status publish(mpd_run *run, mpd_error *error) {
    mpd_run_sync_logs(run);
    const mpd_status status = mpd_store_publish(run->store, error);
    if (status == MPD_OK) {
        run->saves.saved_step = run->saves.pending_step;
        run->saves.safe_at = run->saves.begun;
    } else if (!mpd_comm_is_broken(run->comm)) {
        mpd_error_prefix(error, "step %lld could not be saved%s: ", (long long)run->saves.pending_step,
                         run->saves.saved_step >= 0 ? " (earlier checkpoints are intact)" : "");
    }
    return status;
}

static mpd_status publish_or_warn(mpd_run *run, mpd_error *error) {
    if (!mpd_store_is_pending(run->store))
        return MPD_OK;
    const mpd_status status = publish(run, error);
    if (status == MPD_OK || mpd_comm_is_broken(run->comm))
        return status;
    const mpd_error cause = *error;
    MPD_TRY(check_held(run, error));
    mpd_notice(run->notices, "warning: %s; the save will be tried again", cause.message);
    run->saves.retry_at = mpd_clock_seconds() + retry_seconds;
    return MPD_OK;
}

mpd_status mpd_run_save_in_background(mpd_run *run, bool is_wanted, bool is_busy, mpd_error *error) {
    const int64_t every = run->given->checkpoint.every.steps, keep_every = run->given->checkpoint.keep_every;
    const bool is_due =
        (every > 0 && run->step % every == 0) || (keep_every > 0 && run->step % keep_every == 0);
    if (is_busy)
        run->saves.seconds = fmax(run->saves.seconds, exit_seconds + mpd_clock_seconds() - run->saves.begun);
    /* A save by the clock can wait for a slow disk. One at a step cannot. */
    if (is_busy && !is_due)
        return MPD_OK;
    MPD_TRY(publish_or_warn(run, error));
    return is_due || is_wanted ? begin(run, false, error) : MPD_OK;
}

mpd_status mpd_run_save_soon(mpd_run *run, mpd_error *error) {
    if (mpd_store_is_pending(run->store) && run->saves.pending_step == run->step)
        return MPD_OK;
    MPD_TRY(publish_or_warn(run, error));
    return run->saves.saved_step == run->step ? MPD_OK : begin(run, false, error);
}

/* Waiting for room on the disk is worth as long as doing the unsaved work again would take. */
static double last_try(const mpd_run *run) {
    const double now = mpd_clock_seconds();
    const double patience =
        fmin(fmax(now - run->saves.safe_at, least_patience_seconds), run->given->run.timeout);
    return run->stopper.deadline > 0 ? fmin(now + patience, run->stopper.deadline) : now + patience;
}

/* Whether all ranks will try again. A device that has failed has no state left to save. */
static mpd_status pause_or_give_up(mpd_run *run, double until, double pause, bool *goes_on,
                                   mpd_error *error) {
    mpd_error unused;
    int64_t gives_up = mpd_clock_seconds() + pause > until || !mpd_store_is_held(run->store) ||
                       run->device->backend->check(run->device, &unused) != MPD_OK;
    MPD_TRY(mpd_comm_reduce(run->comm, "saving", &gives_up, 0, 1, error));
    *goes_on = !gives_up;
    if (*goes_on && pause == first_pause_seconds)
        mpd_notice(run->notices,
                   "warning: %s; the state is still in memory, and the save is tried again for %s",
                   error->message, mpd_phrase_seconds(until - mpd_clock_seconds()).text);
    for (const double end = mpd_clock_seconds() + pause; *goes_on && mpd_clock_seconds() < end;) {
        mpd_comm_keep_alive(run->comm);
        mpd_sleep(0.05);
    }
    return MPD_OK;
}

mpd_status mpd_run_save_now(mpd_run *run, bool pinned, mpd_error *error) {
    MPD_TRY(publish_or_warn(run, error));
    if (run->saves.saved_step == run->step && !pinned)
        return check_held(run, error);
    const double until = last_try(run);
    double pause = first_pause_seconds;
    for (bool goes_on = true; goes_on;) {
        MPD_TRY(begin(run, pinned, error));
        const mpd_status status = publish(run, error);
        if (status == MPD_OK || mpd_comm_is_broken(run->comm))
            return status;
        MPD_TRY(pause_or_give_up(run, until, pause, &goes_on, error));
        pause = fmin(2 * pause, longest_pause_seconds);
    }
    return MPD_FAILED;
}

mpd_status mpd_run_check_room(const mpd_run *run, mpd_error *error) {
    enum { HEADER_BYTES_A_SLICE = 160, MANIFEST_BYTES = 8192 };
    const char *what = "looking at the disk";
    int64_t own = 0;
    for (int64_t i = 0; i < run->trainer.slice_count; i++)
        own += mpd_slice_bytes(&run->trainer.slices[i]) + HEADER_BYTES_A_SLICE;
    int64_t all = own;
    MPD_TRY(mpd_comm_reduce(run->comm, what, &all, 1, 0, error));
    struct rlimit limit;
    mpd_status status =
        run->leads ? mpd_run_folder_check_room(run->given->run.dir, all + MANIFEST_BYTES,
                                               run->store ? mpd_store_spare_count(run->store) : 0,
                                               run->saves.saved_step < 0 ? run->notices : NULL, error)
                   : MPD_OK;
    if (status == MPD_OK && getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < (rlim_t)own)
        status =
            MPD_FAIL(error, MPD_BAD_INPUT,
                     "too little disk space: a rank's checkpoint takes %s, and `ulimit -f` allows a file %s",
                     mpd_phrase_bytes(own).text, mpd_phrase_bytes((int64_t)limit.rlim_cur).text);
    return mpd_run_agree(run, what, status, error);
}
