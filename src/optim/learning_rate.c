#include "src/optim/learning_rate.h"

/* From 0 at `begin` to 1 at `end`. */
static double progress(double at, double begin, double end) {
    return fmin(fmax((at - begin) / fmax(end - begin, 1), 0), 1);
}

void mpd_schedule_change_pace(mpd_schedule_clock *clock, double ratio, int64_t updates, int64_t step) {
    const double pace = clock->pace * ratio;
    clock->shift += (clock->pace - pace) * (double)updates;
    clock->end_shift += (clock->pace - pace) * (double)step;
    clock->pace = pace;
}

double mpd_learning_rate(const mpd_config *config, const mpd_schedule_clock *clock, int64_t updates,
                         int64_t steps) {
    const mpd_schedule_config *schedule = &config->schedule;
    const mpd_schedule_clock own = clock ? *clock : (mpd_schedule_clock){.pace = 1};
    const double peak = config->optimizer.lr;
    const double at = fmax(own.pace * (double)updates + own.shift, 0),
                 end = own.pace * (double)steps + own.end_shift;
    /* The slack keeps 7% of 100 from rounding up to 8. */
    const double warmup =
        (double)schedule->warmup.steps + ceil(end * schedule->warmup.percent / 100 * (1 - 1e-12));
    if (at < warmup)
        return peak * fmin(at + 1, warmup) / warmup;
    double fallen = 0;
    if (schedule->type == MPD_SCHEDULE_COSINE)
        fallen = (1 - cos(M_PI * progress(at, warmup, end))) / 2;
    else if (schedule->type == MPD_SCHEDULE_LINEAR)
        fallen = progress(at, warmup, end);
    else if (schedule->type == MPD_SCHEDULE_WSD)
        fallen = progress(at, fmax(warmup, end * (1 - schedule->decay_fraction)), end);
    return peak + (schedule->final_lr - peak) * fallen;
}
