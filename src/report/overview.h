/* The table that compares runs: a row for each, with its results and the settings in which the runs differ.
 */
#ifndef MPD_OVERVIEW_H
#define MPD_OVERVIEW_H

#include "src/report/summary.h"

#include <stdio.h>

/* Writes it to the page as HTML, and to `table` as Markdown. */
void mpd_overview_write(FILE *out, const mpd_summary *runs, int count, const mpd_notices *table);

#endif
