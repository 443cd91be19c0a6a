/* What watchdogs tell each other when a wait is overdue, and what the one that asked makes of it. */
#ifndef MPD_HANG_REPORT_H
#define MPD_HANG_REPORT_H

#include "comm/topology.h"

enum { MPD_WHAT_BYTES = 96, MPD_REASON_BYTES = 1536 };

/* What a rank's main thread is doing. */
typedef struct {
    int64_t step;
    int64_t arrivals;             /* collectives that it has begun */
    int64_t backlog;              /* of those, the ones that its device has yet to reach */
    bool waiting;                 /* inside a wait, or a call that might never return */
    char what[MPD_WHAT_BYTES];    /* the latest collective */
    char cause[MPD_REASON_BYTES]; /* a failure of its own that may leave the others waiting; or empty */
} mpd_activity;

typedef struct {
    int ranks, answers;
    bool *answered;   /* [ranks] */
    int64_t furthest; /* the most collectives that any rank has reached */
    int last_rank;    /* the rank that has reached the fewest */
    mpd_activity last;
    int failed_rank; /* the lowest with a cause, or `ranks` */
    mpd_activity failed;
    int speaker;          /* the lowest that is waiting, and so able to report; or `ranks` */
    double quiet_seconds; /* before the report began, since any rank last showed that its work advances */
} mpd_hang_report;

/* Keeps `ranks` and the memory of `answered`. */
void mpd_hang_report_begin(mpd_hang_report *report);
void mpd_hang_report_add(mpd_hang_report *report, int rank, const mpd_activity *activity,
                         double quiet_seconds);

/* Says who is to blame that `waiter` got nowhere in `seconds`. */
void mpd_hang_report_explain(const mpd_hang_report *report, const mpd_host_info *host_infos,
                             const mpd_activity *waiter, double seconds, mpd_error *reason);

#endif
