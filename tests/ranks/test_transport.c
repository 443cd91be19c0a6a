/* ranks: 1 2 5 */
/* On the CPU, or with the argument `cuda` over NCCL, and with `cuda mpi` through the host. */
#include "comm/transport.h"
#include "tests/harness.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* The long part makes more slices than travel at once, and a short one at the end. */
enum { SLOTS = 4, SHORT = MPD_BLOCK, LONG_IN_ALL = 1200000, UNTOUCHED = -7 };

static mpd_comm *comm;
static mpd_device *device;
static mpd_transport_options options = {.slots = SLOTS};
static mpd_transport *transport;
static mpd_error error;
static int rank, ranks;
static int64_t long_part;

typedef float (*pattern)(int owner, int64_t index);

/* Small whole numbers, whose sums are exact in every type and order. */
static float whole(int owner, int64_t index) {
    return (float)((index * 7 + index / 1001 + 3L * owner) % 13 - 6);
}

static float untouched(int owner, int64_t index) {
    (void)owner, (void)index;
    return UNTOUCHED;
}

static int64_t bytes_of(const mpd_collective *collective) {
    return collective->part_count * ranks * mpd_dtype_bytes(collective->dtype);
}

static void *upload(const mpd_collective *collective, pattern value) {
    void *host = malloc((size_t)bytes_of(collective));
    void *buffer = device->backend->allocate(device, MPD_MEMORY_DEVICE, bytes_of(collective));
    if (!host || !buffer)
        abort();
    for (int64_t i = 0; i < collective->part_count * ranks; i++)
        mpd_store(host, collective->dtype, i, value(rank, i));
    REQUIRE_OK(mpd_device_write(device, buffer, host, bytes_of(collective), &error), &error);
    free(host);
    return buffer;
}

static mpd_collective make(mpd_collective_kind kind, mpd_dtype dtype, int64_t part_count, pattern value) {
    mpd_collective made = {.kind = kind, .dtype = dtype, .part_count = part_count, .senders = ranks};
    made.data = upload(&made, value);
    made.received = kind == MPD_ALL_TO_ALL ? upload(&made, untouched) : NULL;
    return made;
}

static void release(const mpd_collective *collective) {
    device->backend->release(device, MPD_MEMORY_DEVICE, collective->data);
    device->backend->release(device, MPD_MEMORY_DEVICE, collective->received);
}

/* Joins the slot and frees the collective's buffers. The caller frees the result. */
static void *finish(int slot, const mpd_collective *collective) {
    void *host = malloc((size_t)bytes_of(collective));
    const void *result = collective->received ? collective->received : collective->data;
    mpd_transport_join(transport, slot);
    REQUIRE_OK(mpd_transport_wait(transport, &error), &error);
    REQUIRE_OK(mpd_device_read(device, host, result, bytes_of(collective), &error), &error);
    release(collective);
    return host;
}

static float expected(const mpd_collective *collective, pattern value, int64_t index) {
    const int part = (int)(index / collective->part_count);
    if (collective->kind == MPD_ALL_GATHER)
        return value(part, index);
    if (collective->kind == MPD_ALL_TO_ALL)
        return part < collective->senders ? value(part, index + (rank - part) * collective->part_count)
                                          : UNTOUCHED;
    float sum = 0;
    for (int owner = 0; owner < ranks; owner++)
        sum += value(owner, index);
    return sum;
}

static void check(int slot, const mpd_collective *collective, pattern value) {
    void *result = finish(slot, collective);
    const bool own_part = collective->kind == MPD_REDUCE_SCATTER;
    const int64_t end = (own_part ? rank + 1 : ranks) * collective->part_count;
    int64_t wrong = 0;
    for (int64_t i = own_part ? rank * collective->part_count : 0; i < end; i++) {
        float rounded = 0;
        mpd_store(&rounded, collective->dtype, 0, expected(collective, value, i));
        const float wanted = mpd_load(&rounded, collective->dtype, 0);
        const float found = mpd_load(result, collective->dtype, i);
        wrong += found != wanted && !(isnan(found) && isnan(wanted));
    }
    CU_ASSERT_EQUAL(wrong, 0);
    free(result);
}

static void run(mpd_collective collective, pattern value) {
    mpd_transport_start(transport, 0, &collective);
    check(0, &collective, value);
}

static void runs_every_kind_in_every_type(void) {
    for (mpd_collective_kind kind = MPD_ALL_REDUCE; kind <= MPD_ALL_TO_ALL; kind++)
        for (mpd_dtype dtype = MPD_FP16; dtype <= MPD_FP32; dtype++)
            run(make(kind, dtype, 3L * SHORT, whole), whole);
}

static void joins_long_collectives_in_any_order(void) {
    mpd_collective flying[SLOTS];
    for (int slot = 0; slot < SLOTS; slot++) {
        flying[slot] = make((mpd_collective_kind)slot, slot % 2 ? MPD_FP16 : MPD_FP32, long_part, whole);
        mpd_transport_start(transport, slot, &flying[slot]);
    }
    for (int i = 0; i < SLOTS; i++) {
        const int slot = (SLOTS - 1 - i + rank) % SLOTS;
        check(slot, &flying[slot], whole);
        mpd_transport_join(transport, slot);
    }
}

static void leaves_the_parts_of_idle_senders(void) {
    for (int senders = 0; senders < ranks; senders++) {
        mpd_collective collective = make(MPD_ALL_TO_ALL, MPD_FP16, SHORT, whole);
        collective.senders = senders;
        run(collective, whole);
    }
}

static float extreme(int owner, int64_t index) {
    const float values[] = {0x1p-24F, 32768, owner == ranks - 1 ? NAN : 1, owner == 0 ? -INFINITY : 1};
    return values[index % MPD_COUNT_OF(values)];
}

static void keeps_subnormals_overflows_and_nan(void) {
    for (mpd_dtype dtype = MPD_FP16; dtype <= MPD_FP32; dtype++)
        run(make(MPD_ALL_REDUCE, dtype, SHORT, extreme), extreme);
}

/* Exact in bf16, but a sum of these depends on its order and on where it is rounded. */
static float awkward(int owner, int64_t index) {
    return ldexpf(whole(owner, index) * 17, (int)((index + 5L * owner) % 29) - 22);
}

static void sums_in_rank_order_and_rounds_once_over_mpi(void) {
    if (strcmp(mpd_transport_name(transport), "NCCL") == 0)
        return;
    for (mpd_dtype dtype = MPD_FP16; dtype <= MPD_FP32; dtype++)
        run(make(MPD_ALL_REDUCE, dtype, 8L * SHORT, awkward), awkward);
}

/* Only rank 0 joins before they meet, so the others' share must happen in the background. */
static void advances_without_a_join(void) {
    const mpd_collective collective = make(MPD_ALL_REDUCE, MPD_BF16, long_part, whole);
    if (device->kind == MPD_DEVICE_CPU) {
        mpd_transport_start(transport, 0, &collective);
        if (rank == 0)
            mpd_transport_join(transport, 0);
        REQUIRE_OK(mpd_comm_agree(comm, "meeting", MPD_OK, &error), &error);
        check(0, &collective, whole);
    } else {
        run(collective, whole);
    }
}

static void closes_with_a_collective_in_flight(void) {
    const mpd_collective collective = make(MPD_ALL_REDUCE, MPD_FP32, long_part, whole);
    mpd_transport_start(transport, 1, &collective);
    mpd_transport_close(transport);
    release(&collective);
    REQUIRE_OK(mpd_transport_open(comm, device, &options, &transport, &error), &error);
    run(make(MPD_ALL_REDUCE, MPD_FP32, SHORT, whole), whole);
}

/* NCCL lives on for the first transport, so its end does not complete the second's collective. */
static void closing_one_of_two_completes_its_collectives(void) {
    mpd_transport *second = NULL;
    REQUIRE_OK(mpd_transport_open(comm, device, &options, &second, &error), &error);
    const mpd_collective collective = make(MPD_ALL_REDUCE, MPD_FP32, SHORT, whole);
    mpd_transport_start(second, 0, &collective);
    mpd_transport_close(second);
    float first = 0;
    REQUIRE_OK(mpd_device_read(device, &first, collective.data, sizeof first, &error), &error);
    CU_ASSERT(first == expected(&collective, whole, 0));
    release(&collective);
}

static float reversed(int owner, int64_t index) {
    return -whole(owner, index);
}

/* A GAN's two engines, with batch norm's small collectives in between. Each rank joins in its own order. */
static void keeps_two_transports_apart(void) {
    const pattern values[] = {whole, reversed};
    const mpd_collective_kind kinds[SLOTS] = {MPD_ALL_REDUCE, MPD_ALL_TO_ALL, MPD_REDUCE_SCATTER,
                                              MPD_ALL_GATHER};
    mpd_transport *both[] = {transport, NULL};
    mpd_collective flying[2][SLOTS];
    REQUIRE_OK(mpd_transport_open(comm, device, &options, &both[1], &error), &error);
    for (int i = 0; i < 2 * SLOTS; i++)
        flying[i % 2][i / 2] = make(kinds[i / 2], MPD_FP32, i / 2 % 2 ? SHORT : long_part, values[i % 2]);
    for (int i = 0; i < 2 * SLOTS; i++)
        mpd_transport_start(both[i % 2], i / 2, &flying[i % 2][i / 2]);
    for (int i = 0; i < 2 * SLOTS; i++) {
        const int which = (i / SLOTS + rank) % 2, slot = (i + rank) % SLOTS;
        transport = both[which];
        check(slot, &flying[which][slot], values[which]);
    }
    mpd_transport_close(both[0]);
    transport = both[1];
    run(make(MPD_ALL_REDUCE, MPD_FP32, SHORT, whole), whole);
}

static void refuses_devices_that_do_not_fit(void) {
    mpd_device other = *device;
    mpd_transport_options nccl = {MPD_TRANSPORT_NCCL, SLOTS, options.largest_bytes};
    mpd_transport *refused = NULL;
    if (device->kind != MPD_DEVICE_CPU)
        return;
    ASSERT_FAILS(mpd_transport_open(comm, device, &nccl, &refused, &error), &error, MPD_BAD_INPUT,
                 "needs GPUs");
    other.kind = rank == 1 ? MPD_DEVICE_CPU : MPD_DEVICE_CUDA;
    if (ranks > 1)
        ASSERT_FAILS(mpd_transport_open(comm, &other, &options, &refused, &error), &error, MPD_BAD_INPUT,
                     "rank 1 on host");
    CU_ASSERT_PTR_NULL(refused);
}

static void holds_little_memory(void) {
    const mpd_transport_options huge = {.slots = 1, .largest_bytes = 1L << 33};
    CU_ASSERT_EQUAL(mpd_transport_host_bytes(&huge, 1), 0);
    CU_ASSERT(mpd_transport_host_bytes(&huge, 8) < 3 << 20);
    CU_ASSERT(mpd_transport_host_bytes(&huge, 64) < 9 << 20);
}

static mpd_status set_up(bool on_gpu) {
    MPD_TRY(mpd_comm_start(NULL, &comm, &error));
    const mpd_topology *topology = mpd_comm_topology(comm);
    rank = topology->rank;
    ranks = topology->ranks;
    long_part = mpd_round_up(LONG_IN_ALL / ranks, MPD_BLOCK);
    options.largest_bytes = long_part * ranks * 4;
    mpd_comm_set_timeout(comm, 120);
    const mpd_device_options wanted = {
        .kind = on_gpu ? MPD_DEVICE_CUDA : MPD_DEVICE_CPU, .threads = 1, .local_rank = topology->local_rank};
    MPD_TRY(mpd_device_open(&wanted, &device, &error));
    return mpd_transport_open(comm, device, &options, &transport, &error);
}

int main(int argc, char **argv) {
    const bool on_gpu = argc > 1 && strcmp(argv[1], "cuda") == 0;
    if (on_gpu)
        options.kind = argc > 2 && strcmp(argv[2], "mpi") == 0 ? MPD_TRANSPORT_MPI : MPD_TRANSPORT_NCCL;
    if (set_up(on_gpu) != MPD_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    const test_case cases[] = {
        TEST(runs_every_kind_in_every_type),
        TEST(joins_long_collectives_in_any_order),
        TEST(leaves_the_parts_of_idle_senders),
        TEST(keeps_subnormals_overflows_and_nan),
        TEST(sums_in_rank_order_and_rounds_once_over_mpi),
        TEST(advances_without_a_join),
        TEST(closes_with_a_collective_in_flight),
        TEST(closing_one_of_two_completes_its_collectives),
        TEST(keeps_two_transports_apart),
        TEST(refuses_devices_that_do_not_fit),
        TEST(holds_little_memory),
    };
    const int code = test_run("transport", cases, MPD_COUNT_OF(cases));
    mpd_transport_close(transport);
    device->backend->close(device);
    mpd_comm_finish(comm);
    return code;
}
