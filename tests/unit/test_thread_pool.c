#include "kernels/cpu/internal.h"
#include "tests/harness.h"

#include <dirent.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 4, ITEMS = 300, LARGE_ITEM = 1 << 20, PATIENCE_SECONDS = 120 };

static mpd_device *open_cpu(void) {
    mpd_device *device = NULL;
    mpd_error error;
    REQUIRE_OK(mpd_cpu_open(&(mpd_device_options){.threads = THREADS}, &device, &error), &error);
    return device;
}

static void count_visits(const void *job, int64_t begin, int64_t end, void *workspace) {
    (void)workspace;
    int *visits = *(int *const *)job;
    for (int64_t i = begin; i < end; i++)
        visits[i]++;
}

/* The jobs differ in size, so that a late worker which took a piece of the wrong job would show. */
static bool runs_each_item_once(mpd_device *device, int jobs) {
    for (int job = 0; job < jobs; job++) {
        int visits[ITEMS] = {0};
        int *const target = visits;
        const int count = job * 7 % ITEMS;
        mpd_cpu_share(device, count_visits, &target, count, LARGE_ITEM);
        for (int i = 0; i < ITEMS; i++)
            if (visits[i] != (i < count))
                return false;
    }
    return true;
}

static void every_item_runs_once(void) {
    mpd_device *device = open_cpu();
    CU_ASSERT(runs_each_item_once(device, 20000));
    device->backend->close(device);
}

typedef struct {
    atomic_int arrived;
    void *workspaces[THREADS];
} meeting;

/* Ends only once every thread is within an item. */
static void meet(const void *job, int64_t begin, int64_t end, void *workspace) {
    (void)end;
    meeting *all = *(meeting *const *)job;
    all->workspaces[begin] = workspace;
    all->arrived++;
    while (all->arrived < THREADS)
        usleep(100);
}

static bool all_threads_meet(mpd_device *device) {
    meeting all = {0};
    meeting *const target = &all;
    mpd_cpu_share(device, meet, &target, THREADS, LARGE_ITEM);
    for (int i = 0; i < THREADS; i++)
        for (int j = 0; j < i; j++)
            if (all.workspaces[i] == all.workspaces[j])
                return false;
    return true;
}

/* The ids of this process's other threads. */
static int list_workers(pid_t *workers, int capacity) {
    DIR *tasks = opendir("/proc/self/task");
    int count = 0;
    for (const struct dirent *task; tasks && count < capacity && (task = readdir(tasks));) {
        workers[count] = (pid_t)strtol(task->d_name, NULL, 10);
        count += workers[count] > 0 && workers[count] != getpid();
    }
    if (tasks)
        closedir(tasks);
    return count;
}

static bool is_asleep(pid_t thread) {
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", (int)thread);
    FILE *file = fopen(path, "re");
    const bool is_read = file && fscanf(file, "%*s (%*[^)]) %c", &state) == 1;
    if (file)
        fclose(file);
    return is_read && state == 'S';
}

static void await_sleep(const pid_t *threads, int count) {
    for (int i = 0; i < count; i++)
        while (!is_asleep(threads[i]))
            usleep(100);
}

static void idle_workers_sleep_and_wake_with_workspaces_of_their_own(void) {
    mpd_device *device = open_cpu();
    CU_ASSERT(all_threads_meet(device));
    pid_t workers[THREADS];
    const int count = list_workers(workers, THREADS);
    CU_ASSERT_EQUAL(count, THREADS - 1);
    await_sleep(workers, count);
    CU_ASSERT(all_threads_meet(device));
    device->backend->close(device);
}

static atomic_int held;
static atomic_bool released;

static void hold(int signal_number) {
    (void)signal_number;
    held++;
    while (!released)
        poll(NULL, 0, 1);
}

/* Workers block all signals, so each is first made to accept the one that will hold it. */
static void accept_signal_and_meet(const void *job, int64_t begin, int64_t end, void *workspace) {
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, SIGUSR1);
    pthread_sigmask(SIG_UNBLOCK, &one, NULL);
    meet(job, begin, end, workspace);
}

static void stopped_workers_hold_nobody_up(void) {
    mpd_device *device = open_cpu();
    meeting all = {0};
    mpd_cpu_share(device, accept_signal_and_meet, &(meeting *){&all}, THREADS, LARGE_ITEM);
    pid_t workers[THREADS];
    const int count = list_workers(workers, THREADS);
    CU_ASSERT_EQUAL(count, THREADS - 1);
    await_sleep(workers, count);
    signal(SIGUSR1, hold);
    for (int i = 0; i < count; i++)
        tgkill(getpid(), workers[i], SIGUSR1);
    while (held < count)
        usleep(100);
    CU_ASSERT(runs_each_item_once(device, 100));
    released = true;
    CU_ASSERT(all_threads_meet(device));
    device->backend->close(device);
}

static void the_child_of_a_fork_works_and_closes(void) {
    mpd_device *device = open_cpu();
    CU_ASSERT(all_threads_meet(device));
    const pid_t child = fork();
    if (child == 0) {
        alarm(PATIENCE_SECONDS);
        const bool is_right = runs_each_item_once(device, 100);
        device->backend->close(device);
        _exit(is_right ? 0 : 1);
    }
    int status = -1;
    CU_ASSERT(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    device->backend->close(device);
}

int main(void) {
    alarm(PATIENCE_SECONDS); /* each of these fails by hanging */
    const test_case cases[] = {
        TEST(idle_workers_sleep_and_wake_with_workspaces_of_their_own),
        TEST(every_item_runs_once),
        TEST(stopped_workers_hold_nobody_up),
        TEST(the_child_of_a_fork_works_and_closes),
    };
    return test_run("thread pool", cases, MPD_COUNT_OF(cases));
}
