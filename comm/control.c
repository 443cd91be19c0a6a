/* The small collectives in host memory. */
#include "comm/internal.h"

#include <assert.h>
#include <stdlib.h>

enum { CHUNK_BYTES = 1 << 30 }; /* MPI counts are ints */

typedef struct {
    mpd_comm *comm;
    const char *what;
    int64_t *values;
    int sums, count;
} reduction;

static mpd_status arrive(mpd_comm *comm, const char *what, mpd_error *error) {
    mpd_watch_arrive(comm->watch, what);
    return mpd_watch_check(comm->watch, error);
}

/* Sends the values to one rank and receives another's. Either rank may be MPI_PROC_NULL. */
static mpd_status trade(const reduction *job, int to, int from, int64_t *theirs, mpd_error *error) {
    MPI_Comm channel = job->comm->channels[MPD_CHANNEL_CONTROL];
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    int posted = MPI_Irecv(theirs, job->count, MPI_INT64_T, from, 0, channel, &requests[0]);
    if (posted == MPI_SUCCESS)
        posted = MPI_Isend(job->values, job->count, MPI_INT64_T, to, 0, channel, &requests[1]);
    const mpd_status status = mpd_comm_wait_requests(job->comm, job->what, posted, requests, 2, error);
    /* A program that outlives a broken communicator may call MPI again, when `theirs` is long gone. */
    if (job->comm->is_guest && requests[0] != MPI_REQUEST_NULL && MPI_Cancel(&requests[0]) == MPI_SUCCESS)
        MPI_Request_free(&requests[0]);
    return status;
}

static mpd_status combine(const reduction *job, int to, int from, mpd_error *error) {
    int64_t theirs[MPD_REDUCE_LIMIT] = {0};
    MPD_TRY(trade(job, to, from, theirs, error));
    for (int i = 0; i < job->sums; i++) /* wraps, as a sum of hashes needs */
        job->values[i] = (int64_t)((uint64_t)job->values[i] + (uint64_t)theirs[i]);
    for (int i = job->sums; i < job->count; i++)
        job->values[i] = mpd_max(job->values[i], theirs[i]);
    return MPD_OK;
}

/* Recursive doubling among the largest power of two of the ranks; each of the rest has a proxy there.
 * MPI_Iallreduce takes twice the rounds, and allocates on every call. */
mpd_status mpd_comm_reduce(mpd_comm *comm, const char *what, int64_t *values, int sums, int maxima,
                           mpd_error *error) {
    assert(sums >= 0 && maxima >= 0 && sums + maxima <= MPD_REDUCE_LIMIT);
    MPD_TRY(arrive(comm, what, error));
    const reduction job = {
        .comm = comm, .what = what, .values = values, .sums = sums, .count = sums + maxima};
    const int rank = comm->topology.rank;
    int doubling = 1;
    while (2 * doubling <= comm->topology.ranks)
        doubling *= 2;
    int64_t unused[MPD_REDUCE_LIMIT];
    if (rank >= doubling) {
        MPD_TRY(trade(&job, rank - doubling, MPI_PROC_NULL, unused, error));
        return trade(&job, MPI_PROC_NULL, rank - doubling, values, error);
    }
    const bool is_proxy = rank + doubling < comm->topology.ranks;
    if (is_proxy)
        MPD_TRY(combine(&job, MPI_PROC_NULL, rank + doubling, error));
    for (int bit = 1; bit < doubling; bit *= 2)
        MPD_TRY(combine(&job, rank ^ bit, rank ^ bit, error));
    return is_proxy ? trade(&job, rank + doubling, MPI_PROC_NULL, unused, error) : MPD_OK;
}

mpd_status mpd_comm_broadcast(mpd_comm *comm, const char *what, int root, void *data, int64_t bytes,
                              mpd_error *error) {
    MPD_TRY(arrive(comm, what, error));
    for (int64_t done = 0; done < bytes && comm->topology.ranks > 1; done += CHUNK_BYTES) {
        MPI_Request request = MPI_REQUEST_NULL;
        const int posted = MPI_Ibcast((char *)data + done, (int)mpd_min(bytes - done, CHUNK_BYTES), MPI_BYTE,
                                      root, comm->channels[MPD_CHANNEL_CONTROL], &request);
        MPD_TRY(mpd_comm_wait_requests(comm, what, posted, &request, 1, error));
    }
    return MPD_OK;
}

mpd_status mpd_comm_gather_all(mpd_comm *comm, const char *what, const void *mine, void *all, int64_t bytes,
                               mpd_error *error) {
    const int ranks = comm->topology.ranks;
    MPD_TRY(arrive(comm, what, error));
    if (bytes == 0)
        return MPD_OK;
    memmove((char *)all + comm->topology.rank * bytes, mine, (size_t)bytes);
    if (ranks == 1 || bytes * ranks > CHUNK_BYTES) {
        for (int root = 0; root < ranks; root++)
            MPD_TRY(mpd_comm_broadcast(comm, what, root, (char *)all + root * bytes, bytes, error));
        return MPD_OK;
    }
    MPI_Request request = MPI_REQUEST_NULL;
    const int posted = MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, all, (int)bytes, MPI_BYTE,
                                      comm->channels[MPD_CHANNEL_CONTROL], &request);
    return mpd_comm_wait_requests(comm, what, posted, &request, 1, error);
}

mpd_status mpd_comm_agree(mpd_comm *comm, const char *what, mpd_status status, mpd_error *error) {
    const mpd_topology *topology = &comm->topology;
    const bool failed = status != MPD_OK;
    int64_t tally[] = {failed, failed ? topology->ranks - topology->rank : 0};
    struct {
        mpd_status status;
        mpd_error error;
    } first = {.status = status};
    if (failed)
        mpd_error_set(&first.error, "%s", error->message);
    MPD_TRY(mpd_comm_reduce(comm, what, tally, 1, 1, error));
    if (tally[0] == 0)
        return MPD_OK;
    if (tally[0] < topology->ranks)
        mpd_error_prefix(&first.error, "rank %d on host %s: ", topology->rank, topology->host);
    MPD_TRY(mpd_comm_broadcast(comm, what, topology->ranks - (int)tally[1], &first, sizeof first, error));
    *error = first.error;
    return first.status;
}

mpd_status mpd_comm_broadcast_text(mpd_comm *comm, const char *what, int root, const char *text, char **copy,
                                   mpd_error *error) {
    const bool is_root = comm->topology.rank == root;
    int64_t bytes = is_root ? (int64_t)strlen(text) + 1 : 0;
    *copy = NULL;
    MPD_TRY(mpd_comm_broadcast(comm, what, root, &bytes, sizeof bytes, error));
    char *received = is_root ? strdup(text) : malloc((size_t)mpd_max(bytes, 1));
    mpd_status status = mpd_comm_agree(comm, what, received ? MPD_OK : MPD_OUT_OF_MEMORY(error), error);
    if (status == MPD_OK)
        status = mpd_comm_broadcast(comm, what, root, received, bytes, error);
    if (status == MPD_OK)
        *copy = received;
    else
        free(received);
    return status;
}
