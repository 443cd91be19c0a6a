/* What a run leaves for a person to look at: report.html, and the image grid of a model that generates. */
#include "src/infer/image_grid.h"
#include "src/report/page.h"
#include "src/report/summary.h"
#include "src/train/run.h"

static mpd_status open_image_grid(const mpd_run *run, mpd_image_grid *grid, mpd_binding *binding,
                                  mpd_error *error) {
    const mpd_config *config = &run->resolved.config;
    MPD_TRY(mpd_trainer_wait(&run->trainer, error));
    MPD_TRY(mpd_image_grid_open(&config->model, config->precision.dtype, (uint64_t)config->run.seed,
                                run->device, grid, error));
    grid->storage = mpd_binding_storage(binding);
    return mpd_binding_create(grid->model.graphs[0], &run->trainer.runner.model, run->trainer.engines,
                              binding, error);
}

/* Rank 0 draws, and the others take part in case the weights are sharded. */
void mpd_run_write_image_grid(const mpd_run *run) {
    mpd_image_grid grid = {0};
    mpd_binding binding = {0};
    mpd_error error;
    if (mpd_model_task(&run->resolved.config.model) != &mpd_image_generation)
        return;
    const mpd_path path = mpd_path_join(run->given->run.dir, MPD_IMAGE_GRID_FILE);
    mpd_status status =
        mpd_run_agree(run, "drawing images", open_image_grid(run, &grid, &binding, &error), &error);
    if (status == MPD_OK)
        status = mpd_image_grid_write(&grid, MPD_USUAL_IMAGES,
                                      run->leads && mpd_store_is_held(run->store) ? path.text : NULL, &error);
    if (status != MPD_OK && run->leads)
        mpd_notice(run->notices, "warning: there is no new " MPD_IMAGE_GRID_FILE ": %s", error.message);
    mpd_binding_destroy(&binding);
    if (!mpd_comm_is_broken(run->comm))
        mpd_image_grid_close(&grid);
}

void mpd_run_write_report(const mpd_run *run) {
    const char *folder = run->given->run.dir;
    mpd_error error;
    if (run->leads && mpd_store_is_held(run->store) && !mpd_comm_is_broken(run->comm) &&
        mpd_report_write(&folder, 1, mpd_path_join(folder, "report.html").text, NULL, &error) != MPD_OK)
        mpd_notice(run->notices, "warning: there is no new report.html: %s", error.message);
}
