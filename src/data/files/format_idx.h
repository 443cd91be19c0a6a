/* IDX, the format of MNIST: two zero bytes, a type, a rank, 32-bit sizes and the elements, all big-endian. */
#ifndef MPD_FORMAT_IDX_H
#define MPD_FORMAT_IDX_H

#include "src/data/files/formats.h"

bool mpd_idx_has_magic(const unsigned char *head, int64_t head_bytes);

/* From a head that has the magic. Refuses a shape whose bytes cannot be counted; the file's length is left to
 * mpd_array_check_length. The array borrows the path. */
mpd_status mpd_idx_parse(const char *path, const unsigned char *head, int64_t head_bytes, mpd_array *array,
                         mpd_error *error);

#endif
