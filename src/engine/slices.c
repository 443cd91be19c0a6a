/* This rank's share of the lasting state, addressed by tensor name and element range as checkpoints have it.
 */
#include "src/engine/internal.h"

#include <stdlib.h>

enum { PIECE_COUNT = 1 << 18 };

/* Appends the pieces of a tensor that lie in this rank's parts. They are in `shard`, which is FP32, or
 * without one among the weights that the graph reads. */
static void cut_tensor(mpd_engine *engine, int index, const char *collection, const float *shard) {
    const mpd_tensor *tensor = &engine->tensors[index];
    const mpd_stored_tensor *stored = &engine->stored[index];
    const mpd_layout *layout = &engine->plan.layouts[stored->role];
    const int64_t own_bytes = mpd_dtype_bytes(stored->dtype);
    const int64_t unit_bytes = mpd_dtype_bytes(engine->plan.dtypes[stored->role]);
    const int64_t last = stored->begin + mpd_shape_count(&tensor->shape) * own_bytes / unit_bytes;
    for (int64_t b = stored->begin / layout->bucket_count; b * layout->bucket_count < last; b++) {
        const mpd_bucket bucket = mpd_layout_bucket(layout, (int)b, engine->rank);
        const int64_t begin = mpd_max(stored->begin, bucket.part_begin);
        const int64_t end = mpd_min(last, bucket.part_begin + bucket.part_count);
        if (begin < end)
            engine->slices[engine->slice_count++] = (mpd_slice){
                .collection = collection,
                .name = tensor->name,
                .shape = &tensor->shape,
                .begin = (begin - stored->begin) * unit_bytes / own_bytes,
                .count = (end - begin) * unit_bytes / own_bytes,
                .dtype = shard ? MPD_FP32 : stored->dtype,
                .values = shard ? mpd_element(shard, MPD_FP32, bucket.shard_begin + begin - bucket.part_begin)
                                : mpd_storage_weights(engine, stored->role, begin),
            };
    }
}

/* Weight decay spares biases and norms' gains, whatever the parameter group. */
static void mark_decay(mpd_engine *engine, const mpd_slice *masters) {
    const int64_t in_shard = (const float *)masters->values - engine->masters;
    if (engine->tensors[mpd_engine_slice_tensor(engine, masters)].shape.dims >= 2)
        engine->device->backend->fill(engine->device, engine->decays + in_shard / MPD_BLOCK, 1,
                                      mpd_ceil_div(masters->count, MPD_BLOCK));
}

mpd_status mpd_engine_cut_slices(mpd_engine *engine, mpd_error *error) {
    const mpd_engine_plan *plan = &engine->plan;
    const int trained = mpd_engine_trained_count(engine);
    size_t most = 0;
    for (int role = 0; role < MPD_STORED_ROLES; role++)
        most += (size_t)(plan->first[role + 1] - plan->first[role] + plan->layouts[role].buckets) *
                (size_t)(role == MPD_ROLE_TRAINED ? 1 + plan->state_count : 1);
    engine->slices = calloc(most, sizeof *engine->slices);
    if (!engine->slices)
        return MPD_OUT_OF_MEMORY(error);
    for (int i = 0; i < trained; i++)
        cut_tensor(engine, i, MPD_WEIGHTS, engine->masters);
    engine->master_slices = engine->slice_count;
    for (int64_t i = 0; i < engine->master_slices; i++)
        mark_decay(engine, &engine->slices[i]);
    for (int state = 0; state < plan->state_count; state++)
        for (int i = 0; i < trained; i++)
            if (state < engine->stored[i].settings.state_count)
                cut_tensor(engine, i, engine->stored[i].settings.optimizer->states[state],
                           engine->states[state]);
    for (int i = trained; i < plan->first[MPD_STORED_ROLES]; i++)
        cut_tensor(engine, i, MPD_WEIGHTS, NULL);
    return MPD_OK;
}

const mpd_slice *mpd_engine_slices(const mpd_engine *engine, int64_t *count, int64_t *master_count) {
    *count = engine->slice_count;
    *master_count = engine->master_slices;
    return engine->slices;
}

/* A slice borrows its name, which is the first member of its tensor. */
int mpd_engine_slice_tensor(const mpd_engine *engine, const mpd_slice *slice) {
    return (int)((const mpd_tensor *)(const void *)slice->name - engine->tensors);
}

static mpd_status initialize_slice(mpd_engine *engine, const mpd_slice *slice, mpd_initializer *initializer,
                                   void *context, float *piece, mpd_error *error) {
    for (int64_t at = 0; at < slice->count; at += PIECE_COUNT) {
        const int64_t count = mpd_min(PIECE_COUNT, slice->count - at);
        MPD_TRY(initializer(context, mpd_engine_slice_tensor(engine, slice), slice->begin + at, count, piece,
                            error));
        MPD_TRY(mpd_slice_write(slice, engine->device, at, piece, count, error));
        mpd_comm_keep_alive(engine->comm);
    }
    return MPD_OK;
}

mpd_status mpd_engine_initialize(mpd_engine *engine, mpd_initializer *initializer, void *context,
                                 mpd_error *error) {
    float *piece = malloc(PIECE_COUNT * sizeof *piece);
    mpd_status status = piece ? MPD_OK : MPD_OUT_OF_MEMORY(error);
    for (int64_t i = 0; i < engine->slice_count && status == MPD_OK; i++)
        if (strcmp(engine->slices[i].collection, MPD_WEIGHTS) == 0)
            status = initialize_slice(engine, &engine->slices[i], initializer, context, piece, error);
    free(piece);
    return status;
}
