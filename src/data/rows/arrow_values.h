/* The values in the buffers of an Arrow batch. */
#ifndef MPD_ARROW_VALUES_H
#define MPD_ARROW_VALUES_H

#include "src/data/rows/arrow_schema.h"

/* Moves the field's value at `index` into an array, or under `name` into an object. */
mpd_status mpd_arrow_put_value(mpd_row_budget *row, mpd_arrow_field *field, int64_t index, json_t *parent,
                               const char *name, mpd_error *error);

#endif
