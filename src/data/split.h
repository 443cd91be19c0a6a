/* The samples of training or of validation, and where in their dataset each one lies. Not collective. */
#ifndef MPD_SPLIT_H
#define MPD_SPLIT_H

#include "src/data/hold_out.h"

typedef struct {
    int64_t first, units;
} mpd_unit_range;

/* Starts as {0}. Destroy it whether or not making it succeeds. */
typedef struct {
    mpd_dataset *dataset;
    int64_t units, samples;
    int64_t available; /* samples, before eval.samples limits them */
    bool takes_first;  /* of those; otherwise they are spread over all */
    struct mpd_sample_run *runs;
    int64_t run_count;
    int64_t *order; /* or NULL: the samples by file, where the dataset has them otherwise */
} mpd_samples;

/* For training, all but the stretches, in whole windows. For validation, the stretches, each with a short
 * last window so that no token is left out. With `parts_items`, no window reaches from one item of data.train
 * or data.valid into the next. */
mpd_status mpd_samples_make(mpd_dataset *dataset, const mpd_hold_out *stretches, mpd_split split,
                            bool parts_items, mpd_samples *samples, mpd_error *error);
void mpd_samples_destroy(mpd_samples *samples);

/* Numbers them in the order of their files, once their count is final. */
mpd_status mpd_samples_sort(mpd_samples *samples, mpd_error *error);

/* The sample's first unit, and how many are left in its run from there on. */
mpd_unit_range mpd_samples_locate(const mpd_samples *samples, int64_t sample);

#endif
