#include "src/checkpoint/best.h"

#include "src/base/files.h"
#include "src/checkpoint/run_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int64_t mpd_best_step(const char *folder) {
    char target[64] = "";
    const bool is_read = readlink(mpd_path_join(folder, MPD_BEST_LINK).text, target, sizeof target - 1) > 0;
    return is_read ? mpd_step_of(target) : -1;
}

static mpd_status fail_to_link(const char *path, mpd_error *error) {
    return MPD_FAIL(error, MPD_FAILED, "cannot make the link %s: %s", path, strerror(errno));
}

static bool is_link(const char *path) {
    char unused;
    return readlink(path, &unused, 1) > 0;
}

/* Anything else of that name is the user's, or was made by a copy of the run that followed links. */
static mpd_status move_aside(const char *folder, const char *path, mpd_error *error) {
    char name[32];
    int number = 0;
    do
        snprintf(name, sizeof name, MPD_BEST_LINK "-earlier-%d", ++number);
    while (mpd_folder_has(folder, name));
    return rename(path, mpd_path_join(folder, name).text) == 0 ? MPD_OK : fail_to_link(path, error);
}

static mpd_status link_to(const char *folder, const char *target, mpd_error *error) {
    const mpd_path link = mpd_path_join(folder, MPD_BEST_LINK),
                   scratch = mpd_path_join(folder, MPD_SCRATCH_PREFIX MPD_BEST_LINK);
    if (!is_link(link.text) && mpd_path_exists(link.text))
        MPD_TRY(move_aside(folder, link.text, error));
    unlink(scratch.text);
    if (symlink(target, scratch.text) != 0 || rename(scratch.text, link.text) != 0)
        return fail_to_link(link.text, error);
    return MPD_OK;
}

mpd_status mpd_best_link(const char *folder, int64_t step, mpd_error *error) {
    char name[32];
    snprintf(name, sizeof name, MPD_STEP_FOLDER, (long long)step);
    MPD_TRY(link_to(folder, name, error));
    mpd_folder_remove(mpd_path_join(folder, MPD_START_FOLDER).text);
    return MPD_OK;
}

static mpd_status link_files(DIR *entries, const char *from, const char *to, mpd_error *error) {
    for (const struct dirent *entry = readdir(entries); entry; entry = readdir(entries)) {
        const mpd_path file = mpd_path_join(from, entry->d_name), link = mpd_path_join(to, entry->d_name);
        /* A hard link outlives the pruning of the model's own run, but cannot reach another disk. */
        if (!mpd_path_is_folder(file.text) &&
            linkat(AT_FDCWD, file.text, AT_FDCWD, link.text, AT_SYMLINK_FOLLOW) != 0 &&
            symlink(file.text, link.text) != 0)
            return fail_to_link(link.text, error);
    }
    return MPD_OK;
}

mpd_status mpd_best_link_start(const char *folder, const char *model, mpd_error *error) {
    const mpd_path start = mpd_path_join(folder, MPD_START_FOLDER);
    mpd_path source;
    mpd_folder_remove(start.text);
    MPD_TRY(mpd_folder_make(start.text, error));
    DIR *entries = realpath(model, source.text) ? opendir(source.text) : NULL;
    if (!entries)
        return MPD_FAIL(error, MPD_FAILED, "cannot list %s: %s", model, strerror(errno));
    const mpd_status status = link_files(entries, source.text, start.text, error);
    closedir(entries);
    return status == MPD_OK ? link_to(folder, MPD_START_FOLDER, error) : status;
}

mpd_status mpd_best_pin(const char *folder, mpd_error *error) {
    return mpd_file_replace(mpd_path_join(folder, MPD_BEST_LINK "/" MPD_KEEP_FILE).text, "", 0, error);
}

void mpd_best_remove(const char *folder) {
    const mpd_path link = mpd_path_join(folder, MPD_BEST_LINK);
    if (is_link(link.text))
        unlink(link.text);
    mpd_folder_remove(mpd_path_join(folder, MPD_START_FOLDER).text);
}
