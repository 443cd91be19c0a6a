#include "src/report/straggler.h"

#include "src/base/wording.h"

/* A rank is slow if the others wait for it this share of a stretch of time, and seldom for any other. */
static const double watch_seconds = 4, slow_share = 0.2, blame_share = 0.75, quiet_seconds = 600;

void mpd_straggler_watch_step(mpd_straggler_watch *watch, int ranks, int last_rank, double lag,
                              double seconds, const mpd_host_name *hosts, const mpd_notices *notices) {
    watch->lags[last_rank] += lag;
    watch->seconds += seconds;
    if (watch->seconds < watch_seconds)
        return;
    int slowest = 0;
    double total = 0;
    for (int rank = 0; rank < ranks; rank++) {
        slowest = watch->lags[rank] > watch->lags[slowest] ? rank : slowest;
        total += watch->lags[rank];
    }
    const double most = watch->lags[slowest], now = mpd_clock_seconds();
    if (most > slow_share * watch->seconds && most > blame_share * total && now >= watch->quiet_until) {
        mpd_notice(notices, "warning: rank %d (host %s) is slow: others waited %s of the last %s for it",
                   slowest, hosts[slowest].text, mpd_phrase_seconds(most).text,
                   mpd_phrase_seconds(watch->seconds).text);
        watch->quiet_until = now + quiet_seconds;
    }
    memset(watch->lags, 0, (size_t)ranks * sizeof *watch->lags);
    watch->seconds = 0;
}
