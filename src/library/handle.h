/* What stands behind an mpdist_engine. */
#ifndef MPD_LIBRARY_HANDLE_H
#define MPD_LIBRARY_HANDLE_H

#include "src/checkpoint/store.h"
#include "src/config/config.h"
#include "src/engine/engine.h"
#include "src/library/mpdist.h"

typedef enum { MPD_DECLARING, MPD_BETWEEN_STEPS, MPD_IN_STEP, MPD_START_FAILED } mpd_phase;

/* A failure that waits for a later call to report it. */
typedef struct {
    mpd_status status;
    mpd_error error;
} mpd_held_failure;

struct mpdist_engine {
    mpd_phase phase;
    mpd_error error;
    mpd_held_failure fault;        /* this rank's first since the ranks last agreed */
    mpd_held_failure refused_step; /* of mpdist_begin_step, alike on all ranks */
    mpd_held_failure failed_save;  /* in the background, alike on all ranks */

    mpd_config config;
    mpd_notices notices;
    mpd_tensor *tensors;
    int tensor_count;

    mpd_comm *comm;
    mpd_device *device;
    mpd_engine *core;
    mpd_checkpoint_store *store; /* NULL without run.dir */
    char *resumed_note;
    bool settings_changed;      /* at the resume */
    int64_t steps, saved_steps; /* the latter is -1 until a checkpoint is published or resumed from */
    int64_t saving_steps;

    mpdist_pass pass;
    bool passes_ended;
    mpd_exact_sum loss;
    mpdist_result result;
    char why_skipped[256];
};

/* The public status of an internal one. */
mpdist_status mpd_handle_status(const mpdist_engine *engine, mpd_status status);

/* Keeps a failure, whose message is in engine->error, for the next agreement. Returns `status`. */
mpd_status mpd_handle_hold(mpdist_engine *engine, mpd_status status);

/* Puts a held failure's message into engine->error, and forgets it. */
mpd_status mpd_handle_release(mpdist_engine *engine, mpd_held_failure *held);

/* These fail, naming the public function `call`, unless the engine is in that phase or has that tensor. */
mpd_status mpd_handle_expect(mpdist_engine *engine, const char *call, mpd_phase phase);
mpd_status mpd_handle_expect_tensor(mpdist_engine *engine, const char *call, int tensor);

/* Collective. Whether `value`, which is not negative, is the same on all ranks, for each of two. */
mpd_status mpd_handle_compare(mpdist_engine *engine, const int64_t values[2], bool equal[2]);

/* The settings that the library takes and all ranks share. NULL when memory runs out. */
json_t *mpd_handle_settings(const mpdist_engine *engine);

/* Collective, and agreed. Opens run.dir, and loads its newest checkpoint if there is one. */
mpd_status mpd_handle_resume(mpdist_engine *engine);

/* Collective. Publishes the save under way, if there is one, and holds its failure. */
void mpd_handle_publish(mpdist_engine *engine);

#endif
