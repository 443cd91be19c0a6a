/* Paths and whole files. Returned strings are the caller's to free, and NULL when memory runs out. */
#ifndef MPD_FILES_H
#define MPD_FILES_H

#include "kernels/error.h"

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

char *mpd_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

typedef struct {
    char text[PATH_MAX];
} mpd_path;

/* folder/name. A path too long for the system comes out empty, which every call on it refuses. */
mpd_path mpd_path_join(const char *folder, const char *name);

/* In quotes, for a command that a message suggests. */
mpd_path mpd_path_for_shell(const char *path);

/* Bytes of the folder that all these paths lie in, with its slash. There is at least one, and each keeps a
 * name. */
size_t mpd_paths_common_folder(char *const *paths, int count);

/* Whether a name that a file gives stays inside the folder that it is joined to. */
bool mpd_path_is_plain_name(const char *name);

bool mpd_path_exists(const char *path);
bool mpd_path_is_folder(const char *path);
bool mpd_paths_are_one(const char *path, const char *other); /* both exist, and lead to the same file */

/* On the file system that holds an absolute path, or would once it is made. INT64_MAX if that is unknown. */
int64_t mpd_path_free_bytes(const char *path);

/* Makes missing parents too. */
mpd_status mpd_folder_make(const char *path, mpd_error *error);
mpd_status mpd_folder_sync(const char *path, mpd_error *error);

/* The content, with a zero byte after it. MPD_BAD_INPUT if it is unreadable or over `limit_bytes`. */
mpd_status mpd_file_read(const char *path, int64_t limit_bytes, char **content, int64_t *bytes,
                         mpd_error *error);

/* Reads exactly `bytes` at `offset`. MPD_BAD_INPUT if the file ends early or cannot be read. */
mpd_status mpd_file_read_at(int descriptor, const char *path, int64_t offset, void *to, int64_t bytes,
                            mpd_error *error);

/* Writes all of it at the descriptor's position. `path` is for the message. */
mpd_status mpd_file_write(int descriptor, const char *path, const void *data, int64_t bytes,
                          mpd_error *error);

/* Afterwards `path` holds its old content or the new, also across a crash. */
mpd_status mpd_file_replace(const char *path, const void *data, int64_t bytes, mpd_error *error);

#endif
