/* Saving and resuming. A checkpoint's state holds "library": {settings, tensors, note} beside the engine's.
 */
#include "src/library/handle.h"

static mpd_status check_changes(mpdist_engine *engine, const char *path, const json_t *settings) {
    mpd_config saved;
    mpd_error lines = {""};
    const mpd_status status = mpd_config_from_json(settings, &saved, &engine->error);
    const unsigned kinds =
        status == MPD_OK
            ? mpd_config_differences(&saved, &engine->config, MPD_CHANGE_RECIPE | MPD_CHANGE_MODEL, &lines)
            : 0;
    mpd_config_destroy(&saved);
    MPD_TRY(status);
    if (kinds & MPD_CHANGE_MODEL || (kinds && engine->config.run.resume != MPD_RESUME_CHANGED))
        return MPD_FAIL(&engine->error, MPD_BAD_INPUT,
                        "%s was saved with other settings:\n%s\nSet another run.dir%s.", path, lines.message,
                        kinds & MPD_CHANGE_MODEL ? "" : ", or run.resume to changed");
    engine->settings_changed = kinds != 0;
    return MPD_OK;
}

static mpd_status read_state(mpdist_engine *engine, const mpd_checkpoint *checkpoint) {
    const char *path = mpd_checkpoint_path(checkpoint), *note = "";
    json_t *settings = NULL;
    int tensors = 0;
    if (json_unpack(json_object_get(mpd_checkpoint_state(checkpoint), "library"), "{s:o, s:i, s:s}",
                    "settings", &settings, "tensors", &tensors, "note", &note) != 0)
        return MPD_FAIL(&engine->error, MPD_BAD_INPUT, "%s was not saved by the library; set another run.dir",
                        path);
    if (tensors != engine->tensor_count)
        return MPD_FAIL(&engine->error, MPD_BAD_INPUT, "%s holds %d tensors, not %d; set another run.dir",
                        path, tensors, engine->tensor_count);
    MPD_TRY(check_changes(engine, path, settings));
    engine->steps = engine->saved_steps = mpd_checkpoint_step(checkpoint);
    engine->resumed_note = strdup(note);
    return engine->resumed_note ? MPD_OK : MPD_OUT_OF_MEMORY(&engine->error);
}

static mpd_status load(mpdist_engine *engine, mpd_checkpoint *checkpoint) {
    MPD_TRY(mpd_comm_agree(engine->comm, "reading the checkpoint", read_state(engine, checkpoint),
                           &engine->error));
    MPD_TRY(mpd_engine_restore(engine->core, checkpoint, 0, NULL, NULL, &engine->error));
    if (engine->settings_changed)
        mpd_engine_forgive_skips(engine->core);
    return MPD_OK;
}

mpd_status mpd_handle_resume(mpdist_engine *engine) {
    const mpd_store_options options = {.run_dir = engine->config.run.dir,
                                       .keep = engine->config.checkpoint.keep,
                                       .keep_every = engine->config.checkpoint.keep_every,
                                       .notices = engine->notices};
    mpd_checkpoint *checkpoint = NULL;
    MPD_TRY(mpd_store_open(&options, engine->comm, &engine->store, &engine->error));
    MPD_TRY(mpd_store_newest(engine->store, &checkpoint, &engine->error));
    const mpd_status status = checkpoint ? load(engine, checkpoint) : MPD_OK;
    mpd_checkpoint_close(checkpoint);
    MPD_TRY(status);
    int64_t count = 0, master_count = 0;
    const mpd_slice *slices = mpd_engine_slices(engine->core, &count, &master_count);
    return mpd_store_attach(engine->store, engine->device, slices, count, &engine->error);
}

void mpd_handle_publish(mpdist_engine *engine) {
    if (!engine->store || !mpd_store_is_pending(engine->store))
        return;
    mpd_held_failure *failure = &engine->failed_save;
    failure->status = mpd_store_publish(engine->store, &failure->error);
    if (failure->status == MPD_OK)
        engine->saved_steps = engine->saving_steps;
    else
        mpd_notice(&engine->notices, "warning: step %lld was not saved: %s", (long long)engine->saving_steps,
                   failure->error.message);
}

static mpd_status make_state(mpdist_engine *engine, const char *note, json_t **state) {
    json_t *text = json_string(note ? note : "");
    if (!text)
        return MPD_FAIL(&engine->error, MPD_BAD_INPUT, "a checkpoint's note must be UTF-8 text");
    *state = json_pack("{s:{s:o, s:i, s:o}}", "library", "settings", mpd_handle_settings(engine), "tensors",
                       engine->tensor_count, "note", text);
    return *state && mpd_engine_describe(engine->core, *state) ? MPD_OK : MPD_OUT_OF_MEMORY(&engine->error);
}

/* Leaves the outcome of the save before in engine->failed_save. */
static mpd_status begin_save(mpdist_engine *engine, const char *call, const char *note) {
    MPD_TRY(mpd_handle_expect(engine, call, MPD_BETWEEN_STEPS));
    if (!engine->store)
        return MPD_FAIL(&engine->error, MPD_BAD_INPUT, "%s needs run.dir, set before mpdist_start", call);
    mpd_handle_publish(engine);
    if (engine->saved_steps == engine->steps)
        return MPD_OK;
    json_t *state = NULL;
    mpd_status status = mpd_engine_wait(engine->core, &engine->error);
    if (status == MPD_OK && mpd_comm_topology(engine->comm)->rank == 0)
        status = make_state(engine, note, &state);
    status = mpd_comm_agree(engine->comm, "beginning a save", status, &engine->error);
    if (status == MPD_OK) {
        engine->saving_steps = engine->steps;
        mpd_store_begin(engine->store, engine->steps, state, false);
    }
    json_decref(state);
    return status;
}

mpdist_status mpdist_save_in_background(mpdist_engine *engine, const char *note) {
    const mpd_status status = begin_save(engine, __func__, note);
    return mpd_handle_status(engine,
                             status == MPD_OK ? mpd_handle_release(engine, &engine->failed_save) : status);
}

mpdist_status mpdist_save(mpdist_engine *engine, const char *note) {
    mpd_status status = begin_save(engine, __func__, note);
    if (status == MPD_OK) {
        mpd_handle_publish(engine);
        status = mpd_handle_release(engine, &engine->failed_save);
    }
    return mpd_handle_status(engine, status);
}

const char *mpdist_resumed_note(const mpdist_engine *engine) {
    return engine->resumed_note;
}
