/* Finding a rank that keeps the others waiting. */
#ifndef MPD_STRAGGLER_H
#define MPD_STRAGGLER_H

#include "comm/comm.h"

typedef struct {
    char text[sizeof((mpd_topology *)0)->host];
} mpd_host_name;

typedef struct {
    double *lags;   /* seconds that the others waited for each rank, */
    double seconds; /* out of these */
    double quiet_until;
} mpd_straggler_watch;

/* After each step, which took `seconds`, and in which the others waited `lag` for `last_rank`. `hosts` names
 * each rank's. */
void mpd_straggler_watch_step(mpd_straggler_watch *watch, int ranks, int last_rank, double lag,
                              double seconds, const mpd_host_name *hosts, const mpd_notices *notices);

#endif
