/* A compressed IDX file cannot be read at random, so it is unpacked into the cache, once. */
#ifndef MPD_UNPACK_H
#define MPD_UNPACK_H

#include "src/data/files/cache.h"
#include "src/data/files/formats.h"

/* Unpacks no more than the header promises. The copy joins `cached`, and the array borrows its path. `comm`
 * is only kept alive. */
mpd_status mpd_idx_unpack(const mpd_file_info *file, mpd_comm *comm, const mpd_notices *notices,
                          mpd_cache_file **cached, mpd_array *array, mpd_error *error);

#endif
