/* Ending a run that skips without end, with all that it takes to replay the step. */
#include "src/checkpoint/run_files.h"
#include "src/train/run.h"

#include <stdlib.h>

enum { LISTED_SAMPLES = 16 };

static void put_replay(FILE *out, const mpd_run *run) {
    const mpd_path folder = mpd_path_for_shell(run->given->run.dir);
    fprintf(out, "  mpdist %s/config.yaml", folder.text);
    fprintf(out, " run.from=%s/" MPD_CHECKPOINTS_FOLDER "/" MPD_STEP_FOLDER, folder.text,
            (long long)run->step);
    fprintf(out, " run.dir=%s-replay run.stop_at=%lld train.micro_batch=%lld", folder.text,
            (long long)run->step + 1, (long long)run->trainer.runner.footprint.batching.micro_batch);
}

static void put_samples(FILE *out, const mpd_run *run, mpd_batch_range batch, int64_t most) {
    fputs("Its samples, counted from 0 in data.train:", out);
    for (int64_t i = 0; i < mpd_min(batch.samples, most); i++)
        fprintf(out, " %lld", (long long)mpd_data_number(run->resolved.data, batch.first + i));
    if (batch.samples > most)
        fprintf(out, " and %lld more, listed in diverged.txt", (long long)(batch.samples - most));
}

/* NULL when memory runs out. */
static char *account(const mpd_run *run, mpd_batch_range batch, const mpd_error *cause,
                     const char *save_failure, int64_t most_samples) {
    char *text = NULL;
    size_t bytes = 0;
    FILE *out = open_memstream(&text, &bytes);
    if (!out)
        return NULL;
    fprintf(out, "diverged at step %lld, after %lld skips in a row that lowered the scale no further: %s.\n",
            (long long)run->step + 1, (long long)run->given->precision.patience, cause->message);
    put_samples(out, run, batch, most_samples);
    if (save_failure) {
        fprintf(out, "\nThe state before it is lost: %s", save_failure);
    } else {
        fputs("\nThe state before it is saved, and never pruned. To replay the step on one rank:\n", out);
        put_replay(out, run);
        mpd_error unused;
        fputs(mpd_run_blame_input(run, batch, &unused)
                  ? "\nTo go on, mend or standardise the data, and add run.resume=changed."
                  : "\nTo go on, add run.resume=changed and a lower optimizer.lr, or precision.dtype=bf16.",
              out);
    }
    fclose(out);
    return text;
}

mpd_status mpd_run_give_up(mpd_run *run, mpd_batch_range batch, const mpd_error *cause, mpd_error *error) {
    const bool saved = mpd_run_save_now(run, true, error) == MPD_OK;
    if (mpd_comm_is_broken(run->comm))
        return MPD_FAILED;
    char *whole =
        run->leads ? account(run, batch, cause, saved ? NULL : error->message, batch.samples) : NULL;
    char *brief = account(run, batch, cause, saved ? NULL : error->message, LISTED_SAMPLES);
    const mpd_path path = mpd_path_join(run->given->run.dir, "diverged.txt");
    if (whole && mpd_store_is_held(run->store) &&
        mpd_file_replace(path.text, whole, (int64_t)strlen(whole), error) != MPD_OK)
        mpd_notice(run->notices, "warning: %s", error->message);
    mpd_error_set(error, "%s", brief ? brief : cause->message);
    free(whole);
    free(brief);
    return MPD_DIVERGED;
}
