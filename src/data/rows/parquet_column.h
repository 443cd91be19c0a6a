/* One leaf column of a Parquet file, read a page at a time.
 *
 * A column is a sequence of entries. An entry's definition level is the number of optional or repeated fields
 * on the path to the leaf that are present, and only an entry at the highest level has a value. Its
 * repetition level says which list on that path it continues, and is 0 at the start of a row. */
#ifndef MPD_PARQUET_COLUMN_H
#define MPD_PARQUET_COLUMN_H

#include "src/data/rows/cells.h"
#include "src/data/rows/codecs.h"
#include "src/data/rows/parquet_encodings.h"

enum { MPD_COLUMN_ENDED = -1 };

/* Starts with its first group of members set, and the others zero. */
typedef struct {
    mpd_binary_file *file;
    mpd_file_window *window; /* on the whole file; the columns share it */
    const char *name;
    mpd_cell_type type;
    int64_t value_bytes; /* 0 if they vary */
    int max_definition, max_repetition;

    int definition, repetition; /* of the next entry; MPD_COLUMN_ENDED and 0 after the row group's last */

    mpd_codec codec;
    int64_t next_page, left_in_group, left_in_page;
    mpd_buffer page, dictionary, offsets, value;
    int64_t dictionary_count, dictionary_bytes;
    int64_t encoding, index; /* of the page's values, and of the next one */
    int64_t previous_bytes;
    mpd_span values;
    mpd_runs definitions, repetitions, runs;
    mpd_deltas deltas, prefixes;
} mpd_parquet_column;

/* Goes to the first of a row group's entries. `codec` is Parquet's number for it. */
mpd_status mpd_parquet_column_start(mpd_parquet_column *column, int64_t codec, int64_t offset,
                                    int64_t entries, mpd_error *error);

/* Passes one entry, which must have a value if `value` is given, and must have none if that is NULL. */
mpd_status mpd_parquet_column_take(mpd_parquet_column *column, mpd_row_budget *row, json_t **value,
                                   mpd_error *error);

void mpd_parquet_column_close(mpd_parquet_column *column);

#endif
