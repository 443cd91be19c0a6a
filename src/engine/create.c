/* The engine's memory: planning, measuring, allocating and releasing it. */
#include "src/engine/internal.h"

#include <stdlib.h>

/* Frozen tensors are gathered once, so their buckets need not make the transport's buffers any larger. */
static const double frozen_bucket_mb = 4;

static mpd_dtype wire_dtype(const mpd_engine_options *options) {
    if (options->comm.wire != MPD_WIRE_AUTO)
        return (mpd_dtype)options->comm.wire;
    return options->precision.dtype == MPD_FP16 ? MPD_FP16 : MPD_FP32;
}

/* `ordered` needs a copy, as it sends one pass's gradients while the next pass writes its own. */
static int64_t wire_bytes(const mpd_engine_options *options, const mpd_engine_plan *plan) {
    const bool in_place = plan->wire_dtype == MPD_FP32 && options->comm.reduce != MPD_REDUCE_ORDERED;
    return in_place ? 0 : plan->layouts[MPD_ROLE_TRAINED].total * mpd_dtype_bytes(plan->wire_dtype);
}

/* The tensor, placed at `begin` in its role's layout. */
static mpd_stored_tensor place(const mpd_engine_options *options, const mpd_engine_plan *plan,
                               const mpd_tensor *given, int64_t begin) {
    const mpd_role role = given->role;
    const mpd_dtype dtype = role == MPD_ROLE_FROZEN && given->is_fp32 ? MPD_FP32 : plan->dtypes[role];
    const int64_t span =
        mpd_tensor_span(given) * mpd_dtype_bytes(dtype) / mpd_dtype_bytes(plan->dtypes[role]);
    mpd_stored_tensor stored = {role, dtype, begin, begin + span, .group = -1};
    if (role == MPD_ROLE_TRAINED) {
        stored.group = mpd_group_of(&options->optimizer, given->name);
        stored.settings = mpd_group_resolve(&options->optimizer, stored.group);
    }
    return stored;
}

static int64_t count_in(double mebibytes, mpd_dtype dtype) {
    return (int64_t)(mebibytes * 0x1p20 / (double)mpd_dtype_bytes(dtype));
}

/* Also fills `stored`, by tensor, unless that is NULL. */
static mpd_engine_plan make_plan(const mpd_engine_options *options, int ranks, mpd_stored_tensor *stored) {
    const mpd_dtype dtype = options->precision.dtype;
    mpd_engine_plan plan = {.dtypes = {dtype, MPD_FP32, dtype}, .wire_dtype = wire_dtype(options)};
    int64_t used[MPD_STORED_ROLES] = {0};
    int tensor = 0;
    for (mpd_role role = MPD_ROLE_TRAINED; role <= MPD_ROLE_FROZEN; role++) {
        for (; tensor < options->count && options->tensors[tensor].role == role; tensor++) {
            const mpd_stored_tensor placed = place(options, &plan, &options->tensors[tensor], used[role]);
            used[role] = placed.end;
            plan.state_count = (int)mpd_max(plan.state_count, placed.settings.state_count);
            if (stored)
                stored[tensor] = placed;
        }
        plan.first[role + 1] = tensor;
    }
    const int64_t bucket_counts[] = {
        [MPD_ROLE_TRAINED] = count_in(options->comm.bucket_mb, plan.wire_dtype),
        [MPD_ROLE_BUFFER] = used[MPD_ROLE_BUFFER],
        [MPD_ROLE_FROZEN] = count_in(fmin(options->comm.bucket_mb, frozen_bucket_mb), dtype),
    };
    for (int role = 0; role < MPD_STORED_ROLES; role++)
        plan.layouts[role] = mpd_layout_make(used[role], ranks, bucket_counts[role]);
    return plan;
}

static mpd_transport_options transport_options(const mpd_engine_options *options,
                                               const mpd_engine_plan *plan) {
    const mpd_layout *trained = &plan->layouts[MPD_ROLE_TRAINED];
    const bool needs_spare_slot = plan->first[MPD_ROLE_BUFFER] < plan->first[MPD_STORED_ROLES];
    int64_t largest = trained->bucket_count * mpd_dtype_bytes(plan->wire_dtype);
    for (int role = 0; role < MPD_STORED_ROLES; role++)
        if (plan->layouts[role].buckets > 0)
            largest =
                mpd_max(largest, plan->layouts[role].bucket_count * mpd_dtype_bytes(plan->dtypes[role]));
    return (mpd_transport_options){options->comm.backend, trained->buckets + needs_spare_slot, largest};
}

void mpd_engine_measure(const mpd_engine_options *options, int ranks, mpd_engine_sizes *sizes) {
    const mpd_engine_plan plan = make_plan(options, ranks, NULL);
    const mpd_transport_options transport = transport_options(options, &plan);
    const int64_t total = plan.layouts[MPD_ROLE_TRAINED].total, shard = total / ranks;
    const int64_t trips = options->comm.reduce == MPD_REDUCE_ALLREDUCE ? 2 : 1;
    mpd_storage_measure(&plan, sizes);
    sizes->wire += wire_bytes(options, &plan);
    if (options->comm.reduce == MPD_REDUCE_ORDERED)
        sizes->wire += wire_bytes(options, &plan) + shard * 4;
    sizes->master += shard * 4;
    sizes->optimizer += shard * 4 * plan.state_count + shard / MPD_BLOCK;
    sizes->buffers += mpd_running_stats_bytes(&plan, options->most_passes);
    sizes->saved += shard * 4 * (1 + plan.state_count);
    for (int role = MPD_ROLE_BUFFER; role <= MPD_ROLE_FROZEN; role++)
        sizes->saved += plan.layouts[role].total / ranks * mpd_dtype_bytes(plan.dtypes[role]);
    sizes->transport += mpd_transport_host_bytes(&transport, ranks);
    sizes->gradients_sent += trips * (total - shard) * mpd_dtype_bytes(plan.wire_dtype);
    sizes->weights_sent += (total - shard) * mpd_dtype_bytes(options->precision.dtype);
    sizes->buckets += plan.layouts[MPD_ROLE_TRAINED].buckets;
    sizes->wire_dtype = plan.wire_dtype;
}

void *mpd_engine_allocate(mpd_engine *engine, int64_t bytes) {
    mpd_device *device = engine->device;
    if (bytes == 0 || engine->lacks_memory)
        return NULL;
    void *block = device->backend->allocate(device, MPD_MEMORY_DEVICE, bytes);
    if (block)
        device->backend->fill(device, block, 0, bytes);
    engine->lacks_memory = !block;
    return engine->allocations[engine->allocation_count++] = block;
}

static mpd_status allocate_all(mpd_engine *engine, mpd_error *error) {
    const int64_t shard = mpd_engine_layout(engine)->total / engine->ranks;
    mpd_storage_allocate(engine);
    engine->wire = mpd_engine_allocate(engine, wire_bytes(&engine->options, &engine->plan));
    if (mpd_engine_is_ordered(engine)) {
        engine->received = mpd_engine_allocate(engine, wire_bytes(&engine->options, &engine->plan));
        engine->ordered_sum = mpd_engine_allocate(engine, shard * 4);
    }
    engine->masters = mpd_engine_allocate(engine, shard * 4);
    for (int i = 0; i < engine->plan.state_count; i++)
        engine->states[i] = mpd_engine_allocate(engine, shard * 4);
    engine->decays = mpd_engine_allocate(engine, shard / MPD_BLOCK);
    engine->tally = mpd_engine_allocate(engine, sizeof *engine->tally);
    mpd_running_stats_allocate(engine);

    mpd_device *device = engine->device;
    engine->pinned = device->backend->allocate(device, MPD_MEMORY_PINNED, sizeof *engine->pinned);
    engine->computed = device->backend->event_create(device);
    engine->reduced = device->backend->event_create(device);
    MPD_TRY(device->backend->check(device, error));
    if (engine->lacks_memory || !engine->pinned || !engine->computed || !engine->reduced)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s has too little memory for the weights, gradients and optimizer; more ranks share "
                        "the master weights and the optimizer's state",
                        device->name);
    engine->pinned->infinity = INFINITY;
    return MPD_OK;
}

static mpd_status check_roles(const mpd_engine_options *options, mpd_error *error) {
    for (int i = 1; i < options->count; i++)
        if (options->tensors[i].role < options->tensors[i - 1].role)
            return MPD_FAIL(error, MPD_FAILED, "the tensors are not sorted by role, at %s",
                            options->tensors[i].name);
    if (options->count == 0 || options->tensors[0].role != MPD_ROLE_TRAINED)
        return MPD_FAIL(error, MPD_BAD_INPUT, "no tensor is trained");
    return MPD_OK;
}

static mpd_status prepare(mpd_engine *engine, const mpd_engine_options *options, mpd_comm *comm,
                          mpd_device *device, mpd_error *error) {
    *engine = (mpd_engine){
        .options = *options,
        .comm = comm,
        .device = device,
        .rank = mpd_comm_topology(comm)->rank,
        .ranks = mpd_comm_topology(comm)->ranks,
        .scaler = mpd_scaler_start(&options->precision),
    };
    MPD_TRY(check_roles(options, error));
    const size_t count = (size_t)options->count;
    engine->options.tensors = engine->tensors = calloc(count, sizeof *engine->tensors);
    engine->stored = calloc(count, sizeof *engine->stored);
    if (!engine->tensors || !engine->stored)
        return MPD_OUT_OF_MEMORY(error);
    memcpy(engine->tensors, options->tensors, count * sizeof *engine->tensors);
    engine->plan = make_plan(options, engine->ranks, engine->stored);
    MPD_TRY(allocate_all(engine, error));
    return mpd_engine_cut_slices(engine, error);
}

mpd_status mpd_engine_create(const mpd_engine_options *options, mpd_comm *comm, mpd_device *device,
                             mpd_engine **engine, mpd_error *error) {
    mpd_engine *made = malloc(sizeof *made);
    mpd_status status = made ? prepare(made, options, comm, device, error) : MPD_OUT_OF_MEMORY(error);
    status = mpd_comm_agree(comm, "allocating the weights", status, error);
    if (made && status == MPD_OK) {
        const mpd_transport_options transport = transport_options(options, &made->plan);
        status = mpd_transport_open(comm, device, &transport, &made->transport, error);
    }
    if (status != MPD_OK)
        mpd_engine_destroy(made);
    *engine = status == MPD_OK ? made : NULL;
    return status;
}

void mpd_engine_destroy(mpd_engine *engine) {
    if (!engine)
        return;
    mpd_device *device = engine->device;
    mpd_transport_close(engine->transport);
    for (int i = 0; i < engine->allocation_count; i++)
        device->backend->release(device, MPD_MEMORY_DEVICE, engine->allocations[i]);
    device->backend->release(device, MPD_MEMORY_PINNED, engine->pinned);
    device->backend->event_destroy(device, engine->computed);
    device->backend->event_destroy(device, engine->reduced);
    free(engine->tensors);
    free(engine->stored);
    free(engine->slices);
    free(engine);
}

const char *mpd_engine_transport_name(const mpd_engine *engine) {
    return mpd_transport_name(engine->transport);
}

double mpd_engine_scale(const mpd_engine *engine) {
    return engine->scaler.scale;
}

int64_t mpd_engine_updates(const mpd_engine *engine) {
    return engine->updates;
}
