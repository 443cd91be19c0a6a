/* Samples without targets, for a model to answer: image files and the rows of arrays and tables, in the order
 * given. Only one array is open at a time, so a file is read the same way whatever lies beside it. */
#ifndef MPD_INPUTS_H
#define MPD_INPUTS_H

#include "src/config/config.h"
#include "src/data/sample.h"

typedef struct mpd_inputs mpd_inputs;

/* Collective, and agreed. The files that files, folders and globs stand for, which every rank must see alike.
 * `takes_images` leaves out the other files of a folder or glob with images. The caller frees `files` with
 * mpd_files_free in any case. */
mpd_status mpd_inputs_find(const mpd_path_list *names, bool takes_images, mpd_comm *comm,
                           const mpd_notices *notices, mpd_path_list *files, mpd_error *error);

/* Collective, and agreed. Checks every file against the resolved `shape`. It borrows `files`, and the
 * model's `state`, as in mpd_data_history. Close it whether or not this succeeds. */
mpd_status mpd_inputs_open(const mpd_path_list *files, const mpd_data_shape *shape, const json_t *state,
                           mpd_comm *comm, const mpd_notices *notices, mpd_inputs **inputs, mpd_error *error);
void mpd_inputs_close(mpd_inputs *inputs); /* takes NULL */

int64_t mpd_inputs_count(const mpd_inputs *inputs);

/* The sample's file, and its row in that; -1 for an image file. */
const char *mpd_inputs_locate(const mpd_inputs *inputs, int64_t sample, int64_t *row);

/* Not collective. Fills a batch in host memory with the samples from its `first_sample` on, as validation
 * would. `spec` has no field of targets. */
mpd_status mpd_inputs_read(mpd_inputs *inputs, const mpd_batch_spec *spec, const mpd_batch *batch,
                           mpd_error *error);

#endif
