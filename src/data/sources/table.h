/* A table as a source: data.target names the column to predict, and the others are the inputs. A model that
 * was trained on one keeps its columns, classes and standardisation for good. Nothing here is collective. */
#ifndef MPD_TABLE_H
#define MPD_TABLE_H

#include "src/data/split.h"

/* By the settings, the model's history, or else the kind of the first file. */
bool mpd_dataset_is_table(const mpd_dataset_request *request, const mpd_dataset *dataset);

/* As the other mpd_dataset_open calls. For prediction it takes one file, whose rows are to be read in order.
 */
mpd_status mpd_dataset_open_table(const mpd_dataset_request *request, mpd_dataset *dataset, mpd_error *error);

/* Before any sample is read: takes a new table's means and deviations from the training samples alone. It
 * does nothing for other data. */
mpd_status mpd_table_fit(const mpd_samples *training, mpd_comm *comm, const mpd_notices *notices,
                         mpd_error *error);

/* Puts a line of `mpdist predict` in the table's own terms: its units, or the label for a class's number.
 * `state` is the model's, from mpd_data_state, or NULL. False when memory runs out. */
bool mpd_table_restate(const json_t *state, json_t *answer);

#endif
