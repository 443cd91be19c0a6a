/* Deciding, from all of a table's rows, which columns hold numbers, which hold labels, and which neither. */
#ifndef MPD_TABLE_SURVEY_H
#define MPD_TABLE_SURVEY_H

#include "comm/comm.h"
#include "src/config/config.h"

typedef struct {
    const mpd_path_list *files;
    const char *target;
    const mpd_pattern_list *ignored;
    bool wants_classes; /* even if the target holds numbers */
    mpd_comm *comm;     /* only to keep it alive */
    const mpd_notices *notices;
} mpd_table_survey;

/* Not collective. Gives the JSON of table_columns.h, without means and deviations. The caller releases it in
 * any case. */
mpd_status mpd_table_survey_run(const mpd_table_survey *request, json_t **table, mpd_error *error);

/* Whether the pattern is the column's name, or matches it as in a shell. Letter case does not matter. */
bool mpd_table_column_matches(const char *pattern, const char *name);

#endif
