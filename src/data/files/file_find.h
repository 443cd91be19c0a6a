/* Finding the files that folders and globs stand for. */
#ifndef MPD_FILE_FIND_H
#define MPD_FILE_FIND_H

#include "src/base/data_file.h"
#include "src/config/config.h"

/* Starts as {0}. Its owner frees both members, whether or not finding succeeds. */
typedef struct {
    mpd_path_list paths;
    int *items; /* by file: the number of the name that led to it */
} mpd_found_files;

/* Lists the files that `names` stand for: folders in depth, without hidden entries and runs' folders, and
 * globs, each in byte order. Megatron's .idx is replaced by its .bin. Within a name, a folder that several
 * links lead to counts once. A search that `revisits` takes it each time, and runs' folders too. A link that
 * leads in a circle never counts. */
mpd_status mpd_files_find(const mpd_path_list *names, bool revisits, mpd_found_files *found,
                          mpd_error *error);
mpd_status mpd_files_append(mpd_path_list *files, const char *path, mpd_error *error); /* a copy */
void mpd_files_free(mpd_path_list *files);

#endif
