/* NCCL's calls behind one table, which mpdist-nccl.so exports as `mpd_nccl_module`. None of them waits for
 * another rank: each only begins its work, and `check` says when the next call may follow. */
#ifndef MPD_NCCL_MODULE_H
#define MPD_NCCL_MODULE_H

#include "comm/collective.h"

typedef struct mpd_nccl mpd_nccl;

typedef struct {
    char bytes[128];
} mpd_nccl_id;

typedef struct {
    mpd_status (*make_id)(mpd_nccl_id *id, mpd_error *error);

    /* On the thread's current GPU. Even on failure, *nccl goes to `end` if it is not NULL. */
    mpd_status (*connect)(const mpd_nccl_id *id, int rank, int ranks, mpd_nccl **nccl, mpd_error *error);

    /* The collective is on the stream only once `check` finds NCCL no longer busy. */
    mpd_status (*post)(mpd_nccl *nccl, const mpd_collective *collective, void *stream, mpd_error *error);

    /* Also reports failures of the collectives that are running. */
    mpd_status (*check)(mpd_nccl *nccl, bool *busy, mpd_error *error);

    mpd_status (*finalize)(mpd_nccl *nccl, mpd_error *error);

    /* Frees it. Unless it was finalized, this aborts whatever is running. */
    void (*end)(mpd_nccl *nccl, bool finalized);

    int (*version)(void); /* 22809 for 2.28.9 */
} mpd_nccl_table;

#endif
