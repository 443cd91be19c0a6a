/* The resident form of storage: every rank keeps all the weights and all its gradients on the device, in flat
 * buffers that never move. After an update each rank holds the new values of its own parts only, and the
 * all-gathers that bring the rest overlap the next forward pass. */
#include "src/engine/internal.h"

static int64_t weight_bytes(const mpd_engine_plan *plan, mpd_role role) {
    return plan->layouts[role].total * mpd_dtype_bytes(plan->dtypes[role]);
}

void mpd_storage_measure(const mpd_engine_plan *plan, mpd_engine_sizes *sizes) {
    sizes->replica += weight_bytes(plan, MPD_ROLE_TRAINED) + weight_bytes(plan, MPD_ROLE_FROZEN);
    sizes->gradients += plan->layouts[MPD_ROLE_TRAINED].total * 4;
}

void mpd_storage_allocate(mpd_engine *engine) {
    engine->resident.replica = mpd_engine_allocate(engine, weight_bytes(&engine->plan, MPD_ROLE_TRAINED));
    engine->resident.gradients = mpd_engine_allocate(engine, mpd_engine_layout(engine)->total * 4);
    engine->resident.frozen = mpd_engine_allocate(engine, weight_bytes(&engine->plan, MPD_ROLE_FROZEN));
}

void *mpd_storage_weights(const mpd_engine *engine, mpd_role role, int64_t index) {
    const void *const flat[] = {[MPD_ROLE_TRAINED] = engine->resident.replica,
                                [MPD_ROLE_BUFFER] = engine->stats.running,
                                [MPD_ROLE_FROZEN] = engine->resident.frozen};
    return mpd_element(flat[role], engine->plan.dtypes[role], index);
}

float *mpd_storage_gradients(const mpd_engine *engine, int64_t index) {
    return engine->resident.gradients + index;
}

void mpd_storage_zero_gradients(mpd_engine *engine, int64_t begin, int64_t end) {
    if (begin < end)
        engine->device->backend->fill(engine->device, engine->resident.gradients + begin, 0,
                                      (end - begin) * 4);
}

/* ---- The caller's four ---- */

const void *mpd_engine_acquire_weights(mpd_engine *engine, int tensor) {
    const mpd_stored_tensor *stored = &engine->stored[tensor];
    if (stored->role == MPD_ROLE_TRAINED)
        mpd_storage_join(engine, (int)(stored->begin / mpd_engine_layout(engine)->bucket_count));
    return mpd_storage_weights(engine, stored->role, stored->begin);
}

/* Resident weights stay where they are. */
void mpd_engine_release_weights(mpd_engine *engine, int tensor) {
    (void)engine, (void)tensor;
}

float *mpd_engine_gradient_buffer(mpd_engine *engine, int tensor) {
    const mpd_stored_tensor *stored = &engine->stored[tensor];
    if (stored->role == MPD_ROLE_FROZEN)
        return NULL;
    return (stored->role == MPD_ROLE_BUFFER ? engine->stats.measured : engine->resident.gradients) +
           stored->begin;
}

/* Buckets go in order, since all ranks must start the same collectives in the same order. */
void mpd_engine_gradient_done(mpd_engine *engine, int tensor) {
    mpd_step_progress *step = &engine->step;
    if (!step->in_pass || !step->reduces || !engine->options.comm.overlap)
        return;
    engine->stored[tensor].is_done = true;
    while (step->tensors_done < mpd_engine_trained_count(engine) &&
           engine->stored[step->tensors_done].is_done) {
        const int64_t end = engine->stored[step->tensors_done++].end;
        mpd_reduction_send_below(engine, end / mpd_engine_layout(engine)->bucket_count);
    }
}

/* ---- Giving every rank the weights ---- */

static mpd_collective all_gather(const mpd_engine *engine, mpd_role role, int index) {
    const mpd_bucket bucket = mpd_layout_bucket(&engine->plan.layouts[role], index, engine->rank);
    return (mpd_collective){
        .kind = MPD_ALL_GATHER,
        .dtype = engine->plan.dtypes[role],
        .part_count = bucket.part_count,
        .data = mpd_storage_weights(engine, role, bucket.begin),
    };
}

void mpd_storage_share(mpd_engine *engine, int bucket) {
    const mpd_collective gather = all_gather(engine, MPD_ROLE_TRAINED, bucket);
    mpd_engine_mark(engine, "communication");
    mpd_transport_start(engine->transport, bucket, &gather);
    engine->resident.gathers_below = mpd_engine_layout(engine)->buckets;
    if (!engine->options.comm.overlap)
        mpd_transport_join(engine->transport, bucket);
}

void mpd_storage_join(mpd_engine *engine, int bucket) {
    if (engine->resident.gathers_below > bucket)
        mpd_engine_mark(engine, "communication");
    while (engine->resident.gathers_below > bucket)
        mpd_transport_join(engine->transport, --engine->resident.gathers_below);
}

static void convert(mpd_engine *engine, mpd_dtype from_dtype, const void *from, mpd_dtype to_dtype, void *to,
                    int64_t count) {
    const mpd_convert_args args = {from_dtype, to_dtype, count, from, to, .factor = 1};
    engine->device->kernels->convert(engine->device, &args);
}

void mpd_storage_rebuild_replica(mpd_engine *engine) {
    const mpd_dtype dtype = engine->options.precision.dtype;
    mpd_storage_join(engine, 0);
    for (int index = mpd_engine_layout(engine)->buckets - 1; index >= 0; index--) {
        const mpd_bucket bucket = mpd_engine_bucket(engine, index);
        float *masters = engine->masters + bucket.shard_begin;
        void *part = mpd_storage_weights(engine, MPD_ROLE_TRAINED, bucket.part_begin);
        convert(engine, MPD_FP32, masters, dtype, part, bucket.part_count);
        if (!engine->options.precision.master_weights)
            convert(engine, dtype, part, MPD_FP32, masters, bucket.part_count);
        mpd_storage_share(engine, index);
    }
}

void mpd_storage_hash(mpd_engine *engine, mpd_role role, uint64_t *hash) {
    mpd_device *device = engine->device;
    const int64_t words = weight_bytes(&engine->plan, role) / 8;
    if (words == 0)
        return;
    mpd_storage_join(engine, 0);
    device->backend->fill(device, hash, 0, sizeof *hash);
    device->kernels->hash(device, &(mpd_hash_args){words, mpd_storage_weights(engine, role, 0), hash});
}

void mpd_engine_publish(mpd_engine *engine) {
    mpd_storage_join(engine, 0);
    for (int bucket = 0; bucket < engine->plan.layouts[MPD_ROLE_FROZEN].buckets; bucket++) {
        const mpd_collective gather = all_gather(engine, MPD_ROLE_FROZEN, bucket);
        mpd_engine_exchange(engine, &gather);
    }
    mpd_storage_hash(engine, MPD_ROLE_FROZEN, &engine->tally->published_hash);
    mpd_running_stats_share(engine);
    mpd_storage_rebuild_replica(engine);
}

mpd_status mpd_engine_wait(mpd_engine *engine, mpd_error *error) {
    mpd_storage_join(engine, 0);
    return mpd_transport_wait(engine->transport, error);
}
