/* The learning rate. */
#ifndef MPD_LEARNING_RATE_H
#define MPD_LEARNING_RATE_H

#include "src/config/config.h"

/* Maps a run's counts to the schedule's own time: it is at pace * updates + shift, and ends at
 * pace * steps + end_shift. That lets a schedule keep its place when the batch changes, and start again on
 * new data. A new run's is {1, 0, 0}. */
typedef struct {
    double pace, shift, end_shift;
} mpd_schedule_clock;

/* From these counts on, a step is worth `ratio` times as much of the schedule. */
void mpd_schedule_change_pace(mpd_schedule_clock *clock, double ratio, int64_t updates, int64_t step);

/* For the update that follows `updates` applied ones, in a run of `steps`. `clock` may be NULL for a new
 * run's. */
double mpd_learning_rate(const mpd_config *config, const mpd_schedule_clock *clock, int64_t updates,
                         int64_t steps);

#endif
