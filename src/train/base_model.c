/* The model that a LoRA run adapts. Its checkpoints leave that model's weights out, and refer to them. */
#include "src/base/json_file.h"
#include "src/checkpoint/run_files.h"
#include "src/train/run.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

static mpd_saved_model *base_of(const mpd_run *run) {
    mpd_saved_model *start = run->resumed ? run->resumed : run->resolved.source;
    return mpd_saved_model_base(start) ? mpd_saved_model_base(start) : start;
}

mpd_status mpd_run_refer_to_base(mpd_run *run, mpd_error *error) {
    if (run->resolved.config.model.lora.rank == 0)
        return MPD_OK;
    return mpd_saved_model_refer(base_of(run), run->comm, &run->base, error);
}

static bool link_into(const char *folder, const char *file) {
    return linkat(AT_FDCWD, file, AT_FDCWD, mpd_path_join(folder, basename(file)).text, AT_SYMLINK_FOLLOW) ==
           0;
}

/* The folder gets its name last, so that a kill leaves no half of a base there. */
static mpd_status link_checkpoint(const mpd_catalog *files, const char *scratch, const char *folder,
                                  mpd_error *error) {
    mpd_folder_remove(scratch);
    MPD_TRY(mpd_folder_make(scratch, error));
    bool is_whole = link_into(scratch, mpd_path_join(files->origin, MPD_MANIFEST_FILE).text);
    for (int i = 0; is_whole && i < files->file_count; i++)
        is_whole = link_into(scratch, files->files[i]);
    if (is_whole)
        MPD_TRY(mpd_folder_sync(scratch, error));
    return is_whole && rename(scratch, folder) == 0 ? MPD_OK
                                                    : MPD_FAIL(error, MPD_FAILED, "%s", strerror(errno));
}

void mpd_run_hold_base(mpd_run *run) {
    const mpd_path folder = mpd_path_join(run->given->run.dir, MPD_BASE_LINK),
                   scratch = mpd_path_join(run->given->run.dir, MPD_SCRATCH_PREFIX MPD_BASE_LINK);
    if (!run->base || !run->leads || !mpd_saved_model_checkpoint(base_of(run)) ||
        mpd_path_exists(folder.text))
        return;
    const mpd_catalog *files = mpd_saved_model_catalog(base_of(run));
    mpd_error cause;
    if (link_checkpoint(files, scratch.text, folder.text, &cause) == MPD_OK)
        return;
    mpd_folder_remove(scratch.text);
    mpd_notice(run->notices,
               "warning: the adapters need %s, which cannot be linked into run.dir (%s); if its run goes on, "
               "first make an empty file " MPD_KEEP_FILE " in it",
               files->origin, cause.message);
}
