#include "src/hub/saved_model.h"

#include "src/base/files.h"
#include "src/base/json_file.h"
#include "src/checkpoint/run_files.h"
#include "src/checkpoint/safetensors.h"
#include "src/config/paths.h"
#include "src/hub/hf.h"
#include "src/hub/tokenizer_files.h"
#include "src/models/keys.h"
#include "src/models/model.h"

#include <limits.h>
#include <stdlib.h>

#define ADAPTER_FILE "adapter_config.json"

struct mpd_saved_model {
    mpd_checkpoint *checkpoint; /* or, for a Hugging Face model, the next two */
    char *folder;
    mpd_catalog catalog;
    mpd_hf_model model;
    mpd_hf_tensors tensors;
    json_t *history; /* an export's part of its checkpoint's state */
    char *tokenizer, *description;
};

static mpd_status set_tokenizer(mpd_saved_model *source, const char *folder, mpd_error *error) {
    char absolute[PATH_MAX];
    if (source->model.bytes || !realpath(folder, absolute) || !mpd_folder_has_tokenizer(absolute))
        return MPD_OK;
    source->tokenizer = mpd_format("%s", absolute);
    return source->tokenizer ? MPD_OK : MPD_OUT_OF_MEMORY(error);
}

/* Turns RUN/checkpoints/NAME into RUN/tokenizer. */
static bool lead_to_tokenizer(char path[PATH_MAX + sizeof MPD_TOKENIZER_FOLDER]) {
    char *last = NULL;
    for (char *at = strstr(path, MPD_CHECKPOINTS_FOLDER "/"); at;
         at = strstr(at + 1, MPD_CHECKPOINTS_FOLDER "/"))
        last = at == path || at[-1] == '/' ? at : last;
    const char *name = last ? last + strlen(MPD_CHECKPOINTS_FOLDER "/") : "";
    if (!last || (strncmp(name, MPD_STEP_PREFIX, strlen(MPD_STEP_PREFIX)) != 0 &&
                  strncmp(name, MPD_BEST_LINK, strlen(MPD_BEST_LINK)) != 0))
        return false;
    memcpy(last, MPD_TOKENIZER_FOLDER, sizeof MPD_TOKENIZER_FOLDER);
    return true;
}

/* A checkpoint's tokenizer is its run's, if it still lies in one. */
static mpd_status find_run_tokenizer(mpd_saved_model *source, mpd_error *error) {
    const char *path = mpd_checkpoint_path(source->checkpoint);
    /* By the path as given first, since `checkpoints` may be a link to another disk. */
    char folder[PATH_MAX + sizeof MPD_TOKENIZER_FOLDER];
    snprintf(folder, PATH_MAX, "%s", path);
    if (!lead_to_tokenizer(folder) && !(realpath(path, folder) && lead_to_tokenizer(folder)))
        return MPD_OK;
    return set_tokenizer(source, folder, error);
}

static mpd_status adopt_checkpoint(mpd_saved_model *source, mpd_error *error) {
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
    return source->description ? find_run_tokenizer(source, error) : MPD_OUT_OF_MEMORY(error);
}

static mpd_status read_history(mpd_saved_model *source, mpd_error *error) {
    const mpd_path path = mpd_path_join(source->folder, MPD_HF_WEIGHTS_FILE);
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
static mpd_status open_hugging_face(const char *path, const char *folder, mpd_fetch wanted, mpd_comm *comm,
                                    const mpd_notices *notices, mpd_saved_model *source, mpd_error *error) {
    source->folder = mpd_format("%s", folder);
    source->description = mpd_format("%s (Hugging Face)", path);
    if (!source->folder || !source->description)
        return MPD_OUT_OF_MEMORY(error);
    if (!mpd_folder_has(source->folder, MPD_HF_CONFIG_FILE))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s has no " MPD_HF_CONFIG_FILE "%s", path,
                        mpd_folder_has(path, ADAPTER_FILE)
                            ? ": it is a PEFT adapter, which is not supported; merge it into its base model"
                            : "");
    MPD_TRY(mpd_hf_read_config(source->folder, notices, &source->model, error));
    source->catalog = (mpd_catalog){.origin = source->folder, .comm = comm};
    if (wanted == MPD_FETCH_MODEL)
        MPD_TRY(
            mpd_hf_read_weights(source->folder, &source->model, &source->catalog, &source->tensors, error));
    MPD_TRY(read_history(source, error));
    return set_tokenizer(source, source->folder, error);
}

static bool is_hugging_face(const char *path) {
    if (mpd_folder_has(path, MPD_HF_CONFIG_FILE) && mpd_hf_has_weights(path))
        return !mpd_folder_is_saved_run(path);
    return !mpd_folder_has(path, MPD_CHECKPOINTS_FOLDER) &&
           (mpd_folder_has(path, MPD_HF_CONFIG_FILE) || mpd_hf_has_weights(path) ||
            mpd_folder_has(path, ADAPTER_FILE));
}

static mpd_status agree(mpd_comm *comm, mpd_status status, mpd_error *error) {
    return comm ? mpd_comm_agree(comm, "opening a model", status, error) : status;
}

static mpd_status open_any(const char *path, mpd_fetch wanted, mpd_comm *comm, const mpd_notices *notices,
                           mpd_saved_model *source, mpd_error *error) {
    enum { RUN, FOLDER, NAME } kind = is_hugging_face(path) ? FOLDER : RUN;
    if (mpd_path_is_hub_name(".", path))
        kind = NAME;
    if (comm)
        MPD_TRY(mpd_comm_broadcast(comm, "opening a model", 0, &kind, sizeof kind, error));
    mpd_path cached;
    if (kind == NAME)
        MPD_TRY(mpd_hf_fetch(path, wanted, comm, notices, &cached, error));
    const char *folder = kind == NAME ? cached.text : path;
    if (kind != RUN)
        return agree(comm, open_hugging_face(path, folder, wanted, comm, notices, source, error), error);
    MPD_TRY(mpd_checkpoint_open(path, comm, notices, &source->checkpoint, error));
    return agree(comm, adopt_checkpoint(source, error), error);
}

mpd_status mpd_saved_model_open_part(const char *path, mpd_fetch wanted, mpd_comm *comm,
                                     const mpd_notices *notices, mpd_saved_model **source, mpd_error *error) {
    *source = calloc(1, sizeof **source);
    mpd_status status = agree(comm, *source ? MPD_OK : MPD_OUT_OF_MEMORY(error), error);
    if (status == MPD_OK && *source)
        status = open_any(path, wanted, comm, notices, *source, error);
    if (status != MPD_OK) {
        mpd_saved_model_close(*source);
        *source = NULL;
    }
    return status;
}

mpd_status mpd_saved_model_open(const char *path, mpd_comm *comm, const mpd_notices *notices,
                                mpd_saved_model **source, mpd_error *error) {
    return mpd_saved_model_open_part(path, MPD_FETCH_MODEL, comm, notices, source, error);
}

mpd_status mpd_saved_model_adopt(mpd_checkpoint *checkpoint, mpd_comm *comm, mpd_saved_model **source,
                                 mpd_error *error) {
    *source = calloc(1, sizeof **source);
    if (*source)
        (*source)->checkpoint = checkpoint;
    else
        mpd_checkpoint_close(checkpoint);
    const mpd_status status =
        agree(comm, *source ? adopt_checkpoint(*source, error) : MPD_OUT_OF_MEMORY(error), error);
    if (status != MPD_OK) {
        mpd_saved_model_close(*source);
        *source = NULL;
    }
    return status;
}

void mpd_saved_model_close(mpd_saved_model *source) {
    if (!source)
        return;
    mpd_checkpoint_close(source->checkpoint);
    mpd_catalog_destroy(&source->catalog);
    mpd_hf_model_destroy(&source->model);
    free(source->tensors.items);
    json_decref(source->history);
    free(source->folder);
    free(source->tokenizer);
    free(source->description);
    free(source);
}

const mpd_config *mpd_saved_model_config(const mpd_saved_model *source) {
    return &source->model.config;
}

const mpd_model_config *mpd_saved_model_sizes(const mpd_saved_model *source) {
    return &source->model.config.model;
}

const char *mpd_saved_model_tokenizer(const mpd_saved_model *source) {
    return source->tokenizer;
}

bool mpd_saved_model_is_bytes(const mpd_saved_model *source) {
    return source->model.bytes;
}

const json_t *mpd_saved_model_classes(const mpd_saved_model *source) {
    return json_array_size(source->model.classes) > 0 ? source->model.classes : NULL;
}

const char *mpd_saved_model_describe(const mpd_saved_model *source) {
    return source->description;
}

const json_t *mpd_saved_model_state(const mpd_saved_model *source, const char *section, const char *name) {
    const json_t *state = source->checkpoint ? mpd_checkpoint_state(source->checkpoint) : source->history;
    return json_object_get(section ? json_object_get(state, section) : state, name);
}

mpd_checkpoint *mpd_saved_model_checkpoint(const mpd_saved_model *source) {
    return source->checkpoint;
}

mpd_catalog *mpd_saved_model_catalog(mpd_saved_model *source) {
    return source->checkpoint ? mpd_checkpoint_catalog(source->checkpoint) : &source->catalog;
}

const mpd_hf_tensors *mpd_saved_model_tensors(const mpd_saved_model *source) {
    return &source->tensors;
}

static int by_name(const void *name, const void *tensor) {
    return strcmp(name, ((const mpd_hf_tensor *)tensor)->name);
}

static const mpd_hf_tensor *find(const mpd_saved_model *source, const char *name) {
    return bsearch(name, source->tensors.items, (size_t)source->tensors.count, sizeof *source->tensors.items,
                   by_name);
}

const mpd_shape *mpd_saved_model_shape(const mpd_saved_model *source, const char *name) {
    const mpd_hf_tensor *tensor = find(source, name);
    return tensor ? &tensor->shape : NULL;
}

int64_t mpd_saved_model_outputs(const mpd_saved_model *source) {
    const char *head = mpd_family_of(&source->model.config.model)->head;
    bool has_head = !head;
    for (int64_t i = 0; i < source->tensors.count && !has_head; i++)
        has_head = mpd_tensor_matches(head, source->tensors.items[i].name);
    return has_head ? source->model.config.model.outputs : 0;
}

static mpd_status refuse_missing(const mpd_saved_model *source, const char *name, mpd_error *error) {
    return MPD_FAIL(error, MPD_BAD_INPUT, "%s lacks the tensor %s", source->description, name);
}

mpd_status mpd_saved_model_check(const mpd_saved_model *source, const mpd_tensor *tensor, mpd_error *error) {
    const mpd_shape *shape = mpd_saved_model_shape(source, tensor->name);
    if (!shape)
        return refuse_missing(source, tensor->name, error);
    if (!mpd_shape_equal(shape, &tensor->shape))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s: tensor %s is %s, but the model needs %s",
                        source->description, tensor->name, mpd_shape_format(shape).text,
                        mpd_shape_format(&tensor->shape).text);
    return MPD_OK;
}

/* The tensor is stored as matrices of [rows, columns], one for each output channel. `begin` and `count` are
 * of their transposes. */
static mpd_status read_transposed(mpd_catalog *catalog, const char *name, int64_t rows, int64_t columns,
                                  int64_t begin, int64_t count, float *to, mpd_error *error) {
    const int64_t size = rows * columns, end = begin + count;
    float *matrix = malloc((size_t)size * sizeof *matrix);
    mpd_status status = matrix ? MPD_OK : MPD_OUT_OF_MEMORY(error);
    for (int64_t first = begin - begin % size; first < end && status == MPD_OK; first += size) {
        status = mpd_catalog_read(catalog, MPD_WEIGHTS, name, first, size, matrix, error);
        for (int64_t i = mpd_max(begin - first, 0); status == MPD_OK && i < mpd_min(size, end - first); i++)
            *to++ = matrix[i % rows * columns + i / rows];
    }
    free(matrix);
    return status;
}

mpd_status mpd_saved_model_read_as(mpd_saved_model *source, const char *name, bool as_pytorch, int64_t begin,
                                   int64_t count, float *to, mpd_error *error) {
    const mpd_hf_tensor *tensor = find(source, name);
    if (!tensor)
        return refuse_missing(source, name, error);
    mpd_catalog *catalog = mpd_saved_model_catalog(source);
    const int64_t *sizes = tensor->shape.sizes;
    const int64_t pixels = tensor->shape.dims == 4 ? sizes[1] * sizes[2] : 1, inputs = sizes[3];
    if (as_pytorch == (source->model.mapping != NULL) || pixels == 1 || count == 0)
        return mpd_catalog_read(catalog, MPD_WEIGHTS, tensor->stored_name, begin, count, to, error);
    return read_transposed(catalog, tensor->stored_name, as_pytorch ? pixels : inputs,
                           as_pytorch ? inputs : pixels, begin, count, to, error);
}

mpd_status mpd_saved_model_read(mpd_saved_model *source, const char *name, int64_t begin, int64_t count,
                                float *to, mpd_error *error) {
    return mpd_saved_model_read_as(source, name, false, begin, count, to, error);
}
