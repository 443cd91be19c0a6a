/* A model's weights as a folder that transformers or timm loads, or else mpdist alone. */
#ifndef MPD_EXPORT_H
#define MPD_EXPORT_H

#include "src/hub/saved_model.h"

typedef struct {
    const char *folder; /* absent, or with nothing but hidden entries */
    mpd_dtype dtype;
    const char *tokenizer; /* a folder or a JSON file; NULL for the source's own */
    bool adapter;          /* a PEFT folder of the adapters, which are otherwise merged */
    mpd_notices notices;
} mpd_export_options;

typedef struct {
    int64_t tensors, bytes; /* in the file of weights */
    const char *library;    /* that loads the folder; NULL if only mpdist does */
    const char *misfit; /* then, what transformers lacks of this model; NULL if it lacks the whole family */
} mpd_export_result;

/* Not collective. Streams, so memory does not grow with the model. A failure leaves the folder as it was, and
 * the config appears last, so even after a kill a folder that has one is whole. */
mpd_status mpd_export(mpd_saved_model *source, const mpd_export_options *options, mpd_export_result *result,
                      mpd_error *error);

#endif
