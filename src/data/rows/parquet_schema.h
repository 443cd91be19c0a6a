/* A Parquet file's schema: a tree of fields, whose leaves are its columns. */
#ifndef MPD_PARQUET_SCHEMA_H
#define MPD_PARQUET_SCHEMA_H

#include "src/data/rows/cells.h"
#include "src/data/rows/thrift.h"

/* Fields lie in an array in depth-first order: a field's first child follows it, and its next sibling lies
 * `size` further on. */
typedef struct {
    char *name;
    int size;                   /* itself and all below it; 1 for a leaf */
    int first_leaf, leaf_count; /* of the file's columns */
    int definition, repetition; /* the levels at which it is present, and at which it repeats */
    bool is_repeated;
    bool is_wrapper; /* its value is that of its only child, as in the layers of a list */
    bool is_map;
    mpd_cell_type type;
    int64_t value_bytes; /* 0 if they vary */
} mpd_parquet_field;

/* Starts as {0}. The first field is the root. */
typedef struct {
    mpd_parquet_field *fields;
    int count, leaf_count;
} mpd_parquet_schema;

/* Reads the footer's list of so many schema elements. Destroy the schema whether or not that succeeds. */
mpd_status mpd_parquet_schema_read(mpd_thrift *in, int64_t count, mpd_parquet_schema *schema);
void mpd_parquet_schema_destroy(mpd_parquet_schema *schema);

#endif
