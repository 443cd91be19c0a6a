#include "src/hub/inspection.h"

#include "src/base/files.h"
#include "src/base/json_file.h"
#include "src/checkpoint/catalog.h"
#include "src/checkpoint/run_files.h"
#include "src/checkpoint/safetensors.h"
#include "src/config/keys.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

enum { CHUNK_ELEMENTS = 1 << 14 };

/* Takes over `fields`. */
static mpd_status add(json_t *report, json_t *fields, mpd_error *error) {
    return json_object_update_new(report, fields) == 0 ? MPD_OK : MPD_OUT_OF_MEMORY(error);
}

static mpd_status append(json_t *report, const char *key, json_t *item, mpd_error *error) {
    return json_array_append_new(json_object_get(report, key), item) == 0 ? MPD_OK : MPD_OUT_OF_MEMORY(error);
}

static mpd_status describe_tensor(mpd_saved_model *source, const mpd_hf_tensor *tensor, json_t *report,
                                  mpd_error *error) {
    const mpd_catalog *catalog = mpd_saved_model_catalog(source);
    const mpd_dtype dtype = mpd_catalog_find(catalog, MPD_WEIGHTS, tensor->stored_name)->dtype;
    const int64_t count = mpd_shape_count(&tensor->shape);
    double squares = 0;
    float largest = 0, chunk[CHUNK_ELEMENTS];
    for (int64_t done = 0; done < count; done += CHUNK_ELEMENTS) {
        const int64_t part = mpd_min(count - done, CHUNK_ELEMENTS);
        MPD_TRY(mpd_saved_model_read(source, tensor->name, done, part, chunk, error));
        for (int64_t i = 0; i < part; i++) {
            if (!isfinite(chunk[i]))
                return MPD_FAIL(error, MPD_BAD_INPUT, "%s is damaged: element %lld of tensor %s is %g",
                                catalog->origin, (long long)(done + i), tensor->name, (double)chunk[i]);
            squares += (double)chunk[i] * chunk[i];
            largest = fabsf(chunk[i]) > largest ? fabsf(chunk[i]) : largest;
        }
    }
    return append(report, "tensors",
                  json_pack("{s:s, s:o, s:s, s:f, s:f}", "name", tensor->name, "shape",
                            mpd_shape_to_json(&tensor->shape), "dtype", mpd_dtype_name(dtype), "rms",
                            sqrt(squares / (double)mpd_max(count, 1)), "largest", (double)largest),
                  error);
}

static mpd_status describe_weights(mpd_saved_model *source, json_t *report, mpd_error *error) {
    const mpd_catalog *catalog = mpd_saved_model_catalog(source);
    const mpd_hf_tensors *tensors = mpd_saved_model_tensors(source);
    json_int_t parameters = 0, bytes = 0;
    for (const mpd_piece *piece = catalog->pieces; piece < catalog->pieces + catalog->count; piece++)
        bytes += piece->count * mpd_dtype_bytes(piece->dtype);
    for (int64_t i = 0; i < tensors->count; i++)
        parameters +=
            strstr(tensors->items[i].name, ".running_") ? 0 : mpd_shape_count(&tensors->items[i].shape);
    MPD_TRY(add(report,
                json_pack("{s:I, s:I, s:i, s:[], s:[]}", "parameters", parameters, "bytes", bytes, "files",
                          catalog->file_count, "groups", "tensors"),
                error));
    for (const mpd_piece *piece = catalog->pieces; piece < catalog->pieces + catalog->count; piece++)
        if (piece == catalog->pieces || strcmp(piece->collection, piece[-1].collection) != 0)
            MPD_TRY(append(report, "groups", json_string(piece->collection), error));
    for (int64_t i = 0; i < tensors->count; i++)
        MPD_TRY(describe_tensor(source, &tensors->items[i], report, error));
    return MPD_OK;
}

/* {"type": "gpt2", "layers": 12, ...} */
static json_t *model_fields(const mpd_config *config) {
    json_t *settings = mpd_config_to_json(config), *model = settings ? json_object() : NULL, *value = NULL;
    const char *key = NULL;
    json_object_foreach(settings, key, value) {
        if (strncmp(key, "model.", strlen("model.")) == 0 &&
            json_object_set(model, key + strlen("model."), value) != 0) {
            json_decref(model);
            model = NULL;
        }
    }
    json_decref(settings);
    return model;
}

static mpd_status describe_source(mpd_saved_model *source, json_t *report, mpd_error *error) {
    const mpd_checkpoint *checkpoint = mpd_saved_model_checkpoint(source);
    const char *tokenizer = mpd_saved_model_is_bytes(source) ? "bytes" : mpd_saved_model_tokenizer(source);
    MPD_TRY(
        add(report,
            json_pack("{s:o, s:s, s:o, s:o}", "path", mpd_json_text(mpd_saved_model_catalog(source)->origin),
                      "kind", checkpoint ? "checkpoint" : "huggingface", "model",
                      model_fields(mpd_saved_model_config(source)), "tokenizer",
                      tokenizer ? mpd_json_text(tokenizer) : json_null()),
            error));
    MPD_TRY(describe_weights(source, report, error));
    const mpd_lora_config *lora = &mpd_saved_model_sizes(source)->lora;
    if (mpd_saved_model_base(source))
        MPD_TRY(add(report,
                    json_pack("{s:{s:I, s:f, s:s}, s:o}", "lora", "rank", (json_int_t)lora->rank, "alpha",
                              lora->alpha, "base", mpd_key_word("lora.base", lora->base), "base",
                              mpd_json_text(mpd_saved_model_place(mpd_saved_model_base(source)).text)),
                    error));
    if (!checkpoint)
        return MPD_OK;
    const json_t *state = mpd_checkpoint_state(checkpoint);
    return add(report,
               json_pack("{s:i, s:I, s:O?, s:O?}", "format", mpd_checkpoint_format(checkpoint), "step",
                         (json_int_t)mpd_checkpoint_step(checkpoint), "updates",
                         json_object_get(state, "updates"), "position", json_object_get(state, "position")),
               error);
}

/* `report` may be NULL, to verify the checksums alone. */
static mpd_status inspect_one(const char *path, json_t *report, mpd_error *error) {
    mpd_saved_model *source = NULL;
    MPD_TRY(mpd_saved_model_open(path, NULL, NULL, &source, error));
    const mpd_status status = report ? describe_source(source, report, error) : MPD_OK;
    mpd_saved_model_close(source);
    return status;
}

static mpd_status inspect_run(const char *folder, const mpd_step_list *list, bool all, json_t *report,
                              mpd_error *error) {
    MPD_TRY(add(report, json_pack("{s:[]}", "checkpoints"), error));
    mpd_status first_failure = MPD_OK;
    bool described = false;
    for (int64_t i = 0; i < list->count; i++) {
        char path[PATH_MAX + 32];
        snprintf(path, sizeof path, "%s/" MPD_STEP_FOLDER, folder, (long long)list->steps[i]);
        const char *verdict = "not checked";
        if (all || !described) {
            mpd_error cause;
            const mpd_status status = inspect_one(path, described ? NULL : report, &cause);
            verdict = status == MPD_OK ? "good" : "unusable";
            described |= status == MPD_OK;
            if (status != MPD_OK && first_failure == MPD_OK) {
                first_failure = status;
                *error = cause;
            }
        }
        MPD_TRY(append(report, "checkpoints",
                       json_pack("{s:I, s:b, s:s}", "step", (json_int_t)list->steps[i], "kept",
                                 mpd_folder_has(path, MPD_KEEP_FILE), "status", verdict),
                       error));
    }
    return first_failure;
}

static mpd_status inspect(const char *path, bool all, json_t *report, mpd_error *error) {
    char folder[PATH_MAX];
    const bool is_run = mpd_folder_has(path, MPD_CHECKPOINTS_FOLDER);
    snprintf(folder, sizeof folder, "%s%s", path, is_run ? "/" MPD_CHECKPOINTS_FOLDER : "");
    mpd_step_list list = {0};
    mpd_status status = mpd_path_is_folder(folder) ? mpd_steps_list(folder, &list, error) : MPD_OK;
    if (status == MPD_OK)
        status = list.count > 0 ? inspect_run(folder, &list, all, report, error)
                                : inspect_one(path, report, error);
    free(list.steps);
    return status;
}

mpd_status mpd_inspect(const char *path, bool all, json_t **report, mpd_error *error) {
    *report = json_pack("{s:b}", "ok", true);
    if (!*report)
        return MPD_OUT_OF_MEMORY(error);
    const mpd_status status = inspect(path, all, *report, error);
    if (status != MPD_OK && json_object_update_new(*report, json_pack("{s:b, s:o}", "ok", false, "error",
                                                                      mpd_json_text(error->message))) != 0) {
        json_decref(*report);
        *report = NULL;
    }
    return status;
}
