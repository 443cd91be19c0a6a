#include "src/base/date.h"

#include <string.h>

mpd_date mpd_date_of(time_t moment) {
    struct tm day;
    mpd_date date = {"1970-01-01"};
    if (localtime_r(&moment, &day))
        strftime(date.text, sizeof date.text, "%F", &day);
    return date;
}

bool mpd_date_parse(const char *text, struct tm *day) {
    const char *end = strptime(text, "%Y-%m-%d", day);
    return end && *end == '\0' && end - text == (int)strlen("2026-01-31");
}
