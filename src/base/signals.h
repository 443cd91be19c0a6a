/* Signals that ask the program to stop. Any thread may ask whether one has come. */
#ifndef MPD_SIGNALS_H
#define MPD_SIGNALS_H

#include "kernels/error.h"

#include <stdbool.h>

/* From here on SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2 and SIGXCPU are requests, and no longer kill. A
 * second SIGINT does, and under nohup SIGHUP is ignored. Calling it again forgets no request. */
void mpd_stop_catch_signals(bool under_nohup);

bool mpd_stop_is_requested(void);

/* For long work ahead of the first step, which has nothing to save. Fails once a request is half a second
 * old. A start that takes less than that goes on to its first step, and is saved there. */
mpd_status mpd_stop_check(mpd_error *error);

#endif
