/* How a table's columns become a model's inputs and target. It is saved with the model, as
 *
 *     {"inputs": [{"name": "age", "mean": 41.5, "deviation": 12.1}, {"name": "town", "labels": ["Oslo"]}],
 *      "target": {"name": "kind", "labels": ["a", "b"]}}
 *
 * A row is first made raw, with one double for each column: its number, the index of its label, or NaN where
 * it is missing. Then numbers are standardised, and an input's labels become a one among zeros. */
#ifndef MPD_TABLE_COLUMNS_H
#define MPD_TABLE_COLUMNS_H

#include "src/data/rows/rows.h"

typedef struct {
    json_t *json; /* borrowed, as are the next two */
    const char *name;
    json_t *labels;  /* strings, or numbers; NULL in a column of quantities */
    json_t *indices; /* of the labels, by their text */
    double mean, deviation;
} mpd_table_column;

/* Starts as {0}. Destroy it whether or not making it succeeds. */
typedef struct {
    json_t *json;
    mpd_table_column *columns;  /* the inputs, and last the target */
    int64_t input_count, width; /* columns, and the values that they come to */
} mpd_table;

mpd_status mpd_table_from_json(const json_t *json, mpd_table *table, mpd_error *error); /* of a copy */
void mpd_table_destroy(mpd_table *table);

static inline const mpd_table_column *mpd_table_target(const mpd_table *table) {
    return &table->columns[table->input_count];
}

/* A missing number stands at the mean, and so does every number of a column that was constant. */
float mpd_table_standardise(const mpd_table_column *column, double raw);
void mpd_table_expand(const mpd_table *table, const double *raw, float *inputs);

/* As mpd_rows_next, but parsed and flat: lists and structs become columns such as "a[0]" and "b.c", and a
 * ClassLabel's numbers become its names. */
mpd_status mpd_table_next_row(mpd_rows *rows, mpd_file_row *row, mpd_error *error);

typedef struct {
    mpd_spelled spelled;
    double number;
    bool is_empty, is_flag; /* true or false, which are numbers too */
    char label[256];        /* its text, trimmed; cut short if it is longer */
} mpd_table_cell;

/* `value` may be NULL. */
void mpd_table_read_cell(const json_t *value, mpd_decimal_mark mark, mpd_table_cell *cell);

/* The member for this label, or for one that differs only in letter case. Single letters differ. */
json_t *mpd_table_find_label(const json_t *labels, const char *label);

/* Makes one cell raw. An input's label that is not known counts as missing. */
mpd_status mpd_table_make_raw(const mpd_table *table, int64_t column, const mpd_table_cell *cell, double *raw,
                              mpd_error *error);

#endif
