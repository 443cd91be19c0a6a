/* The gradients' way to their owners: rounded to the wire type and summed over the ranks, by bucket. */
#include "src/engine/internal.h"

mpd_collective_kind mpd_reduce_collective(mpd_reduce_mode mode) {
    static const mpd_collective_kind kinds[] = {[MPD_REDUCE_ALLREDUCE] = MPD_ALL_REDUCE,
                                                [MPD_REDUCE_REDUCE_SCATTER] = MPD_REDUCE_SCATTER,
                                                [MPD_REDUCE_ORDERED] = MPD_ALL_TO_ALL};
    return kinds[mode];
}

static void *on_wire(const mpd_engine *engine, int64_t index) {
    return engine->wire ? mpd_element(engine->wire, engine->plan.wire_dtype, index)
                        : mpd_storage_gradients(engine, index);
}

static void join(mpd_engine *engine, int bucket) {
    mpd_engine_mark(engine, "communication");
    mpd_transport_join(engine->transport, bucket);
}

/* Rounds come one after another, and ranks in order within each: that is the global micro-batch order. */
static void add_received(mpd_engine *engine, int index, int64_t round) {
    const mpd_bucket bucket = mpd_engine_bucket(engine, index);
    const mpd_sum_parts_args args = {
        .dtype = engine->plan.wire_dtype,
        .parts = mpd_engine_senders(engine, round),
        .count = bucket.part_count,
        .from = mpd_element(engine->received, engine->plan.wire_dtype, bucket.begin),
        .sum = engine->ordered_sum + bucket.shard_begin,
        .add = round > 0,
    };
    join(engine, index);
    mpd_engine_mark(engine, "ordered sum");
    engine->device->kernels->sum_parts(engine->device, &args);
}

/* Rounds to the wire type, and notes where an overflow began before the sum erases that. */
static void pack(mpd_engine *engine, mpd_bucket bucket) {
    mpd_device *device = engine->device;
    const mpd_step_progress *step = &engine->step;
    const bool unchanged = !engine->wire && step->lift == 1;
    const mpd_convert_args args = {
        .from_dtype = MPD_FP32,
        .to_dtype = engine->plan.wire_dtype,
        .count = bucket.count,
        .from = mpd_storage_gradients(engine, bucket.begin),
        .to = unchanged ? NULL : on_wire(engine, bucket.begin),
        .factor = (float)(1 / step->lift),
        .first_non_finite = &engine->tally->first_non_finite,
        .first_index = bucket.begin,
    };
    mpd_engine_mark(engine, "round gradients");
    if (step->given.inject_overflow && bucket.begin == 0)
        device->backend->copy(device, MPD_STREAM_COMPUTE, MPD_TO_DEVICE, mpd_storage_gradients(engine, 0),
                              &engine->pinned->infinity, sizeof(float));
    device->kernels->convert(device, &args);
}

static void send_bucket(mpd_engine *engine, int index) {
    const mpd_bucket bucket = mpd_engine_bucket(engine, index);
    const int64_t round = engine->step.round;
    mpd_collective collective = {
        .kind = mpd_reduce_collective(engine->options.comm.reduce),
        .dtype = engine->plan.wire_dtype,
        .part_count = bucket.part_count,
        .data = on_wire(engine, bucket.begin),
    };
    mpd_storage_join(engine, 0);
    if (mpd_engine_is_ordered(engine)) {
        collective.received = mpd_element(engine->received, engine->plan.wire_dtype, bucket.begin);
        collective.senders = mpd_engine_senders(engine, round);
        if (round > 0)
            add_received(engine, index, round - 1);
    }
    pack(engine, bucket);
    mpd_engine_mark(engine, "communication");
    mpd_transport_start(engine->transport, index, &collective);
    if (!engine->options.comm.overlap)
        join(engine, index);
}

void mpd_reduction_send_below(mpd_engine *engine, int64_t end) {
    while (engine->step.buckets_sent < end)
        send_bucket(engine, engine->step.buckets_sent++);
}

void mpd_reduction_send_rest(mpd_engine *engine) {
    mpd_reduction_send_below(engine, mpd_engine_layout(engine)->buckets);
    engine->step.tensors_done = engine->step.buckets_sent = 0;
    for (int tensor = 0; tensor < mpd_engine_trained_count(engine); tensor++)
        engine->stored[tensor].is_done = false;
}

/* A reduce-scatter in place leaves the other ranks' parts undefined. The next pass overwrites the tensors
 * there, but not the padding between them, which would then enter the overflow test, the norm and the update.
 */
void mpd_reduction_clear_padding(mpd_engine *engine) {
    if (engine->wire || engine->options.comm.reduce != MPD_REDUCE_REDUCE_SCATTER)
        return;
    const int count = mpd_engine_trained_count(engine);
    for (int tensor = 0; tensor < count; tensor++) {
        const mpd_stored_tensor *stored = &engine->stored[tensor];
        mpd_storage_zero_gradients(engine, stored->begin + mpd_shape_count(&engine->tensors[tensor].shape),
                                   tensor + 1 < count ? stored->end : mpd_engine_layout(engine)->total);
    }
}

const void *mpd_reduction_sum(const mpd_engine *engine, int bucket, mpd_dtype *dtype) {
    const mpd_bucket place = mpd_engine_bucket(engine, bucket);
    *dtype = mpd_engine_is_ordered(engine) ? MPD_FP32 : engine->plan.wire_dtype;
    return mpd_engine_is_ordered(engine) ? engine->ordered_sum + place.shard_begin
                                         : on_wire(engine, place.part_begin);
}

/* The test for inf and NaN comes after the reduction, because a sum can overflow where no term does. */
void mpd_reduction_finish(mpd_engine *engine) {
    for (int bucket = 0; bucket < mpd_engine_layout(engine)->buckets; bucket++) {
        mpd_gradient_norm_args args = {
            .count = mpd_engine_bucket(engine, bucket).part_count,
            .unscale = (float)(1 / engine->scaler.scale),
            .squares = &engine->tally->squares,
        };
        args.gradient = mpd_reduction_sum(engine, bucket, &args.dtype);
        if (mpd_engine_is_ordered(engine))
            add_received(engine, bucket, engine->step.rounds - 1);
        else
            join(engine, bucket);
        mpd_engine_mark(engine, "gradient norm");
        engine->device->kernels->gradient_norm(engine->device, &args);
    }
    engine->device->backend->event_record(engine->device, engine->reduced, MPD_STREAM_COMPUTE);
}
