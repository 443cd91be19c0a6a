/* Models and tokenizers by their names on the hub: from its cache, and into that first if they are not there.
 */
#ifndef MPD_HF_CACHE_H
#define MPD_HF_CACHE_H

#include "comm/comm.h"
#include "src/base/files.h"

typedef enum {
    MPD_FETCH_CONFIG,    /* what gives the model's sizes */
    MPD_FETCH_TOKENIZER, /* of any model, supported or not */
    MPD_FETCH_SETTINGS,  /* both, but the second only for a model that reads text */
    MPD_FETCH_MODEL,     /* those, and the weights */
} mpd_fetch;

/* Collective, and agreed; `comm` may be NULL. Gives each rank a folder with the same commit. What is whole in
 * the cache is used without asking the hub for a newer one. */
mpd_status mpd_hf_fetch(const char *name, mpd_fetch wanted, mpd_comm *comm, const mpd_notices *notices,
                        mpd_path *folder, mpd_error *error);

/* The same for a tokenizer, if `path` is a name on the hub and no file. Otherwise `folder` is `path`. */
mpd_status mpd_hf_fetch_tokenizer(const char *path, mpd_comm *comm, const mpd_notices *notices,
                                  mpd_path *folder, mpd_error *error);

#endif
