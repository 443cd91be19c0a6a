/* The optimizer's step on this rank's shard: one launch for each run of tensors in a bucket that share their
 * settings. Runs begin and end on blocks, so no result depends on where the ranks' parts cut them. */
#include "src/engine/internal.h"

static bool step_alike(const mpd_stored_tensor *a, const mpd_stored_tensor *b) {
    return a->group == b->group && a->first_update == b->first_update;
}

/* Elements `begin` to `end` of the layout, which lie in this rank's part of the bucket. */
static void update_run(mpd_engine *engine, const mpd_stored_tensor *tensor, int index, int64_t begin,
                       int64_t end, double lr, float clip) {
    const mpd_bucket bucket = mpd_engine_bucket(engine, index);
    const int64_t in_part = begin - bucket.part_begin, in_shard = bucket.shard_begin + in_part;
    mpd_dtype dtype;
    const void *sum = mpd_reduction_sum(engine, index, &dtype);
    const mpd_update_args args = {
        .gradient_dtype = dtype,
        .replica_dtype = tensor->dtype,
        .count = end - begin,
        .gradient = mpd_element(sum, dtype, in_part),
        .master = engine->masters + in_shard,
        .replica = mpd_storage_weights(engine, MPD_ROLE_TRAINED, begin),
        .decays = engine->decays + in_shard / MPD_BLOCK,
        .unscale = (float)(1 / engine->scaler.scale),
        .clip = clip,
        .lr = (float)(lr * tensor->settings.lr_factor),
        .weight_decay = (float)tensor->settings.weight_decay,
        .round_master = !engine->options.precision.master_weights,
    };
    mpd_optimizer_step step = {&engine->options.optimizer, engine->updates - tensor->first_update,
                               .args = args};
    for (int i = 0; i < tensor->settings.state_count; i++)
        step.states[i] = engine->states[i] + in_shard;
    mpd_engine_mark(engine, "update");
    tensor->settings.optimizer->step(engine->device, &step);
}

/* Buckets and tensors are both walked from the last to the first. */
void mpd_engine_update(mpd_engine *engine, double lr, double norm) {
    const double limit = engine->options.optimizer.clip;
    const float clip = limit > 0 && norm > limit ? (float)(limit / norm) : 1;
    const mpd_stored_tensor *tensor = &engine->stored[mpd_engine_trained_count(engine) - 1];
    engine->updates++;
    for (int index = mpd_engine_layout(engine)->buckets - 1; index >= 0; index--) {
        const mpd_bucket bucket = mpd_engine_bucket(engine, index);
        for (int64_t end = bucket.part_begin + bucket.part_count; end > bucket.part_begin;) {
            while (tensor->begin >= end)
                tensor--;
            while (tensor->begin > bucket.part_begin && step_alike(tensor, tensor - 1))
                tensor--;
            const int64_t begin = mpd_max(tensor->begin, bucket.part_begin);
            update_run(engine, tensor, index, begin, end, lr, clip);
            end = begin;
        }
        mpd_storage_share(engine, index);
    }
}
