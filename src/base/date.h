/* Days, written as 2026-01-31. */
#ifndef MPD_DATE_H
#define MPD_DATE_H

#include <stdbool.h>
#include <time.h>

typedef struct {
    char text[16];
} mpd_date;

mpd_date mpd_date_of(time_t moment); /* in the local time zone */
bool mpd_date_parse(const char *text, struct tm *day);

#endif
