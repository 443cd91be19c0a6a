/* A Hugging Face folder: config.json, the index of its shards if it has any, the headers of two files, and
 * preprocessor_config.json if it has one.
 * words: src/hub/hf_config.c src/hub/hf_images.c src/hub/hf_weights.c src/models/gpt2/hugging_face.c
 * src/models/llama/hugging_face.c src/models/resnet/hugging_face.c */
#include "src/hub/hf.h"
#include "tests/fuzz/models.h"

#include <math.h>

/* What export writes of a model describes the same one. */
static void check_written_again(const mpd_hf_model *model) {
    const mpd_model_config *a = &model->config.model;
    FUZZ_CHECK(FUZZ_ACCEPTS(
        mpd_json_write(fuzz_folder(), MPD_HF_CONFIG_FILE, mpd_hf_make_config(model, MPD_FP32), &fuzz_error)));
    if (model->mapping && model->mapping->image_processor)
        FUZZ_CHECK(FUZZ_ACCEPTS(
            mpd_json_write(fuzz_folder(), MPD_HF_PROCESSOR_FILE, mpd_hf_make_processor(a), &fuzz_error)));
    mpd_hf_model again = {0};
    FUZZ_CHECK(FUZZ_ACCEPTS(mpd_hf_read_config(fuzz_folder(), NULL, &again, &fuzz_error)));
    const mpd_model_config *b = &again.config.model;
    FUZZ_CHECK(model->bytes == again.bytes && model->mapping == again.mapping && a->type == b->type);
    FUZZ_CHECK(a->layers == b->layers && a->width == b->width && a->heads == b->heads &&
               a->ffn_width == b->ffn_width);
    FUZZ_CHECK(a->vocab == b->vocab && a->tied == b->tied && a->positions == b->positions &&
               a->outputs == b->outputs);
    FUZZ_CHECK(a->image_height == b->image_height && a->image_width == b->image_width &&
               a->channels == b->channels);
    const mpd_preprocessing *x = &a->preprocessing, *y = &b->preprocessing;
    FUZZ_CHECK(x->resize == y->resize && x->filter == y->filter && x->rounding == y->rounding);
    FUZZ_CHECK(fabs(x->crop - y->crop) + fabs(x->mean[0] - y->mean[0]) +
                   fabs(x->deviation[0] - y->deviation[0]) <
               1e-9);
    mpd_hf_model_destroy(&again);
}

void fuzz_one(fuzz_bytes input) {
    fuzz_file(MPD_HF_CONFIG_FILE, fuzz_next(&input));
    const fuzz_bytes index = fuzz_next(&input);
    if (index.bytes > 0)
        fuzz_file(MPD_HF_WEIGHTS_FILE ".index.json", index);
    fuzz_safetensors(index.bytes > 0 ? "a.safetensors" : MPD_HF_WEIGHTS_FILE, fuzz_next(&input));
    fuzz_safetensors("b.safetensors", fuzz_next(&input));
    if (input.bytes > 0)
        fuzz_file(MPD_HF_PROCESSOR_FILE, fuzz_next(&input));
    use_model();

    /* Each class gets a label, so millions of them would take the run's time. */
    mpd_hf_model model = {0};
    if (FUZZ_ACCEPTS(mpd_hf_read_config(fuzz_folder(), NULL, &model, &fuzz_error)) &&
        model.config.model.outputs < 1 << 12)
        check_written_again(&model);
    mpd_hf_model_destroy(&model);
}
