/* Background threads, alone or as a pool. They take no signals, so that those reach the main thread, and so
 * that passing a limit on file sizes is an error instead of SIGXFSZ. One thread owns each, and makes the
 * calls. */
#ifndef MPD_THREAD_H
#define MPD_THREAD_H

#include "kernels/error.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Starts as zeros, and may be started again once it is joined. */
typedef struct mpd_thread {
    void (*run)(void *context);
    void *context;
    pthread_t id;
    sem_t wakeups;
    bool started;
    atomic_bool stopping;
    atomic_bool busy;      /* `run` has yet to return */
    atomic_llong progress; /* long work adds to it, for mpd_comm_join_thread */
} mpd_thread;

mpd_status mpd_thread_start(mpd_thread *thread, void (*run)(void *context), void *context, mpd_error *error);

/* For work that ends by itself. Where no thread can be started, the caller does the work at once. */
void mpd_thread_start_or_run(mpd_thread *thread, void (*run)(void *context), void *context);

/* These two do nothing to a thread that is not started. Joining makes its naps return false. */
void mpd_thread_wake(mpd_thread *thread);
void mpd_thread_join(mpd_thread *thread);

/* For the thread itself: sleeps until it is woken, or for `seconds`. Returns false when it is to end. */
bool mpd_thread_nap(mpd_thread *thread, double seconds);

void mpd_sleep(double seconds);

/* Threads that work through the items of one job at a time. */
typedef struct mpd_thread_pool mpd_thread_pool;

typedef struct {
    /* Does items `first` to `end`, on any thread. */
    mpd_status (*run)(const void *context, int64_t first, int64_t end, mpd_error *error);
    const void *context;
    int64_t count, piece; /* items in all, and to a call */
} mpd_thread_pool_job;

/* `early` of the `threads` start on a job at once, and the others when it is waited for. Threads that cannot
 * be started are done without, and there may be none. NULL when memory runs out. */
mpd_thread_pool *mpd_thread_pool_create(int threads, int early);
void mpd_thread_pool_destroy(mpd_thread_pool *pool); /* takes NULL; abandons the job */

/* The job before it has been finished or abandoned. */
void mpd_thread_pool_start(mpd_thread_pool *pool, mpd_thread_pool_job job);

/* Helps with the job until it is done. A failure is that of the first piece that has one. */
mpd_status mpd_thread_pool_finish(mpd_thread_pool *pool, mpd_error *error);

/* Waits only for the pieces that are begun. */
void mpd_thread_pool_abandon(mpd_thread_pool *pool);

#endif
