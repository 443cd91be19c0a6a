/* The items of data.train and data.valid: their samples, their weights and their names. */
#include "src/base/files.h"
#include "src/base/wording.h"
#include "src/data/data.h"
#include "src/data/internal.h"

mpd_status mpd_data_weigh(mpd_data *data, const mpd_data_config *settings, mpd_error *error) {
    const mpd_weight_list *weights = &settings->weights;
    if (weights->count == 0)
        return MPD_OK;
    if (data->has_train_dataset && weights->count != settings->train.count)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "data.weights has %s, but data.train has %s; give each item of its list a weight, "
                        "where a folder or a glob is one item",
                        mpd_phrase_of(weights->count, "number").text,
                        mpd_phrase_of(settings->train.count, "item").text);
    MPD_TRY(mpd_mixture_make(weights, &data->mixture, error));
    if (weights->count == 1)
        data->mixture.period = 0;
    return MPD_OK;
}

/* The first sample, from `low` on, of a later item. A window belongs to the item that it starts in. */
static int64_t end_of_item(const mpd_samples *samples, int item, int64_t low) {
    const mpd_dataset *dataset = samples->dataset;
    for (int64_t high = samples->samples; low < high;) {
        const int64_t middle = (low + high) / 2;
        if (dataset->file_items[mpd_dataset_file(dataset, mpd_samples_locate(samples, middle).first)] > item)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static mpd_status find(mpd_data *data, mpd_split split, const mpd_path_list *names, mpd_error *error) {
    if (names->count < 2 || names->count > MPD_MAX_ITEMS ||
        !mpd_dataset_knows_files(data->splits[split].dataset))
        return MPD_OK;
    MPD_TRY(mpd_samples_sort(&data->splits[split], error));
    const size_t folder = mpd_paths_common_folder(names->items, names->count);
    data->item_counts[split] = names->count;
    int64_t first = 0;
    for (int i = 0; i < names->count; i++) {
        mpd_item *item = &data->items[split][i];
        *item = (mpd_item){.first = first, .samples = end_of_item(&data->splits[split], i, first) - first};
        const char *name = names->items[i] + folder;
        name += mpd_max(0, (int64_t)strlen(name) + 1 - (int64_t)sizeof item->name); /* its end tells more */
        snprintf(item->name, sizeof item->name, "%s", name);
        first += item->samples;
    }
    return MPD_OK;
}

mpd_status mpd_data_find_items(mpd_data *data, const mpd_data_config *settings, mpd_error *error) {
    MPD_TRY(
        find(data, MPD_SPLIT_VALID, data->has_valid_dataset ? &settings->valid : &settings->train, error));
    if (data->mixture.period == 0)
        return MPD_OK;
    MPD_TRY(find(data, MPD_SPLIT_TRAIN, &settings->train, error));
    if (data->has_train_dataset && data->item_counts[MPD_SPLIT_TRAIN] == 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "data.weights does not apply to this kind of data; remove it");
    for (int i = 0; i < data->item_counts[MPD_SPLIT_TRAIN]; i++) {
        mpd_item *item = &data->items[MPD_SPLIT_TRAIN][i];
        item->share = (double)data->mixture.quotas[i] / (double)data->mixture.period;
        if (item->share > 0 && item->samples == 0)
            return MPD_FAIL(error, MPD_BAD_INPUT,
                            "data.weights gives %s a share, but it has no sample to train on; add data%s, or "
                            "make its weight 0",
                            settings->train.items[i],
                            data->datasets[MPD_SPLIT_TRAIN].windows ? ", lower model.context" : "");
    }
    return MPD_OK;
}

int mpd_data_items(const mpd_data *data, mpd_split split, const mpd_item **items) {
    *items = data->items[split];
    return data->item_counts[split];
}

double mpd_data_most_epochs(const mpd_data *data, int64_t positions) {
    double most = (double)positions / (double)data->splits[MPD_SPLIT_TRAIN].samples;
    for (int i = 0; i < data->item_counts[MPD_SPLIT_TRAIN]; i++) {
        const mpd_item *item = &data->items[MPD_SPLIT_TRAIN][i];
        most = fmax(most, (double)positions * item->share / (double)mpd_max(item->samples, 1));
    }
    return most;
}
