#include "src/measure/links.h"

#include <stdlib.h>

enum { LARGE_BYTES = 16 << 20, KINDS = MPD_ALL_TO_ALL + 1, FEWEST_REPEATS = 2, MOST_REPEATS = 200 };
static const double seconds_a_size = 0.25;
static const char *const what = "timing the collectives";

typedef struct {
    mpd_comm *comm;
    mpd_device *device;
    mpd_transport *transport;
    int rank, ranks;
    int64_t large_part;
    float *host, *data, *received;
} rig;

const char *mpd_link_name(mpd_collective_kind kind) {
    static const char *const names[KINDS] = {"all_reduce", "reduce_scatter", "all_gather", "all_to_all"};
    return names[kind];
}

/* By one rank, in a collective over `bytes`. */
static double bytes_sent(mpd_collective_kind kind, double bytes, int ranks) {
    return (kind == MPD_ALL_REDUCE ? 2 : 1) * bytes * (ranks - 1) / ranks;
}

static mpd_status run(const rig *at, mpd_collective_kind kind, mpd_dtype dtype, int64_t part_count,
                      mpd_error *error) {
    const mpd_collective collective = {kind, dtype, part_count, at->data, at->received, at->ranks};
    mpd_transport_start(at->transport, 0, &collective);
    /* The wait puts the collective into the measured time and under the deadline. No test misses it. */
    mpd_transport_join(at->transport, 0);
    return mpd_transport_wait(at->transport, error);
}

/* Small whole numbers, so that any order of summing is exact. */
static float pattern(int rank, int64_t index) {
    return (float)(mpd_random((uint64_t)rank, (uint64_t)index) % 251);
}

static float expected(const rig *at, mpd_collective_kind kind, int64_t index) {
    const int part = (int)(index / MPD_BLOCK);
    if (kind == MPD_ALL_GATHER)
        return pattern(part, index);
    if (kind == MPD_ALL_TO_ALL)
        return pattern(part, (int64_t)at->rank * MPD_BLOCK + index % MPD_BLOCK);
    float sum = 0;
    for (int rank = 0; rank < at->ranks; rank++)
        sum += pattern(rank, index);
    return sum;
}

static mpd_status check(const rig *at, mpd_collective_kind kind, mpd_error *error) {
    const int64_t count = (int64_t)at->ranks * MPD_BLOCK;
    for (int64_t i = 0; i < count; i++)
        at->host[i] = pattern(at->rank, i);
    MPD_TRY(mpd_comm_agree(at->comm, what, mpd_device_write(at->device, at->data, at->host, count * 4, error),
                           error));
    MPD_TRY(run(at, kind, MPD_FP32, MPD_BLOCK, error));
    MPD_TRY(mpd_device_read(at->device, at->host, kind == MPD_ALL_TO_ALL ? at->received : at->data, count * 4,
                            error));
    for (int64_t i = 0; i < count; i++)
        if ((kind != MPD_REDUCE_SCATTER || i / MPD_BLOCK == at->rank) && at->host[i] != expected(at, kind, i))
            return MPD_FAIL(error, MPD_FAILED, "%s gave %g for %g in element %lld", mpd_collective_name(kind),
                            (double)at->host[i], (double)expected(at, kind, i), (long long)i);
    return MPD_OK;
}

/* A first call sets up the connections, and tells how many more there is time for. */
static mpd_status time_size(const rig *at, mpd_collective_kind kind, int64_t part_count, double *seconds,
                            mpd_error *error) {
    double started = mpd_clock_seconds();
    MPD_TRY(mpd_comm_agree(at->comm, what, run(at, kind, MPD_FP16, part_count, error), error));
    int64_t repeats =
        (int64_t)fmin(fmax(seconds_a_size / (mpd_clock_seconds() - started), FEWEST_REPEATS), MOST_REPEATS);
    MPD_TRY(mpd_comm_reduce(at->comm, what, &repeats, 0, 1, error));
    mpd_status status = MPD_OK;
    started = mpd_clock_seconds();
    for (int64_t i = 0; i < repeats; i++)
        if (run(at, kind, MPD_FP16, part_count, error) != MPD_OK)
            status = MPD_FAILED;
    int64_t nanoseconds = (int64_t)((mpd_clock_seconds() - started) * 1e9) / repeats;
    MPD_TRY(mpd_comm_agree(at->comm, what, status, error));
    MPD_TRY(mpd_comm_reduce(at->comm, what, &nanoseconds, 0, 1, error));
    *seconds = (double)nanoseconds * 1e-9;
    return MPD_OK;
}

static mpd_status add(const rig *at, json_t *collectives, const char *name, json_t *figures,
                      mpd_error *error) {
    const bool added = json_object_set_new(collectives, name, figures) == 0;
    return mpd_comm_agree(at->comm, what, added ? MPD_OK : MPD_OUT_OF_MEMORY(error), error);
}

static mpd_status measure(const rig *at, json_t *collectives, mpd_error *error) {
    for (mpd_collective_kind kind = MPD_ALL_REDUCE; kind <= MPD_ALL_TO_ALL; kind++) {
        double latency = 0, large = 0;
        MPD_TRY(mpd_comm_agree(at->comm, what, check(at, kind, error), error));
        at->device->backend->fill(at->device, at->data, 0, 2 * at->large_part * at->ranks);
        MPD_TRY(time_size(at, kind, MPD_BLOCK, &latency, error));
        MPD_TRY(time_size(at, kind, at->large_part, &large, error));
        const double sent = bytes_sent(kind, 2 * (double)at->large_part * at->ranks, at->ranks);
        MPD_TRY(add(at, collectives, mpd_link_name(kind),
                    json_pack("{s:f, s:f}", "latency_seconds", latency, "bytes_per_second",
                              sent / fmax(large - latency, large / 2)),
                    error));
    }
    const double started = mpd_clock_seconds();
    for (int i = 0; i < MOST_REPEATS; i++) {
        int64_t words[MPD_REDUCE_LIMIT / 2] = {0};
        MPD_TRY(mpd_comm_reduce(at->comm, what, words, MPD_COUNT_OF(words), 0, error));
    }
    return add(at, collectives, "agreement",
               json_pack("{s:f}", "latency_seconds", (mpd_clock_seconds() - started) / MOST_REPEATS), error);
}

mpd_status mpd_links_measure(mpd_comm *comm, mpd_device *device, mpd_transport_kind kind, json_t *report,
                             mpd_error *error) {
    const mpd_topology *place = mpd_comm_topology(comm);
    rig at = {
        .comm = comm,
        .device = device,
        .rank = place->rank,
        .ranks = place->ranks,
        .large_part = mpd_round_up(LARGE_BYTES / 2 / place->ranks, (int64_t)2 * MPD_BLOCK),
    };
    const int64_t bytes = 2 * at.large_part * at.ranks;
    at.host = calloc((size_t)at.ranks, MPD_BLOCK * sizeof(float));
    at.data = device->backend->allocate(device, MPD_MEMORY_DEVICE, bytes);
    at.received = device->backend->allocate(device, MPD_MEMORY_DEVICE, bytes);
    const bool ready =
        at.host && at.data && at.received && json_object_set_new(report, "collectives", json_object()) == 0;
    mpd_status status = mpd_comm_agree(comm, what, ready ? MPD_OK : MPD_OUT_OF_MEMORY(error), error);
    if (status == MPD_OK)
        status =
            mpd_transport_open(comm, device, &(mpd_transport_options){kind, 1, bytes}, &at.transport, error);
    if (status == MPD_OK)
        status = add(&at, report, "transport", json_string(mpd_transport_name(at.transport)), error);
    if (status == MPD_OK && ready && at.ranks > 1)
        status = measure(&at, json_object_get(report, "collectives"), error);
    free(at.host);
    if (mpd_comm_is_broken(comm))
        return status;
    mpd_transport_close(at.transport);
    device->backend->release(device, MPD_MEMORY_DEVICE, at.data);
    device->backend->release(device, MPD_MEMORY_DEVICE, at.received);
    return status;
}
