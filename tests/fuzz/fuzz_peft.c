/* A PEFT folder: adapter_config.json, the header of its weights, and the config.json of its base.
 * words: src/hub/peft_read.c src/graph/lora.h src/hub/peft.h */
#include "src/hub/peft.h"
#include "tests/fuzz/models.h"

#include <stdlib.h>

void fuzz_one(fuzz_bytes input) {
    fuzz_file(MPD_PEFT_CONFIG_FILE, fuzz_next(&input));
    fuzz_safetensors(MPD_PEFT_WEIGHTS_FILE, fuzz_next(&input));
    fuzz_file(MPD_HF_CONFIG_FILE, fuzz_next(&input));
    mpd_hf_model model = {0};
    mpd_catalog catalog = {.origin = fuzz_folder()};
    mpd_hf_tensors tensors = {0};
    mpd_path base;
    if (FUZZ_ACCEPTS(mpd_hf_read_config(fuzz_folder(), NULL, &model, &fuzz_error)) && model.mapping &&
        FUZZ_ACCEPTS(mpd_peft_read_config(fuzz_folder(), &model.config.model.lora, &base, &fuzz_error)) &&
        FUZZ_ACCEPTS(mpd_peft_read_weights(fuzz_folder(), false, &model, &catalog, &tensors, &fuzz_error))) {
        FUZZ_CHECK(tensors.count >= 2 && tensors.count <= catalog.count);
        read_tensors(&catalog);
    }
    free(tensors.items);
    mpd_catalog_destroy(&catalog);
    mpd_hf_model_destroy(&model);
}
