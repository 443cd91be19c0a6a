/* The graphs that a run's settings ask for, with the role of each tensor. Not collective. */
#ifndef MPD_BUILDING_H
#define MPD_BUILDING_H

#include "src/hub/saved_model.h"
#include "src/models/model.h"

typedef struct {
    const mpd_config *config; /* resolved */
    mpd_device_kind kind;
    bool trains;                    /* otherwise every tensor is frozen */
    bool packs;                     /* it takes several records in a row, if its family can */
    bool lists_targets;             /* only some rows have a target */
    const mpd_saved_model *weights; /* that it will start from; or NULL */
} mpd_model_request;

/* With data.separate_documents it packs in any case. Destroy the model whether or not this succeeds. */
mpd_status mpd_model_for(const mpd_model_request *request, mpd_model *model, mpd_error *error);

#endif
