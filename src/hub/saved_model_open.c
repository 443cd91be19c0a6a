/* Opening each kind of saved model. */
#include "src/base/json_file.h"
#include "src/checkpoint/run_files.h"
#include "src/checkpoint/safetensors.h"
#include "src/config/paths.h"
#include "src/hub/peft.h"
#include "src/hub/saved_model.h"
#include "src/hub/saved_model_fields.h"
#include "src/hub/tokenizer_files.h"
#include "src/models/keys.h"
#include "src/models/model.h"

#include <limits.h>
#include <stdlib.h>

typedef struct {
    mpd_fetch wanted;
    mpd_comm *comm;
    const mpd_notices *notices;
} opener;

static mpd_status open_any(const char *path, opener how, mpd_saved_model *source, mpd_error *error);

static mpd_status agree(opener how, mpd_status status, mpd_error *error) {
    return how.comm ? mpd_comm_agree(how.comm, "opening a model", status, error) : status;
}

/* Rank 0's, for decisions that must not depend on which host looked at the disk. */
static mpd_status share(opener how, void *data, int64_t bytes, mpd_error *error) {
    return how.comm ? mpd_comm_broadcast(how.comm, "opening a model", 0, data, bytes, error) : MPD_OK;
}

static mpd_status set_tokenizer(mpd_saved_model *source, const char *folder, mpd_error *error) {
    char absolute[PATH_MAX];
    if (source->model.bytes || !realpath(folder, absolute) || !mpd_folder_has_tokenizer(absolute))
        return MPD_OK;
    source->tokenizer = mpd_format("%s", absolute);
    return source->tokenizer ? MPD_OK : MPD_OUT_OF_MEMORY(error);
}

static mpd_status read_checkpoint(mpd_saved_model *source, mpd_error *error) {
    const char *path = mpd_checkpoint_path(source->checkpoint);
    const json_t *state = mpd_checkpoint_state(source->checkpoint), *model = json_object_get(state, "model");
    if (!json_is_object(model))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s does not say what model it holds", path);
    mpd_status status = mpd_model_from_json(model, &source->model.config, error);
    if (status == MPD_OK)
        status = mpd_model_resolve(&source->model.config.model, error);
    if (status != MPD_OK) {
        mpd_error_prefix(error, "%s: ", path);
        return status;
    }
    source->model.bytes = json_is_true(json_object_get(state, "bytes"));
    source->model.classes = json_incref(json_object_get(state, "classes"));
    MPD_TRY(mpd_hf_list_catalog(mpd_checkpoint_catalog(source->checkpoint), &source->tensors, error));
    source->description =
        mpd_format("%s (step %lld)", path, (long long)mpd_checkpoint_step(source->checkpoint));
    if (!source->description)
        return MPD_OUT_OF_MEMORY(error);
    return set_tokenizer(source, mpd_path_in_run(path, MPD_TOKENIZER_FOLDER).text, error);
}

static mpd_status read_history(mpd_saved_model *source, const char *weights_file, mpd_error *error) {
    const mpd_path path = mpd_path_join(source->folder, weights_file);
    if (!mpd_path_exists(path.text))
        return MPD_OK;
    mpd_safetensors file;
    mpd_status status = mpd_safetensors_read(path.text, &file, error);
    const char *text = json_string_value(json_object_get(file.metadata, MPD_HF_HISTORY_KEY));
    source->history = text ? mpd_json_load(text, strlen(text), 0, NULL) : NULL;
    if (status == MPD_OK && text && !source->history)
        status = MPD_FAIL(error, MPD_BAD_INPUT, "cannot read " MPD_HF_HISTORY_KEY " in %s", path.text);
    mpd_safetensors_destroy(&file);
    return status;
}

/* `path` is what the user called the folder. */
static mpd_status name_folder(const char *path, const char *folder, const char *kind, opener how,
                              mpd_saved_model *source, mpd_error *error) {
    source->folder = mpd_format("%s", folder);
    source->name = path != folder ? mpd_format("%s", path) : NULL;
    source->description = mpd_format("%s (%s)", path, kind);
    source->catalog = (mpd_catalog){.origin = source->folder, .comm = how.comm};
    return source->folder && source->description && (source->name || path == folder)
               ? MPD_OK
               : MPD_OUT_OF_MEMORY(error);
}

static mpd_status open_hugging_face(const char *path, const char *folder, opener how, mpd_saved_model *source,
                                    mpd_error *error) {
    MPD_TRY(name_folder(path, folder, "Hugging Face", how, source, error));
    if (!mpd_folder_has(folder, MPD_HF_CONFIG_FILE))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s has no " MPD_HF_CONFIG_FILE, path);
    MPD_TRY(mpd_hf_read_config(folder, how.notices, &source->model, error));
    if (how.wanted == MPD_FETCH_MODEL)
        MPD_TRY(mpd_hf_read_weights(folder, &source->model, &source->catalog, &source->tensors, error));
    MPD_TRY(read_history(source, MPD_HF_WEIGHTS_FILE, error));
    return set_tokenizer(source, folder, error);
}

/* ---- Adapters ---- */

static mpd_status open_base(mpd_path *place, opener how, mpd_saved_model *source, mpd_error *error) {
    if (source->is_base)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s holds adapters itself", source->description);
    MPD_TRY(share(how, place, sizeof *place, error));
    source->base = calloc(1, sizeof *source->base);
    MPD_TRY(agree(how, source->base ? MPD_OK : MPD_OUT_OF_MEMORY(error), error));
    if (!source->base)
        return MPD_FAILED;
    source->base->is_base = true;
    const mpd_status status = open_any(place->text, how, source->base, error);
    if (status != MPD_OK)
        mpd_error_prefix(error, "the base model of %s: ", source->description);
    return status;
}

static mpd_status open_checkpoint(const char *from, opener how, mpd_saved_model *source, mpd_error *error) {
    MPD_TRY(agree(how, read_checkpoint(source, error), error));
    if (source->model.config.model.lora.rank == 0)
        return MPD_OK;
    mpd_path place;
    MPD_TRY(agree(how, mpd_base_locate(source->checkpoint, from, &place, error), error));
    MPD_TRY(open_base(&place, how, source, error));
    /* A base from the hub keeps its name, wherever its files were found. */
    const char *name = json_string_value(mpd_saved_model_state(source, "base", "name"));
    if (name && !source->base->name)
        source->base->name = mpd_format("%s", name);
    MPD_TRY(agree(how, name && !source->base->name ? MPD_OUT_OF_MEMORY(error) : MPD_OK, error));
    if (how.wanted != MPD_FETCH_MODEL)
        return MPD_OK;
    MPD_TRY(mpd_base_hash(mpd_saved_model_catalog(source->base), how.comm, &source->base->hash, error));
    return mpd_base_check(source->checkpoint, place.text, &source->base->hash, error);
}

/* The model is the base's, unless the folder is an export, which remembers its own. */
static mpd_status read_adapters(const mpd_lora_config *lora, mpd_saved_model *source, mpd_error *error) {
    const mpd_saved_model *base = source->base;
    MPD_TRY(read_history(source, MPD_PEFT_WEIGHTS_FILE, error));
    json_t *own = json_object_get(source->history, "model");
    json_t *settings = own ? json_incref(own) : mpd_config_model_to_json(&base->model.config);
    const mpd_status status =
        settings ? mpd_model_from_json(settings, &source->model.config, error) : MPD_OUT_OF_MEMORY(error);
    json_decref(settings);
    MPD_TRY(status);
    mpd_model_config *model = &source->model.config.model;
    const char *misfit = NULL;
    model->context = model->positions ? model->positions : model->context;
    model->dropout = model->lora.dropout = 0;
    model->lora.rank = lora->rank;
    model->lora.alpha = lora->alpha;
    source->model.mapping = mpd_hf_choose_mapping(model, &misfit);
    source->model.bytes = own ? json_is_true(json_object_get(source->history, "bytes")) : base->model.bytes;
    source->model.classes =
        json_incref(own ? json_object_get(source->history, "classes") : base->model.classes);
    if (!source->model.mapping)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is no model of transformers, so %s cannot adapt it",
                        base->description, source->description);
    MPD_TRY(mpd_peft_read_weights(source->folder, own, &source->model, &source->catalog, &source->tensors,
                                  error));
    const bool has_own = mpd_folder_has_tokenizer(source->folder) || !base->tokenizer;
    return set_tokenizer(source, has_own ? source->folder : base->tokenizer, error);
}

static mpd_status open_peft(const char *path, const char *folder, opener how, mpd_saved_model *source,
                            mpd_error *error) {
    mpd_lora_config lora;
    mpd_path place;
    mpd_status status = name_folder(path, folder, "PEFT adapters", how, source, error);
    if (status == MPD_OK)
        status = mpd_peft_read_config(folder, &lora, &place, error);
    MPD_TRY(agree(how, status, error));
    status = open_base(&place, how, source, error);
    if (status == MPD_BAD_INPUT && !source->is_base) {
        const mpd_error cause = *error;
        mpd_error_set(error,
                      "%s\nbase_model_name_or_path in %s/" MPD_PEFT_CONFIG_FILE " says where the base is.",
                      cause.message, folder);
    }
    MPD_TRY(status);
    return agree(how, read_adapters(&lora, source, error), error);
}

/* ---- Any kind ---- */

static bool is_hugging_face(const char *path) {
    if (mpd_folder_has(path, MPD_HF_CONFIG_FILE) && mpd_hf_has_weights(path))
        return !mpd_folder_is_saved_run(path);
    return !mpd_folder_has(path, MPD_CHECKPOINTS_FOLDER) &&
           (mpd_folder_has(path, MPD_HF_CONFIG_FILE) || mpd_hf_has_weights(path) || mpd_peft_is_folder(path));
}

static mpd_status open_any(const char *path, opener how, mpd_saved_model *source, mpd_error *error) {
    enum { RUN, FOLDER, NAME } kind = is_hugging_face(path) ? FOLDER : RUN;
    if (mpd_path_is_hub_name(".", path))
        kind = NAME;
    MPD_TRY(share(how, &kind, sizeof kind, error));
    if (kind == RUN) {
        MPD_TRY(mpd_checkpoint_open(path, how.comm, how.notices, &source->checkpoint, error));
        return open_checkpoint(NULL, how, source, error);
    }
    mpd_path cached;
    if (kind == NAME)
        MPD_TRY(mpd_hf_fetch(path, how.wanted, how.comm, how.notices, &cached, error));
    const char *folder = kind == NAME ? cached.text : path;
    bool is_peft = mpd_peft_is_folder(folder);
    MPD_TRY(share(how, &is_peft, sizeof is_peft, error));
    return is_peft ? open_peft(path, folder, how, source, error)
                   : agree(how, open_hugging_face(path, folder, how, source, error), error);
}

static mpd_status keep_if_open(mpd_status status, mpd_saved_model **source) {
    if (status != MPD_OK) {
        mpd_saved_model_close(*source);
        *source = NULL;
    }
    return status;
}

mpd_status mpd_saved_model_open_part(const char *path, mpd_fetch wanted, mpd_comm *comm,
                                     const mpd_notices *notices, mpd_saved_model **source, mpd_error *error) {
    const opener how = {wanted, comm, notices};
    *source = calloc(1, sizeof **source);
    const mpd_status status = agree(how, *source ? MPD_OK : MPD_OUT_OF_MEMORY(error), error);
    return keep_if_open(status == MPD_OK && *source ? open_any(path, how, *source, error) : status, source);
}

mpd_status mpd_saved_model_open(const char *path, mpd_comm *comm, const mpd_notices *notices,
                                mpd_saved_model **source, mpd_error *error) {
    return mpd_saved_model_open_part(path, MPD_FETCH_MODEL, comm, notices, source, error);
}

mpd_status mpd_saved_model_adopt(mpd_checkpoint *checkpoint, const char *from, mpd_comm *comm,
                                 const mpd_notices *notices, mpd_saved_model **source, mpd_error *error) {
    const opener how = {MPD_FETCH_MODEL, comm, notices};
    *source = calloc(1, sizeof **source);
    if (*source)
        (*source)->checkpoint = checkpoint;
    else
        mpd_checkpoint_close(checkpoint);
    const mpd_status status = agree(how, *source ? MPD_OK : MPD_OUT_OF_MEMORY(error), error);
    return keep_if_open(status == MPD_OK && *source ? open_checkpoint(from, how, *source, error) : status,
                        source);
}
