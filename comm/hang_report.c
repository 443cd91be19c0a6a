#include "comm/hang_report.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

typedef struct {
    char text[48];
} phrase;

static int64_t reached(const mpd_activity *activity) {
    return activity->arrivals - activity->backlog;
}

static phrase when(const mpd_activity *activity) {
    phrase moment = {"during start-up"};
    if (activity->step > 0)
        snprintf(moment.text, sizeof moment.text, "at step %" PRId64, activity->step);
    return moment;
}

void mpd_hang_report_begin(mpd_hang_report *report) {
    memset(report->answered, 0, (size_t)report->ranks * sizeof *report->answered);
    report->answers = 0;
    report->furthest = 0;
    report->last_rank = report->failed_rank = report->speaker = report->ranks;
    report->quiet_seconds = INFINITY;
}

void mpd_hang_report_add(mpd_hang_report *report, int rank, const mpd_activity *activity,
                         double quiet_seconds) {
    if (report->answered[rank])
        return;
    report->answered[rank] = true;
    if (report->answers++ == 0 || reached(activity) < reached(&report->last)) {
        report->last_rank = rank;
        report->last = *activity;
    }
    if (activity->cause[0] && rank < report->failed_rank) {
        report->failed_rank = rank;
        report->failed = *activity;
    }
    if (activity->waiting && rank < report->speaker)
        report->speaker = rank;
    report->furthest = mpd_max(report->furthest, reached(activity));
    report->quiet_seconds = fmin(report->quiet_seconds, quiet_seconds);
}

static void name_silent(const mpd_hang_report *report, const mpd_host_info *host_infos, mpd_error *reason) {
    int rank = 0;
    while (report->answered[rank])
        rank++;
    phrase others = {""};
    if (report->ranks - report->answers > 1)
        snprintf(others.text, sizeof others.text, " (and %d more)", report->ranks - report->answers - 1);
    mpd_error_set(reason, "rank %d on host %s%s does not answer: it is stopped, dead or cut off", rank,
                  host_infos[rank].host, others.text);
}

static void name_late(const mpd_hang_report *report, const mpd_host_info *host_infos, mpd_error *reason) {
    const mpd_activity *last = &report->last;
    const char *state = last->waiting ? "it is stuck in" : "it is busy or stuck after";
    mpd_error_set(reason,
                  "rank %d on host %s has not arrived: %s \"%s\" %s. If it is only slow, raise run.timeout",
                  report->last_rank, host_infos[report->last_rank].host,
                  last->backlog ? "its device is busy or stuck before" : state, last->what, when(last).text);
}

void mpd_hang_report_explain(const mpd_hang_report *report, const mpd_host_info *host_infos,
                             const mpd_activity *waiter, double seconds, mpd_error *reason) {
    if (report->failed_rank < report->ranks) {
        mpd_error_set(reason, "rank %d on host %s failed %s in \"%s\": %s", report->failed_rank,
                      host_infos[report->failed_rank].host, when(&report->failed).text, report->failed.what,
                      report->failed.cause);
        return;
    }
    if (report->answers < report->ranks)
        name_silent(report, host_infos, reason);
    else if (reached(&report->last) < report->furthest)
        name_late(report, host_infos, reason);
    else
        mpd_error_set(reason, "every rank has arrived, so check the network and the devices with mpdist "
                              "doctor. If they are only slow, raise run.timeout");
    mpd_error_prefix(reason, "gave up on \"%s\" %s after %g s: ", waiter->what, when(waiter).text, seconds);
}
