/* Deciding what is validated on. A model is never validated on what it was trained on, so its own hold-out
 * comes before the settings. */
#include "src/base/wording.h"
#include "src/data/files/overlap.h"
#include "src/data/internal.h"

#include <stdlib.h>

static int64_t units_to_hold_out(const mpd_dataset *dataset, int64_t units, double fraction,
                                 int64_t eval_samples) {
    /* The slack keeps 0.07 of 100 from rounding up to 8. */
    if (fraction >= 0)
        return (int64_t)ceil((double)units * fraction * (1 - 1e-15));
    if (dataset->synthetic)
        return 0;
    if (!dataset->windows)
        return units < 10 ? 0 : mpd_min(mpd_max(units / 10, dataset->least_held_out), eval_samples);
    const int64_t tenth = mpd_ceil_div(units, 10), length = dataset->shape.length;
    const int64_t held_out = eval_samples < mpd_ceil_div(tenth, length) ? eval_samples * length + 1 : tenth;
    return held_out > 1 && units - held_out > length ? held_out : 0;
}

/* A small item may have a large weight, so each gives its own, within its part of eval.samples. */
static mpd_status draw_by_item(mpd_data *data, const mpd_config *config, mpd_hold_out_wish wish,
                               mpd_error *error) {
    mpd_dataset *train = &data->datasets[MPD_SPLIT_TRAIN];
    const int64_t samples = mpd_max(1, config->eval.samples / config->data.train.count);
    for (wish.first = 0; wish.first < train->units; wish.first = wish.end) {
        wish.end = mpd_dataset_item_end(train, wish.first);
        wish.units = units_to_hold_out(train, wish.end - wish.first, config->data.valid_fraction, samples);
        MPD_TRY(mpd_hold_out_draw(train, wish, &data->hold_out, error));
    }
    return MPD_OK;
}

static mpd_status draw(mpd_data *data, const mpd_config *config, mpd_hold_out_wish wish, mpd_error *error) {
    mpd_dataset *train = &data->datasets[MPD_SPLIT_TRAIN];
    const char *repeated = NULL;
    if (wish.units > 0 && config->data.hold_out != MPD_HOLD_OUT_END)
        MPD_TRY(mpd_files_find_repeat(&(mpd_found_files){train->files, train->file_items}, &repeated, error));
    if (repeated)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "data.train names %s twice, so what is held out of it would be trained on; name it "
                        "once, or set data.valid",
                        repeated);
    return data->mixture.period > 0 && train->file_ends
               ? draw_by_item(data, config, wish, error)
               : mpd_hold_out_draw(train, wish, &data->hold_out, error);
}

/* For the very data that the model was trained on. */
static mpd_status restore(mpd_data *data, const mpd_config *config, const mpd_data_history *history,
                          mpd_hold_out_wish wish, const mpd_notices *notices, mpd_error *error) {
    mpd_hold_out *own = &data->hold_out;
    const double fraction = config->data.valid_fraction;
    MPD_TRY(mpd_hold_out_from_json(json_object_get(history->state, "held_out"),
                                   data->datasets[MPD_SPLIT_TRAIN].units, own, error));
    if (fraction < 0 || fraction == history->valid_fraction) {
        if (own->units == 0 && wish.units > 0)
            mpd_notice(notices,
                       "note: the model was trained on all of data.train, so none of it is held out");
        return MPD_OK;
    }
    if (own->units == 0 && wish.units > 0) {
        mpd_notice(notices,
                   "warning: the model was trained on all of data.train, so data.valid_fraction validates "
                   "on samples that it has seen");
        return draw(data, config, wish, error);
    }
    if (wish.units > own->units + 1) /* auto rounds down, and a fraction up */
        mpd_notice(notices,
                   "note: data.valid_fraction asks for more than was kept from the model's training, so "
                   "validation keeps to that");
    mpd_hold_out_thin(own, wish.units);
    return MPD_OK;
}

/* For other data, or the same after a change. */
static mpd_status carry_over(mpd_data *data, const mpd_data_history *history, int64_t saved_units,
                             mpd_hold_out_wish wish, mpd_comm *comm, mpd_error *error) {
    mpd_dataset *train = &data->datasets[MPD_SPLIT_TRAIN];
    mpd_hold_out saved = {0};
    mpd_status status =
        mpd_hold_out_from_json(json_object_get(history->state, "held_out"), saved_units, &saved, error);
    /* Without hashes to tell, files of the same names are taken to have been added to. */
    if (status == MPD_OK && !saved.start_hash && history->has_same_names && saved_units <= train->units)
        status = mpd_hold_out_hash(train, &saved, error);
    if (status == MPD_OK)
        status = mpd_hold_out_carry_over(train, &saved, saved_units, wish, comm, &data->hold_out, error);
    free(saved.items);
    return status;
}

static mpd_status hold_out(mpd_data *data, const mpd_config *config, const mpd_data_history *history,
                           mpd_comm *comm, const mpd_notices *notices, mpd_error *error) {
    mpd_dataset *train = &data->datasets[MPD_SPLIT_TRAIN];
    const mpd_hold_out_wish wish = {
        .end = train->units,
        .units = units_to_hold_out(train, train->units, config->data.valid_fraction, config->eval.samples),
        .key = mpd_random_key((uint64_t)config->run.seed, MPD_RANDOM_HOLD_OUT),
        .at_end = config->data.hold_out == MPD_HOLD_OUT_END || train->synthetic || train->is_one_document,
    };
    const json_t *units = json_object_get(history->state, "units");
    const int64_t saved_units = json_is_integer(units) ? mpd_max(json_integer_value(units), 0) : -1;
    if (mpd_data_has_fingerprint(data, history->state, MPD_SPLIT_TRAIN) && !train->synthetic &&
        (saved_units < 0 || saved_units == train->units))
        return restore(data, config, history, wish, notices, error);
    if (saved_units < 0 || wish.units == 0)
        return draw(data, config, wish, error);
    MPD_TRY(carry_over(data, history, saved_units, wish, comm, error));
    /* A model's added tokens alone change the fingerprint, and then there is nothing to tell. */
    if (data->hold_out.count > 0 && history->use == MPD_MODEL_EVALUATES && saved_units == train->units)
        return MPD_OK;
    if (data->hold_out.count > 0) {
        mpd_notice(notices,
                   "the data has changed, so validation keeps to %s that the model was not trained on",
                   mpd_phrase_of(data->hold_out.units, train->unit_noun).text);
        return MPD_OK;
    }
    if (history->has_same_names && !train->synthetic)
        mpd_notice(
            notices,
            "note: the model's hold-out is not in the changed data, so a new one is drawn from all of it");
    return draw(data, config, wish, error);
}

static mpd_status refuse_too_little(const mpd_samples *few, const char *key, int64_t needed,
                                    mpd_error *error) {
    const mpd_dataset *dataset = few->dataset;
    return MPD_FAIL(error, MPD_BAD_INPUT, "%s (%s) has %s%s, but one sample takes %lld%s", key,
                    dataset->synthetic ? "synthetic" : dataset->files.items[0],
                    mpd_phrase_of(few->units, dataset->synthetic ? "sample" : dataset->unit_noun).text,
                    few->units < dataset->units ? " once data.valid_fraction is held out" : "",
                    (long long)(dataset->windows ? needed : 1),
                    dataset->windows && needed > 2 ? "; add data or lower model.context" : "");
}

/* A run keeps its way of picking for as long as it validates on the same data, so its losses compare. */
static bool takes_first(const mpd_data *data, const mpd_config *config, const mpd_data_history *history) {
    if (config->eval.pick != MPD_PICK_AUTO)
        return config->eval.pick == MPD_PICK_FIRST;
    const bool is_same =
        mpd_data_has_fingerprint(data, history->state, MPD_SPLIT_VALID) &&
        (data->has_valid_dataset || mpd_data_has_fingerprint(data, history->state, MPD_SPLIT_TRAIN));
    return data->datasets[data->has_valid_dataset].synthetic ||
           (is_same && history->use != MPD_MODEL_FINE_TUNES &&
            json_is_true(json_object_get(history->state, "picks_first")));
}

/* Where eval.samples takes only a part of data.valid, each of its classes gives its share of that. */
static mpd_status sample_valid_dataset(mpd_data *data, int64_t most, bool spreads, mpd_error *error) {
    mpd_dataset *valid = &data->datasets[MPD_SPLIT_VALID];
    const bool stratifies = spreads && valid->read_labels && most < valid->units;
    const mpd_hold_out_wish wish = {0, valid->units, stratifies ? most : valid->units, 0, !stratifies, true};
    mpd_hold_out chosen = {0};
    mpd_status status = mpd_hold_out_draw(valid, wish, &chosen, error);
    if (status == MPD_OK)
        status = mpd_samples_make(valid, &chosen, MPD_SPLIT_VALID, data->mixture.period > 0,
                                  &data->splits[MPD_SPLIT_VALID], error);
    free(chosen.items);
    return status;
}

mpd_status mpd_data_split(mpd_data *data, const mpd_config *config, const mpd_data_history *history,
                          mpd_comm *comm, const mpd_notices *notices, mpd_error *error) {
    mpd_dataset *train = &data->datasets[MPD_SPLIT_TRAIN];
    mpd_samples *training = &data->splits[MPD_SPLIT_TRAIN], *validation = &data->splits[MPD_SPLIT_VALID];
    if (!data->has_valid_dataset)
        MPD_TRY(hold_out(data, config, history, comm, notices, error));
    if (data->has_train_dataset)
        MPD_TRY(mpd_hold_out_hash(train, &data->hold_out, error));
    const bool first = takes_first(data, config, history), mixes = data->mixture.period > 0;
    MPD_TRY(mpd_samples_make(train, &data->hold_out, MPD_SPLIT_TRAIN, mixes, training, error));
    MPD_TRY(data->has_valid_dataset
                ? sample_valid_dataset(data, config->eval.samples, !first, error)
                : mpd_samples_make(train, &data->hold_out, MPD_SPLIT_VALID, mixes, validation, error));
    if (training->samples == 0 && data->has_train_dataset)
        return refuse_too_little(training, "data.train", train->shape.length + 1, error);
    if (validation->samples == 0 && data->has_valid_dataset)
        return refuse_too_little(validation, "data.valid", 2, error);
    validation->samples = mpd_min(validation->available, config->eval.samples);
    validation->takes_first = first;
    return mpd_data_find_items(data, &config->data, error);
}
