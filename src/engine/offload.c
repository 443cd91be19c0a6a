/* Where this rank's master weights and optimizer state lie. Offloaded, they are in pinned host memory, and
 * each bucket visits one of two stages on the device for the same update kernel, so no bit changes. Buckets
 * arrive on the copy stream and leave on the compute stream, which keeps both directions of the bus busy:
 *
 *     copy stream      | 3 arrives | 2 arrives            | 1 arrives            |
 *     compute stream               | update 3, 3 leaves   | update 2, 2 leaves   | ...
 *
 * So once the compute stream is idle, the host has the whole state. */
#include "src/base/wording.h"
#include "src/engine/internal.h"

static mpd_fp32_state state_from(mpd_fp32_state state, int64_t begin) {
    state.masters += begin;
    for (int i = 0; i < MPD_MAX_STATES; i++)
        state.states[i] = state.states[i] ? state.states[i] + begin : NULL;
    return state;
}

static mpd_fp32_state own_part(const mpd_engine *engine, int bucket) {
    return state_from(engine->shard, engine->buckets[bucket].at.shard_begin);
}

static void copy_part(mpd_engine *engine, mpd_stream stream, mpd_direction direction, mpd_fp32_state to,
                      mpd_fp32_state from, int bucket) {
    mpd_device *device = engine->device;
    const int64_t bytes = 4 * engine->buckets[bucket].at.part_count;
    device->backend->copy(device, stream, direction, to.masters, from.masters, bytes);
    for (int i = 0; i < engine->plan.state_count; i++)
        device->backend->copy(device, stream, direction, to.states[i], from.states[i], bytes);
}

static void fetch(mpd_engine *engine, int bucket) {
    mpd_device *device = engine->device;
    const mpd_stage *stage = &engine->stages[bucket % MPD_STAGES];
    device->backend->stream_wait(device, MPD_STREAM_COPY, stage->left);
    copy_part(engine, MPD_STREAM_COPY, MPD_TO_DEVICE, stage->part, own_part(engine, bucket), bucket);
    device->backend->event_record(device, stage->arrived, MPD_STREAM_COPY);
}

mpd_fp32_state mpd_state_take(mpd_engine *engine, int bucket) {
    if (!engine->options.offload)
        return own_part(engine, bucket);
    const mpd_stage *stage = &engine->stages[bucket % MPD_STAGES];
    mpd_engine_mark(engine, "offload");
    if (bucket == mpd_engine_trained_buckets(engine) - 1)
        fetch(engine, bucket);
    if (bucket > 0)
        fetch(engine, bucket - 1);
    engine->device->backend->stream_wait(engine->device, MPD_STREAM_COMPUTE, stage->arrived);
    return stage->part;
}

void mpd_state_put_back(mpd_engine *engine, int bucket) {
    if (!engine->options.offload)
        return;
    const mpd_stage *stage = &engine->stages[bucket % MPD_STAGES];
    mpd_engine_mark(engine, "offload");
    copy_part(engine, MPD_STREAM_COMPUTE, MPD_TO_HOST, own_part(engine, bucket), stage->part, bucket);
    engine->device->backend->event_record(engine->device, stage->left, MPD_STREAM_COMPUTE);
}

/* The masters and the states, `count` of each, end to end in one block. */
static mpd_fp32_state state_in(const mpd_engine *engine, float *block, int64_t count) {
    mpd_fp32_state state = {0};
    state.masters = block;
    for (int i = 0; block && i < engine->plan.state_count; i++)
        state.states[i] = block + (1 + i) * count;
    return state;
}

mpd_status mpd_state_allocate(mpd_engine *engine, mpd_error *error) {
    mpd_device *device = engine->device;
    const mpd_role_plan *trained = &engine->plan.roles[MPD_ROLE_TRAINED];
    const int64_t shard = trained->total / engine->ranks, part = trained->largest_bucket / engine->ranks;
    const int64_t element_bytes = 4 * (int64_t)(1 + engine->plan.state_count);
    if (!engine->options.offload) {
        engine->shard = state_in(engine, mpd_engine_allocate(engine, shard * element_bytes), shard);
        return MPD_OK;
    }
    for (mpd_stage *stage = engine->stages; stage < engine->stages + MPD_STAGES; stage++) {
        stage->part = state_in(engine, mpd_engine_allocate(engine, part * element_bytes), part);
        stage->arrived = device->backend->event_create(device);
        stage->left = device->backend->event_create(device);
        engine->lacks_memory |= !stage->arrived || !stage->left;
    }
    if (engine->lacks_memory)
        return MPD_OK;
    engine->shard =
        state_in(engine, device->backend->allocate(device, MPD_MEMORY_PINNED, shard * element_bytes), shard);
    MPD_TRY(device->backend->check(device, error));
    if (!engine->shard.masters)
        return MPD_FAIL(
            error, MPD_BAD_INPUT,
            "run.offload needs %s of pinned host memory a rank, which is not to be had; use more hosts",
            mpd_phrase_bytes(shard * element_bytes).text);
    /* The stages are zero, and the bus fills host memory faster than a core does. */
    for (int bucket = 0; bucket < mpd_engine_trained_buckets(engine); bucket++)
        mpd_state_put_back(engine, bucket);
    return mpd_device_finish(device, MPD_STREAM_COMPUTE, error);
}

void mpd_state_release(mpd_engine *engine) {
    mpd_device *device = engine->device;
    if (!engine->options.offload)
        return;
    device->backend->release(device, MPD_MEMORY_PINNED, engine->shard.masters);
    for (const mpd_stage *stage = engine->stages; stage < engine->stages + MPD_STAGES; stage++) {
        device->backend->event_destroy(device, stage->arrived);
        device->backend->event_destroy(device, stage->left);
    }
}
