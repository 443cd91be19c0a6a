/* The engine's half of a training step, in the order in which it happens:
 *
 *     passes      gradient accumulation in FP32, over this rank's micro-batches     the caller
 *     reduce      the ranks sum the gradients by bucket, while backward goes on     reduction.c
 *     agree       one exchange: loss, gradient norm, overflow and failure           agreement.c
 *     update      each rank steps its shard of the master weights (ZeRO-1)          update.c
 *     all-gather  the rounded weights reach every rank, while forward goes on       weights.c
 *
 * All ranks update or all skip, and the loss scale follows (scaler.c). */
#include "src/engine/internal.h"

void mpd_engine_begin_step(mpd_engine *engine, const mpd_step *step) {
    engine->step = (mpd_step_progress){
        .given = *step,
        .lift = mpd_scaler_lift(&engine->options.precision, step->targets),
        .rounds = mpd_ceil_div(step->micro_batches, engine->ranks),
    };
    mpd_engine_clear_tally(engine);
}

/* Gradients accumulate on each rank and are reduced after its last pass, or else after each. */
static mpd_engine_pass begin_pass(mpd_engine *engine, int64_t micro_batch) {
    mpd_step_progress *step = &engine->step;
    const bool each_time = engine->plan.sums_on_owner;
    step->in_pass = true;
    step->reduces = each_time || micro_batch + engine->ranks >= step->given.micro_batches;
    return (mpd_engine_pass){
        .micro_batch = micro_batch,
        .is_idle = step->is_idle,
        .add_gradients = !each_time && step->round > 0,
        .reduces = step->reduces,
        .gradient_scale =
            (float)(engine->scaler.scale * step->lift / (double)mpd_max(step->given.targets, 1)),
        .loss = &engine->tally->loss,
    };
}

static void end_round(mpd_engine *engine, bool reduces) {
    engine->device->backend->event_record(engine->device, engine->computed, MPD_STREAM_COMPUTE);
    if (reduces)
        mpd_reduction_send_rest(engine);
    engine->step.in_pass = false;
    engine->step.round++;
}

bool mpd_engine_next_pass(mpd_engine *engine, mpd_engine_pass *pass) {
    mpd_step_progress *step = &engine->step;
    if (step->in_pass) {
        mpd_running_stats_keep(engine);
        end_round(engine, step->reduces);
    }
    const int64_t micro_batch = step->round * engine->ranks + engine->rank;
    step->is_idle = micro_batch >= step->given.micro_batches;
    if (step->is_idle && step->round >= (engine->plan.sums_on_owner ? step->rounds : 1))
        return false;
    /* A rank without a micro-batch still takes part in the reduction, and in the gathers of sharded weights.
     */
    if (step->is_idle && engine->options.comm.shard != MPD_SHARD_WEIGHTS) {
        end_round(engine, true);
        return false;
    }
    *pass = begin_pass(engine, micro_batch);
    return true;
}

static bool is_overflow(mpd_outcome outcome) {
    return outcome == MPD_STEP_FORWARD_OVERFLOW || outcome == MPD_STEP_BACKWARD_OVERFLOW ||
           outcome == MPD_STEP_SUM_OVERFLOW;
}

mpd_status mpd_engine_decide(mpd_engine *engine, const mpd_step_request *request, mpd_step_result *result,
                             mpd_error *error) {
    const mpd_precision_options *precision = &engine->options.precision;
    mpd_reduction_finish(engine);
    MPD_TRY(mpd_engine_agree(engine, request, result, error));
    if (result->outcome == MPD_STEP_NO_TARGETS)
        return MPD_OK;
    engine->step.next_scaler = mpd_scaler_next(engine->scaler, precision, is_overflow(result->outcome),
                                               result->outcome != MPD_STEP_APPLIED);
    if (engine->step.next_scaler.stuck_skips >= precision->patience)
        return MPD_DIVERGED;
    result->next_scale = engine->step.next_scaler.scale;
    return MPD_OK;
}

void mpd_engine_apply_update(mpd_engine *engine, double lr, const mpd_step_result *result) {
    if (result->outcome == MPD_STEP_NO_TARGETS)
        return;
    if (!is_overflow(result->outcome))
        mpd_engine_note_norm(engine, result);
    if (result->outcome == MPD_STEP_APPLIED) {
        mpd_running_stats_fold(engine);
        mpd_engine_update(engine, lr, result->grad_norm);
    }
    engine->scaler = engine->step.next_scaler;
}

mpd_status mpd_engine_finish_step(mpd_engine *engine, const mpd_step_request *request,
                                  mpd_step_result *result, mpd_error *error) {
    MPD_TRY(mpd_engine_decide(engine, request, result, error));
    mpd_engine_apply_update(engine, request->lr, result);
    return MPD_OK;
}
