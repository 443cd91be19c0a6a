/* The rows of a CSV file as lists of cells, given its syntax. The cells are those of Python's csv. */
#ifndef MPD_CSV_LINES_H
#define MPD_CSV_LINES_H

#include "src/data/files/stream.h"

#include <csv.h>
#include <jansson.h>

typedef struct {
    char delimiter;
    bool has_quoting;
    bool is_padded; /* as "a, b": spaces around a cell are not a part of it */
} mpd_csv_syntax;

/* Starts as {0}. Close it whether or not opening succeeds. */
typedef struct {
    mpd_text_stream stream;
    struct csv_parser parser;
    int64_t at, line_ends;
    char previous;
    json_t *cells; /* of the row that was read last: strings that need not be UTF-8, or null where empty */
    int64_t line, extent, bytes; /* where it starts; its cells up to the last that is not blank; their size */
    bool is_whole, ran_out;
    bool has_bad_quote;  /* which was the cause of the failure */
    bool has_bare_quote; /* so far, within a cell that is not quoted */
} mpd_csv_lines;

mpd_status mpd_csv_lines_open(const mpd_file_info *file, mpd_csv_syntax syntax, mpd_csv_lines *lines,
                              mpd_error *error);
void mpd_csv_lines_close(mpd_csv_lines *lines);

/* Passes over empty rows. `extent` is 0 after the last. */
mpd_status mpd_csv_lines_next(mpd_csv_lines *lines, mpd_error *error);

#endif
