/* What the text in a table's cell stands for, as spreadsheets of any country write it. */
#ifndef MPD_SPELLING_H
#define MPD_SPELLING_H

#include <stdbool.h>
#include <stddef.h>

/* A file's decimal mark. It matters only for numbers such as 1,234 and 1.234, which can be read both ways. */
typedef enum {
    MPD_MARK_UNSTATED, /* 1.234 is a fraction, and 1,234 is ambiguous */
    MPD_MARK_POINT,
    MPD_MARK_COMMA,
    MPD_MARK_UNCLEAR, /* both are ambiguous */
} mpd_decimal_mark;

typedef enum { MPD_SPELLS_NOTHING, MPD_SPELLS_NUMBER, MPD_SPELLS_TEXT, MPD_SPELLS_EITHER_NUMBER } mpd_spelled;

/* Nothing is an empty cell, or a word for a missing value such as NA. A number may have thousands separators,
 * an exponent, a percent sign or a currency sign, or be infinite. True and false are 1 and 0. */
mpd_spelled mpd_spelling_read(const char *text, mpd_decimal_mark mark, double *number);

/* The mark that this text shows, if it is a number under one of them only; otherwise UNSTATED. */
mpd_decimal_mark mpd_spelling_mark(const char *text);

/* Passes over spaces at its start, and returns its length without those at its end. */
size_t mpd_spelling_trim(const char **text);

/* Whether they differ at most in letter case, in Unicode's normal forms, and in spaces at their ends. */
bool mpd_spelling_matches(const char *one, const char *other);

#endif
