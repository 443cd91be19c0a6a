/* Chooses the route that collectives take, and sends each one down it. */
#include "comm/transport.h"

#include "comm/exchange.h"
#include "comm/gpu_link.h"

#include <assert.h>
#include <stdlib.h>

typedef enum { ALONE, OVER_MPI, THROUGH_HOST, OVER_NCCL } route;

struct mpd_transport {
    mpd_comm *comm;
    mpd_device *device;
    mpd_transport_options options;
    route route;
    mpd_event *idle;
    mpd_exchange *exchange;
    mpd_gpu_link *link;
    int first_slot; /* of the link's */
    char *staging;  /* pinned: room for a collective's `data`, and then for its `received` */
};

const char *mpd_transport_name(const mpd_transport *transport) {
    static const char *const names[] = {
        [ALONE] = "none", [OVER_MPI] = "MPI", [THROUGH_HOST] = "MPI through the host", [OVER_NCCL] = "NCCL"};
    return names[transport->route];
}

int64_t mpd_transport_host_bytes(const mpd_transport_options *options, int ranks) {
    return ranks > 1 ? mpd_exchange_bytes(options, ranks) : 0;
}

static route choose_route(mpd_transport_kind kind, const mpd_device *device, int ranks) {
    if (kind == MPD_TRANSPORT_NCCL)
        return OVER_NCCL;
    if (ranks == 1)
        return ALONE;
    if (device->kind == MPD_DEVICE_CPU)
        return OVER_MPI;
    return kind == MPD_TRANSPORT_MPI ? THROUGH_HOST : OVER_NCCL;
}

static mpd_status refuse_mixed_devices(mpd_comm *comm, const mpd_device *device, mpd_error *error) {
    const int ranks = comm->topology.ranks;
    const bool on_cpu = device->kind == MPD_DEVICE_CPU;
    int64_t tally[] = {on_cpu, on_cpu ? ranks - comm->topology.rank : 0};
    MPD_TRY(mpd_comm_reduce(comm, "comparing devices", tally, 1, 1, error));
    if (tally[0] == 0 || tally[0] == ranks)
        return MPD_OK;
    const int rank = ranks - (int)tally[1];
    return MPD_FAIL(error, MPD_BAD_INPUT,
                    "rank %d on host %s runs on the CPU, and other ranks on GPUs; run.device=cuda shows why, "
                    "and run.device=cpu uses no GPU",
                    rank, comm->host_infos[rank].host);
}

static mpd_status prepare(mpd_transport *transport, mpd_error *error) {
    mpd_device *device = transport->device;
    if (transport->route == OVER_NCCL && device->kind == MPD_DEVICE_CPU)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "comm.backend=nccl needs GPUs, and this run is on the CPU; set comm.backend=auto");
    transport->idle = device->backend->event_create(device);
    if (transport->route == THROUGH_HOST)
        transport->staging =
            device->backend->allocate(device, MPD_MEMORY_PINNED, 2 * transport->options.largest_bytes);
    MPD_TRY(device->backend->check(device, error));
    if (!transport->idle || (transport->route == THROUGH_HOST && !transport->staging))
        return MPD_OUT_OF_MEMORY(error);
    if (transport->route == OVER_MPI || transport->route == THROUGH_HOST)
        return mpd_exchange_create(transport->comm, &transport->options, &transport->exchange, error);
    return MPD_OK;
}

mpd_status mpd_transport_open(mpd_comm *comm, mpd_device *device, const mpd_transport_options *options,
                              mpd_transport **transport, mpd_error *error) {
    const char *what = "opening the transport";
    *transport = NULL;
    MPD_TRY(refuse_mixed_devices(comm, device, error));
    mpd_transport *made = calloc(1, sizeof *made);
    if (!made)
        return mpd_comm_agree(comm, what, MPD_OUT_OF_MEMORY(error), error);
    *made = (mpd_transport){comm, device, *options,
                            .route = choose_route(options->kind, device, comm->topology.ranks)};
    mpd_status status = mpd_comm_agree(comm, what, prepare(made, error), error);
    if (status == MPD_OK && made->route == OVER_NCCL)
        status = mpd_gpu_link_open(comm, device, options->slots, &made->link, &made->first_slot, error);
    if (status == MPD_OK)
        *transport = made;
    else
        mpd_transport_close(made);
    return status;
}

static mpd_poll_result poll_device(void *context, mpd_error *error) {
    const mpd_transport *transport = context;
    if (transport->device->backend->event_done(transport->device, transport->idle))
        return MPD_POLL_DONE;
    return transport->link ? mpd_gpu_link_poll(transport->link, error) : MPD_POLL_PENDING;
}

static mpd_status await_stream(mpd_transport *transport, mpd_stream stream, mpd_error *error) {
    transport->device->backend->event_record(transport->device, transport->idle, stream);
    return mpd_comm_wait(transport->comm, "waiting for the device", poll_device, transport, error);
}

mpd_status mpd_transport_wait(mpd_transport *transport, mpd_error *error) {
    MPD_TRY(await_stream(transport, MPD_STREAM_COMPUTE, error));
    const mpd_status status = transport->device->backend->check(transport->device, error);
    if (status != MPD_OK && transport->link)
        mpd_gpu_link_blame_device(transport->link, error);
    return status;
}

void mpd_transport_close(mpd_transport *transport) {
    if (!transport)
        return;
    mpd_device *device = transport->device;
    mpd_error error;
    if (transport->link)
        await_stream(transport, MPD_STREAM_COMM, &error);
    mpd_gpu_link_close(transport->link);
    mpd_exchange_destroy(transport->exchange);
    device->backend->release(device, MPD_MEMORY_PINNED, transport->staging);
    device->backend->event_destroy(device, transport->idle);
    free(transport);
}

/* Copies `count` of a collective's parts, from part `first` on. */
static void copy_parts(mpd_device *device, const mpd_collective *collective, mpd_direction direction,
                       void *to, const void *from, int first, int count) {
    const int64_t part_bytes = collective->part_count * mpd_dtype_bytes(collective->dtype);
    if (count > 0)
        device->backend->copy(device, MPD_STREAM_COMPUTE, direction, (char *)to + first * part_bytes,
                              (const char *)from + first * part_bytes, count * part_bytes);
}

/* The wait for the copy out also ends the last collective's copy back, which frees the staging memory. */
static void run_through_host(mpd_transport *transport, int slot, const mpd_collective *collective) {
    mpd_device *device = transport->device;
    const int rank = transport->comm->topology.rank;
    const int ranks = transport->comm->topology.ranks;
    mpd_collective staged = *collective;
    staged.data = transport->staging;
    staged.received = transport->staging + transport->options.largest_bytes;
    if (staged.kind == MPD_ALL_GATHER)
        copy_parts(device, collective, MPD_TO_HOST, staged.data, collective->data, rank, 1);
    else if (staged.kind != MPD_ALL_TO_ALL || rank < staged.senders)
        copy_parts(device, collective, MPD_TO_HOST, staged.data, collective->data, 0, ranks);
    mpd_error error;
    if (await_stream(transport, MPD_STREAM_COMPUTE, &error) != MPD_OK)
        return;
    mpd_watch_arrive(transport->comm->watch, mpd_collective_name(staged.kind));
    mpd_exchange_start(transport->exchange, slot, &staged);
    mpd_exchange_join(transport->exchange, slot);
    if (staged.kind == MPD_ALL_TO_ALL)
        copy_parts(device, collective, MPD_TO_DEVICE, collective->received, staged.received, 0,
                   staged.senders);
    else if (staged.kind == MPD_REDUCE_SCATTER)
        copy_parts(device, collective, MPD_TO_DEVICE, collective->data, staged.data, rank, 1);
    else
        copy_parts(device, collective, MPD_TO_DEVICE, collective->data, staged.data, 0, ranks);
}

void mpd_transport_start(mpd_transport *transport, int slot, const mpd_collective *collective) {
    const int ranks = transport->comm->topology.ranks;
    assert(slot >= 0 && slot < transport->options.slots && collective->part_count % MPD_BLOCK == 0);
    assert(collective->part_count * ranks * mpd_dtype_bytes(collective->dtype) <=
           transport->options.largest_bytes);
    assert(collective->kind != MPD_ALL_TO_ALL || collective->senders <= ranks);
    if (collective->part_count == 0 || mpd_comm_is_broken(transport->comm))
        return;
    if (transport->route == THROUGH_HOST) {
        run_through_host(transport, slot, collective);
        return;
    }
    mpd_watch_arrive(transport->comm->watch, mpd_collective_name(collective->kind));
    if (transport->route == OVER_NCCL)
        mpd_gpu_link_start(transport->link, transport->first_slot + slot, collective);
    else if (transport->route == OVER_MPI)
        mpd_exchange_start(transport->exchange, slot, collective);
    else if (collective->kind == MPD_ALL_TO_ALL)
        copy_parts(transport->device, collective, MPD_ON_DEVICE, collective->received, collective->data, 0,
                   collective->senders);
}

void mpd_transport_join(mpd_transport *transport, int slot) {
    if (transport->route == OVER_NCCL)
        mpd_gpu_link_join(transport->link, transport->first_slot + slot);
    else if (transport->route == OVER_MPI)
        mpd_exchange_join(transport->exchange, slot);
}
