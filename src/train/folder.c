/* A run's folder: taking it, and the files that say what it is. */
#include "src/checkpoint/run_files.h"
#include "src/hub/tokenizer_files.h"
#include "src/train/run.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define DONE_FILE "DONE"

mpd_status mpd_run_agree(const mpd_run *run, const char *what, mpd_status status, mpd_error *error) {
    mpd_status leaders = status;
    MPD_TRY(mpd_comm_broadcast(run->comm, what, 0, &leaders, sizeof leaders, error));
    if (leaders == MPD_OK)
        return mpd_comm_agree(run->comm, what, status, error);
    MPD_TRY(mpd_comm_broadcast(run->comm, what, 0, error, sizeof *error, error));
    return leaders;
}

/* As rank 0 sees it. */
static mpd_status exists(const mpd_run *run, const char *name, bool *found, mpd_error *error) {
    *found = run->leads && mpd_folder_has(run->given->run.dir, name);
    return mpd_comm_broadcast(run->comm, "looking at run.dir", 0, found, sizeof *found, error);
}

mpd_status mpd_run_is_done(const mpd_run *run, bool *done, mpd_error *error) {
    return exists(run, DONE_FILE, done, error);
}

mpd_status mpd_run_lock_folder(mpd_run *run, bool may_make, mpd_error *error) {
    const mpd_config *config = run->given;
    bool found = false;
    if (run->store)
        return MPD_OK;
    MPD_TRY(exists(run, ".", &found, error));
    if (!found && !may_make)
        return MPD_OK;
    MPD_TRY(mpd_run_agree(run, "looking at run.dir",
                          run->leads ? mpd_run_folder_check(config, error) : MPD_OK, error));
    const mpd_store_options options = {config->run.dir, config->checkpoint.keep,
                                       config->checkpoint.keep_every, *run->notices};
    MPD_TRY(mpd_store_open(&options, run->comm, &run->store, error));
    MPD_TRY(exists(run, MPD_CHECKPOINTS_FOLDER, &found, error));
    if (found && may_make)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "another job began in %s while this one was starting; run this again",
                        config->run.dir);
    return MPD_OK;
}

static mpd_status write_config(const mpd_run *run, mpd_error *error) {
    mpd_config config = mpd_resolved_settings(&run->resolved, run->given);
    config.run.resume = MPD_RESUME_AUTO;
    char *settings = mpd_config_to_yaml(&config);
    char *text = settings ? mpd_format(MPD_CONFIG_HEADER "\n%s", settings) : NULL;
    const mpd_path path = mpd_path_join(config.run.dir, MPD_CONFIG_FILE);
    const mpd_status status =
        text ? mpd_file_replace(path.text, text, (int64_t)strlen(text), error) : MPD_OUT_OF_MEMORY(error);
    free(text);
    free(settings);
    return status;
}

/* The folder is replaced whole, since one file of an earlier tokenizer would outrank those of this one. */
static mpd_status keep_tokenizer(const mpd_run *run, mpd_error *error) {
    const char *tokenizer = run->resolved.config.data.tokenizer, *folder = run->given->run.dir;
    const mpd_path copy = mpd_path_join(folder, MPD_TOKENIZER_FOLDER),
                   scratch = mpd_path_join(folder, MPD_SCRATCH_PREFIX MPD_TOKENIZER_FOLDER);
    const mpd_data_shape *shape = mpd_data_get_shape(run->resolved.data);
    if (run->saves.saved_step >= 0 && (!(tokenizer || shape->has_chat) || !run->is_changed) &&
        mpd_path_exists(copy.text))
        return MPD_OK;
    if (tokenizer && mpd_paths_are_one(tokenizer, copy.text) && !shape->has_chat)
        return MPD_OK;
    mpd_folder_remove(scratch.text);
    if (shape->has_chat)
        MPD_TRY(mpd_tokenizer_files_copy_for_chat(tokenizer, scratch.text, &shape->chat, error));
    else if (tokenizer)
        MPD_TRY(mpd_tokenizer_files_copy(tokenizer, scratch.text, error));
    mpd_folder_remove(copy.text);
    if (mpd_path_exists(scratch.text) && rename(scratch.text, copy.text) != 0)
        return MPD_FAIL(error, MPD_FAILED, "cannot replace %s: %s", copy.text, strerror(errno));
    return MPD_OK;
}

/* Copied, not moved: it is what marks the folder as a run's. */
static mpd_status copy_config(const char *from, const char *to, mpd_error *error) {
    char *text = NULL;
    int64_t bytes = 0;
    MPD_TRY(mpd_file_read(mpd_path_join(from, MPD_CONFIG_FILE).text, INT32_MAX, &text, &bytes, error));
    const mpd_status status = mpd_file_replace(mpd_path_join(to, MPD_CONFIG_FILE).text, text, bytes, error);
    free(text);
    return status;
}

/* An attempt that ended before its first checkpoint cannot be resumed, but its records may tell why. Its
 * base model goes with them, or it would pass for the new attempt's. */
static mpd_status set_aside(const mpd_run *run, mpd_error *error) {
    static const char *const names[] = {MPD_BASE_LINK, MPD_METRICS_FILE, MPD_PRECISION_FILE, "tensorboard"};
    const char *folder = run->given->run.dir, *from = run->given->model.from;
    const bool keeps_base = from && mpd_paths_are_one(from, mpd_path_join(folder, MPD_BASE_LINK).text);
    char name[32];
    int number = 0;
    do
        snprintf(name, sizeof name, "attempt-%d", ++number);
    while (mpd_folder_has(folder, name));
    const mpd_path attempt = mpd_path_join(folder, name);
    MPD_TRY(mpd_folder_make(attempt.text, error));
    MPD_TRY(copy_config(folder, attempt.text, error));
    for (int i = keeps_base; i < MPD_COUNT_OF(names); i++)
        if (rename(mpd_path_join(folder, names[i]).text, mpd_path_join(attempt.text, names[i]).text) &&
            errno != ENOENT)
            return MPD_FAIL(error, MPD_FAILED, "cannot move %s into %s: %s", names[i], attempt.text,
                            strerror(errno));
    mpd_notice(run->notices, "note: an earlier attempt left no checkpoint; its records are now in %s",
               attempt.text);
    return MPD_OK;
}

static mpd_status prepare(const mpd_run *run, mpd_error *error) {
    const char *folder = run->given->run.dir;
    const mpd_path done = mpd_path_join(folder, DONE_FILE);
    if (run->saves.saved_step < 0 && mpd_folder_has(folder, MPD_METRICS_FILE))
        MPD_TRY(set_aside(run, error));
    if (unlink(done.text) != 0 && errno != ENOENT)
        return MPD_FAIL(error, MPD_FAILED, "cannot remove %s: %s", done.text, strerror(errno));
    MPD_TRY(write_config(run, error));
    return keep_tokenizer(run, error);
}

mpd_status mpd_run_prepare_folder(mpd_run *run, mpd_error *error) {
    return mpd_comm_agree(run->comm, "preparing run.dir", run->leads ? prepare(run, error) : MPD_OK, error);
}

mpd_status mpd_run_mark_done(const mpd_run *run, mpd_error *error) {
    const mpd_path done = mpd_path_join(run->given->run.dir, DONE_FILE);
    mpd_status status = mpd_store_check_held(run->store, error);
    if (status == MPD_OK && run->leads)
        status = mpd_file_replace(done.text, "", 0, error);
    return mpd_run_agree(run, "finishing", status, error);
}
