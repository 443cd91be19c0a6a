#include "src/data/sources/table_reader.h"

#include "src/base/signals.h"
#include "src/base/wording.h"

#include <stdlib.h>

enum { ROWS_BETWEEN_CHECKS = 4096, FAR_DEVIATIONS = 10 };

mpd_status mpd_table_reader_open(const mpd_table *table, const char *path, bool takes_target, mpd_comm *comm,
                                 mpd_table_reader *reader, mpd_error *error) {
    const size_t room = (size_t)table->input_count + 1;
    *reader =
        (mpd_table_reader){table, table->input_count + takes_target, comm,
                           .raw = calloc(room, sizeof(double)), .has_column = calloc(room, sizeof(bool))};
    if (!reader->raw || !reader->has_column)
        return MPD_OUT_OF_MEMORY(error);
    const mpd_table_column *some = takes_target ? mpd_table_target(table) : table->columns;
    return mpd_rows_open(path, some->name, &reader->rows, error);
}

void mpd_table_reader_close(mpd_table_reader *reader) {
    mpd_rows_close(&reader->rows);
    free(reader->raw);
    free(reader->has_column);
    reader->raw = NULL;
    reader->has_column = NULL;
}

static mpd_path name_cell(const mpd_table_column *column, const mpd_file_row *row) {
    mpd_path name;
    snprintf(name.text, sizeof name.text, "\"%.200s\" at %.3000s", column->name, mpd_row_place(row).text);
    return name;
}

static mpd_status read_row(mpd_table_reader *reader, const mpd_file_row *row, mpd_error *error) {
    const mpd_table *table = reader->table;
    for (int64_t i = 0; i < reader->columns; i++) {
        const json_t *value = mpd_row_get(row->columns, table->columns[i].name);
        mpd_table_cell cell;
        mpd_table_read_cell(value, reader->rows.header.mark, &cell);
        reader->has_column[i] |= value != NULL;
        if (mpd_table_make_raw(table, i, &cell, &reader->raw[i], error) != MPD_OK) {
            mpd_error_prefix(error, "%s: ", mpd_row_place(row).text);
            return MPD_BAD_INPUT;
        }
        const mpd_table_column *column = &table->columns[i];
        if (i < table->input_count && !column->labels && column->deviation > 0 &&
            fabs(reader->raw[i] - column->mean) > FAR_DEVIATIONS * column->deviation &&
            reader->far.count++ == 0)
            reader->far.first = name_cell(column, row);
        if (!isnan(reader->raw[i]))
            continue;
        if (i < table->input_count && reader->missing.count++ == 0)
            reader->missing.first = name_cell(column, row);
        if (i == table->input_count && reader->unlabelled.count++ == 0)
            reader->unlabelled.first = mpd_row_place(row);
    }
    return MPD_OK;
}

/* A JSON record may leave a field out, so a column is known to be absent only at the end. */
static mpd_status check_whole(const mpd_table_reader *reader, mpd_error *error) {
    const mpd_rows *rows = &reader->rows;
    if (rows->count == 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s has no rows", rows->path);
    for (int64_t i = 0; i < reader->columns; i++)
        if (!reader->has_column[i])
            return MPD_FAIL(error, MPD_BAD_INPUT, "%s has no column \"%s\", which is the model's %s",
                            rows->path, reader->table->columns[i].name,
                            i < reader->table->input_count ? "input" : "target");
    if (2 * reader->unlabelled.count > rows->count)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s of %s have no \"%s\" to learn, the first at %s",
                        mpd_phrase_count(reader->unlabelled.count).text,
                        mpd_phrase_of(rows->count, "row").text, mpd_table_target(reader->table)->name,
                        reader->unlabelled.first.text);
    return MPD_OK;
}

mpd_status mpd_table_reader_next(mpd_table_reader *reader, mpd_error *error) {
    do {
        mpd_file_row row;
        mpd_status status = mpd_table_next_row(&reader->rows, &row, error);
        reader->has_ended = row.number == 0;
        if (status == MPD_OK)
            status = reader->has_ended ? check_whole(reader, error) : read_row(reader, &row, error);
        mpd_row_free(&row);
        MPD_TRY(status);
        if (reader->rows.count % ROWS_BETWEEN_CHECKS == 0) {
            mpd_comm_keep_alive(reader->comm);
            MPD_TRY(mpd_stop_check(error));
        }
    } while (!reader->has_ended && isnan(reader->raw[reader->table->input_count]));
    return MPD_OK;
}

void mpd_table_reader_report(const mpd_table_reader *reader, const mpd_notices *notices) {
    if (reader->missing.count > 0)
        mpd_notice(notices,
                   "warning: %s without a value or a known label, first %s; a number is taken to be its "
                   "column's mean",
                   mpd_phrase_of(reader->missing.count, "cell").text, reader->missing.first.text);
    if (reader->far.count > 0)
        mpd_notice(notices, "warning: %s over %d deviations from the mean of the training rows, first %s",
                   mpd_phrase_of(reader->far.count, "cell").text, FAR_DEVIATIONS, reader->far.first.text);
    if (reader->unlabelled.count > 0)
        mpd_notice(notices, "warning: left out %s without a target, first %s",
                   mpd_phrase_of(reader->unlabelled.count, "row").text, reader->unlabelled.first.text);
}
