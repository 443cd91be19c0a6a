/* An Arrow file's schema: a tree of fields, each with the buffers that hold its values in one batch. */
#ifndef MPD_ARROW_SCHEMA_H
#define MPD_ARROW_SCHEMA_H

#include "src/data/rows/cells.h"
#include "src/data/rows/flatbuffer.h"

/* All but the first two have a bitmap of the values that are not null, and then what is said here. */
typedef enum {
    MPD_ARROW_UNSUPPORTED,
    MPD_ARROW_NULL,
    MPD_ARROW_BITS,
    MPD_ARROW_FIXED,      /* values of `width` bytes */
    MPD_ARROW_VARYING,    /* offsets of `width` bytes, and the bytes that they point into */
    MPD_ARROW_VIEW,       /* 16 bytes a value, and any number of buffers for values that do not fit there */
    MPD_ARROW_LIST,       /* offsets of `width` bytes into the child */
    MPD_ARROW_MAP,        /* as a list */
    MPD_ARROW_FIXED_LIST, /* nothing: each has `width` of the child's values */
    MPD_ARROW_STRUCT,     /* nothing */
    MPD_ARROW_DICTIONARY, /* indices of `width` bytes into the child, which comes in batches of its own */
} mpd_arrow_layout;

typedef struct mpd_arrow_field {
    char *name;
    mpd_arrow_layout layout;
    mpd_cell_type type;
    int64_t width, dictionary;
    int buffer_count; /* those of a view aside */
    struct mpd_arrow_field *children;
    int64_t child_count;

    int64_t length; /* the rest is of the batch that is being read */
    bool has_nulls;
    mpd_file_window *buffers;
    int64_t buffers_held;
} mpd_arrow_field;

/* Makes a zeroed `root` a struct of the columns. Destroy it whether or not that succeeds. */
mpd_status mpd_arrow_schema_read(mpd_binary_file *file, mpd_flatbuffer *from, int64_t schema,
                                 mpd_arrow_field *root, mpd_error *error);
void mpd_arrow_field_destroy(mpd_binary_file *file, mpd_arrow_field *field);

void mpd_arrow_field_drop_buffers(mpd_binary_file *file, mpd_arrow_field *field);

#endif
