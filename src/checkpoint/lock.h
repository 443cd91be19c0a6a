/* Makes a run's folder one job's own. The kernel drops the lock when rank 0 dies, so none is ever stale. */
#ifndef MPD_LOCK_H
#define MPD_LOCK_H

#include "comm/comm.h"

typedef struct {
    int descriptor; /* rank 0's; otherwise -1 */
    uint64_t job;   /* alike on all ranks, and unlike any other job's */
} mpd_lock;

/* Collective, and agreed. As mpd_store_open describes. Release `lock` either way. */
mpd_status mpd_lock_take(const char *run_dir, mpd_comm *comm, const mpd_notices *notices, mpd_lock *lock,
                         mpd_error *error);

/* Not collective. False on rank 0 if the folder is no longer the one that it locked. */
bool mpd_lock_is_held(const mpd_lock *lock, const char *run_dir);

void mpd_lock_release(mpd_lock *lock);

#endif
