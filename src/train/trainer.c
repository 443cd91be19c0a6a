/* Setting a trainer up, and its state between steps. */
#include "src/train/trainer.h"

#include "src/runtime/first_weights.h"
#include "src/runtime/machine.h"

#include <stdlib.h>

static mpd_status bind(mpd_trainer *trainer, mpd_error *error) {
    const mpd_model *model = &trainer->runner.model;
    trainer->runner.storage = mpd_binding_storage(&trainer->bindings[0]);
    for (int i = 0; i < trainer->objectives; i++) {
        MPD_TRY(mpd_binding_create(model->graphs[i], model, trainer->engines, &trainer->bindings[i], error));
        int64_t count, weight_count;
        const mpd_slice *slices = mpd_engine_slices(trainer->engines[i], &count, &weight_count);
        mpd_slice *all = realloc(trainer->slices, (size_t)(trainer->slice_count + count + 1) * sizeof *all);
        if (!all)
            return MPD_OUT_OF_MEMORY(error);
        memcpy(all + trainer->slice_count, slices, (size_t)count * sizeof *all);
        trainer->slices = all;
        trainer->slice_count += count;
    }
    return MPD_OK;
}

mpd_status mpd_trainer_open(const mpd_resolved *resolved, mpd_comm *comm, mpd_device *device,
                            mpd_trainer *trainer, mpd_error *error) {
    const mpd_model *model = &trainer->runner.model;
    MPD_TRY(mpd_runner_open(resolved, comm, device, true, &trainer->runner, error));
    trainer->objectives = model->objectives;
    for (int i = 0; i < trainer->objectives; i++)
        MPD_TRY(mpd_runner_open_engine(&trainer->runner, i, &trainer->engines[i], error));
    return mpd_comm_agree(comm, "listing the weights", bind(trainer, error), error);
}

void mpd_trainer_close(mpd_trainer *trainer) {
    for (int i = 0; i < trainer->objectives; i++) {
        mpd_binding_destroy(&trainer->bindings[i]);
        mpd_engine_destroy(trainer->engines[i]);
    }
    free(trainer->slices);
    mpd_runner_close(&trainer->runner);
    *trainer = (mpd_trainer){0};
}

mpd_status mpd_trainer_start(mpd_trainer *trainer, const mpd_resolved *resolved, const mpd_notices *notices,
                             mpd_error *error) {
    const mpd_runner *runner = &trainer->runner;
    mpd_first_weights first;
    mpd_status status = mpd_first_weights_open(resolved, notices, &first, error);
    for (int i = 0; i < trainer->objectives && status == MPD_OK; i++) {
        first.graph = runner->model.graphs[i];
        status = mpd_engine_initialize(trainer->engines[i], mpd_first_weights_read, &first, error);
    }
    trainer->started_as_source = first.is_source;
    mpd_first_weights_close(&first);
    MPD_TRY(mpd_comm_agree(runner->comm, "setting the first weights", status, error));
    for (int i = 0; i < trainer->objectives; i++)
        mpd_engine_publish(trainer->engines[i]);
    return MPD_OK;
}

mpd_status mpd_trainer_restore(mpd_trainer *trainer, mpd_saved_model *saved, bool forgives,
                               mpd_error *error) {
    for (int i = 0; i < trainer->objectives; i++) {
        mpd_saved_weights base = {saved, trainer->runner.model.graphs[i]};
        MPD_TRY(mpd_engine_restore(trainer->engines[i], mpd_saved_model_checkpoint(saved), i,
                                   mpd_saved_model_base(saved) ? mpd_saved_weights_read : NULL, &base,
                                   error));
        if (forgives)
            mpd_engine_forgive_skips(trainer->engines[i]);
    }
    return MPD_OK;
}

bool mpd_trainer_save(const mpd_trainer *trainer, json_t *state) {
    for (int i = 0; i < trainer->objectives; i++)
        if (!mpd_engine_describe(trainer->engines[i], state))
            return false;
    return true;
}

mpd_status mpd_trainer_wait(const mpd_trainer *trainer, mpd_error *error) {
    for (int i = 0; i < trainer->objectives; i++)
        MPD_TRY(mpd_engine_wait(trainer->engines[i], error));
    return MPD_OK;
}

mpd_status mpd_trainer_verify(const mpd_trainer *trainer, const mpd_notices *notices, mpd_error *error) {
    for (int i = 0; i < trainer->objectives; i++)
        MPD_TRY(mpd_engine_verify(trainer->engines[i], notices, error));
    bool changed = false;
    return mpd_machine_agree_on_paths(trainer->runner.comm, trainer->runner.device, &changed, error);
}
