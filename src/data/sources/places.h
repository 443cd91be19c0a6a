/* Places in a record, as in "{question} {translation.en} {answers[0]}". */
#ifndef MPD_PLACES_H
#define MPD_PLACES_H

#include "kernels/error.h"

#include <jansson.h>
#include <stdbool.h>

/* The value at a place, which is given without its braces; NULL if the record has no such column. A column
 * whose own name has dots or brackets comes first. What lies below a null, or beyond a list's end, is null.
 */
json_t *mpd_place_find(const json_t *record, const char *place);

/* Makes a string of the pattern, with each place filled. A doubled brace stands for itself. A null counts as
 * empty, but if every place holds one, the result is JSON's null. */
mpd_status mpd_places_fill(const char *pattern, const json_t *record, json_t **text, mpd_error *error);

/* The value at the place that is the whole of the pattern; or NULL. */
json_t *mpd_places_find_only(const char *pattern, const json_t *record);

/* Whether a column that the place, or each place of the pattern, could lie in is among the keys of `names`.
 * A pattern may be NULL, here and below. */
bool mpd_place_has_column(const json_t *names, const char *place);
bool mpd_places_have_columns(const char *pattern, const json_t *names);

/* Adds every column that the pattern may draw on to the keys of `columns`. False when memory runs out. */
bool mpd_places_list(const char *pattern, json_t *columns);

/* For a record without that column. Always MPD_BAD_INPUT. */
mpd_status mpd_place_refuse(const json_t *record, const char *place, mpd_error *error);

#endif
