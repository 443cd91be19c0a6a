/* The part of data.train that is kept from training, to validate on. Nothing here is collective.
 *
 *     data.train   ......##.........##....##..........##...
 *
 * It is a list of stretches of units. A new run draws them from its seed. Its checkpoints then record them,
 * so that no later setting, and no later version of the drawing, can move one onto samples that were trained
 * on. */
#ifndef MPD_HOLD_OUT_H
#define MPD_HOLD_OUT_H

#include "src/data/sources/dataset.h"

typedef struct {
    int64_t first, units;
    uint64_t hash; /* of what it starts with, by which it is found again in changed data */
} mpd_stretch;

/* In order, and without overlap. Starts as {0}; its owner frees `items`, after a failure too. */
typedef struct {
    mpd_stretch *items;
    int64_t count, units;
    uint64_t start_hash; /* of what the whole data starts with */
} mpd_hold_out;

mpd_status mpd_hold_out_append(mpd_hold_out *hold_out, mpd_stretch stretch, mpd_error *error);

typedef struct {
    int64_t first, end; /* the range of the dataset that is to give */
    int64_t units;
    uint64_t key;
    bool at_end; /* as one stretch; otherwise each class, and each item of data.train, gives its share */
    bool empties_classes; /* otherwise each keeps a sample to train on */
} mpd_hold_out_wish;

/* Appends the stretches, which lie after those that are there. */
mpd_status mpd_hold_out_draw(mpd_dataset *dataset, mpd_hold_out_wish wish, mpd_hold_out *hold_out,
                             mpd_error *error);

/* Lowers it evenly to so many units, if it has more. */
void mpd_hold_out_thin(mpd_hold_out *hold_out, int64_t units);

/* ---- hold_out_saved.c ---- */

/* Sets its hashes. */
mpd_status mpd_hold_out_hash(mpd_dataset *dataset, mpd_hold_out *hold_out, mpd_error *error);

/* Its form for data of so many units, as docs/checkpoints.md describes it. NULL when
 * memory runs out. */
json_t *mpd_hold_out_to_json(const mpd_hold_out *hold_out, int64_t units);
mpd_status mpd_hold_out_from_json(const json_t *json, int64_t units, mpd_hold_out *hold_out,
                                  mpd_error *error);

/* Looks in changed data for the stretches that were held out of `saved_units`. Rows, records and images are
 * found wherever they lie, and tokens if they kept their distance from the start or from the end. If the data
 * only grew at one end, what was added gives its share. `found` stays empty if this is other data. */
mpd_status mpd_hold_out_carry_over(mpd_dataset *dataset, const mpd_hold_out *saved, int64_t saved_units,
                                   mpd_hold_out_wish wish, mpd_comm *comm, mpd_hold_out *found,
                                   mpd_error *error);

/* value * numerator / denominator, rounded down, where the product may pass 64 bits. */
static inline int64_t mpd_share_of(int64_t value, int64_t numerator, int64_t denominator) {
    __extension__ typedef __int128 wide;
    return (int64_t)((wide)value * numerator / denominator);
}

/* Cuts [0, total) into so many equal sections, and picks a number at random from one of them. Over all
 * sections that is a fair sample both of sorted data and of data with a period. */
static inline int64_t mpd_pick_in_section(uint64_t key, int64_t total, int64_t sections, int64_t section) {
    const int64_t begin = mpd_share_of(total, section, sections),
                  end = mpd_share_of(total, section + 1, sections);
    return begin + (int64_t)(mpd_random(key, (uint64_t)section) % (uint64_t)(end - begin));
}

#endif
