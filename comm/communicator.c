/* A communicator's start, state and end. */
#include "comm/internal.h"

#include <stdlib.h>

static mpd_status open_channels(mpd_comm *comm, MPI_Comm parent, mpd_error *error) {
    MPI_Comm_rank(parent, &comm->topology.rank);
    MPI_Comm_size(parent, &comm->topology.ranks);
    for (int channel = 0; channel < MPD_CHANNEL_COUNT; channel++) {
        MPI_Request request = MPI_REQUEST_NULL;
        const int posted = MPI_Comm_idup(parent, &comm->channels[channel], &request);
        MPD_TRY(mpd_comm_wait_requests(comm, "starting MPI", posted, &request, 1, error));
        MPI_Comm_set_errhandler(comm->channels[channel], MPI_ERRORS_RETURN);
    }
    return MPD_OK;
}

static mpd_status start_mpi(mpd_comm *comm, mpd_error *error) {
    /* Where MPI finds no launcher after all, it must not go looking for ssh. */
    setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
    /* The waits here decide when to yield; Open MPI would also yield in the midst of background work. */
    setenv("OMPI_MCA_mpi_yield_when_idle", "0", 0);
    int threading = MPI_THREAD_SINGLE;
    mpd_watch_enter(comm->watch, "starting MPI");
    comm->uses_mpi = MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &threading) == MPI_SUCCESS;
    mpd_watch_leave(comm->watch);
    if (!comm->uses_mpi || threading < MPI_THREAD_MULTIPLE)
        return MPD_FAIL(error, MPD_FAILED,
                        "cannot start MPI with MPI_THREAD_MULTIPLE; use Open MPI 4 or later");
    return open_channels(comm, MPI_COMM_WORLD, error);
}

static mpd_status meet(mpd_comm *comm, mpd_error *error) {
    const char *what = "meeting the ranks";
    mpd_topology *topology = &comm->topology;
    mpd_host_info mine;
    mpd_host_info_read(&mine);
    memcpy(topology->host, mine.host, sizeof topology->host);
    comm->host_infos = calloc((size_t)topology->ranks, sizeof mine);
    MPD_TRY(mpd_comm_agree(comm, what, comm->host_infos ? MPD_OK : MPD_OUT_OF_MEMORY(error), error));
    MPD_TRY(mpd_comm_gather_all(comm, what, &mine, comm->host_infos, sizeof mine, error));
    mpd_topology_complete(topology, comm->host_infos);
    if (topology->ranks == 1)
        return comm->is_guest ? MPD_OK : mpd_launcher_check_alone(error);
    const mpd_status status =
        mpd_watch_connect(comm->watch, comm->channels[MPD_CHANNEL_WATCH], topology, comm->host_infos, error);
    return mpd_comm_agree(comm, what, status, error);
}

static void release(mpd_comm *comm) {
    mpd_watch_destroy(comm->watch);
    free(comm->host_infos);
    free(comm);
}

static mpd_status create(const mpd_notices *last_words, bool has_peers, mpd_comm **comm, mpd_error *error) {
    mpd_comm *made = calloc(1, sizeof *made);
    if (!made)
        return MPD_OUT_OF_MEMORY(error);
    made->topology = (mpd_topology){.ranks = 1, .crowded = true};
    const mpd_status status = mpd_watch_create(last_words, has_peers, &made->watch, error);
    if (status == MPD_OK)
        *comm = made;
    else
        release(made);
    return status;
}

/* Hands `made` over once its ranks have met. */
static mpd_status complete(mpd_comm *made, mpd_status opened, mpd_comm **comm, mpd_error *error) {
    if (opened != MPD_OK) {
        release(made);
        return opened;
    }
    const mpd_status status = meet(made, error);
    if (status == MPD_OK)
        *comm = made;
    else
        mpd_comm_finish(made);
    return status;
}

mpd_status mpd_comm_start(const mpd_notices *last_words, mpd_comm **comm, mpd_error *error) {
    mpd_comm *made = *comm = NULL;
    const bool has_peers = mpd_launcher_offers_peers();
    MPD_TRY(create(last_words, has_peers, &made, error));
    return complete(made, has_peers ? start_mpi(made, error) : MPD_OK, comm, error);
}

static mpd_status find_parent(int handle, MPI_Comm *parent, int *ranks, mpd_error *error) {
    int started = 0, ended = 0, joins_two_groups = 0, threading = MPI_THREAD_SINGLE;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    if (!started || ended)
        return MPD_FAIL(error, MPD_BAD_INPUT, "MPI is not running; call MPI_Init_thread first");
    *parent = MPI_Comm_f2c(handle);
    if (!*parent || *parent == MPI_COMM_NULL)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%d is not a communicator; pass the result of MPI_Comm_c2f",
                        handle);
    MPI_Comm_test_inter(*parent, &joins_two_groups);
    if (joins_two_groups)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%d is an intercommunicator; pass one of a single group",
                        handle);
    MPI_Comm_size(*parent, ranks);
    MPI_Query_thread(&threading);
    if (*ranks > 1 && threading < MPI_THREAD_MULTIPLE)
        return MPD_FAIL(error, MPD_BAD_INPUT, "start MPI with MPI_Init_thread and MPI_THREAD_MULTIPLE");
    return MPD_OK;
}

mpd_status mpd_comm_join(int handle, double timeout, mpd_comm **comm, mpd_error *error) {
    mpd_comm *made = *comm = NULL;
    MPI_Comm parent = MPI_COMM_NULL;
    int ranks = 1;
    MPD_TRY(find_parent(handle, &parent, &ranks, error));
    MPD_TRY(create(NULL, ranks > 1, &made, error));
    made->is_guest = true;
    made->uses_mpi = ranks > 1;
    mpd_watch_never_abort(made->watch);
    mpd_watch_set_timeout(made->watch, timeout);
    return complete(made, made->uses_mpi ? open_channels(made, parent, error) : MPD_OK, comm, error);
}

static void close_channels(mpd_comm *comm) {
    mpd_watch_disconnect(comm->watch);
    for (int channel = 0; channel < MPD_CHANNEL_COUNT; channel++)
        MPI_Comm_free(&comm->channels[channel]);
}

static void finish_mpi(mpd_comm *comm) {
    /* MPI_Finalize waits for all ranks too, but could not name one that is missing. */
    mpd_error error;
    const bool all_came = mpd_comm_agree(comm, "finishing", MPD_OK, &error) == MPD_OK;
    if (comm->is_guest) {
        if (all_came)
            close_channels(comm);
        return;
    }
    if (!all_came)
        mpd_comm_abort(comm, MPD_FAILED);
    mpd_watch_enter(comm->watch, "ending MPI");
    close_channels(comm);
    MPI_Finalize();
    mpd_watch_leave(comm->watch);
}

void mpd_comm_finish(mpd_comm *comm) {
    if (!comm)
        return;
    if (comm->uses_mpi)
        finish_mpi(comm);
    release(comm);
}

void mpd_comm_abort(mpd_comm *comm, int exit_code) {
    mpd_watch_abort(comm->watch, exit_code);
}

const mpd_topology *mpd_comm_topology(const mpd_comm *comm) {
    return &comm->topology;
}

void mpd_comm_set_timeout(mpd_comm *comm, double seconds) {
    mpd_watch_set_timeout(comm->watch, seconds);
}

void mpd_comm_set_step(mpd_comm *comm, int64_t step) {
    mpd_watch_set_step(comm->watch, step);
}

bool mpd_comm_is_broken(const mpd_comm *comm) {
    return mpd_watch_is_broken(comm->watch);
}

bool mpd_comm_speaks(const mpd_comm *comm) {
    return mpd_comm_is_broken(comm) ? mpd_watch_claim_speech(comm->watch) : comm->topology.rank == 0;
}

void mpd_comm_keep_alive(mpd_comm *comm) {
    mpd_watch_pulse(comm->watch);
}
