#include "comm/exchange.h"

#include "comm/internal.h"
#include "comm/sum.h"
#include "comm/thread.h"

#include <assert.h>
#include <stdlib.h>

/* LANES slices travel at once: enough to keep a network busy between polls, yet they stay in the cache. */
enum { LANES = 8, SLICE_BYTES = 256 << 10, SMALLEST_PIECE_BYTES = 16 << 10, BLOCK_BYTES = 4 * MPD_BLOCK };
static const double POLL_SECONDS = 1e-3;
static const double IDLE_SECONDS = 3600;

typedef enum { VACANT, SCATTERING, GATHERING } lane_phase;

typedef struct {
    mpd_collective collective;
    int64_t part_bytes;
    int64_t begun_bytes, done_bytes; /* of one part */
} job;

typedef struct {
    lane_phase phase;
    job *job;
    int64_t offset, bytes; /* within each part */
    char *pieces;          /* [ranks - 1, piece_bytes]: the other ranks' terms of this rank's sum */
    MPI_Request *requests;
    int request_count;
} lane;

struct mpd_exchange {
    mpd_comm *comm;
    int rank, ranks, slots;
    int tag_range;
    int64_t piece_bytes;
    mpd_thread thread;
    atomic_bool joining; /* the main thread is polling, so the other need not */

    pthread_mutex_t lock; /* for all below */
    int failure;          /* the first MPI error */
    job *jobs;            /* [slots] */
    int *queue;           /* [slots]: a ring of the slots whose slices have not all begun */
    int64_t queued, dequeued;
    int64_t
        slices; /* begun so far. Slice i takes lane i % LANES on every rank, and the lane gives its tags */
    lane lanes[LANES];
    char *pieces;
    MPI_Request *requests;
    const void **terms; /* [ranks] */
};

static int64_t piece_bytes(const mpd_transport_options *options, int ranks) {
    const int64_t wanted = mpd_max(SLICE_BYTES / (ranks - 1), SMALLEST_PIECE_BYTES);
    return mpd_round_up(mpd_max(mpd_min(wanted, options->largest_bytes / ranks), 1), BLOCK_BYTES);
}

int64_t mpd_exchange_bytes(const mpd_transport_options *options, int ranks) {
    return LANES * (ranks - 1L) * piece_bytes(options, ranks);
}

static void note(mpd_exchange *exchange, int code) {
    if (exchange->failure == MPI_SUCCESS)
        exchange->failure = code;
}

static char *piece_of(const lane *slice, void *buffer, int rank) {
    return (char *)buffer + rank * slice->job->part_bytes + slice->offset;
}

static char *term_from(const mpd_exchange *exchange, const lane *slice, int rank) {
    return slice->pieces + (rank - (rank > exchange->rank)) * exchange->piece_bytes;
}

static int tag_of(const mpd_exchange *exchange, const lane *slice) {
    return 2 * (exchange->tag_range * LANES + (int)(slice - exchange->lanes)) + (slice->phase == GATHERING);
}

static void post_receive(mpd_exchange *exchange, lane *slice, void *to, int sender) {
    note(exchange,
         MPI_Irecv(to, (int)slice->bytes, MPI_BYTE, sender, tag_of(exchange, slice),
                   exchange->comm->channels[MPD_CHANNEL_BULK], &slice->requests[slice->request_count++]));
}

static void post_send(mpd_exchange *exchange, lane *slice, const void *from, int receiver) {
    note(exchange,
         MPI_Isend(from, (int)slice->bytes, MPI_BYTE, receiver, tag_of(exchange, slice),
                   exchange->comm->channels[MPD_CHANNEL_BULK], &slice->requests[slice->request_count++]));
}

/* Each rank begins with its own neighbour, so that they do not all send to one rank at once. */
static void post_phase(mpd_exchange *exchange, lane *slice, lane_phase phase) {
    const mpd_collective *collective = &slice->job->collective;
    const int rank = exchange->rank;
    const int ranks = exchange->ranks;
    const bool all_to_all = collective->kind == MPD_ALL_TO_ALL;
    const int senders = all_to_all ? collective->senders : ranks;
    void *destination = all_to_all ? collective->received : collective->data;
    const bool reducing = phase == SCATTERING && !all_to_all;
    slice->phase = phase;
    slice->request_count = 0;
    for (int distance = 1; distance < ranks; distance++) {
        const int from = (rank + ranks - distance) % ranks;
        const int to = (rank + distance) % ranks;
        if (from < senders)
            post_receive(exchange, slice,
                         reducing ? term_from(exchange, slice, from) : piece_of(slice, destination, from),
                         from);
        if (rank < senders)
            post_send(exchange, slice, piece_of(slice, collective->data, phase == GATHERING ? rank : to), to);
    }
    if (all_to_all && rank < senders)
        memcpy(piece_of(slice, destination, rank), piece_of(slice, collective->data, rank),
               (size_t)slice->bytes);
}

static void add_terms(mpd_exchange *exchange, const lane *slice) {
    const mpd_collective *collective = &slice->job->collective;
    char *mine = piece_of(slice, collective->data, exchange->rank);
    for (int rank = 0; rank < exchange->ranks; rank++)
        exchange->terms[rank] = rank == exchange->rank ? mine : term_from(exchange, slice, rank);
    mpd_sum_terms(collective->dtype, exchange->terms, exchange->ranks,
                  slice->bytes / mpd_dtype_bytes(collective->dtype), mine);
}

static void end_phase(mpd_exchange *exchange, lane *slice) {
    const mpd_collective_kind kind = slice->job->collective.kind;
    if (slice->phase == SCATTERING && kind != MPD_ALL_TO_ALL)
        add_terms(exchange, slice);
    if (slice->phase == SCATTERING && kind == MPD_ALL_REDUCE) {
        post_phase(exchange, slice, GATHERING);
        return;
    }
    slice->job->done_bytes += slice->bytes;
    slice->phase = VACANT;
}

static bool begin_slice(mpd_exchange *exchange) {
    lane *slice = &exchange->lanes[exchange->slices % LANES];
    if (exchange->dequeued == exchange->queued || slice->phase != VACANT)
        return false;
    job *next = &exchange->jobs[exchange->queue[exchange->dequeued % exchange->slots]];
    slice->job = next;
    slice->offset = next->begun_bytes;
    slice->bytes = mpd_min(exchange->piece_bytes, next->part_bytes - next->begun_bytes);
    next->begun_bytes += slice->bytes;
    exchange->dequeued += next->begun_bytes == next->part_bytes;
    exchange->slices++;
    post_phase(exchange, slice, next->collective.kind == MPD_ALL_GATHER ? GATHERING : SCATTERING);
    return true;
}

static bool has_arrived(mpd_exchange *exchange, lane *slice) {
    int done = 0;
    if (slice->phase != VACANT && exchange->failure == MPI_SUCCESS)
        note(exchange, MPI_Testall(slice->request_count, slice->requests, &done, MPI_STATUSES_IGNORE));
    return done && exchange->failure == MPI_SUCCESS;
}

/* One pass over the lanes, oldest first, under the lock. Returns whether anything moved. */
static bool advance(mpd_exchange *exchange) {
    bool moved = false;
    for (int age = 0; age < LANES; age++) {
        lane *slice = &exchange->lanes[(exchange->slices + age) % LANES];
        if (has_arrived(exchange, slice)) {
            end_phase(exchange, slice);
            moved = true;
        }
    }
    while (exchange->failure == MPI_SUCCESS && begin_slice(exchange))
        moved = true;
    return moved;
}

static bool is_busy(const mpd_exchange *exchange) {
    for (int i = 0; i < LANES; i++)
        if (exchange->lanes[i].phase != VACANT)
            return true;
    return false;
}

/* Does what can be done now and never spins: its core belongs to the kernels. Returns whether work is left.
 */
static bool advance_in_background(mpd_exchange *exchange) {
    bool busy = true;
    for (bool moved = true; moved && !exchange->joining && !mpd_comm_is_broken(exchange->comm);) {
        pthread_mutex_lock(&exchange->lock);
        moved = advance(exchange);
        busy = is_busy(exchange);
        pthread_mutex_unlock(&exchange->lock);
    }
    return busy;
}

static void keep_moving(void *argument) {
    mpd_exchange *exchange = argument;
    for (bool busy = false; mpd_thread_nap(&exchange->thread, busy ? POLL_SECONDS : IDLE_SECONDS);)
        busy = !busy || advance_in_background(exchange); /* a join often follows a start at once */
}

void mpd_exchange_start(mpd_exchange *exchange, int slot, const mpd_collective *collective) {
    pthread_mutex_lock(&exchange->lock);
    job *started = &exchange->jobs[slot];
    assert(started->done_bytes == started->part_bytes);
    *started = (job){*collective, .part_bytes = collective->part_count * mpd_dtype_bytes(collective->dtype)};
    exchange->queue[exchange->queued++ % exchange->slots] = slot;
    const bool was_idle = !is_busy(exchange);
    while (exchange->failure == MPI_SUCCESS && begin_slice(exchange))
        continue;
    pthread_mutex_unlock(&exchange->lock);
    if (was_idle)
        mpd_thread_wake(&exchange->thread);
}

typedef struct {
    mpd_exchange *exchange;
    const job *awaited;
} join;

static mpd_poll_result poll_job(void *context, mpd_error *error) {
    const join *wait = context;
    mpd_exchange *exchange = wait->exchange;
    const job *awaited = wait->awaited;
    pthread_mutex_lock(&exchange->lock);
    const bool moved = awaited->done_bytes < awaited->part_bytes && advance(exchange);
    const bool done = awaited->done_bytes == awaited->part_bytes;
    const int failure = exchange->failure;
    pthread_mutex_unlock(&exchange->lock);
    if (failure != MPI_SUCCESS)
        return mpd_mpi_failure(failure, error);
    if (done)
        return MPD_POLL_DONE;
    return moved ? MPD_POLL_ADVANCED : MPD_POLL_PENDING;
}

void mpd_exchange_join(mpd_exchange *exchange, int slot) {
    join wait = {exchange, &exchange->jobs[slot]};
    mpd_error error;
    exchange->joining = true;
    mpd_comm_wait(exchange->comm, mpd_collective_name(wait.awaited->collective.kind), poll_job, &wait,
                  &error);
    exchange->joining = false;
}

/* Exchanges advance independently, so their messages must never match. Every rank creates and destroys them
 * in the same order, and so finds the same range free. */
static int claim_tags(mpd_comm *comm) {
    assert(~comm->bulk_tags != 0);
    const int range = __builtin_ctzll(~comm->bulk_tags);
    comm->bulk_tags |= 1ULL << range;
    return range;
}

mpd_status mpd_exchange_create(mpd_comm *comm, const mpd_transport_options *options, mpd_exchange **exchange,
                               mpd_error *error) {
    mpd_exchange *made = calloc(1, sizeof *made);
    *exchange = made;
    if (!made)
        return MPD_OUT_OF_MEMORY(error);
    const int ranks = comm->topology.ranks;
    made->comm = comm;
    made->rank = comm->topology.rank;
    made->ranks = ranks;
    made->slots = options->slots;
    made->tag_range = claim_tags(comm);
    made->piece_bytes = piece_bytes(options, ranks);
    pthread_mutex_init(&made->lock, NULL);
    made->jobs = calloc((size_t)made->slots, sizeof *made->jobs);
    made->queue = calloc((size_t)made->slots, sizeof *made->queue);
    made->terms = calloc((size_t)ranks, sizeof *made->terms);
    made->requests = calloc((size_t)ranks * 2 * LANES, sizeof(MPI_Request));
    made->pieces = aligned_alloc(BLOCK_BYTES, (size_t)mpd_exchange_bytes(options, ranks));
    if (!made->jobs || !made->queue || !made->terms || !made->requests || !made->pieces)
        return MPD_OUT_OF_MEMORY(error);
    for (int64_t i = 0; i < LANES; i++) {
        made->lanes[i].pieces = made->pieces + i * (ranks - 1) * made->piece_bytes;
        made->lanes[i].requests = made->requests + i * 2 * ranks;
    }
    return mpd_thread_start(&made->thread, keep_moving, made, error);
}

/* A program that outlives a broken communicator may call MPI again, and late messages must land nowhere. */
static void abandon(mpd_exchange *exchange) {
    for (lane *slice = exchange->lanes; slice < exchange->lanes + LANES; slice++)
        for (int i = 0; slice->phase != VACANT && i < slice->request_count; i++)
            if (slice->requests[i] != MPI_REQUEST_NULL && MPI_Cancel(&slice->requests[i]) == MPI_SUCCESS)
                MPI_Request_free(&slice->requests[i]);
}

void mpd_exchange_destroy(mpd_exchange *exchange) {
    if (!exchange)
        return;
    mpd_thread_join(&exchange->thread);
    for (int slot = 0; slot < exchange->slots && is_busy(exchange); slot++)
        mpd_exchange_join(exchange, slot);
    if (exchange->comm->is_guest && exchange->failure == MPI_SUCCESS)
        abandon(exchange);
    exchange->comm->bulk_tags &= ~(1ULL << exchange->tag_range);
    pthread_mutex_destroy(&exchange->lock);
    free(exchange->pieces);
    free(exchange->requests);
    free(exchange->terms);
    free(exchange->queue);
    free(exchange->jobs);
    free(exchange);
}
