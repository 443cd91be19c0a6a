/* What the targets for Parquet, Arrow and CSV share. */
#ifndef MPD_TEST_FUZZ_ROWS_H
#define MPD_TEST_FUZZ_ROWS_H

#include "src/data/sources/table_columns.h"
#include "tests/fuzz/fuzz.h"

#include <math.h>

/* A few bytes can stand for any number of rows, and each for a million values. */
enum { FUZZ_MOST_ROWS = 300, FUZZ_MOST_ROW_BYTES = 1 << 18 };

/* Reads the rows, of every column or of the last alone, and each of their cells as a table would. */
static inline void fuzz_read_rows(const char *path, bool takes_all) {
    mpd_rows rows;
    mpd_file_row row = {0};
    bool goes_on = FUZZ_ACCEPTS(mpd_rows_open(path, NULL, &rows, &fuzz_error));
    json_t *names = rows.header.names, *last = json_object();
    for (void *at = json_object_iter(names); goes_on && at; at = json_object_iter_next(names, at)) {
        json_object_clear(last);
        json_object_set(last, json_object_iter_key(at), json_true());
    }
    if (goes_on && !takes_all)
        mpd_rows_select(&rows, last);
    for (int64_t bytes = 0; goes_on && rows.count < FUZZ_MOST_ROWS && bytes < FUZZ_MOST_ROW_BYTES;) {
        goes_on = FUZZ_ACCEPTS(mpd_table_next_row(&rows, &row, &fuzz_error)) && row.number > 0;
        bytes += row.bytes;
        for (void *at = json_object_iter(row.columns); goes_on && at;
             at = json_object_iter_next(row.columns, at)) {
            mpd_table_cell cell;
            mpd_table_read_cell(json_object_iter_value(at), rows.header.mark, &cell);
            FUZZ_CHECK(cell.spelled != MPD_SPELLS_NUMBER || !isnan(cell.number));
        }
        FUZZ_CHECK(!goes_on || mpd_rows_progress(&rows) >= 0);
        mpd_row_free(&row);
    }
    json_decref(last);
    mpd_rows_close(&rows);
}

static inline void fuzz_rows(const char *name, fuzz_bytes content) {
    const mpd_path path = fuzz_file(name, content);
    fuzz_read_rows(path.text, true);
    fuzz_read_rows(path.text, false);
}

#endif
