/* A command's result is one JSON object, from which its text is printed too. Not collective. */
#ifndef MPD_PRINT_H
#define MPD_PRINT_H

#include "src/base/wording.h"
#include "src/cli/cli.h"

/* If this rank speaks, prints the result through `as_text`, or without that as one line of JSON. For
 * `as_text` its strings are first escaped in place. A NULL result is memory having run out. */
mpd_status mpd_print_result(const mpd_invocation *call, json_t *result, void (*as_text)(json_t *),
                            mpd_error *error);

/* A line for each of {"kind": bytes}. */
void mpd_print_memory(json_t *kinds);

/* A field that is absent reads as 0, false or "none". */
long long mpd_result_count(const json_t *result, const char *field);
bool mpd_result_is(const json_t *result, const char *field);
const char *mpd_result_text(const json_t *result, const char *field);

mpd_phrase mpd_result_bytes(const json_t *result, const char *field);
mpd_phrase mpd_result_seconds(const json_t *result, const char *field);

#endif
