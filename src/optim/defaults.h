/* The settings that are auto until a run starts. A run saves what they came to, and keeps that. */
#ifndef MPD_DEFAULTS_H
#define MPD_DEFAULTS_H

#include "src/config/config.h"

/* Sets the rate and the schedule where they are auto: as `resumed` has them, unless that is NULL, or else to
 * what suits the model, whose sizes are known. `own_tuning_rate` is its family's for fine-tuning, or 0. */
void mpd_defaults_choose_rate(mpd_config *config, const mpd_config *resumed, double own_tuning_rate);

/* For a model that is known to overflow fp16: unless the user chose the type, takes that of `resumed`, or
 * bf16 if that is NULL. Says so, or warns of fp16. `name` is the model's type. */
void mpd_defaults_avoid_fp16(mpd_config *config, const mpd_config *resumed, const char *name,
                             const mpd_notices *notices);

#endif
