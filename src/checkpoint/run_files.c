#include "src/checkpoint/run_files.h"

#include <dirent.h>
#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

mpd_path mpd_step_path(const char *checkpoints, const char *prefix, int64_t step) {
    char name[64];
    snprintf(name, sizeof name, "%s" MPD_STEP_FOLDER, prefix, (long long)step);
    return mpd_path_join(checkpoints, name);
}

mpd_path mpd_rank_path(const char *checkpoint, int rank) {
    char name[32];
    snprintf(name, sizeof name, MPD_RANK_FILE, rank);
    return mpd_path_join(checkpoint, name);
}

int64_t mpd_step_of(const char *name) {
    if (!starts_with(name, MPD_STEP_PREFIX))
        return -1;
    const long long step = strtoll(name + strlen(MPD_STEP_PREFIX), NULL, 10);
    char spelled[32];
    snprintf(spelled, sizeof spelled, MPD_STEP_FOLDER, step);
    return strcmp(spelled, name) == 0 ? step : -1;
}

static int newest_first(const void *left, const void *right) {
    const int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a < b) - (a > b);
}

static mpd_status read_steps(DIR *entries, const char *folder, mpd_step_list *list, mpd_error *error) {
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(entries);
        if (!entry)
            return errno ? MPD_FAIL(error, MPD_FAILED, "cannot list %s: %s", folder, strerror(errno))
                         : MPD_OK;
        list->damaged += starts_with(entry->d_name, MPD_DAMAGED_PREFIX MPD_STEP_PREFIX);
        const int64_t step = mpd_step_of(entry->d_name);
        if (step < 0)
            continue;
        int64_t *steps = realloc(list->steps, ((size_t)list->count + 1) * sizeof *steps);
        if (!steps)
            return MPD_OUT_OF_MEMORY(error);
        list->steps = steps;
        steps[list->count++] = step;
    }
}

mpd_status mpd_steps_list(const char *folder, mpd_step_list *list, mpd_error *error) {
    *list = (mpd_step_list){0};
    DIR *entries = opendir(folder);
    if (!entries && errno == ENOENT)
        return MPD_OK;
    if (!entries)
        return MPD_FAIL(error, MPD_BAD_INPUT, "cannot list %s: %s", folder, strerror(errno));
    const mpd_status status = read_steps(entries, folder, list, error);
    closedir(entries);
    if (list->count > 0)
        qsort(list->steps, (size_t)list->count, sizeof *list->steps, newest_first);
    return status;
}

bool mpd_folder_has(const char *folder, const char *name) {
    return mpd_path_exists(mpd_path_join(folder, name).text);
}

bool mpd_folder_is_checkpoint(const char *folder) {
    return mpd_folder_has(folder, MPD_MANIFEST_FILE) || mpd_path_exists(mpd_rank_path(folder, 0).text);
}

bool mpd_folder_is_saved_run(const char *folder) {
    const mpd_path checkpoints = mpd_path_join(folder, MPD_CHECKPOINTS_FOLDER);
    DIR *entries = opendir(checkpoints.text);
    if (!entries)
        return false;
    bool found = false;
    for (const struct dirent *entry = readdir(entries); entry && !found; entry = readdir(entries))
        found = strstr(entry->d_name, MPD_STEP_PREFIX) &&
                mpd_folder_is_checkpoint(mpd_path_join(checkpoints.text, entry->d_name).text);
    closedir(entries);
    return found;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    remove(path);
    return 0;
}

void mpd_folder_remove(const char *folder) {
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void mpd_scratch_remove(const char *folder, const char *kind) {
    DIR *entries = opendir(folder);
    if (!entries)
        return;
    for (const struct dirent *entry = readdir(entries); entry; entry = readdir(entries))
        if (starts_with(entry->d_name, MPD_SCRATCH_PREFIX) &&
            starts_with(entry->d_name + strlen(MPD_SCRATCH_PREFIX), kind))
            mpd_folder_remove(mpd_path_join(folder, entry->d_name).text);
    closedir(entries);
}

/* Cuts RUN/checkpoints/NAME down to RUN/. */
static bool cut_to_run(char *path) {
    char *last = NULL;
    for (char *at = strstr(path, MPD_CHECKPOINTS_FOLDER "/"); at;
         at = strstr(at + 1, MPD_CHECKPOINTS_FOLDER "/"))
        last = at == path || at[-1] == '/' ? at : last;
    const char *name = last ? last + strlen(MPD_CHECKPOINTS_FOLDER "/") : "";
    if (!last || (strncmp(name, MPD_STEP_PREFIX, strlen(MPD_STEP_PREFIX)) != 0 &&
                  strncmp(name, MPD_BEST_LINK, strlen(MPD_BEST_LINK)) != 0))
        return false;
    *last = '\0';
    return true;
}

mpd_path mpd_path_in_run(const char *checkpoint, const char *name) {
    /* By the path as given first, since `checkpoints` may be a link to another disk. */
    mpd_path path;
    snprintf(path.text, sizeof path.text, "%s", checkpoint);
    if (!cut_to_run(path.text) && !(realpath(checkpoint, path.text) && cut_to_run(path.text)))
        return (mpd_path){""};
    const size_t used = strlen(path.text);
    snprintf(path.text + used, sizeof path.text - used, "%s", name);
    return path;
}
