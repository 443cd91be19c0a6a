/* JSON as other programs write it, and whole files of it. */
#ifndef MPD_JSON_FILE_H
#define MPD_JSON_FILE_H

#include "kernels/error.h"

#include <jansson.h>

/* jansson passes over some failed allocations: its parser drops a byte or aborts, json_dumps drops a key, and
 * json_pack an optional string. This call gives it an allocator that notices. That holds for the whole
 * process, so it is for a program's main, and not for a library. */
void mpd_json_watch_memory(void);

/* As json_loadb. While memory is watched, a lack of it gives NULL, with errno at ENOMEM. */
json_t *mpd_json_load(const char *text, size_t bytes, size_t flags, json_error_t *cause);

/* As json_dumps, but whole or NULL. */
char *mpd_json_dump(const json_t *json, size_t flags);

/* What an integer beyond 64 bits becomes: Python writes them, and jansson refuses them. */
typedef enum { MPD_LONG_AS_REAL, MPD_LONG_AS_TEXT } mpd_long_integers;

/* As mpd_json_load. Strings may hold zero bytes. */
json_t *mpd_json_parse(const char *text, size_t bytes, mpd_long_integers way, json_error_t *cause);

/* The object in a file, however an editor saved it. Long integers become reals. The caller releases it. */
mpd_status mpd_json_read_path(const char *path, json_t **json, mpd_error *error);

/* The same, but NULL, with MPD_OK, if there is no such file. */
mpd_status mpd_json_read(const char *folder, const char *name, json_t **json, mpd_error *error);

/* Writes and releases it. NULL counts as memory having run out, and so does any earlier allocation that
 * failed while memory was watched. */
mpd_status mpd_json_write(const char *folder, const char *name, json_t *json, mpd_error *error);

/* NULL if the key is absent or null. */
json_t *mpd_json_get(const json_t *object, const char *key);

/* A string, even for a path that is not UTF-8: its other bytes become question marks. */
json_t *mpd_json_text(const char *text);

#endif
