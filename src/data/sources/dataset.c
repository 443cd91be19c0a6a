#include "src/data/sources/dataset.h"

#include "src/base/wording.h"
#include "src/data/files/file_find.h"

#include <stdlib.h>

enum { NOTICED_BYTES = 1 << 30 };

static mpd_status hash_chains(const mpd_dataset_request *request, mpd_dataset *dataset, uint64_t *hash,
                              mpd_error *error) {
    const int64_t bytes = mpd_chain_bytes(&dataset->inputs) + mpd_chain_bytes(&dataset->targets);
    if (bytes >= NOTICED_BYTES)
        mpd_notice(request->notices, "reading %s of data once, to know it by its content",
                   mpd_phrase_bytes(bytes).text);
    MPD_TRY(mpd_chain_hash_whole(&dataset->inputs, request->comm, hash, error));
    return mpd_chain_hash_whole(&dataset->targets, request->comm, hash, error);
}

/* A model that was trained here may meet some of its own classes again. Another's head means other classes.
 */
int64_t mpd_dataset_outputs(const mpd_dataset_request *request, int64_t classes) {
    const int64_t outputs = request->wanted->output_width;
    if (request->split == MPD_SPLIT_TRAIN && request->history->may_replace_head)
        return request->history->state ? mpd_max(classes, outputs) : classes;
    return outputs ? outputs : classes;
}

void mpd_dataset_hash_chains_if_large(mpd_dataset *dataset) {
    if (mpd_max(mpd_chain_bytes(&dataset->inputs), mpd_chain_bytes(&dataset->targets)) >
        MPD_WHOLLY_HASHED_BYTES)
        dataset->hash_whole = hash_chains;
}

mpd_status mpd_dataset_check_keys(const mpd_dataset_request *request, const mpd_dataset *dataset,
                                  mpd_error *error) {
    const mpd_data_config *settings = &request->config->data;
    const bool has_files = dataset->files.count > 0;
    const char *key = settings->too_long != MPD_TOO_LONG_CUT ? "data.too_long" : mpd_record_key_set(settings);
    if (key && !(has_files && request->wanted->input == MPD_INPUT_TOKENS))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s applies only to a language model's records; remove it",
                        key);
    if (settings->ignore.count > 0 && !settings->target)
        return MPD_FAIL(error, MPD_BAD_INPUT, "data.ignore applies only to a table, with data.target");
    if (settings->target && !(has_files && request->wanted->input == MPD_INPUT_VECTOR))
        return MPD_FAIL(
            error, MPD_BAD_INPUT, "data.target applies only to a table, for a model of vectors; remove it%s",
            request->wanted->input == MPD_INPUT_TOKENS ? ", and name the column to learn in data.response"
                                                       : "");
    return MPD_OK;
}

int mpd_dataset_file(const mpd_dataset *dataset, int64_t unit) {
    if (dataset->file_of)
        return dataset->file_of(dataset, unit);
    int low = 0;
    for (int high = dataset->files.count - 1; low < high;) {
        const int middle = (low + high) / 2;
        if (dataset->file_ends[middle] > unit)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

int64_t mpd_dataset_item_end(const mpd_dataset *dataset, int64_t unit) {
    int file = mpd_dataset_file(dataset, unit);
    while (file + 1 < dataset->files.count && dataset->file_items[file + 1] == dataset->file_items[file])
        file++;
    return file + 1 < dataset->files.count ? dataset->file_ends[file] : dataset->units;
}

void mpd_dataset_close(mpd_dataset *dataset) {
    if (dataset->state)
        dataset->destroy_state(dataset->state);
    mpd_chain_destroy(&dataset->inputs);
    mpd_chain_destroy(&dataset->targets);
    mpd_cache_close(dataset->cached);
    mpd_files_free(&dataset->files);
    mpd_files_free(&dataset->target_files);
    mpd_files_free(&dataset->class_names);
    free(dataset->file_items);
    free(dataset->file_ends);
    memset(dataset, 0, sizeof *dataset);
}
