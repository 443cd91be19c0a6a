/* The thread pool that a kernel is spread over.
 *
 * A job is cut into pieces, and each thread has a queue of consecutive ones, so that rows stay in one core's
 * cache from kernel to kernel. A thread whose queue is empty takes from the others'. The caller works too,
 * and waits only for pieces that were taken. A barrier such as OpenMP's also waits for every worker to
 * arrive, which on a busy machine costs other programs' time slices, hundreds of times a step.
 *
 * A worker may be any number of jobs late. It reads the job only after it has taken a piece, and the job
 * cannot end, nor the next begin, until that piece is counted as done. */
#include "kernels/cpu/internal.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    PIECE_ELEMENTS = 8192, /* less is not worth waking a thread for */
    PIECES_A_THREAD = 32,
    END_SHIFT = 32,
    WORKER_SLICE_NANOSECONDS = 1000000,
};

/* Spinning saves the time of waking up, but on a busy machine it spends a time slice that work could have
 * used. A wait that outlasts the long spin suggests that the other thread had no core, so the next ones
 * spin only briefly, for `wary_factor` times as long as that wait took. */
static const double long_spin_seconds = 1e-3, brief_spin_seconds = 30e-6, wary_factor = 8,
                    longest_wary_seconds = 0.1;

/* A number that threads can sleep on until it changes. */
typedef struct {
    _Alignas(MPD_CACHE_LINE) atomic_uint value;
    atomic_int sleepers;
} counter;

typedef struct {
    /* The next piece, and above END_SHIFT the end of the queue: one word, so that both are of one job. */
    _Alignas(MPD_CACHE_LINE) _Atomic uint64_t queue;
    mpd_cpu_pool *pool;
    pthread_t id;
    double wary_until;
} worker;

struct mpd_cpu_pool {
    counter jobs;       /* begun so far */
    counter unfinished; /* pieces of the current job */
    mpd_cpu_task *task;
    const void *job;
    int64_t count, piece;
    float *workspace;
    int threads, started; /* both count the caller, which is worker 0 */
    pid_t process;
    atomic_bool stopping;
    worker workers[];
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void await_change(worker *self, counter *watched, unsigned seen) {
    const double began = mpd_clock_seconds();
    const double deadline = began + (began < self->wary_until ? brief_spin_seconds : long_spin_seconds);
    double now = began;
    while (atomic_load(&watched->value) == seen) {
        if (now < deadline) {
            relax();
        } else {
            atomic_fetch_add(&watched->sleepers, 1);
            syscall(SYS_futex, &watched->value, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
            atomic_fetch_sub(&watched->sleepers, 1);
        }
        now = mpd_clock_seconds();
    }
    if (now - began > long_spin_seconds)
        self->wary_until = now + fmin(wary_factor * (now - began), longest_wary_seconds);
}

static void wake(counter *changed, int most) {
    if (atomic_load(&changed->sleepers) > 0)
        syscall(SYS_futex, &changed->value, FUTEX_WAKE_PRIVATE, most, NULL, NULL, 0);
}

static bool take_piece(worker *owner, int64_t *piece) {
    uint64_t queue = atomic_load(&owner->queue);
    while ((uint32_t)queue < queue >> END_SHIFT)
        if (atomic_compare_exchange_weak(&owner->queue, &queue, queue + 1)) {
            *piece = (uint32_t)queue;
            return true;
        }
    return false;
}

static void run_pieces(mpd_cpu_pool *pool, int self) {
    float *workspace = pool->workspace + (int64_t)self * MPD_WORKSPACE_FLOATS;
    unsigned done = 0;
    for (int turn = 0; turn < pool->threads; turn++)
        for (int64_t piece = 0; take_piece(&pool->workers[(self + turn) % pool->threads], &piece); done++)
            pool->task(pool->job, piece * pool->piece, mpd_min(pool->count, (piece + 1) * pool->piece),
                       workspace);
    if (done > 0 && atomic_fetch_sub(&pool->unfinished.value, done) == done)
        wake(&pool->unfinished, 1);
}

/* A worker is of use only while the caller has a core too. From Linux 6.12 on, a thread that asks for shorter
 * time slices than others runs as soon as it is woken, though for no larger a share. Older kernels ignore it.
 */
static void ask_for_short_slices(void) {
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes = {0}; /* sched_attr, which glibc declares only from 2.41 on */
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0)
        return;
    attributes.runtime = WORKER_SLICE_NANOSECONDS;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}

static void *serve(void *argument) {
    worker *self = argument;
    mpd_cpu_pool *pool = self->pool;
    ask_for_short_slices();
    for (;;) {
        const unsigned seen = atomic_load(&pool->jobs.value);
        if (atomic_load(&pool->stopping))
            return NULL;
        run_pieces(pool, (int)(self - pool->workers));
        await_change(self, &pool->jobs, seen);
    }
}

void mpd_cpu_share(mpd_device *device, mpd_cpu_task *task, const void *job, int64_t count,
                   int64_t item_elements) {
    mpd_cpu_pool *pool = mpd_cpu_of(device)->pool;
    const int threads = pool->threads;
    const int64_t piece =
        mpd_max(mpd_ceil_div(PIECE_ELEMENTS, item_elements), count / threads / PIECES_A_THREAD);
    const int64_t pieces = mpd_ceil_div(count, piece);
    if (threads == 1 || pieces <= 1) {
        task(job, 0, count, pool->workspace);
        return;
    }
    pool->task = task;
    pool->job = job;
    pool->count = count;
    pool->piece = piece;
    atomic_store_explicit(&pool->unfinished.value, (unsigned)pieces, memory_order_relaxed);
    for (int i = 0; i < threads; i++) {
        const uint64_t begin = (uint64_t)(pieces * i / threads), end = (uint64_t)(pieces * (i + 1) / threads);
        atomic_store_explicit(&pool->workers[i].queue, end << END_SHIFT | begin, memory_order_release);
    }
    atomic_fetch_add(&pool->jobs.value, 1);
    wake(&pool->jobs, (int)pieces - 1);
    run_pieces(pool, 0);
    for (unsigned left = 0; (left = atomic_load(&pool->unfinished.value)) > 0;)
        await_change(&pool->workers[0], &pool->unfinished, left);
}

/* Workers take no signals. Returns pthread_create's code. */
static int start_workers(mpd_cpu_pool *pool) {
    cpu_set_t cores;
    mpd_cpu_allowed_cores(&cores);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = 0;
    for (; pool->started < pool->threads; pool->started++) {
        worker *next = &pool->workers[pool->started];
        next->pool = pool;
        code = pthread_create(&next->id, NULL, serve, next);
        if (code != 0)
            break;
        pthread_setaffinity_np(next->id, sizeof cores, &cores); /* the caller may be bound to just one */
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return code;
}

mpd_status mpd_cpu_pool_create(int threads, float *workspace, mpd_cpu_pool **pool, mpd_error *error) {
    const size_t bytes = sizeof **pool + (size_t)threads * sizeof(worker);
    mpd_cpu_pool *made = *pool = aligned_alloc(MPD_CACHE_LINE, bytes);
    if (!made)
        return MPD_OUT_OF_MEMORY(error);
    memset(made, 0, bytes);
    made->workspace = workspace;
    made->threads = threads;
    made->started = 1;
    made->process = getpid();
    const int code = start_workers(made);
    if (code != 0)
        return MPD_FAIL(error, MPD_FAILED, "cannot start %d threads: %s; lower run.threads", threads,
                        strerror(code));
    return MPD_OK;
}

void mpd_cpu_pool_destroy(mpd_cpu_pool *pool) {
    if (!pool)
        return;
    atomic_store(&pool->stopping, true);
    atomic_fetch_add(&pool->jobs.value, 1);
    wake(&pool->jobs, INT_MAX);
    /* The child of a fork has none of the workers. */
    for (int i = 1; i < pool->started && pool->process == getpid(); i++)
        pthread_join(pool->workers[i].id, NULL);
    free(pool);
}
