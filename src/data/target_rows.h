/* A micro-batch's list of the rows that have a target, as graph.h describes it. Prompts and padding have
 * none, and the output projection is a large share of a small model's work. Not collective. */
#ifndef MPD_TARGET_ROWS_H
#define MPD_TARGET_ROWS_H

#include "kernels/backend.h"
#include "src/data/sample.h"

/* Adds the field to a spec whose first axis is that of the tokens. */
void mpd_target_rows_add_field(mpd_batch_spec *spec);

/* These two take a micro-batch in host memory whose targets have been read. The first gives its
 * `listed_rows`, which is 0 if the spec lacks the field or a list would save nothing. The second writes the
 * field. */
int64_t mpd_target_rows_count(const mpd_batch_spec *spec, const mpd_batch *batch, mpd_device_kind kind);
void mpd_target_rows_write(const mpd_batch_spec *spec, const mpd_batch *batch, mpd_device_kind kind);

#endif
