/* One file's rows as the raw values of table_columns.h. Not collective. */
#ifndef MPD_TABLE_READER_H
#define MPD_TABLE_READER_H

#include "comm/comm.h"
#include "src/data/sources/table_columns.h"

/* Starts as {0}. Close it whether or not opening succeeds. */
typedef struct {
    const mpd_table *table;
    int64_t columns; /* that are read: the target is among them, or not */
    mpd_comm *comm;  /* only to keep it alive */
    mpd_rows rows;
    double *raw;
    bool *has_column;
    bool has_ended;
    struct {
        int64_t count;
        mpd_path first;
    } missing, far,
        unlabelled; /* cells of inputs: empty or not known, or far from the mean; rows with no target */
} mpd_table_reader;

mpd_status mpd_table_reader_open(const mpd_table *table, const char *path, bool takes_target, mpd_comm *comm,
                                 mpd_table_reader *reader, mpd_error *error);
void mpd_table_reader_close(mpd_table_reader *reader);

/* Fills `raw`, or sets `has_ended`. It passes over rows that lack the target, if that is taken. */
mpd_status mpd_table_reader_next(mpd_table_reader *reader, mpd_error *error);

/* Once it has ended: says what was missing. */
void mpd_table_reader_report(const mpd_table_reader *reader, const mpd_notices *notices);

#endif
