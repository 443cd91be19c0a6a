/* PEFT's folders of LoRA adapters. Beside the adapters they may hold whole modules, such as a classifier's
 * head, which replace the base model's. Nothing here is collective. */
#ifndef MPD_PEFT_H
#define MPD_PEFT_H

#include "src/base/files.h"
#include "src/hub/hf.h"

#define MPD_PEFT_PREFIX "base_model.model." /* of every stored name */

typedef struct {
    char text[MPD_PATTERN_BYTES];
} mpd_peft_name;

/* A stored name as today's transformers has it once the model is loaded; or `back`. */
mpd_peft_name mpd_peft_rename(const mpd_hf_mapping *mapping, const char *name, bool back);

/* Whether the folder holds adapters, and no model of its own. */
bool mpd_peft_is_folder(const char *folder);

/* Reads the rank and alpha, and where the base is: a folder, or a name on the hub. Refuses by name
 * what this program would compute differently. */
mpd_status mpd_peft_read_config(const char *folder, mpd_lora_config *lora, mpd_path *base, mpd_error *error);

/* Catalogs the folder's tensors, and lists them under the model's names. `model` starts as the base with the
 * adapters' rank. It gets the targets unless it `has_targets`, and the sizes of a new head or a grown table.
 */
mpd_status mpd_peft_read_weights(const char *folder, bool has_targets, mpd_hf_model *model,
                                 mpd_catalog *catalog, mpd_hf_tensors *tensors, mpd_error *error);

/* For an export, from the tensors that differ from the base's: all that the folder must hold, under their
 * stored names, and adapter_config.json. Free both whether or not this succeeds. */
mpd_status mpd_peft_plan_export(const mpd_model_config *model, const mpd_hf_mapping *mapping,
                                const mpd_hf_tensors *own, const char *base, mpd_hf_tensors *tensors,
                                json_t **config, mpd_error *error);

#endif
