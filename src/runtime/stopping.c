#include "src/runtime/stopping.h"

#include "kernels/backend.h"

/* On a shared file system each look is a message to a server. */
static const double seconds_between_looks = 0.1;

const char *mpd_end_name(mpd_end_reason reason) {
    static const char *const names[] = {"",         "time_limit", "signal",   "stop_file", "stop_at",
                                        "patience", "finished",   "diverged", "error"};
    return names[reason];
}

bool mpd_stopper_looks_now(const mpd_stopper *stopper) {
    return stopper->stop_file.text[0] && mpd_clock_seconds() >= stopper->next_look;
}

mpd_end_reason mpd_stopper_vote(mpd_stopper *stopper) {
    const double now = mpd_clock_seconds();
    if (mpd_stopper_looks_now(stopper)) {
        stopper->next_look = now + seconds_between_looks;
        if (mpd_path_exists(stopper->stop_file.text))
            return MPD_END_STOP_FILE;
    }
    if (mpd_stop_is_requested())
        return MPD_END_SIGNAL;
    return stopper->deadline > 0 && now + stopper->reserve >= stopper->deadline ? MPD_END_TIME_LIMIT
                                                                                : MPD_END_NONE;
}
