/* A saved model from the inside, for the two files that open and read one. */
#ifndef MPD_SAVED_MODEL_FIELDS_H
#define MPD_SAVED_MODEL_FIELDS_H

#include "src/checkpoint/checkpoint.h"
#include "src/hub/base_reference.h"
#include "src/hub/hf.h"

struct mpd_saved_model {
    mpd_checkpoint *checkpoint; /* or, for a Hugging Face folder, the next two */
    char *folder;
    mpd_catalog catalog;
    char *name; /* on the hub; or NULL */
    mpd_hf_model model;
    mpd_hf_tensors tensors;
    json_t *history; /* an export's part of its checkpoint's state */
    char *tokenizer, *description;

    struct mpd_saved_model *base; /* of its adapters; or NULL */
    bool is_base;                 /* and so must have none */
    mpd_weights_hash hash;        /* empty until it is needed */
};

#endif
