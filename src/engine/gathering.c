/* Sharded weights (ZeRO-3). A unit is all-gathered into one of its role's slots, and stays there until the
 * slot is needed again or the weights change. The graph says which unit comes next, so its gather overlaps
 * the one that runs:
 *
 *     compute   | forward 1 | forward 2 | forward and backward 3 | backward 2 | backward 1 |
 *     gather    | 2         | 3         |                        | 1          |
 *
 * Which slot holds what follows only from the order of the calls. All ranks make the same calls, so they
 * start the same collectives. A collective waits for the kernels launched before it, which is what keeps it
 * from overwriting a slot that they still read. */
#include "src/engine/internal.h"

#include <assert.h>

static void join(mpd_engine *engine, mpd_weight_slot *slot) {
    if (!slot->is_arriving)
        return;
    mpd_engine_mark(engine, "gathering weights");
    for (int bucket = slot->unit->first_bucket; bucket < slot->unit->end_bucket; bucket++)
        mpd_transport_join(engine->transport, mpd_engine_gather_slot(engine, bucket));
    slot->is_arriving = false;
}

static void gather_into(mpd_engine *engine, mpd_weight_slot *slot, const mpd_unit *unit) {
    mpd_device *device = engine->device;
    join(engine, slot);
    slot->unit = unit;
    slot->is_arriving = true;
    mpd_engine_mark(engine, "gathering weights");
    for (int bucket = unit->first_bucket; bucket < unit->end_bucket; bucket++) {
        const mpd_collective gather = mpd_weights_gather(engine, bucket, slot->weights);
        device->backend->copy(device, MPD_STREAM_COMPUTE, MPD_ON_DEVICE,
                              mpd_element(gather.data, gather.dtype, engine->rank * gather.part_count),
                              mpd_weights_own_part(engine, bucket),
                              gather.part_count * mpd_dtype_bytes(gather.dtype));
        mpd_transport_start(engine->transport, mpd_engine_gather_slot(engine, bucket), &gather);
    }
}

/* The slot that has the unit, or else the free one that was asked for longest ago. */
static mpd_weight_slot *slot_for(mpd_engine *engine, const mpd_unit *unit) {
    mpd_weight_slot *slots = engine->weights[unit->role].slots, *oldest = NULL;
    for (mpd_weight_slot *slot = slots; slot < slots + MPD_WEIGHT_SLOTS; slot++) {
        if (slot->unit == unit)
            return slot;
        if (slot->holders == 0 && (!oldest || slot->asked_at < oldest->asked_at))
            oldest = slot;
    }
    assert(oldest); /* the caller holds more units than engine.h allows */
    return oldest;
}

void mpd_gathering_start(mpd_engine *engine, const mpd_unit *unit) {
    mpd_weight_slot *slot = slot_for(engine, unit);
    slot->asked_at = ++engine->weight_requests;
    if (slot->unit != unit)
        gather_into(engine, slot, unit);
}

const void *mpd_gathering_acquire(mpd_engine *engine, const mpd_unit *unit) {
    mpd_gathering_start(engine, unit);
    mpd_weight_slot *slot = slot_for(engine, unit);
    join(engine, slot);
    slot->holders++;
    return slot->weights;
}

void mpd_gathering_release(mpd_engine *engine, const mpd_unit *unit) {
    slot_for(engine, unit)->holders--;
}

void mpd_gathering_forget(mpd_engine *engine, mpd_role role) {
    mpd_weight_slot *slots = engine->weights[role].slots;
    for (mpd_weight_slot *slot = slots; slot < slots + MPD_WEIGHT_SLOTS; slot++) {
        join(engine, slot);
        slot->unit = NULL;
    }
}
