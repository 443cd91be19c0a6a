/* The lines that say what is about to run. Not collective. `engine` is any one of the model's. */
#ifndef MPD_DESCRIBE_H
#define MPD_DESCRIBE_H

#include "src/runtime/runner.h"

void mpd_runner_describe(const mpd_runner *runner, const mpd_engine *engine, const mpd_notices *notices);
void mpd_describe_rate(const mpd_config *config, const mpd_notices *notices);

/* The paths and library versions in use now, as mpd_software_json has them. NULL when memory runs out. */
json_t *mpd_runner_software(const mpd_runner *runner, const mpd_engine *engine);

#endif
