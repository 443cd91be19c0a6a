/* A run's state, for the files of the training loop. A call that returns a status is collective, and
 * agreed. The others are not collective. */
#ifndef MPD_RUN_H
#define MPD_RUN_H

#include "src/checkpoint/store.h"
#include "src/report/metrics_log.h"
#include "src/report/progress.h"
#include "src/report/straggler.h"
#include "src/report/tensorboard.h"
#include "src/runtime/run_folder.h"
#include "src/runtime/stopping.h"
#include "src/runtime/validation.h"
#include "src/train/trainer.h"

/* The counts at which the present data began. */
typedef struct {
    int64_t position, updates;
} mpd_data_start;

/* The validations since the validation data last changed. Alike on all ranks. */
typedef struct {
    int64_t latest_step, best_step; /* -1 before the first */
    int64_t count;                  /* of targets, in each */
    int64_t first_step, without_gain;
    double first, best, latest; /* losses */
} mpd_validations;

typedef struct {
    int64_t saved_step;   /* of the newest published checkpoint in this folder, or -1 */
    int64_t pending_step; /* of the one being written */
    double begun;         /* the latest save, or the run */
    double safe_at;       /* when the newest checkpoint was begun, or else the run */
    double seconds;       /* that a save is expected to take */
    double retry_at;      /* after a failure; otherwise 0 */
} mpd_saves;

/* Rank 0 alone has the files. */
typedef struct {
    mpd_metrics_log *metrics, *precision;
    mpd_tensorboard *board;
    mpd_progress progress;
    bool is_failing;      /* and has said so */
    mpd_host_name *hosts; /* by rank */
    mpd_straggler_watch watch;
} mpd_logs;

typedef struct {
    const mpd_config *given;
    mpd_comm *comm;
    const mpd_notices *notices;
    bool leads; /* rank 0 */

    mpd_checkpoint_store *store;
    mpd_saved_model *resumed; /* until it is loaded: the folder's newest checkpoint, or else run.from */
    bool is_changed;          /* since that checkpoint */
    json_t *base;             /* with LoRA, its checkpoints' reference to the base model */
    mpd_resolved resolved;
    mpd_device *device;
    mpd_trainer trainer;
    mpd_gradient_stats *gradient_stats[MPD_MAX_OBJECTIVES];

    int64_t step, position; /* batches and samples consumed */
    int64_t last_step, last_position;
    mpd_data_start start;
    mpd_schedule_clock clock;
    struct {
        int64_t resolved, validation; /* the steps at which each last changed, or -1 */
    } changes;
    mpd_validations validations;
    double step_seconds; /* of the latest */
    mpd_stopper stopper;
    mpd_saves saves;
    mpd_logs logs;
} mpd_run;

/* As mpd_comm_agree, but a message from rank 0, which looks after the folder for all, names no rank. */
mpd_status mpd_run_agree(const mpd_run *run, const char *what, mpd_status status, mpd_error *error);

/* ---- resume.c ---- */

/* Finds the checkpoint to go on from, opens the recipe, refuses what does not fit, and sets the counters. */
mpd_status mpd_run_find_start(mpd_run *run, mpd_error *error);

/* Keeps an automatic micro-batch and sharding as they were, since results depend on them. Once the device is
 * open. */
void mpd_run_keep_choices(mpd_run *run);

/* What a checkpoint holds beside its tensors. NULL when memory runs out. */
json_t *mpd_run_state(const mpd_run *run);

/* ---- base_model.c: both do nothing without LoRA ---- */

/* Makes the reference, which takes reading all of the base's weights unless they have been verified. */
mpd_status mpd_run_refer_to_base(mpd_run *run, mpd_error *error);

/* A base that is another run's checkpoint is hard-linked into this run's folder, since that run may prune it.
 */
void mpd_run_hold_base(mpd_run *run);

/* ---- course.c ---- */

void mpd_run_set_end(mpd_run *run);

/* Not collective. The same for a run whose counters have been restored from a checkpoint with these settings.
 */
mpd_status mpd_run_keep_course(mpd_run *run, const mpd_config *saved, bool is_same_data, mpd_error *error);

/* ---- folder.c ---- */

/* Locks run.dir. Without `may_make`, a folder that is absent stays so, and the store NULL. */
mpd_status mpd_run_lock_folder(mpd_run *run, bool may_make, mpd_error *error);
mpd_status mpd_run_is_done(const mpd_run *run, bool *done, mpd_error *error);

/* The first writes: config.yaml, and the end of a DONE mark. */
mpd_status mpd_run_prepare_folder(mpd_run *run, mpd_error *error);
mpd_status mpd_run_mark_done(const mpd_run *run, mpd_error *error);

/* ---- logging.c ---- */

mpd_status mpd_run_open_logs(mpd_run *run, mpd_error *error);
void mpd_run_close_logs(mpd_run *run);
void mpd_run_introduce(const mpd_run *run);
/* Of the step after run->step. */
void mpd_run_log_step(mpd_run *run, mpd_batch_range batch, const mpd_step_report *report);
mpd_status mpd_run_log_precision(mpd_run *run, mpd_batch_range batch, const mpd_step_report *report,
                                 mpd_error *error);
void mpd_run_log_validation(mpd_run *run, const mpd_validation *result);
mpd_status mpd_run_log_end(mpd_run *run, int64_t step, mpd_end_reason reason, mpd_error *error);
void mpd_run_sync_logs(mpd_run *run); /* a failure is only warned of */

/* ---- best.c ---- */

/* Takes each validation in turn, those of earlier jobs first. */
void mpd_run_note_validation(mpd_run *run, int64_t step, double loss, int64_t count);
bool mpd_run_is_out_of_patience(const mpd_run *run);

/* The first is for the start, and the second follows each validation. */
void mpd_run_restore_best(mpd_run *run);
mpd_status mpd_run_keep_best(mpd_run *run, mpd_error *error);

void mpd_run_tell_best(const mpd_run *run);

/* ---- pictures.c ---- */

/* A failure is only warned of. */
void mpd_run_write_image_grid(const mpd_run *run); /* collective; if the model generates images */
void mpd_run_write_report(const mpd_run *run);

/* ---- saving.c ---- */

/* Refuses a disk that cannot take one checkpoint. */
mpd_status mpd_run_check_room(const mpd_run *run, mpd_error *error);
mpd_status mpd_run_start_saving(mpd_run *run, mpd_error *error);

/* This rank's vote for a save by the clock. */
bool mpd_run_wants_save(const mpd_run *run);

/* After a step, with the agreed votes. A failed save is warned of and tried again, and does not fail this. */
mpd_status mpd_run_save_in_background(mpd_run *run, bool is_wanted, bool is_busy, mpd_error *error);

/* Starts saving this step, unless that is begun or done. */
mpd_status mpd_run_save_soon(mpd_run *run, mpd_error *error);

/* Returns once this step is on disk. It is the job's last chance, so a failure is tried again for a while. */
mpd_status mpd_run_save_now(mpd_run *run, bool pinned, mpd_error *error);

/* ---- skips.c ---- */

/* Says why the step after run->step was skipped, for each objective that it was. `cause` gets the reason of
 * the one that diverged, if any did. The loader still holds the batch. */
mpd_status mpd_run_explain_skips(mpd_run *run, mpd_batch_range batch, const mpd_step_report *report,
                                 mpd_error *cause, mpd_error *error);

/* The batch's largest input or target as "FILE has 2e+05 in row 3, column 1, beyond fp16's 65,504", if it is
 * large enough to be why a step overflowed. */
bool mpd_run_blame_input(const mpd_run *run, mpd_batch_range batch, mpd_error *blame);

/* ---- divergence.c ---- */

/* Saves the untouched state for good, and returns MPD_DIVERGED with the way to replay the step. */
mpd_status mpd_run_give_up(mpd_run *run, mpd_batch_range batch, const mpd_error *cause, mpd_error *error);

/* ---- loop.c ---- */

/* Trains until the end or a request to stop, and saves. */
mpd_status mpd_run_loop(mpd_run *run, mpd_error *error);

#endif
