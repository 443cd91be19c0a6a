/* MODEL, wherever weights are read: a run's folder (its newest good checkpoint), one checkpoint, a Hugging
 * Face folder, or the name of a model on the hub, which is downloaded unless its cache has it.
 *
 * A LoRA run's checkpoint and a PEFT folder hold only adapters, and perhaps a few other tensors. They are
 * opened together with their base model, which gives every tensor that they lack. */
#ifndef MPD_SAVED_MODEL_H
#define MPD_SAVED_MODEL_H

#include "src/checkpoint/checkpoint.h"
#include "src/hub/hf.h"
#include "src/hub/hf_cache.h"

/* Where a run keeps its tokenizer, under its folder. */
#define MPD_TOKENIZER_FOLDER "tokenizer"

typedef struct mpd_saved_model mpd_saved_model;

/* Collective, and agreed. `comm` may be NULL, for one process alone. It writes only to the hub's cache. */
mpd_status mpd_saved_model_open(const char *path, mpd_comm *comm, const mpd_notices *notices,
                                mpd_saved_model **source, mpd_error *error);
/* As above, but a Hugging Face model needs only what is wanted, and has no tensors unless that is all. */
mpd_status mpd_saved_model_open_part(const char *path, mpd_fetch wanted, mpd_comm *comm,
                                     const mpd_notices *notices, mpd_saved_model **source, mpd_error *error);
/* As the first, and it takes over a checkpoint that is open already, also when it fails. `from` is today's
 * model.from, which may say where the base of its adapters has moved; or NULL. */
mpd_status mpd_saved_model_adopt(mpd_checkpoint *checkpoint, const char *from, mpd_comm *comm,
                                 const mpd_notices *notices, mpd_saved_model **source, mpd_error *error);
void mpd_saved_model_close(mpd_saved_model *source); /* takes NULL */

/* The type, and every size resolved. For a Hugging Face model `context` is its limit and `dropout` is 0. */
const mpd_model_config *mpd_saved_model_sizes(const mpd_saved_model *source);
const mpd_config *
mpd_saved_model_config(const mpd_saved_model *source); /* that model, with defaults for all else */

/* The folder with its tokenizer's files. NULL for a byte model, and where there is none. */
const char *mpd_saved_model_tokenizer(const mpd_saved_model *source);
bool mpd_saved_model_is_bytes(const mpd_saved_model *source); /* its tokens are the bytes of text */

/* The names of its outputs, in their order; or NULL. */
const json_t *mpd_saved_model_classes(const mpd_saved_model *source);

/* One line for a person: "runs/a/checkpoints/step-00000500 (step 500)". */
const char *mpd_saved_model_describe(const mpd_saved_model *source);

/* A field of the checkpoint's state, within the object `section` unless that is NULL. NULL if it is absent.
 * An export has `data`, and what `config` says of the hold-out, the date and the prompts. */
const json_t *mpd_saved_model_state(const mpd_saved_model *source, const char *section, const char *name);

/* The source owns these. The checkpoint is NULL for a Hugging Face model. */
mpd_checkpoint *mpd_saved_model_checkpoint(const mpd_saved_model *source);
mpd_catalog *mpd_saved_model_catalog(mpd_saved_model *source);

/* The model that its adapters are for, which has none itself. NULL without adapters. */
mpd_saved_model *mpd_saved_model_base(const mpd_saved_model *source);
bool mpd_saved_model_overrides(const mpd_saved_model *source, const char *name); /* that tensor of its base */

/* Its name on the hub if it came from there, and otherwise its folder. */
mpd_path mpd_saved_model_place(const mpd_saved_model *source);

/* Collective, and agreed. A reference to a model without adapters, as base_reference.h describes it. */
mpd_status mpd_saved_model_refer(mpd_saved_model *source, mpd_comm *comm, json_t **reference,
                                 mpd_error *error);

/* Its own weights, under mpdist's names and in mpdist's layout, however they are stored. A classifier that
 * was saved without its head lacks that. The calls after the first see its base's too. */
const mpd_hf_tensors *mpd_saved_model_tensors(const mpd_saved_model *source);
const mpd_shape *mpd_saved_model_shape(const mpd_saved_model *source, const char *name); /* NULL if absent */

/* The outputs that its head has weights for: none if it was saved without it. */
int64_t mpd_saved_model_outputs(const mpd_saved_model *source);

/* Refuses a tensor that the model lacks, or has in another shape. */
mpd_status mpd_saved_model_check(const mpd_saved_model *source, const mpd_tensor *tensor, mpd_error *error);

/* Not collective. Elements of one of the weights, in mpdist's layout, into host memory. */
mpd_status mpd_saved_model_read(mpd_saved_model *source, const char *name, int64_t begin, int64_t count,
                                float *to, mpd_error *error);
/* The same, but if `as_pytorch`, a 4-D weight is [out, in, h, w] and not [out, h, w, in]. */
mpd_status mpd_saved_model_read_as(mpd_saved_model *source, const char *name, bool as_pytorch, int64_t begin,
                                   int64_t count, float *to, mpd_error *error);

#endif
