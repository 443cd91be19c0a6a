/* The values of Parquet and Arrow columns as JSON values. */
#ifndef MPD_CELLS_H
#define MPD_CELLS_H

#include "src/data/rows/window.h"

#include <jansson.h>

enum { MPD_MAX_FIELDS = 1 << 14, MPD_MAX_NESTING = 32, MPD_MAX_ROW_VALUES = 1 << 20 };

typedef struct {
    enum {
        MPD_CELL_UNSUPPORTED,
        MPD_CELL_BOOLEAN,
        MPD_CELL_SIGNED,
        MPD_CELL_UNSIGNED,
        MPD_CELL_FLOAT,
        MPD_CELL_TEXT,
        MPD_CELL_BYTES,
        MPD_CELL_DECIMAL,
        MPD_CELL_BIG_ENDIAN_DECIMAL,
        MPD_CELL_DATE,
        MPD_CELL_TIMESTAMP, /* of 8 bytes, or Impala's 12 */
    } kind;
    int64_t scale; /* a decimal's places, a date's units a day, or a timestamp's units a second */
} mpd_cell_type;

/* The row that is being put together. A few bytes of a file can stand for any number of values, so they are
 * counted against a limit. Starts as {file} for each row. */
typedef struct {
    mpd_binary_file *file;
    int64_t values, bytes;
} mpd_row_budget;

/* Makes the value that these bytes stand for. */
mpd_status mpd_cell_read(mpd_row_budget *row, mpd_cell_type type, const uint8_t *data, int64_t bytes,
                         json_t **value, mpd_error *error);

/* Moves a value into an array, or under `name` into an object. NULL counts as memory having run out. */
mpd_status mpd_cell_put(mpd_row_budget *row, json_t *parent, const char *name, json_t *value,
                        mpd_error *error);

/* Replaces an array of {key, value} objects by one object. */
mpd_status mpd_cell_make_map(json_t **value, mpd_error *error);

/* A copy of a field's name from the schema, which the caller frees. */
mpd_status mpd_cell_name(mpd_binary_file *file, const uint8_t *data, int64_t bytes, char **name,
                         mpd_error *error);

/* For a schema beyond MPD_MAX_FIELDS or MPD_MAX_NESTING. */
#define MPD_SCHEMA_TOO_LARGE(file, error)                                                                    \
    MPD_FAIL(error, MPD_BAD_INPUT, "%s is over the limit of %d fields, nested %d deep", (file)->path,        \
             MPD_MAX_FIELDS, MPD_MAX_NESTING)

#endif
