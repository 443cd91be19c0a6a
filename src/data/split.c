#include "src/data/split.h"

#include <stdlib.h>

/* Consecutive units, and the number of the first sample after them. */
struct mpd_sample_run {
    mpd_unit_range range;
    int64_t end;
};

static void add_run(mpd_samples *samples, mpd_split split, mpd_unit_range range) {
    const int64_t predicted = mpd_max(range.units - 1, 0), length = samples->dataset->shape.length;
    const int64_t windows = split == MPD_SPLIT_TRAIN ? predicted / length : mpd_ceil_div(predicted, length);
    samples->units += range.units;
    samples->available += samples->dataset->windows ? windows : range.units;
    samples->runs[samples->run_count++] = (struct mpd_sample_run){range, samples->available};
}

static void add_runs(mpd_samples *samples, mpd_split split, bool parts_items, mpd_unit_range range) {
    while (range.units > 0) {
        const int64_t units =
            parts_items
                ? mpd_min(mpd_dataset_item_end(samples->dataset, range.first) - range.first, range.units)
                : range.units;
        add_run(samples, split, (mpd_unit_range){range.first, units});
        range = (mpd_unit_range){range.first + units, range.units - units};
    }
}

mpd_status mpd_samples_make(mpd_dataset *dataset, const mpd_hold_out *stretches, mpd_split split,
                            bool parts_items, mpd_samples *samples, mpd_error *error) {
    parts_items &= dataset->windows;
    const int64_t most_runs = stretches->count + (parts_items ? dataset->files.count : 1);
    *samples = (mpd_samples){.dataset = dataset, .runs = calloc((size_t)most_runs, sizeof *samples->runs)};
    if (!samples->runs)
        return MPD_OUT_OF_MEMORY(error);
    int64_t end = 0;
    for (int64_t i = 0; i < stretches->count; i++) {
        const mpd_stretch held = stretches->items[i];
        add_runs(samples, split, parts_items,
                 split == MPD_SPLIT_TRAIN ? (mpd_unit_range){end, held.first - end}
                                          : (mpd_unit_range){held.first, held.units});
        end = held.first + held.units;
    }
    if (split == MPD_SPLIT_TRAIN)
        add_runs(samples, split, parts_items, (mpd_unit_range){end, dataset->units - end});
    samples->samples = samples->available;
    return MPD_OK;
}

void mpd_samples_destroy(mpd_samples *samples) {
    free(samples->runs);
    free(samples->order);
    *samples = (mpd_samples){0};
}

static int compare_numbers(const void *a, const void *b) {
    const int64_t *first = a, *second = b;
    return (*first > *second) - (*first < *second);
}

mpd_status mpd_samples_sort(mpd_samples *samples, mpd_error *error) {
    const int64_t count = samples->samples;
    if (!samples->dataset->file_of || samples->order || count == 0)
        return MPD_OK;
    int64_t *order = malloc((size_t)count * sizeof *order);
    if (!order)
        return MPD_OUT_OF_MEMORY(error);
    for (int64_t i = 0; i < count; i++)
        order[i] = mpd_dataset_file(samples->dataset, mpd_samples_locate(samples, i).first) * count + i;
    qsort(order, (size_t)count, sizeof *order, compare_numbers);
    for (int64_t i = 0; i < count; i++)
        order[i] %= count;
    samples->order = order;
    return MPD_OK;
}

mpd_unit_range mpd_samples_locate(const mpd_samples *samples, int64_t sample) {
    if (samples->order)
        sample = samples->order[sample];
    /* The key is not the seed's, so that runs with other seeds are compared on the same samples. */
    if (samples->samples < samples->available && !samples->takes_first)
        sample = mpd_pick_in_section(0, samples->available, samples->samples, sample);
    int64_t low = 0;
    for (int64_t high = samples->run_count - 1; low < high;) {
        const int64_t middle = (low + high) / 2;
        if (samples->runs[middle].end > sample)
            high = middle;
        else
            low = middle + 1;
    }
    const mpd_dataset *dataset = samples->dataset;
    const int64_t offset =
        (sample - (low ? samples->runs[low - 1].end : 0)) * (dataset->windows ? dataset->shape.length : 1);
    return (mpd_unit_range){samples->runs[low].range.first + offset, samples->runs[low].range.units - offset};
}
