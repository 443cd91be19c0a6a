#include "src/data/inputs.h"

#include "comm/thread.h"
#include "src/base/wording.h"
#include "src/data/files/file_find.h"
#include "src/data/files/side_files.h"
#include "src/data/sources/image_list.h"
#include "src/data/sources/table.h"
#include "src/data/transforms.h"
#include "src/image/image_file.h"

#include <stdlib.h>
#include <xxhash.h>

typedef struct {
    int64_t end; /* in all the samples */
    int64_t is_image;
} file_entry;

struct mpd_inputs {
    const mpd_path_list *files;
    file_entry *entries;
    mpd_data_shape shape;
    mpd_data_history history;
    mpd_dataset_request request;
    mpd_dataset array;
    int array_file; /* -1 while none is open */
    mpd_thread_pool *pool;
    const mpd_batch_spec *spec;
    mpd_batch part; /* of a batch, which the pool is reading */
};

/* A file that is named itself is the only one of its name, and so is never left out. */
static mpd_status add_name(const char *name, bool takes_images, const mpd_notices *notices,
                           mpd_path_list *files, mpd_error *error) {
    size_t length = strlen(name);
    while (length > 1 && name[length - 1] == '/' && mpd_path_is_folder(name))
        length--;
    char *trimmed = strndup(name, length);
    mpd_found_files found = {0};
    mpd_status status = trimmed ? mpd_files_find(&(mpd_path_list){&trimmed, 1}, false, &found, error)
                                : MPD_OUT_OF_MEMORY(error);
    if (status == MPD_OK && !takes_images)
        mpd_files_drop_side_files(&found.paths, NULL, notices);
    bool has_images = false;
    for (int i = 0; takes_images && !has_images && status == MPD_OK && i < found.paths.count; i++)
        has_images = mpd_path_is_image(found.paths.items[i]);
    const char *stray = NULL;
    int64_t strays = 0;
    for (int i = 0; status == MPD_OK && i < found.paths.count; i++)
        if (!has_images || mpd_path_is_image(found.paths.items[i]))
            status = mpd_files_append(files, found.paths.items[i], error);
        else if (strays++ == 0)
            stray = found.paths.items[i];
    if (stray)
        mpd_notice(notices, "left out %s without an image, such as %s", mpd_phrase_of(strays, "file").text,
                   stray);
    mpd_files_free(&found.paths);
    free(found.items);
    free(trimmed);
    return status;
}

mpd_status mpd_inputs_find(const mpd_path_list *names, bool takes_images, mpd_comm *comm,
                           const mpd_notices *notices, mpd_path_list *files, mpd_error *error) {
    const char *what = "finding the inputs";
    mpd_status status = MPD_OK;
    for (int i = 0; i < names->count && status == MPD_OK; i++)
        status = add_name(names->items[i], takes_images, notices, files, error);
    MPD_TRY(mpd_comm_agree(comm, what, status, error));
    uint64_t own = 0;
    for (int i = 0; i < files->count; i++) {
        struct stat info = {0};
        (void)stat(files->items[i], &info);
        own = XXH64(files->items[i], strlen(files->items[i]), own + (uint64_t)info.st_size);
    }
    uint64_t first = own;
    MPD_TRY(mpd_comm_broadcast(comm, what, 0, &first, sizeof first, error));
    if (own != first)
        status = MPD_FAIL(error, MPD_BAD_INPUT,
                          "the inputs differ from what rank 0 finds; give every host the same files");
    return mpd_comm_agree(comm, what, status, error);
}

static mpd_status open_array(mpd_inputs *inputs, int file, mpd_error *error) {
    mpd_dataset *array = &inputs->array;
    mpd_dataset_close(array);
    inputs->array_file = -1;
    MPD_TRY(mpd_files_append(&array->files, inputs->files->items[file], error));
    if (mpd_dataset_is_table(&inputs->request, array))
        MPD_TRY(mpd_dataset_open_table(&inputs->request, array, error));
    else
        MPD_TRY(inputs->shape.input == MPD_INPUT_IMAGE
                    ? mpd_dataset_open_image_arrays(&inputs->request, array, error)
                    : mpd_dataset_open_arrays(&inputs->request, array, error));
    inputs->array_file = file;
    return MPD_OK;
}

static mpd_status check_images(const mpd_inputs *inputs, const mpd_path_list *images, mpd_error *error) {
    if (!mpd_image_channels_convert(3, inputs->shape.channels))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s gives 1 channel or 3, but the model takes %lld",
                        images->items[0], (long long)inputs->shape.channels);
    mpd_image_list list = {0};
    mpd_status status = mpd_image_list_make(&inputs->request, images, &list, error);
    if (status == MPD_OK)
        status = mpd_image_list_verify(&inputs->request, &list, error);
    free(list.items);
    return status;
}

/* `images` has room for all the files, and borrows their names. */
static mpd_status check_files(mpd_inputs *inputs, mpd_path_list *images, mpd_error *error) {
    int64_t samples = 0;
    for (int i = 0; i < inputs->files->count; i++) {
        char *path = inputs->files->items[i];
        const bool is_image = inputs->shape.input == MPD_INPUT_IMAGE && mpd_path_is_image(path);
        if (is_image) {
            images->items[images->count++] = path;
        } else {
            MPD_TRY(open_array(inputs, i, error));
            MPD_TRY(mpd_dataset_refuse_missing_values(&inputs->array.inputs, INT64_MAX, inputs->request.comm,
                                                      error));
        }
        samples += is_image ? 1 : inputs->array.units;
        inputs->entries[i] = (file_entry){samples, is_image};
    }
    return images->count > 0 ? check_images(inputs, images, error) : MPD_OK;
}

static mpd_status create(mpd_inputs *inputs, mpd_error *error) {
    const mpd_topology *place = mpd_comm_topology(inputs->request.comm);
    const size_t count = (size_t)inputs->files->count;
    inputs->shape.target = MPD_TARGET_NONE;
    inputs->request.wanted = &inputs->shape;
    inputs->request.history = &inputs->history;
    inputs->request.threads = place->cores;
    inputs->entries = calloc(count, sizeof *inputs->entries);
    inputs->pool = mpd_thread_pool_create(place->cores - 1, place->cores - 1);
    mpd_path_list images = {(char **)calloc(count, sizeof(char *)), 0};
    mpd_status status = inputs->entries && inputs->pool && images.items ? MPD_OK : MPD_OUT_OF_MEMORY(error);
    if (status == MPD_OK && place->rank == 0)
        status = check_files(inputs, &images, error);
    inputs->request.notices = NULL; /* a file that is opened again has nothing new to say */
    free((void *)images.items);
    return status;
}

mpd_status mpd_inputs_open(const mpd_path_list *files, const mpd_data_shape *shape, const json_t *state,
                           mpd_comm *comm, const mpd_notices *notices, mpd_inputs **inputs,
                           mpd_error *error) {
    const char *what = "checking the inputs";
    mpd_inputs *made = *inputs = malloc(sizeof *made);
    if (!made)
        return mpd_comm_agree(comm, what, MPD_OUT_OF_MEMORY(error), error);
    *made = (mpd_inputs){
        .files = files,
        .shape = *shape,
        .history = {MPD_MODEL_EVALUATES, .state = state},
        .request = {.split = MPD_SPLIT_VALID, .predicts = true, .comm = comm, .notices = notices},
        .array_file = -1};
    MPD_TRY(mpd_comm_agree(comm, what, create(made, error), error));
    return mpd_comm_broadcast(comm, what, 0, made->entries, files->count * (int64_t)sizeof(file_entry),
                              error);
}

void mpd_inputs_close(mpd_inputs *inputs) {
    if (!inputs)
        return;
    mpd_thread_pool_destroy(inputs->pool);
    mpd_dataset_close(&inputs->array);
    free(inputs->entries);
    free(inputs);
}

static int64_t first_of(const mpd_inputs *inputs, int file) {
    return file > 0 ? inputs->entries[file - 1].end : 0;
}

int64_t mpd_inputs_count(const mpd_inputs *inputs) {
    return first_of(inputs, inputs->files->count);
}

static int find_file(const mpd_inputs *inputs, int64_t sample) {
    int low = 0;
    for (int high = inputs->files->count - 1; low < high;) {
        const int middle = (low + high) / 2;
        if (inputs->entries[middle].end > sample)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

const char *mpd_inputs_locate(const mpd_inputs *inputs, int64_t sample, int64_t *row) {
    const int file = find_file(inputs, sample);
    *row = inputs->entries[file].is_image ? -1 : sample - first_of(inputs, file);
    return inputs->files->items[file];
}

static mpd_status read_rows(const void *context, int64_t first, int64_t end, mpd_error *error) {
    mpd_inputs *inputs = *(mpd_inputs *const *)context;
    const mpd_data_shape *shape = &inputs->shape;
    for (int64_t at = first, in_file; at < end; at++) {
        const mpd_row row = mpd_batch_row(inputs->spec, &inputs->part, at);
        const char *path = mpd_inputs_locate(inputs, row.batch.first_sample, &in_file);
        MPD_TRY(in_file < 0 ? mpd_image_file_load(path, mpd_shape_image_size(shape), &shape->preprocessing,
                                                  mpd_row_column(&row, MPD_PIXELS), error)
                            : inputs->array.read(&inputs->array, in_file, shape->length, &row, error));
        mpd_row_transform(&row, shape, (mpd_sample_size){{shape->length}, 0}, NULL);
    }
    return MPD_OK;
}

/* Where the samples from `first` on come to a second array, or else `end`. It opens the first array. */
static mpd_status reach(mpd_inputs *inputs, int64_t first, int64_t *end, mpd_error *error) {
    bool has_array = false;
    for (int file = find_file(inputs, first); first_of(inputs, file) < *end; file++) {
        if (inputs->entries[file].is_image)
            continue;
        if (has_array) {
            *end = first_of(inputs, file);
            break;
        }
        has_array = true;
        if (file != inputs->array_file)
            MPD_TRY(open_array(inputs, file, error));
        if (inputs->array.units != inputs->entries[file].end - first_of(inputs, file))
            return mpd_file_refuse_written(inputs->files->items[file], error);
    }
    return MPD_OK;
}

mpd_status mpd_inputs_read(mpd_inputs *inputs, const mpd_batch_spec *spec, const mpd_batch *batch,
                           mpd_error *error) {
    inputs->spec = spec;
    for (int64_t done = 0; done < batch->samples;) {
        inputs->part = mpd_batch_row(spec, batch, done).batch;
        int64_t end = batch->first_sample + batch->samples;
        MPD_TRY(reach(inputs, inputs->part.first_sample, &end, error));
        const int64_t count = end - inputs->part.first_sample;
        /* Only images may be read by many threads at once. */
        const int64_t piece = inputs->shape.input == MPD_INPUT_IMAGE ? 1 : count;
        mpd_thread_pool_start(inputs->pool,
                              (mpd_thread_pool_job){read_rows, (const void *)&inputs, count, piece});
        MPD_TRY(mpd_thread_pool_finish(inputs->pool, error));
        done += count;
    }
    return MPD_OK;
}
