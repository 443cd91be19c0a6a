/* A step's time on more ranks than were measured. docs/nodes.md explains the model. Not collective. */
#ifndef MPD_SCALING_H
#define MPD_SCALING_H

#include "src/runtime/footprint.h"

typedef struct {
    const mpd_config *config;
    const mpd_footprint *footprint; /* on the ranks asked about */
    double sample_flops;
    const json_t *doctor; /* the output of `doctor --json` */
    const json_t *bench;  /* of `bench --json`, or NULL to go by the doctor's matrix product */
} mpd_step_model;

typedef struct {
    double compute, exposed; /* seconds */
} mpd_projected_step;

/* MPD_BAD_INPUT if a figure that it needs is missing. */
mpd_status mpd_project_step(const mpd_step_model *model, mpd_projected_step *step, mpd_error *error);

#endif
