#include "comm/gpu_link.h"

#include "comm/nccl/module.h"
#include "kernels/module.h"

#include <assert.h>
#include <stdlib.h>

static const double SURVEY_SECONDS = 0.2;
static const double STRANDED_SECONDS = 10; /* for the others to reach the agreement after all */

typedef struct {
    mpd_event *ready, *done; /* on the compute stream, and on NCCL's */
    mpd_collective_kind kind;
    int64_t turn; /* among all collectives, from 1 */
    bool in_flight;
} slot_state;

struct mpd_gpu_link {
    mpd_comm *comm;
    mpd_device *device;
    const mpd_nccl_table *table;
    mpd_nccl *nccl;
    bool connected; /* on every rank */
    int users, slot_count;
    slot_state *slots;
    int64_t turns;
    double surveyed_at;
};

typedef struct {
    char uuid[sizeof((mpd_device){0}).uuid];
} gpu_name;

static mpd_status find_clash(const mpd_comm *comm, const gpu_name *gpus, mpd_error *error) {
    const int rank = comm->topology.rank;
    const char *remedy = comm->is_guest ? "Give each rank its own with cudaSetDevice before mpdist_start"
                                        : "Start one rank for each GPU and let every rank see them all";
    /* With either of these, NCCL lets ranks share a GPU. */
    if (getenv("NCCL_HOSTID") || getenv("NCCL_MULTI_RANK_GPU_ENABLE"))
        return MPD_OK;
    for (int other = 0; other < rank; other++)
        if (strcmp(gpus[other].uuid, gpus[rank].uuid) == 0 &&
            strcmp(comm->host_infos[other].host, comm->topology.host) == 0)
            return MPD_FAIL(error, MPD_BAD_INPUT,
                            "it has the same GPU as rank %d (%s), which NCCL does not allow. %s, or set "
                            "comm.backend=mpi to share one",
                            other, gpus[rank].uuid, remedy);
    return MPD_OK;
}

static mpd_status refuse_shared_gpus(mpd_comm *comm, const mpd_device *device, mpd_error *error) {
    const char *what = "comparing GPUs";
    gpu_name *gpus = calloc((size_t)comm->topology.ranks, sizeof *gpus);
    mpd_status status = mpd_comm_agree(comm, what, gpus ? MPD_OK : MPD_OUT_OF_MEMORY(error), error);
    if (status == MPD_OK && gpus)
        status = mpd_comm_gather_all(comm, what, device->uuid, gpus, sizeof *gpus, error);
    if (status == MPD_OK && gpus)
        status = mpd_comm_agree(comm, what, find_clash(comm, gpus, error), error);
    free(gpus);
    return status;
}

static mpd_status add_slots(mpd_gpu_link *link, int count, mpd_error *error) {
    mpd_device *device = link->device;
    slot_state *slots = realloc(link->slots, (size_t)(link->slot_count + count) * sizeof *slots);
    if (!slots)
        return MPD_OUT_OF_MEMORY(error);
    link->slots = slots;
    for (int i = 0; i < count; i++) {
        mpd_event *ready = device->backend->event_create(device);
        mpd_event *done = device->backend->event_create(device);
        if (!ready || !done) {
            device->backend->event_destroy(device, ready);
            device->backend->event_destroy(device, done);
            MPD_TRY(device->backend->check(device, error));
            return MPD_OUT_OF_MEMORY(error);
        }
        slots[link->slot_count++] = (slot_state){.ready = ready, .done = done};
    }
    return MPD_OK;
}

static mpd_status prepare(mpd_gpu_link *link, mpd_nccl_id *id, mpd_error *error) {
    const void *table = NULL;
    if (mpd_module_find("nccl", "mpd_nccl_module", &table, error) != MPD_OK) {
        mpd_error_prefix(error, "several GPUs need NCCL, or the slower comm.backend=mpi: ");
        return MPD_BAD_INPUT;
    }
    link->table = table;
    return link->comm->topology.rank == 0 ? link->table->make_id(id, error) : MPD_OK;
}

typedef struct {
    mpd_gpu_link *link;
    mpd_status begun;
} nccl_call;

static mpd_poll_result poll_call(void *context, mpd_error *error) {
    const nccl_call *call = context;
    bool busy = false;
    if (call->begun != MPD_OK || call->link->table->check(call->link->nccl, &busy, error) != MPD_OK)
        return MPD_POLL_FAILED;
    return busy ? MPD_POLL_PENDING : MPD_POLL_DONE;
}

/* A failure here breaks the communicator, since the other ranks are inside NCCL and cannot agree on it. */
static mpd_status complete(mpd_gpu_link *link, const char *what, mpd_status begun, mpd_error *error) {
    nccl_call call = {link, begun};
    return mpd_comm_wait(link->comm, what, poll_call, &call, error);
}

/* $NCCL_COMM_BLOCKING can make any call block, so the watchdog times the calls too. */
static void enter(mpd_gpu_link *link, const char *what) {
    mpd_watch_enter(link->comm->watch, what);
}

static const char STARTING[] = "starting NCCL";

static mpd_status connect_ranks(mpd_gpu_link *link, mpd_error *error) {
    mpd_comm *comm = link->comm;
    mpd_nccl_id id = {0};
    MPD_TRY(refuse_shared_gpus(comm, link->device, error));
    MPD_TRY(mpd_comm_agree(comm, STARTING, prepare(link, &id, error), error));
    MPD_TRY(mpd_comm_broadcast(comm, STARTING, 0, &id, sizeof id, error));
    assert(link->table);
    enter(link, STARTING);
    MPD_TRY(complete(link, STARTING,
                     link->table->connect(&id, comm->topology.rank, comm->topology.ranks, &link->nccl, error),
                     error));
    link->connected = true;
    mpd_watch_follow(comm->watch, &link->device->crossings);
    return MPD_OK;
}

mpd_status mpd_gpu_link_open(mpd_comm *comm, mpd_device *device, int slots, mpd_gpu_link **link,
                             int *first_slot, mpd_error *error) {
    mpd_gpu_link *shared = comm->gpu_link ? comm->gpu_link : calloc(1, sizeof *shared);
    *link = comm->gpu_link = shared;
    if (!shared)
        return mpd_comm_agree(comm, STARTING, MPD_OUT_OF_MEMORY(error), error);
    assert(shared->users == 0 || shared->device == device);
    shared->comm = comm;
    shared->device = device;
    shared->users++;
    *first_slot = shared->slot_count;
    MPD_TRY(mpd_comm_agree(comm, STARTING, add_slots(shared, slots, error), error));
    return shared->connected ? MPD_OK : connect_ranks(shared, error);
}

void mpd_gpu_link_blame_device(mpd_gpu_link *link, const mpd_error *failure) {
    mpd_watch_blame(link->comm->watch, failure->message, STRANDED_SECONDS);
}

void mpd_gpu_link_start(mpd_gpu_link *link, int slot, const mpd_collective *collective) {
    mpd_device *device = link->device;
    const mpd_backend *backend = device->backend;
    const char *what = mpd_collective_name(collective->kind);
    slot_state *state = &link->slots[slot];
    mpd_error error;
    state->kind = collective->kind;
    state->turn = ++link->turns;
    state->in_flight = true;
    backend->event_record(device, state->ready, MPD_STREAM_COMPUTE);
    backend->stream_wait(device, MPD_STREAM_COMM, state->ready);
    if (backend->check(device, &error) != MPD_OK)
        mpd_gpu_link_blame_device(link, &error);
    enter(link, what);
    void *stream = backend->native_stream(device, MPD_STREAM_COMM);
    if (complete(link, what, link->table->post(link->nccl, collective, stream, &error), &error) == MPD_OK)
        backend->event_record(device, state->done, MPD_STREAM_COMM);
}

void mpd_gpu_link_join(mpd_gpu_link *link, int slot) {
    slot_state *state = &link->slots[slot];
    if (state->in_flight)
        link->device->backend->stream_wait(link->device, MPD_STREAM_COMPUTE, state->done);
    state->in_flight = false;
}

/* Hosts run ahead of their GPUs, so only the events can tell which rank is late, and for what. */
static void survey(mpd_gpu_link *link) {
    mpd_device *device = link->device;
    const slot_state *oldest = NULL;
    int64_t backlog = 0;
    for (const slot_state *slot = link->slots; slot < link->slots + link->slot_count; slot++) {
        if (device->backend->event_done(device, slot->done))
            continue;
        if (!oldest || slot->turn < oldest->turn)
            oldest = slot;
        if (!device->backend->event_done(device, slot->ready))
            backlog = mpd_max(backlog, link->turns - slot->turn + 1);
    }
    mpd_watch_set_backlog(link->comm->watch, oldest ? mpd_collective_name(oldest->kind) : NULL, backlog);
}

mpd_poll_result mpd_gpu_link_poll(mpd_gpu_link *link, mpd_error *error) {
    if (!link->connected)
        return MPD_POLL_PENDING;
    const double now = mpd_clock_seconds();
    if (now > link->surveyed_at + SURVEY_SECONDS) {
        survey(link);
        link->surveyed_at = now;
    }
    bool busy = false;
    return link->table->check(link->nccl, &busy, error) == MPD_OK ? MPD_POLL_PENDING : MPD_POLL_FAILED;
}

/* NCCL's orderly end needs every rank's GPU, so one failed device makes all ranks abort instead. */
static bool finalize(mpd_gpu_link *link) {
    const char *what = "ending NCCL";
    mpd_error error;
    if (mpd_comm_agree(link->comm, what, link->device->backend->check(link->device, &error), &error) !=
        MPD_OK)
        return false;
    enter(link, what);
    return complete(link, what, link->table->finalize(link->nccl, &error), &error) == MPD_OK;
}

void mpd_gpu_link_close(mpd_gpu_link *link) {
    if (!link || --link->users > 0)
        return;
    link->comm->gpu_link = NULL;
    mpd_watch_follow(link->comm->watch, NULL);
    if (link->nccl) {
        const bool finalized = link->connected && finalize(link);
        enter(link, "ending NCCL");
        link->table->end(link->nccl, finalized);
        mpd_watch_leave(link->comm->watch);
    }
    for (int slot = 0; slot < link->slot_count; slot++) {
        link->device->backend->event_destroy(link->device, link->slots[slot].ready);
        link->device->backend->event_destroy(link->device, link->slots[slot].done);
    }
    free(link->slots);
    free(link);
}
