/* Jobs of three ranks, one of which misbehaves at step 7. This program is both the ranks and their judge. */
#include "comm/thread.h"
#include "comm/transport.h"
#include "tests/harness.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANKS = 3, TIMEOUT_SECONDS = 2 };

typedef enum { STOPPED, FIRST_STOPPED, STUCK, STUCK_AT_THE_END, KILLED, SLOW, FAULTS } fault;

static void print_line(void *context, const char *line) {
    (void)context;
    fprintf(stderr, "%s\n", line);
}

static void work_slowly(mpd_comm *comm) {
    for (const double end = mpd_clock_seconds() + 2.5 * TIMEOUT_SECONDS; mpd_clock_seconds() < end;) {
        mpd_sleep(0.05);
        mpd_comm_keep_alive(comm);
    }
}

static void misbehave(mpd_comm *comm, fault kind) {
    if (mpd_comm_topology(comm)->rank != (kind == FIRST_STOPPED ? 0 : 2))
        return;
    if (kind == STOPPED || kind == FIRST_STOPPED)
        raise(SIGSTOP);
    if (kind == KILLED)
        raise(SIGKILL);
    if (kind == SLOW)
        work_slowly(comm);
    else
        mpd_sleep(600);
}

static mpd_status take_a_step(mpd_comm *comm, fault kind, mpd_error *error) {
    static float gradient[RANKS * MPD_BLOCK];
    const mpd_collective sum = {MPD_ALL_REDUCE, MPD_FP32, MPD_BLOCK, .data = gradient};
    const mpd_transport_options options = {.slots = 1, .largest_bytes = sizeof gradient};
    mpd_device *device = NULL;
    mpd_transport *transport = NULL;
    MPD_TRY(mpd_device_open(&(mpd_device_options){MPD_DEVICE_CPU, .threads = 1}, &device, error));
    MPD_TRY(mpd_transport_open(comm, device, &options, &transport, error));
    mpd_comm_set_timeout(comm, TIMEOUT_SECONDS);
    mpd_comm_set_step(comm, 7);
    if (kind != STUCK_AT_THE_END)
        misbehave(comm, kind);
    mpd_transport_start(transport, 0, &sum);
    mpd_transport_join(transport, 0);
    const mpd_status status = mpd_transport_wait(transport, error);
    mpd_transport_close(transport);
    device->backend->close(device);
    return status;
}

static int be_a_rank(fault kind) {
    const mpd_notices last_words = {.write = print_line};
    mpd_comm *comm = NULL;
    mpd_error error;
    if (mpd_comm_start(&last_words, &comm, &error) != MPD_OK)
        return MPD_BAD_INPUT;
    if (take_a_step(comm, kind, &error) != MPD_OK) {
        if (mpd_comm_speaks(comm))
            print_line(NULL, error.message);
        mpd_comm_abort(comm, MPD_FAILED);
    }
    if (kind == STUCK_AT_THE_END)
        misbehave(comm, kind);
    mpd_comm_set_timeout(comm, kind == SLOW ? 60 : TIMEOUT_SECONDS);
    mpd_comm_finish(comm);
    return 0;
}

/* They mostly sleep, so they all run at once. */
static FILE *jobs[FAULTS];
static char output[1 << 14];

static int exit_code(fault kind) {
    output[fread(output, 1, sizeof output - 1, jobs[kind])] = '\0';
    const int status = pclose(jobs[kind]);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static void expect_once(const char *text) {
    const char *first = strstr(output, text);
    CU_assertImplementation(first && !strstr(first + 1, text), __LINE__, output, __FILE__, "", CU_FALSE);
}

static void expect_host_of(int rank) {
    char host[64] = "";
    char text[128];
    gethostname(host, sizeof host - 1);
    snprintf(text, sizeof text, "rank %d on host %s ", rank, host);
    expect_once(text);
}

static void names_a_stopped_rank(void) {
    CU_ASSERT_EQUAL(exit_code(STOPPED), MPD_FAILED);
    expect_once("gave up on \"all-reduce\" at step 7 after 2 s");
    expect_once("does not answer");
    expect_host_of(2);
}

static void another_rank_speaks_for_a_stopped_rank_0(void) {
    CU_ASSERT_EQUAL(exit_code(FIRST_STOPPED), MPD_FAILED);
    expect_once("gave up on \"all-reduce\" at step 7");
    expect_host_of(0);
}

static void names_a_rank_that_never_arrives(void) {
    CU_ASSERT_EQUAL(exit_code(STUCK), MPD_FAILED);
    expect_once("gave up on \"all-reduce\" at step 7");
    expect_once("has not arrived");
    expect_host_of(2);
}

static void names_a_rank_that_never_finishes(void) {
    CU_ASSERT_EQUAL(exit_code(STUCK_AT_THE_END), MPD_FAILED);
    expect_once("gave up on \"finishing\"");
    expect_host_of(2);
}

static void ends_with_a_dead_rank(void) {
    CU_ASSERT_EQUAL(exit_code(KILLED), 128 + SIGKILL);
    expect_once("rank 2");
}

static void waits_for_a_slow_rank_that_advances(void) {
    CU_ASSERT_EQUAL(exit_code(SLOW), 0);
    CU_ASSERT_PTR_NULL(strstr(output, "gave up"));
}

int main(int argc, char **argv) {
    if (argc > 1)
        return be_a_rank((fault)strtol(argv[1], NULL, 10));
    setenv("SELF", argv[0], 1);
    for (int kind = 0; kind < FAULTS; kind++) {
        char command[128];
        snprintf(command, sizeof command, "timeout 120 tests/mpirun %d \"$SELF\" %d 2>&1 </dev/null", RANKS,
                 kind);
        jobs[kind] = popen(command, "r"); // NOLINT(cert-env33-c): the command is this test's own
        if (!jobs[kind])
            return 1;
        mpd_sleep(0.3); /* mpiruns that start together race to make their shared folder */
    }
    const test_case cases[] = {
        TEST(names_a_stopped_rank),
        TEST(another_rank_speaks_for_a_stopped_rank_0),
        TEST(names_a_rank_that_never_arrives),
        TEST(names_a_rank_that_never_finishes),
        TEST(ends_with_a_dead_rank),
        TEST(waits_for_a_slow_rank_that_advances),
    };
    return test_run("deadline", cases, MPD_COUNT_OF(cases));
}
