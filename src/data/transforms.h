/* What is done to a sample between its source and the batch. A transform sees the whole row, so that targets
 * can move with their inputs. Any thread may call these. */
#ifndef MPD_TRANSFORMS_H
#define MPD_TRANSFORMS_H

#include "src/data/sample.h"

typedef struct {
    int64_t crop;
    bool flip;
    uint64_t key;
} mpd_augmentation;

/* For a row that holds a sample of this size. `augmentation` is NULL outside training. */
void mpd_row_transform(const mpd_row *row, const mpd_data_shape *shape, mpd_sample_size size,
                       const mpd_augmentation *augmentation);

#endif
