/* A language model that continues a text, one token at a time, with its past cached. Not collective. */
#ifndef MPD_GENERATION_H
#define MPD_GENERATION_H

#include "src/hub/saved_model.h"

typedef struct mpd_generator mpd_generator;

typedef struct {
    mpd_dtype dtype;
    int64_t length; /* of the whole text at most, which may be beyond the model's context */
    int64_t vocab;  /* only ids below this and the model's own are chosen */
    double temperature, top_p;
    int64_t top_k; /* 0: all */
    uint64_t seed;
} mpd_generator_options;

/* The tokenizer at `path`, or for NULL the model's own. Close it whether or not this succeeds. */
mpd_status mpd_generation_open_tokenizer(const mpd_saved_model *source, const char *path,
                                         mpd_tokenizer **tokenizer, mpd_error *error);

/* Gives an empty prompt the token that texts start after, and refuses tokens that the model lacks. */
mpd_status mpd_generation_prepare_prompt(const mpd_saved_model *source, const mpd_tokenizer *tokenizer,
                                         mpd_tokens *prompt, mpd_error *error);

/* Close it whether or not this succeeds. */
mpd_status mpd_generator_open(mpd_saved_model *source, const mpd_generator_options *options,
                              mpd_device *device, mpd_generator **generator, mpd_error *error);
void mpd_generator_close(mpd_generator *generator); /* takes NULL */

/* Forgets the text so far. */
void mpd_generator_restart(mpd_generator *generator);

/* The token after `count` of them, which begin with a prepared prompt and with the previous call's. */
mpd_status mpd_generator_next(mpd_generator *generator, const int32_t *text, int64_t count, int32_t *next,
                              mpd_error *error);

#endif
