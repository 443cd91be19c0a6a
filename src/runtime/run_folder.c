#include "src/runtime/run_folder.h"

#include "src/base/files.h"
#include "src/base/wording.h"
#include "src/checkpoint/run_files.h"

#include <dirent.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static bool starts_with_header(const char *path) {
    char start[sizeof MPD_CONFIG_HEADER] = "";
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    const bool found = fgets(start, sizeof start, file) && strcmp(start, MPD_CONFIG_HEADER) == 0;
    fclose(file);
    return found;
}

/* A run's config.yaml alone proves nothing, since people copy it to start from. */
static bool is_a_runs(const char *folder) {
    return mpd_folder_is_saved_run(folder) ||
           (starts_with_header(mpd_path_join(folder, MPD_CONFIG_FILE).text) &&
            mpd_folder_has(folder, MPD_LOCK_FILE));
}

static bool is_own_output(const char *path) {
    struct stat file, output;
    for (int descriptor = STDOUT_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (stat(path, &file) == 0 && fstat(descriptor, &output) == 0 && file.st_dev == output.st_dev &&
            file.st_ino == output.st_ino)
            return true;
    return false;
}

static bool find_stranger(const char *folder, char name[NAME_MAX + 1]);

/* What a folder may hold and still count as empty: the leavings of a start that was killed at once, this
 * job's own log, and `checkpoints` made ahead, as a link to another disk is. */
static bool is_harmless(const char *folder, const char *name) {
    static const char partial_config[] = MPD_CONFIG_FILE ".partial";
    static const char *const usual[] = {".",           "..",           MPD_LOCK_FILE,
                                        MPD_STOP_FILE, partial_config, "lost+found"};
    for (int i = 0; i < MPD_COUNT_OF(usual); i++)
        if (strcmp(name, usual[i]) == 0)
            return true;
    const mpd_path path = mpd_path_join(folder, name);
    char inside[NAME_MAX + 1];
    if (strcmp(name, MPD_CHECKPOINTS_FOLDER) == 0)
        return mpd_path_is_folder(path.text) && !find_stranger(path.text, inside);
    return strncmp(name, MPD_PROBE_PREFIX, strlen(MPD_PROBE_PREFIX)) == 0 || is_own_output(path.text);
}

static bool find_stranger(const char *folder, char name[NAME_MAX + 1]) {
    DIR *entries = opendir(folder);
    const struct dirent *entry = NULL;
    while (entries && (entry = readdir(entries)) && is_harmless(folder, entry->d_name))
        continue;
    snprintf(name, NAME_MAX + 1, "%s", entry ? entry->d_name : "");
    if (entries)
        closedir(entries);
    return name[0] != '\0';
}

mpd_status mpd_run_folder_check(const mpd_config *config, mpd_error *error) {
    const char *folder = config->run.dir, *from = config->model.from;
    char stranger[NAME_MAX + 1];
    if (mpd_folder_is_checkpoint(folder))
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "run.dir is the checkpoint %s; to go on from it, name it in run.from", folder);
    if (is_a_runs(folder) || !find_stranger(folder, stranger))
        return MPD_OK;
    if (from && mpd_paths_are_one(from, folder))
        return MPD_FAIL(error, MPD_BAD_INPUT, "run.dir is model.from's folder, %s; choose a new one", folder);
    return MPD_FAIL(
        error, MPD_BAD_INPUT,
        "%s is neither empty nor a run's folder (it has %s), and files there would be overwritten; "
        "choose a new run.dir",
        folder, stranger);
}

mpd_status mpd_run_folder_check_room(const char *folder, int64_t bytes, int64_t spare,
                                     const mpd_notices *notices, mpd_error *error) {
    const int64_t free_bytes = mpd_path_free_bytes(mpd_path_join(folder, MPD_CHECKPOINTS_FOLDER).text);
    if (free_bytes / bytes + spare < 1)
        return MPD_FAIL(
            error, MPD_BAD_INPUT,
            "too little disk space: a checkpoint takes %s, and %s has %s free; make room, or choose "
            "another run.dir",
            mpd_phrase_bytes(bytes).text, folder, mpd_phrase_bytes(free_bytes).text);
    if (free_bytes / bytes + spare < 2)
        mpd_notice(
            notices,
            "warning: the disk has room for one checkpoint (%s), but the next one is written beside it; "
            "make room before the second save",
            mpd_phrase_bytes(bytes).text);
    return MPD_OK;
}
