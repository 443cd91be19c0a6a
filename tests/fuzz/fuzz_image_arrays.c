/* Images as IDX, gzipped or not, or as .npy; then their labels, without which the model is a dcgan.
 * words: src/data/files/format_idx.c src/data/files/format_npy.c */
#include "src/data/data.h"
#include "src/tasks/task.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

enum { MOST_READ = 4 };

static void read_samples(mpd_data *data, const mpd_task *task) {
    const mpd_data_shape *shape = mpd_data_get_shape(data);
    float *sample = malloc((size_t)shape->input_width * sizeof *sample);
    FUZZ_CHECK(sample);
    const mpd_batch_spec spec = mpd_task_batch_spec(task, shape);
    for (int64_t position = 0; position < MOST_READ; position++) {
        int32_t label = -1;
        FUZZ_CHECK(FUZZ_ACCEPTS(mpd_data_read_position(
            data, position, &(mpd_row){&spec, {1, .fields = {sample, &label}}}, &fuzz_error)));
        FUZZ_CHECK(shape->target == MPD_TARGET_NONE || (label >= 0 && label < shape->output_width));
    }
    free(sample);
}

void fuzz_one(fuzz_bytes input) {
    static mpd_comm *comm;
    static const mpd_notices silence = {0};
    if (!comm)
        FUZZ_CHECK(FUZZ_ACCEPTS(mpd_comm_start(&silence, &comm, &fuzz_error)));
    setenv("MPDIST_CACHE", mpd_path_join(fuzz_folder(), "cache").text, 1);
    const int64_t dice = input.bytes;
    mpd_path images = fuzz_file("images", fuzz_next(&input));
    const mpd_task *task = input.bytes ? &mpd_classification : &mpd_image_generation;
    mpd_path labels = fuzz_file("labels", fuzz_next(&input));
    char *paths[] = {images.text, labels.text};
    const mpd_config config = {
        .run = {.threads = 1},
        .data = {.train = {.items = paths, .count = 1},
                 .train_targets = {.items = paths + 1, .count = 1},
                 .shuffle = true,
                 .crop = dice % 5,
                 .flip = true},
    };
    const mpd_data_shape wanted = {MPD_INPUT_IMAGE,
                                   task->target,
                                   .length = 1,
                                   .image_height = dice % 3 * 3,
                                   .image_width = dice % 3 ? 1 + dice % 2 * 4 : 0,
                                   .channels = dice % 7,
                                   .preprocessing = {{0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}, .crop = 1},
                                   .outputs_key = "model.outputs"};
    mpd_data *data = NULL;
    if (FUZZ_ACCEPTS(
            mpd_data_open(&config, &wanted, &(mpd_data_history){0}, comm, &silence, &data, &fuzz_error)))
        read_samples(data, task);
    mpd_data_close(data);
}
