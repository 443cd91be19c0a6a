/* Several records in one row of a batch, which do not see each other. Not collective.
 *
 *     tokens      a  b  c  d  e  .  .      two records, and filler
 *     positions   0  1  2  0  1  0  0
 *     visible     0  0  0  3  3  5  6      the first key
 *                 2  2  2  4  4  5  6      and the last, which a causal model lowers to the query's own
 */
#ifndef MPD_PACKING_H
#define MPD_PACKING_H

#include "kernels/backend.h"
#include "src/data/sample.h"

/* Adds the two fields to a spec whose first axis is that of the tokens. */
void mpd_packing_add_fields(mpd_batch_spec *spec);

/* Sets them to NULL, for a batch with a record a row. The kernels then take their paths without ranges. */
void mpd_packing_drop_fields(const mpd_batch_spec *spec, mpd_batch *batch);

/* Of a row that holds so many tokens, with its filler. It is never above `most`. */
int64_t mpd_packing_length(int64_t tokens, int64_t most, mpd_device_kind kind);

/* The part of a row from token `first` on, as a row of `length` tokens. */
mpd_row mpd_packing_part(const mpd_row *row, int64_t first, int64_t length);

/* Makes tokens [first, end) one record. */
void mpd_packing_mark(const mpd_row *row, int64_t first, int64_t end);

/* Turns the rest of the row into filler, which has no target and sees only itself. */
void mpd_packing_fill(const mpd_row *row, int64_t first);

/* Makes a record of each document among the first `length` tokens, and filler of the rest. A separator ends
 * its document, so the token after it is no target. */
void mpd_packing_separate(const mpd_row *row, int64_t length, int32_t separator);

#endif
