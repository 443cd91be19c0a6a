#include "src/base/files.h"

#include "src/base/wording.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

char *mpd_format(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return length < 0 ? NULL : text;
}

mpd_path mpd_path_join(const char *folder, const char *name) {
    mpd_path path;
    if (snprintf(path.text, sizeof path.text, "%s/%s", folder, name) >= (int)sizeof path.text)
        path.text[0] = '\0';
    return path;
}

mpd_path mpd_path_for_shell(const char *path) {
    static const char quote[] = "'\\''";
    mpd_path word = {"'"};
    char *end = stpcpy(word.text + 1, path[0] == '-' ? "./" : "");
    for (; *path && end + sizeof quote + 1 < word.text + sizeof word.text; path++)
        if (*path == '\'')
            end = stpcpy(end, quote);
        else
            *end++ = *path;
    *end = '\'';
    return word;
}

bool mpd_path_is_plain_name(const char *name) {
    return name[0] != '\0' && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

bool mpd_path_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool mpd_path_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool mpd_paths_are_one(const char *path, const char *other) {
    struct stat first, second;
    return stat(path, &first) == 0 && stat(other, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

int64_t mpd_path_free_bytes(const char *path) {
    mpd_path above = mpd_path_join(path, "");
    struct statvfs disk;
    for (char *slash = strrchr(above.text, '/'); slash; slash = strrchr(above.text, '/')) {
        slash[1] = '\0';
        if (statvfs(above.text, &disk) == 0)
            return disk.f_blocks > 0 ? (int64_t)(disk.f_bavail * disk.f_frsize) : INT64_MAX;
        slash[0] = '\0';
    }
    return INT64_MAX;
}

static mpd_status fail_on(mpd_error *error, mpd_status status, const char *action, const char *path) {
    return MPD_FAIL(error, status, "cannot %s %s: %s", action, path, strerror(errno));
}

mpd_status mpd_folder_make(const char *path, mpd_error *error) {
    char *part = mpd_format("%s/", path);
    if (!part)
        return MPD_OUT_OF_MEMORY(error);
    mpd_status status = MPD_OK;
    for (char *slash = strchr(part + 1, '/'); slash && status == MPD_OK; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(part, 0777) != 0) {
            const int cause = errno == EEXIST ? ENOTDIR : errno;
            if (!mpd_path_is_folder(part))
                status = MPD_FAIL(error, MPD_FAILED, "cannot make the folder %s: %s", part, strerror(cause));
        }
        *slash = '/';
    }
    free(part);
    return status;
}

mpd_status mpd_folder_sync(const char *path, mpd_error *error) {
    const int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return fail_on(error, MPD_FAILED, "open", path);
    /* EINVAL: some network file systems cannot sync a folder, and have no need to. */
    const bool synced = fsync(folder) == 0 || errno == EINVAL;
    const mpd_status status = synced ? MPD_OK : fail_on(error, MPD_FAILED, "sync", path);
    close(folder);
    return status;
}

static mpd_status refuse_size(const char *path, int64_t limit_bytes, mpd_error *error) {
    return MPD_FAIL(error, MPD_BAD_INPUT, "%s is over the limit of %s bytes for such a file", path,
                    mpd_phrase_count(limit_bytes).text);
}

/* Grows as it reads, because a pipe has no size. */
static mpd_status read_to_end(int file, const char *path, int64_t limit_bytes, char **content, int64_t *bytes,
                              mpd_error *error) {
    for (int64_t capacity = 0;;) {
        if (*bytes == capacity) {
            capacity = capacity * 2 + 4096;
            char *grown = realloc(*content, (size_t)capacity + 1);
            if (!grown)
                return MPD_OUT_OF_MEMORY(error);
            *content = grown;
        }
        const ssize_t got = read(file, *content + *bytes, (size_t)(capacity - *bytes));
        if (got == 0)
            break;
        if (got < 0 && errno != EINTR)
            return fail_on(error, MPD_BAD_INPUT, "read", path);
        *bytes += got > 0 ? got : 0;
        if (*bytes > limit_bytes)
            return refuse_size(path, limit_bytes, error);
    }
    (*content)[*bytes] = '\0';
    return MPD_OK;
}

mpd_status mpd_file_read(const char *path, int64_t limit_bytes, char **content, int64_t *bytes,
                         mpd_error *error) {
    *content = NULL;
    *bytes = 0;
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return fail_on(error, MPD_BAD_INPUT, "open", path);
    struct stat info;
    const mpd_status status = fstat(file, &info) == 0 && S_ISREG(info.st_mode) && info.st_size > limit_bytes
                                  ? refuse_size(path, limit_bytes, error)
                                  : read_to_end(file, path, limit_bytes, content, bytes, error);
    close(file);
    if (status != MPD_OK) {
        free(*content);
        *content = NULL;
    }
    return status;
}

mpd_status mpd_file_read_at(int descriptor, const char *path, int64_t offset, void *to, int64_t bytes,
                            mpd_error *error) {
    for (int64_t done = 0; done < bytes;) {
        const ssize_t got = pread(descriptor, (char *)to + done, (size_t)(bytes - done), offset + done);
        if (got == 0)
            return MPD_FAIL(error, MPD_BAD_INPUT, "%s is cut off at byte %lld", path,
                            (long long)(offset + done));
        if (got < 0 && errno != EINTR)
            return MPD_FAIL(error, MPD_BAD_INPUT, "cannot read %s: %s", path, strerror(errno));
        done += got > 0 ? got : 0;
    }
    return MPD_OK;
}

mpd_status mpd_file_write(int descriptor, const char *path, const void *data, int64_t bytes,
                          mpd_error *error) {
    for (int64_t done = 0; done < bytes;) {
        const ssize_t written = write(descriptor, (const char *)data + done, (size_t)(bytes - done));
        if (written < 0 && errno != EINTR)
            return fail_on(error, MPD_FAILED, "write", path);
        done += written > 0 ? written : 0;
    }
    return MPD_OK;
}

static mpd_status write_synced(const char *path, const void *data, int64_t bytes, mpd_error *error) {
    const int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (file < 0)
        return fail_on(error, MPD_FAILED, "create", path);
    mpd_status status = mpd_file_write(file, path, data, bytes, error);
    if (status == MPD_OK && fsync(file) != 0)
        status = fail_on(error, MPD_FAILED, "sync", path);
    if (close(file) != 0 && status == MPD_OK)
        status = fail_on(error, MPD_FAILED, "write", path);
    return status;
}

mpd_status mpd_file_replace(const char *path, const void *data, int64_t bytes, mpd_error *error) {
    char *partial = mpd_format("%s.partial", path);
    if (!partial)
        return MPD_OUT_OF_MEMORY(error);
    mpd_status status = write_synced(partial, data, bytes, error);
    if (status == MPD_OK && rename(partial, path) != 0)
        status = fail_on(error, MPD_FAILED, "replace", path);
    if (status != MPD_OK)
        unlink(partial);
    free(partial);
    return status;
}

size_t mpd_paths_common_folder(char *const *paths, int count) {
    size_t folder = 0;
    for (size_t at = 0;; at++) {
        for (int i = 0; i < count; i++)
            if (paths[i][at] != paths[0][at] || !paths[i][at] || !paths[i][at + 1])
                return folder;
        folder = paths[0][at] == '/' ? at + 1 : folder;
    }
}
