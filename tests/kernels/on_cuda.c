/* After an illegal access, CUDA refuses every later call of that process. So the cases run in a worker
 * process. When its GPU fails or it crashes, that case has failed, and a new worker starts at the next one.
 * The workers and their parent share the progress in memory. */
#include "tests/kernels/on_cuda.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* The plain paths are tested too, since a run may fall back on them. */
static const struct {
    const char *title;
    mpd_check_mode mode;
    uint32_t fast_paths;
} groups[] = {{"cuda fast", MPD_CHECK_CLOSE, UINT32_MAX},
              {"cuda twice", MPD_CHECK_SAME_BITS, UINT32_MAX},
              {"cuda plain", MPD_CHECK_CLOSE, 0}};

enum { GROUPS = MPD_COUNT_OF(groups) };

typedef struct {
    int group, row; /* with `dtype`, the case that is running, or else the next */
    mpd_dtype dtype;
    enum { OPENING, RUNNING, CLOSING } phase; /* of the latest worker */
    char device_name[sizeof((mpd_device){0}).name];
    mpd_error refusal; /* why the GPU did not open */
    tally tallies[GROUPS];
} progress;

static void step_on(progress *at) {
    at->dtype = (mpd_dtype)((at->dtype + 1) % MPD_DTYPE_COUNT);
    at->row += at->dtype == MPD_FP16;
    if (!mpd_check_case_at(at->row)) {
        at->row = 0;
        at->group++;
    }
}

/* Passes over the cases that are not picked. False if none is left. */
static bool find_case(progress *at) {
    while (at->group < GROUPS && !op_case_is_picked(groups[at->group].title, mpd_check_case_at(at->row),
                                                    at->dtype, at->device_name))
        step_on(at);
    return at->group < GROUPS;
}

static void end_case(progress *at, mpd_status status, const mpd_error *error) {
    tally_count(&at->tallies[at->group], groups[at->group].title, status, error);
    step_on(at);
}

static void fail_case(progress *at, const char *cause) {
    char name[MPD_CHECK_NAME_BYTES];
    mpd_error error;
    mpd_check_name(mpd_check_case_at(at->row), at->dtype, name);
    end_case(at, MPD_FAIL(&error, MPD_FAILED, "%s: %s", name, cause), &error);
}

/* False once the device has failed. */
static bool run_case(progress *at, mpd_device *device, mpd_device *reference) {
    const mpd_check_case *row = mpd_check_case_at(at->row);
    const mpd_check_mode mode = groups[at->group].mode;
    char name[MPD_CHECK_NAME_BYTES];
    mpd_check_name(row, at->dtype, name);
    case_announce(groups[at->group].title, name);
    device->backend->use_fast_paths(device, groups[at->group].fast_paths);
    mpd_error error, failure;
    const mpd_status status =
        mpd_check_run(row, at->dtype, mode, device, mode == MPD_CHECK_SAME_BITS ? device : reference, &error);
    const bool is_lost = device->backend->check(device, &failure) != MPD_OK;
    if (is_lost && status == MPD_OK) /* it failed after the comparison, as the buffers were released */
        fail_case(at, failure.message);
    else
        end_case(at, status, &error);
    return !is_lost;
}

static void work(progress *at, mpd_device *reference) {
    const mpd_device_options options = {.kind = MPD_DEVICE_CUDA, .threads = 1};
    mpd_device *device = NULL;
    if (mpd_device_open(&options, &device, &at->refusal) != MPD_OK)
        return;
    memcpy(at->device_name, device->name, sizeof at->device_name);
    at->phase = RUNNING;
    while (find_case(at) && run_case(at, device, reference))
        continue;
    at->phase = CLOSING;
    device->backend->close(device);
}

/* Fails if the worker does not come to its own end. */
static mpd_status run_worker(progress *at, mpd_device *reference, mpd_error *error) {
    at->phase = OPENING;
    const pid_t worker = fork();
    if (worker == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL); /* a worker that hangs must not outlive the test's time limit */
        work(at, reference);
        exit(0);
    }
    int ending = 0;
    if (worker < 0 || waitpid(worker, &ending, 0) != worker)
        return MPD_FAIL(error, MPD_FAILED, "cannot run a process: %s", strerror(errno));
    if (WIFSIGNALED(ending))
        return MPD_FAIL(error, MPD_FAILED, "the process ended with signal %d", WTERMSIG(ending));
    if (WEXITSTATUS(ending) != 0)
        return MPD_FAIL(error, MPD_FAILED, "the process ended with exit code %d", WEXITSTATUS(ending));
    return MPD_OK;
}

/* A GPU that is there but does not open is a failure, and no reason to skip. */
static bool finds_no_gpu(const progress *at) {
    return at->phase == OPENING && at->device_name[0] == '\0' &&
           !strstr(at->refusal.message, "cannot use GPU");
}

static void fail_the_rest(progress *at, const mpd_error *cause, tally *total) {
    tally_count(total, "opening the GPU", MPD_FAILED, cause);
    while (find_case(at))
        fail_case(at, "not run, as the GPU does not open");
}

static bool run_workers(progress *at, mpd_device *reference, tally *total) {
    do {
        mpd_error error;
        const mpd_status status = run_worker(at, reference, &error);
        if (status == MPD_OK && finds_no_gpu(at)) {
            printf("skipped: %s\n", at->refusal.message);
            return false;
        }
        if (at->phase == OPENING)
            fail_the_rest(at, status == MPD_OK ? &at->refusal : &error, total);
        else if (at->phase == RUNNING)
            fail_case(at, status == MPD_OK ? "the process exited within the case" : error.message);
        else if (status != MPD_OK)
            tally_count(total, "closing the GPU", status, &error);
    } while (find_case(at));
    return true;
}

bool test_on_cuda(mpd_device *reference, tally *total) {
    progress *at = mmap(NULL, sizeof *at, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (at == MAP_FAILED) {
        perror("mmap");
        abort();
    }
    *at = (progress){.dtype = MPD_FP16};
    const bool has_gpu = run_workers(at, reference, total);
    for (int group = 0; group < GROUPS; group++)
        tally_sum_up(at->tallies[group], groups[group].title, at->device_name, total);
    munmap(at, sizeof *at);
    return has_gpu;
}
