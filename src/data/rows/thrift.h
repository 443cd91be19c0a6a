/* Thrift's compact encoding, read straight from a file.
 *
 *     for (mpd_thrift_field field = {0}; mpd_thrift_next(in, &field);)
 *         if (field.id == 1)
 *             rows = mpd_thrift_integer(in, field.type);
 *         else
 *             mpd_thrift_skip(in, field.type);
 *
 * The first failure stays in `status`. From then on every value is zero and every struct is at its end, so
 * a caller checks once. A value of another type than the one asked for is a failure. */
#ifndef MPD_THRIFT_H
#define MPD_THRIFT_H

#include "src/data/rows/window.h"

typedef struct {
    mpd_binary_file *file;
    mpd_file_window *window;
    int64_t at; /* in the window */
    mpd_error *error;
    mpd_status status;
} mpd_thrift;

typedef struct {
    int id, type;
} mpd_thrift_field;

bool mpd_thrift_next(mpd_thrift *in, mpd_thrift_field *field);

int64_t mpd_thrift_integer(mpd_thrift *in, int type); /* of any width, or a boolean field */

/* Returns its length. The bytes last until the next call. */
int64_t mpd_thrift_binary(mpd_thrift *in, int type, const uint8_t **data);

/* Returns the length of a list of structs, which follow. */
int64_t mpd_thrift_structs(mpd_thrift *in, int type);

/* Reads a struct, and keeps those of its fields that are integers and have an id below `count`, by id. */
void mpd_thrift_integers(mpd_thrift *in, int64_t *values, int count);

void mpd_thrift_skip(mpd_thrift *in, int type);

#endif
