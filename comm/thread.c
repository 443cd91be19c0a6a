#include "comm/thread.h"

#include "kernels/backend.h"

#include <signal.h>
#include <stdlib.h>
#include <time.h>

static struct timespec to_timespec(double seconds) {
    const time_t whole = (time_t)seconds;
    return (struct timespec){.tv_sec = whole, .tv_nsec = (long)((seconds - (double)whole) * 1e9)};
}

static void *thread_main(void *argument) {
    mpd_thread *thread = argument;
    thread->run(thread->context);
    thread->busy = false;
    return NULL;
}

mpd_status mpd_thread_start(mpd_thread *thread, void (*run)(void *context), void *context, mpd_error *error) {
    sigset_t all, before;
    sigfillset(&all);
    thread->run = run;
    thread->context = context;
    thread->stopping = false;
    thread->busy = true;
    sem_init(&thread->wakeups, 0, 0);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int code = pthread_create(&thread->id, NULL, thread_main, thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    thread->started = code == 0;
    if (thread->started)
        return MPD_OK;
    thread->busy = false;
    return MPD_FAIL(error, MPD_FAILED, "cannot start a thread: %s", strerror(code));
}

void mpd_thread_start_or_run(mpd_thread *thread, void (*run)(void *context), void *context) {
    mpd_error unused;
    if (mpd_thread_start(thread, run, context, &unused) != MPD_OK)
        run(context);
}

void mpd_thread_wake(mpd_thread *thread) {
    if (thread->started)
        sem_post(&thread->wakeups);
}

void mpd_thread_join(mpd_thread *thread) {
    if (!thread->started)
        return;
    thread->stopping = true;
    mpd_thread_wake(thread);
    pthread_join(thread->id, NULL);
    sem_destroy(&thread->wakeups);
    thread->started = false;
}

bool mpd_thread_nap(mpd_thread *thread, double seconds) {
    const struct timespec until = to_timespec(mpd_clock_seconds() + seconds);
    sem_clockwait(&thread->wakeups, CLOCK_MONOTONIC, &until);
    return !thread->stopping;
}

void mpd_sleep(double seconds) {
    const struct timespec span = to_timespec(seconds);
    nanosleep(&span, NULL);
}

typedef struct {
    mpd_thread thread;
    mpd_thread_pool *pool;
} worker;

struct mpd_thread_pool {
    pthread_mutex_t lock; /* of all from `job` to `error` */
    pthread_cond_t is_idle;
    mpd_thread_pool_job job;
    int64_t next, failed_at;
    int busy;
    mpd_status status;
    mpd_error error;
    int early, count;
    worker workers[];
};

static void work(mpd_thread_pool *pool) {
    mpd_error error;
    pthread_mutex_lock(&pool->lock);
    while (pool->next < pool->job.count && pool->status == MPD_OK) {
        const mpd_thread_pool_job job = pool->job;
        const int64_t first = pool->next, end = mpd_min(first + job.piece, job.count);
        pool->next = end;
        pool->busy++;
        pthread_mutex_unlock(&pool->lock);
        const mpd_status status = job.run(job.context, first, end, &error);
        pthread_mutex_lock(&pool->lock);
        if (status != MPD_OK && (pool->status == MPD_OK || first < pool->failed_at)) {
            pool->status = status;
            pool->error = error;
            pool->failed_at = first;
        }
        if (--pool->busy == 0)
            pthread_cond_signal(&pool->is_idle);
    }
    pthread_mutex_unlock(&pool->lock);
}

static void serve(void *argument) {
    enum { AN_HOUR = 3600 };
    worker *self = argument;
    while (mpd_thread_nap(&self->thread, AN_HOUR))
        work(self->pool);
}

mpd_thread_pool *mpd_thread_pool_create(int threads, int early) {
    mpd_thread_pool *pool = calloc(1, sizeof *pool + (size_t)threads * sizeof(worker));
    if (!pool)
        return NULL;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->is_idle, NULL);
    for (; pool->count < threads; pool->count++) {
        worker *next = &pool->workers[pool->count];
        mpd_error unused;
        next->pool = pool;
        if (mpd_thread_start(&next->thread, serve, next, &unused) != MPD_OK)
            break;
    }
    pool->early = early < pool->count ? early : pool->count;
    return pool;
}

void mpd_thread_pool_destroy(mpd_thread_pool *pool) {
    if (!pool)
        return;
    mpd_thread_pool_abandon(pool);
    for (int i = 0; i < pool->count; i++)
        mpd_thread_join(&pool->workers[i].thread);
    pthread_cond_destroy(&pool->is_idle);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

void mpd_thread_pool_start(mpd_thread_pool *pool, mpd_thread_pool_job job) {
    pthread_mutex_lock(&pool->lock);
    pool->job = job;
    pool->next = 0;
    pool->status = MPD_OK;
    pthread_mutex_unlock(&pool->lock);
    for (int i = 0; i < pool->early && i * job.piece < job.count; i++)
        mpd_thread_wake(&pool->workers[i].thread);
}

void mpd_thread_pool_abandon(mpd_thread_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->next = pool->job.count;
    while (pool->busy > 0)
        pthread_cond_wait(&pool->is_idle, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

mpd_status mpd_thread_pool_finish(mpd_thread_pool *pool, mpd_error *error) {
    pthread_mutex_lock(&pool->lock);
    const int64_t left = pool->job.count - pool->next;
    pthread_mutex_unlock(&pool->lock);
    for (int i = pool->early; i < pool->count && (i - pool->early + 1) * pool->job.piece < left; i++)
        mpd_thread_wake(&pool->workers[i].thread);
    work(pool);
    mpd_thread_pool_abandon(pool);
    if (pool->status != MPD_OK)
        *error = pool->error;
    return pool->status;
}
