/* Writing a stream of integers to a file, which appears under its name only once it is whole. */
#ifndef MPD_ARRAY_WRITER_H
#define MPD_ARRAY_WRITER_H

#include "src/base/files.h"
#include "src/data/files/array.h"

#include <stdio.h>

/* Starts as {0}. Close it in any case, which removes a file that was not finished. */
typedef struct {
    mpd_path path, scratch;
    FILE *file;
    mpd_element_type type;
    bool is_shard; /* llm.c's; otherwise .npy */
    int64_t count;
} mpd_array_writer;

/* The smallest type that holds ids below `vocab`, and that the format has. */
mpd_element_type mpd_token_type(int64_t vocab, bool is_shard);

mpd_status mpd_array_writer_open(const char *path, mpd_element_type type, bool is_shard,
                                 mpd_array_writer *writer, mpd_error *error);

/* Refuses a value that the type cannot hold. */
mpd_status mpd_array_writer_put(mpd_array_writer *writer, int64_t value, mpd_error *error);

/* Elements that have the writer's type already. */
mpd_status mpd_array_writer_put_all(mpd_array_writer *writer, const void *elements, int64_t count,
                                    mpd_error *error);
mpd_status mpd_array_writer_finish(mpd_array_writer *writer, mpd_error *error);
void mpd_array_writer_close(mpd_array_writer *writer);

#endif
