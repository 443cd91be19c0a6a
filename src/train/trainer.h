/* A model joined with an engine for each of its objectives: one training step. */
#ifndef MPD_TRAINER_H
#define MPD_TRAINER_H

#include "src/optim/learning_rate.h"
#include "src/runtime/binding.h"
#include "src/runtime/runner.h"

/* Starts as {0}. Close it whether or not opening succeeds. */
typedef struct {
    mpd_runner runner;
    int objectives;
    mpd_engine *engines[MPD_MAX_OBJECTIVES];
    mpd_binding bindings[MPD_MAX_OBJECTIVES];
    mpd_slice *slices; /* of all the engines */
    int64_t slice_count;
    bool started_as_source; /* with just the weights of model.from */
} mpd_trainer;

/* Collective, and agreed. The weights are zero until mpd_trainer_start or mpd_trainer_restore. */
mpd_status mpd_trainer_open(const mpd_resolved *resolved, mpd_comm *comm, mpd_device *device,
                            mpd_trainer *trainer, mpd_error *error);
void mpd_trainer_close(mpd_trainer *trainer); /* collective unless the communicator is broken */

/* Collective, and agreed. Sets the weights that a new run starts with. */
mpd_status mpd_trainer_start(mpd_trainer *trainer, const mpd_resolved *resolved, const mpd_notices *notices,
                             mpd_error *error);

/* These four are the engine's calls, for each engine in turn. Changed settings forgive the skips. */
mpd_status mpd_trainer_restore(mpd_trainer *trainer, mpd_saved_model *saved, bool forgives, mpd_error *error);
bool mpd_trainer_save(const mpd_trainer *trainer, json_t *state);
mpd_status mpd_trainer_wait(const mpd_trainer *trainer, mpd_error *error);
mpd_status mpd_trainer_verify(const mpd_trainer *trainer, const mpd_notices *notices, mpd_error *error);

typedef struct {
    mpd_batch_range batch, next_batch;
    int64_t last_step;                         /* of the learning rate's schedule, */
    const mpd_schedule_clock *clock;           /* and its clock, or NULL */
    bool inject_overflow;                      /* into the first objective */
    mpd_timeline *timeline;                    /* or NULL */
    mpd_gradient_stats *const *gradient_stats; /* by objective, or NULL */
} mpd_trainer_step;

/* Collective. The first half of a step: each objective's passes, all on the weights as they are. The status
 * is this rank's own, for the second half's request. */
mpd_status mpd_trainer_passes(mpd_trainer *trainer, const mpd_trainer_step *step, mpd_error *error);

/* What a step came to, by objective. */
typedef struct {
    mpd_step_result results[MPD_MAX_OBJECTIVES];
    double rates[MPD_MAX_OBJECTIVES];
    int diverged; /* the objective that did, after MPD_DIVERGED */
} mpd_step_report;

/* Collective, and agreed. As mpd_engine_finish_step, with the rate from the schedule. Each objective updates
 * or skips for itself, but if one fails or diverges, none changes. */
mpd_status mpd_trainer_finish(mpd_trainer *trainer, const mpd_trainer_step *step,
                              const mpd_step_request *request, mpd_step_report *report, mpd_error *error);

#endif
