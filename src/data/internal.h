/* What the files behind data.h share. */
#ifndef MPD_DATA_INTERNAL_H
#define MPD_DATA_INTERNAL_H

#include "src/data/mixture.h"
#include "src/data/split.h"
#include "src/data/transforms.h"

typedef struct mpd_data mpd_data;

/* Of a dataset that is too large for its fingerprint to cover every byte; otherwise zeros. */
typedef struct {
    uint64_t stamp; /* of its files' sizes, times and inodes */
    uint64_t hash;  /* of all their content */
} mpd_whole_hash;

struct mpd_data {
    mpd_dataset datasets[2]; /* of data.train and data.valid */
    mpd_samples splits[2];
    mpd_whole_hash wholes[2];
    bool has_train_dataset, has_valid_dataset; /* without the first, datasets[0] has only its shape */
    bool leaves_out;                           /* as in mpd_dataset_request */
    mpd_hold_out hold_out;
    mpd_item items[2][MPD_MAX_ITEMS];
    int item_counts[2];
    mpd_mixture mixture; /* without data.weights, its period is 0 */
    bool separates;      /* the documents of a stream */
    bool shuffle;
    uint64_t order_key;
    int64_t origin;
    mpd_augmentation augmentation;
    int threads;
    char description[512];
};

/* ---- data_split.c ---- */

/* Once the datasets are open: holds a part out, and makes the samples of both splits. */
mpd_status mpd_data_split(mpd_data *data, const mpd_config *config, const mpd_data_history *history,
                          mpd_comm *comm, const mpd_notices *notices, mpd_error *error);

/* ---- data_items.c ---- */

/* Before the datasets are opened: takes data.weights. */
mpd_status mpd_data_weigh(mpd_data *data, const mpd_data_config *settings, mpd_error *error);

/* Once they are split: finds each item's samples. */
mpd_status mpd_data_find_items(mpd_data *data, const mpd_data_config *settings, mpd_error *error);

/* ---- data_state.c ---- */

/* Whether the split's own dataset has the fingerprint that a checkpoint's `state` gives, or both have none.
 */
bool mpd_data_has_fingerprint(const mpd_data *data, const json_t *state, mpd_split split);

#endif
