/* Inputs and targets as arrays whose first dimension is the sample. */
#include "src/base/wording.h"
#include "src/data/files/format_idx.h"
#include "src/data/files/unpack.h"
#include "src/data/sources/dataset.h"
#include "src/image/image.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_CLASSES = 1 << 24 };

static mpd_status read_sample(mpd_dataset *dataset, int64_t sample, int64_t length, const mpd_row *row,
                              mpd_error *error) {
    const int64_t values = length * dataset->shape.input_width, outputs = dataset->shape.output_width;
    float *inputs = mpd_row_column(row, MPD_VALUES), *targets = mpd_row_column(row, MPD_TARGETS);
    int32_t *label = mpd_row_column(row, MPD_LABEL);
    MPD_TRY(mpd_chain_read_floats(&dataset->inputs, sample * values, values, inputs, error));
    for (int64_t i = 0; dataset->has_pixels && i < values; i++)
        inputs[i] = mpd_pixel_value(inputs[i]);
    if (label)
        MPD_TRY(mpd_chain_read_ids(&dataset->targets, sample, 1, &dataset->ids, label, error));
    return targets ? mpd_chain_read_floats(&dataset->targets, sample * outputs, outputs, targets, error)
                   : MPD_OK;
}

static mpd_status hash_sample(mpd_dataset *dataset, int64_t sample, uint64_t *hash, mpd_error *error) {
    const int64_t values = dataset->inputs.count / dataset->units;
    return mpd_chain_hash_values(&dataset->inputs, sample * values, values, hash, error);
}

static mpd_status read_labels(mpd_dataset *dataset, int64_t first, int64_t count, int32_t *labels,
                              mpd_error *error) {
    return mpd_chain_read_ids(&dataset->targets, first, count, &dataset->ids, labels, error);
}

static int64_t values_a_sample(const mpd_array *array) {
    return mpd_shape_count(&array->shape) / array->shape.sizes[0];
}

/* Stops at the first value that is not finite. */
static mpd_status scan_for_extreme(mpd_chain *chain, int64_t first, int64_t end, mpd_extreme_value *extreme,
                                   mpd_error *error) {
    float values[4096];
    for (; first < end && isfinite(extreme->value); first += MPD_COUNT_OF(values)) {
        const int64_t some = mpd_min(end - first, MPD_COUNT_OF(values));
        MPD_TRY(mpd_chain_read_floats(chain, first, some, values, error));
        for (int64_t i = 0; i < some && isfinite(extreme->value); i++) {
            if (fabsf(values[i]) <= fabsf(extreme->value))
                continue;
            int64_t index;
            const mpd_array *array = mpd_chain_locate(chain, first + i, &index);
            *extreme = (mpd_extreme_value){values[i], array->path, index / values_a_sample(array),
                                           index % values_a_sample(array)};
        }
    }
    return MPD_OK;
}

static void find_extreme(mpd_dataset *dataset, int64_t sample, mpd_extreme_value *extreme) {
    mpd_chain *const chains[] = {&dataset->inputs, &dataset->targets};
    mpd_error unused; /* the next step meets it too */
    for (int i = 0; i < (dataset->shape.target == MPD_TARGET_CLASS ? 1 : 2); i++) {
        const int64_t values = chains[i]->count / dataset->units;
        (void)scan_for_extreme(chains[i], sample * values, (sample + 1) * values, extreme, &unused);
    }
}

static mpd_status open_idx(const mpd_dataset_request *request, mpd_cache_file **cached,
                           const mpd_file_info *file, mpd_array *array, mpd_error *error) {
    if (!mpd_file_is_compressed(file)) {
        MPD_TRY(mpd_idx_parse(file->path, file->head, file->head_bytes, array, error));
        return mpd_array_check_length(array, file->bytes, error);
    }
    return mpd_idx_unpack(file, request->comm, request->notices, cached, array, error);
}

static mpd_status open_npy(mpd_input_kind input, const mpd_file_info *file, mpd_array *array,
                           mpd_error *error) {
    if (mpd_file_is_npy(file))
        return mpd_npy_parse(file, array, error);
    MPD_TRY(mpd_file_refuse_foreign(file, error));
    if (input == MPD_INPUT_IMAGE)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is not a NumPy, IDX, PNG, JPEG or WebP file", file->path);
    return MPD_FAIL(error, MPD_BAD_INPUT, "%s is not a NumPy file; this model takes .npy or IDX arrays",
                    file->path);
}

mpd_status mpd_dataset_open_array(const mpd_dataset_request *request, mpd_dataset *dataset, const char *path,
                                  mpd_array *array, bool *is_idx, mpd_error *error) {
    mpd_file_info file;
    MPD_TRY(mpd_file_inspect(path, &file, error));
    const bool idx = mpd_file_is_compressed(&file) || mpd_idx_has_magic(file.head, file.head_bytes);
    if (is_idx)
        *is_idx = idx;
    MPD_TRY(idx ? open_idx(request, &dataset->cached, &file, array, error)
                : open_npy(request->wanted->input, &file, array, error));
    if (mpd_shape_count(&array->shape) == 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is empty: its shape is %s", path,
                        mpd_phrase_shape(&array->shape).text);
    return MPD_OK;
}

/* A size that is still 0 takes the array's. */
static mpd_status fit(int64_t *wanted, int64_t found, const mpd_array *array, const char *what,
                      const char *key, mpd_error *error) {
    if (*wanted != 0 && *wanted != found)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s has shape %s, which is %lld %s, but %s or the other files give %lld", array->path,
                        mpd_phrase_shape(&array->shape).text, (long long)found, what, key,
                        (long long)*wanted);
    *wanted = found;
    return MPD_OK;
}

static mpd_status fit_inputs(const mpd_array *array, mpd_data_shape *shape, mpd_error *error) {
    if (shape->input == MPD_INPUT_VECTOR)
        return fit(&shape->input_width, values_a_sample(array), array, "inputs a sample", shape->inputs_key,
                   error);
    if (array->shape.dims != 3)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s has shape %s, but sequences are (samples, positions, values)", array->path,
                        mpd_phrase_shape(&array->shape).text);
    MPD_TRY(fit(&shape->length, array->shape.sizes[1], array, "positions", "model.context", error));
    return fit(&shape->input_width, array->shape.sizes[2], array, "values a position", shape->inputs_key,
               error);
}

static mpd_status fit_targets(const mpd_array *array, const char *key, mpd_data_shape *shape,
                              mpd_error *error) {
    if (shape->target == MPD_TARGET_CLASS && (array->type.kind == 'f' || values_a_sample(array) != 1))
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s holds %s of shape %s, but a classifier takes one integer class a sample",
                        array->path, array->type.kind == 'f' ? "floats" : "integers",
                        mpd_phrase_shape(&array->shape).text);
    if (shape->target == MPD_TARGET_CLASS)
        return MPD_OK;
    const bool may_be_classes = array->type.kind != 'f' && values_a_sample(array) == 1;
    return fit(&shape->output_width, values_a_sample(array), array,
               may_be_classes ? "target a sample (classes need model.loss: cross_entropy)"
                              : "targets a sample",
               key, error);
}

/* Messages name the file that the user gave, not its copy in the cache. */
static mpd_array named(mpd_array array, const char *path) {
    array.path = path;
    return array;
}

static mpd_status open_inputs(const mpd_dataset_request *request, mpd_dataset *dataset, mpd_error *error) {
    dataset->has_pixels = dataset->shape.input == MPD_INPUT_VECTOR;
    dataset->file_ends = calloc((size_t)dataset->files.count, sizeof *dataset->file_ends);
    if (!dataset->file_ends)
        return MPD_OUT_OF_MEMORY(error);
    for (int i = 0; i < dataset->files.count; i++) {
        mpd_array array;
        bool is_idx = false;
        MPD_TRY(mpd_dataset_open_array(request, dataset, dataset->files.items[i], &array, &is_idx, error));
        const mpd_array shown = named(array, dataset->files.items[i]);
        MPD_TRY(fit_inputs(&shown, &dataset->shape, error));
        MPD_TRY(mpd_chain_add(&dataset->inputs, &array, error));
        dataset->file_ends[i] = dataset->units += array.shape.sizes[0];
        dataset->has_pixels &= is_idx && array.type.kind == 'u' && array.shape.dims >= 3;
    }
    return MPD_OK;
}

static mpd_status check_classes(const mpd_array *array, const char *path, const mpd_id_range *ids,
                                int32_t *largest, mpd_error *error) {
    mpd_chain chain = {0};
    int32_t found = 0;
    mpd_status status = mpd_chain_add(&chain, array, error);
    if (status == MPD_OK)
        status = mpd_chain_scan_ids(&chain, INT64_MAX, ids, &found, error);
    mpd_chain_destroy(&chain);
    if (status == MPD_BAD_INPUT && array->path != path)
        mpd_error_prefix(error, "%s, unpacked as ", path);
    *largest = found > *largest ? found : *largest;
    return status;
}

static mpd_status add_targets(const mpd_dataset_request *request, mpd_dataset *dataset, int32_t *largest,
                              mpd_error *error) {
    int64_t targets = 0;
    for (int i = 0; i < dataset->target_files.count; i++) {
        const char *path = dataset->target_files.items[i];
        mpd_array array;
        MPD_TRY(mpd_dataset_open_array(request, dataset, path, &array, NULL, error));
        const mpd_array shown = named(array, path);
        MPD_TRY(fit_targets(&shown, dataset->ids.origin, &dataset->shape, error));
        if (dataset->shape.target == MPD_TARGET_CLASS)
            MPD_TRY(check_classes(&array, path, &dataset->ids, largest, error));
        MPD_TRY(mpd_chain_add(&dataset->targets, &array, error));
        targets += array.shape.sizes[0];
        mpd_comm_keep_alive(request->comm);
    }
    if (targets != dataset->units)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "the inputs (%s) have %lld samples, but the targets (%s) have %lld",
                        dataset->files.items[0], (long long)dataset->units, dataset->target_files.items[0],
                        (long long)targets);
    return MPD_OK;
}

mpd_status mpd_dataset_open_targets(const mpd_dataset_request *request, mpd_dataset *dataset,
                                    mpd_error *error) {
    const bool train = request->split == MPD_SPLIT_TRAIN;
    if (dataset->target_files.count == 0)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s needs its targets: set data.%s_targets to an .npy or IDX file",
                        dataset->files.items[0], train ? "train" : "valid");
    dataset->read_labels = dataset->shape.target == MPD_TARGET_CLASS ? read_labels : NULL;
    const bool counts_classes =
        dataset->shape.target == MPD_TARGET_CLASS &&
        (dataset->shape.output_width == 0 || (train && request->history->may_replace_head));
    dataset->ids = (mpd_id_range){counts_classes ? MAX_CLASSES : dataset->shape.output_width, "class",
                                  dataset->shape.outputs_key};
    int32_t largest = 0;
    MPD_TRY(add_targets(request, dataset, &largest, error));
    if (counts_classes)
        dataset->ids.limit = dataset->shape.output_width = mpd_dataset_outputs(request, largest + 1);
    return MPD_OK;
}

mpd_status mpd_dataset_refuse_missing_values(mpd_chain *chain, int64_t most, mpd_comm *comm,
                                             mpd_error *error) {
    mpd_extreme_value found = {0};
    const int64_t end = mpd_min(chain->count, most);
    for (int64_t first = 0; first < end && isfinite(found.value); first += MPD_CHECKED_AT_START) {
        MPD_TRY(scan_for_extreme(chain, first, mpd_min(end, first + MPD_CHECKED_AT_START), &found, error));
        mpd_comm_keep_alive(comm);
    }
    if (isfinite(found.value))
        return MPD_OK;
    return MPD_FAIL(error, MPD_BAD_INPUT,
                    "%s has %s in sample %lld, column %lld; fill it in, or drop the sample", found.path,
                    isnan(found.value) ? "NaN" : "inf", (long long)found.row, (long long)found.column);
}

mpd_status mpd_dataset_finish_arrays(const mpd_dataset_request *request, mpd_dataset *dataset,
                                     mpd_error *error) {
    if (request->predicts)
        return MPD_OK;
    if (request->leaves_out && dataset->shape.target != MPD_TARGET_CLASS)
        MPD_TRY(
            mpd_dataset_refuse_missing_values(&dataset->targets, MPD_CHECKED_AT_START, request->comm, error));
    if (request->leaves_out)
        MPD_TRY(
            mpd_dataset_refuse_missing_values(&dataset->inputs, MPD_CHECKED_AT_START, request->comm, error));
    mpd_dataset_hash_chains_if_large(dataset);
    MPD_TRY(mpd_chain_hash(&dataset->inputs, &dataset->fingerprint, error));
    return mpd_chain_hash(&dataset->targets, &dataset->fingerprint, error);
}

mpd_status mpd_dataset_open_arrays(const mpd_dataset_request *request, mpd_dataset *dataset,
                                   mpd_error *error) {
    dataset->shape = *request->wanted;
    dataset->unit_noun = "row";
    dataset->read = read_sample;
    dataset->hash_sample = hash_sample;
    dataset->find_extreme = find_extreme;
    MPD_TRY(open_inputs(request, dataset, error));
    if (!request->predicts)
        MPD_TRY(mpd_dataset_open_targets(request, dataset, error));
    return mpd_dataset_finish_arrays(request, dataset, error);
}
