#include "src/runtime/warm_up.h"

#include "src/data/packing.h"
#include "src/runtime/machine.h"

/* Nothing is read or written in a warm-up, so one aligned address stands in for all memory. */
static const void *stand_in_weights(void *stand_in, int parameter) {
    (void)parameter;
    return stand_in;
}

static float *stand_in_gradient(void *stand_in, int parameter) {
    (void)parameter;
    return stand_in;
}

static void run_pass(const mpd_warm_up_plan *plan, mpd_comm *comm, mpd_pass pass, int64_t samples) {
    const mpd_model *model = plan->model;
    pass.batch.samples = samples;
    if (pass.training && plan->batching.packs) {
        pass.batch.samples = 1;
        pass.batch.sizes[0] *= samples;
    } else if (!plan->separates[pass.training ? MPD_SPLIT_TRAIN : MPD_SPLIT_VALID]) {
        mpd_packing_drop_fields(&model->batch, &pass.batch);
    }
    for (int i = 0; samples > 0 && i < (pass.training ? model->objectives : 1); i++)
        (pass.training ? mpd_graph_train : mpd_graph_evaluate)(model->graphs[i], &pass);
    mpd_comm_keep_alive(comm);
}

/* Every size of micro-batch that is known ahead, at the greatest length. The device checks any other shape
 * when it first appears. */
static void run_passes(const mpd_warm_up_plan *plan, mpd_comm *comm, void *stand_in) {
    const int64_t batch = plan->batching.batch, micro_batch = plan->batching.micro_batch;
    mpd_pass pass = {mpd_batch_largest(&plan->model->batch, 0),
                     {stand_in, .acquire_weights = stand_in_weights, .gradient_buffer = stand_in_gradient},
                     .loss = stand_in};
    for (int field = 0; field < MPD_MAX_FIELDS; field++)
        pass.batch.fields[field] = stand_in;
    if (plan->trains) {
        mpd_pass training = pass;
        training.training = true;
        run_pass(plan, comm, training, micro_batch);
        training.add_gradients = mpd_batching_passes(plan->batching) > 1;
        run_pass(plan, comm, training, micro_batch);
        run_pass(plan, comm, training, batch % micro_batch);
    }
    const int64_t batches[] = {mpd_min(plan->validation_samples, batch), plan->validation_samples % batch};
    for (int i = 0; i < MPD_COUNT_OF(batches); i++) {
        run_pass(plan, comm, pass, mpd_min(batches[i], micro_batch));
        run_pass(plan, comm, pass, batches[i] % micro_batch);
    }
}

static mpd_status warm_up_alone(const mpd_warm_up_plan *plan, mpd_comm *comm, mpd_device *device,
                                mpd_error *error) {
    void *stand_in = device->backend->allocate(device, MPD_MEMORY_DEVICE, sizeof(mpd_exact_sum));
    MPD_TRY(device->backend->check(device, error));
    if (!stand_in)
        return MPD_OUT_OF_MEMORY(error);
    device->backend->set_warm_up(device, true);
    const mpd_status status = mpd_model_bind(plan->model, device, stand_in, error);
    if (status == MPD_OK)
        run_passes(plan, comm, stand_in);
    device->backend->set_warm_up(device, false);
    device->backend->release(device, MPD_MEMORY_DEVICE, stand_in);
    return status == MPD_OK ? device->backend->check(device, error) : status;
}

/* What stands in for a dropped kernel needs its own check, and only so many can be dropped. */
mpd_status mpd_warm_up(const mpd_warm_up_plan *plan, mpd_comm *comm, mpd_device *device, mpd_error *error) {
    for (bool again = device->backend->set_warm_up != NULL; again;) {
        MPD_TRY(mpd_comm_agree(comm, "the self-check", warm_up_alone(plan, comm, device, error), error));
        MPD_TRY(mpd_machine_agree_on_paths(comm, device, &again, error));
    }
    return MPD_OK;
}
