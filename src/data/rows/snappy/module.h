/* Snappy is a module, loaded for the first page that needs it, because it brings the C++ library, whose
 * 1.5 MB every rank would otherwise carry. */
#ifndef MPD_SNAPPY_MODULE_H
#define MPD_SNAPPY_MODULE_H

#include <snappy-c.h>

typedef struct mpd_snappy_module {
    snappy_status (*uncompress)(const char *from, size_t from_bytes, char *to, size_t *bytes);
} mpd_snappy_module;

#endif
