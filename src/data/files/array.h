/* Numbers that lie one after another in a file. */
#ifndef MPD_ARRAY_H
#define MPD_ARRAY_H

#include "src/base/shape.h"

#include <stdbool.h>

typedef struct {
    char kind; /* as in NumPy: 'u', 'i' or 'f' */
    int bytes;
    bool big_endian;
} mpd_element_type;

typedef struct {
    const char *path; /* borrowed */
    int64_t offset;   /* of the first element, in bytes */
    mpd_element_type type;
    mpd_shape shape;
} mpd_array;

/* Element `index` of `elements`, which need no alignment. The first takes no floats. */
int64_t mpd_element_integer(mpd_element_type type, const void *elements, int64_t index);
float mpd_element_float(mpd_element_type type, const void *elements, int64_t index);

/* A little-endian unsigned field of a header. */
static inline int64_t mpd_header_field(const unsigned char *field, int bytes) {
    return mpd_element_integer((mpd_element_type){.kind = 'u', .bytes = bytes}, field, 0);
}

#endif
