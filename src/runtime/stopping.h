/* Requests to save and stop. A rank notices one alone, and the ranks then agree on the largest vote. */
#ifndef MPD_STOPPING_H
#define MPD_STOPPING_H

#include "src/base/files.h"
#include "src/base/signals.h"

typedef enum {
    MPD_END_NONE,
    MPD_END_TIME_LIMIT,
    MPD_END_SIGNAL,
    MPD_END_STOP_FILE,
    MPD_END_STOP_AT,
    MPD_END_PATIENCE,
    MPD_END_FINISHED,
    MPD_END_DIVERGED,
    MPD_END_ERROR,
} mpd_end_reason;

/* As metrics.jsonl has it. */
const char *mpd_end_name(mpd_end_reason reason);

typedef struct {
    mpd_path stop_file; /* empty on the ranks that do not look for it */
    double deadline;    /* on mpd_clock_seconds; 0 for none */
    double reserve;     /* seconds that the next step and a save may take */
    double next_look;
} mpd_stopper;

/* Whether the next vote looks at the folder. Most do not. */
bool mpd_stopper_looks_now(const mpd_stopper *stopper);

mpd_end_reason mpd_stopper_vote(mpd_stopper *stopper);

#endif
