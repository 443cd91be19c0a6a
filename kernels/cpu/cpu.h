/* The CPU back end. Its streams run each call at once, and its device memory is host memory. */
#ifndef MPD_CPU_H
#define MPD_CPU_H

#include "kernels/backend.h"

#include <sched.h>

mpd_status mpd_cpu_open(const mpd_device_options *options, mpd_device **device, mpd_error *error);
int64_t mpd_cpu_workspace_bytes(int threads);

/* The cores on which this process may run its threads. None if the system does not say. */
void mpd_cpu_allowed_cores(cpu_set_t *cores);

#endif
