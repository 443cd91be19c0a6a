/* A conversation in the form that chat templates take, from the forms that data sets hold it in. */
#ifndef MPD_CONVERSATION_H
#define MPD_CONVERSATION_H

#include "kernels/error.h"

#include <jansson.h>
#include <stdbool.h>

/* A new array from a column that holds one, or JSON text of one, as a CSV file must. `drops_nulls` removes
 * the null members that Parquet and Arrow give an object for every field that only other objects have.
 * `list` stays NULL if the column is null or empty. */
mpd_status mpd_conversation_read_list(const json_t *value, const char *column, bool drops_nulls,
                                      json_t **list, mpd_error *error);

/* Appends the turns of such a list, which it may change. Those of ShareGPT, with "from" and "value", get a
 * "role" and a "content". Every other field is passed on. */
mpd_status mpd_conversation_add_turns(json_t *messages, json_t *turns, mpd_error *error);

/* Adds the members of a column's object, or JSON text of one, as variables for the template. It may be NULL.
 */
mpd_status mpd_conversation_add_variables(json_t *conversation, const json_t *value, bool drops_nulls,
                                          mpd_error *error);

#endif
