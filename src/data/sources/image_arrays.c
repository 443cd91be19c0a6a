/* Images as arrays whose first dimension is the sample, with their classes in other arrays. */
#include "kernels/random.h"
#include "src/base/wording.h"
#include "src/data/sources/dataset.h"
#include "src/data/sources/image_survey.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>

/* A side no longer than this may be the channels without model.channels saying so. */
enum { MOST_USUAL_CHANNELS = 4 };

typedef struct {
    mpd_image_size size;
    bool channels_first;
    int64_t end; /* in the dataset's samples */
} layout;

typedef struct {
    pthread_mutex_t lock; /* of the chains, whose open files change */
    layout layouts[];     /* by file */
} image_arrays;

static void destroy_arrays(void *state) {
    pthread_mutex_destroy(&((image_arrays *)state)->lock);
    free(state);
}

static int find_file(const mpd_dataset *dataset, int64_t sample) {
    const image_arrays *arrays = dataset->state;
    int low = 0;
    for (int high = dataset->files.count - 1; low < high;) {
        const int middle = (low + high) / 2;
        if (arrays->layouts[middle].end > sample)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static bool is_ready(mpd_element_type type, const layout *from) {
    return !from->channels_first && (type.kind != 'f' || (type.bytes == sizeof(float) && !type.big_endian));
}

/* To bytes or floats, with the channels last. */
static void arrange(mpd_element_type type, const layout *from, const void *elements, void *values) {
    const int64_t planes = from->channels_first ? from->size.channels : 1;
    const int64_t each = mpd_image_values(from->size) / planes;
    for (int64_t plane = 0; plane < planes; plane++) {
        for (int64_t i = 0; type.kind == 'f' && i < each; i++)
            ((float *)values)[i * planes + plane] = mpd_element_float(type, elements, plane * each + i);
        for (int64_t i = 0; type.kind != 'f' && i < each; i++)
            ((uint8_t *)values)[i * planes + plane] = ((const uint8_t *)elements)[plane * each + i];
    }
}

static int64_t first_element(const mpd_dataset *dataset, int file, int64_t sample) {
    const layout *from = &((const image_arrays *)dataset->state)->layouts[file];
    return dataset->inputs.parts[file].end - (from->end - sample) * mpd_image_values(from->size);
}

static mpd_status hash_sample(mpd_dataset *dataset, int64_t sample, uint64_t *hash, mpd_error *error) {
    const int file = find_file(dataset, sample);
    return mpd_chain_hash_values(&dataset->inputs, first_element(dataset, file, sample),
                                 mpd_image_values(((const image_arrays *)dataset->state)->layouts[file].size),
                                 hash, error);
}

static mpd_status fetch(mpd_dataset *dataset, int file, int64_t sample, void *elements, int32_t *label,
                        mpd_error *error) {
    image_arrays *arrays = dataset->state;
    const int64_t count = mpd_image_values(arrays->layouts[file].size);
    const int64_t first = first_element(dataset, file, sample);
    pthread_mutex_lock(&arrays->lock);
    mpd_status status = mpd_chain_read_raw(&dataset->inputs, first, count, elements, error);
    if (status == MPD_OK && label)
        status = mpd_chain_read_ids(&dataset->targets, sample, 1, &dataset->ids, label, error);
    pthread_mutex_unlock(&arrays->lock);
    return status;
}

static mpd_status read_sample(mpd_dataset *dataset, int64_t sample, int64_t length, const mpd_row *row,
                              mpd_error *error) {
    (void)length;
    const int file = find_file(dataset, sample);
    const layout *from = &((const image_arrays *)dataset->state)->layouts[file];
    const mpd_element_type type = dataset->inputs.parts[file].array.type;
    const size_t count = (size_t)mpd_image_values(from->size);
    void *elements = malloc(count * (size_t)type.bytes);
    void *arranged = is_ready(type, from) ? NULL : malloc(count * (type.kind == 'f' ? sizeof(float) : 1));
    const mpd_image image = {.size = from->size,
                             .is_float = type.kind == 'f',
                             .values = is_ready(type, from) ? elements : arranged};
    mpd_status status = elements && image.values
                            ? fetch(dataset, file, sample, elements, mpd_row_column(row, MPD_LABEL), error)
                            : MPD_OUT_OF_MEMORY(error);
    if (status == MPD_OK && arranged)
        arrange(type, from, elements, arranged);
    if (status == MPD_OK)
        status = mpd_image_resize(&image, mpd_shape_image_size(&dataset->shape),
                                  &dataset->shape.preprocessing, mpd_row_column(row, MPD_PIXELS), error);
    free(elements);
    free(arranged);
    return status;
}

/* How well a reading of four dimensions agrees with the model. 0 rules it out. */
static int likelihood(mpd_image_size size, mpd_image_size wanted) {
    if (size.channels != wanted.channels && size.channels > MOST_USUAL_CHANNELS)
        return 0;
    return 1 + 2 * (size.channels == wanted.channels) +
           (size.height == wanted.height && size.width == wanted.width);
}

static mpd_status choose_order(const char *path, const mpd_shape *shape, mpd_image_size wanted, layout *found,
                               mpd_error *error) {
    const int64_t *sizes = shape->sizes;
    const mpd_image_size last = {sizes[1], sizes[2], sizes[3]}, first = {sizes[2], sizes[3], sizes[1]};
    if (likelihood(last, wanted) == likelihood(first, wanted))
        return MPD_FAIL(
            error, MPD_BAD_INPUT,
            "%s has shape %s, which may be (images, height, width, channels) or (images, channels, "
            "height, width); set model.%s to say which",
            path, mpd_phrase_shape(shape).text,
            last.channels != first.channels ? "channels" : "image_height and model.image_width");
    found->channels_first = likelihood(first, wanted) > likelihood(last, wanted);
    found->size = found->channels_first ? first : last;
    found->channels_first &= first.channels > 1;
    return MPD_OK;
}

static mpd_status find_layout(const char *path, const mpd_array *array, mpd_image_size wanted, layout *found,
                              mpd_error *error) {
    const mpd_shape *shape = &array->shape;
    if (shape->dims < 3)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s has shape %s, but images are (images, height, width), perhaps with channels; %s",
                        path, mpd_phrase_shape(shape).text,
                        shape->dims == 1 ? "labels go in data.train_targets or data.valid_targets"
                                         : "reshape it");
    if (array->type.kind != 'f' && (array->type.kind != 'u' || array->type.bytes != 1))
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s holds %sint%d, whose black and white are unknown; save uint8 from 0 to 255, or "
                        "floats from -1 to 1",
                        path, array->type.kind == 'u' ? "u" : "", 8 * array->type.bytes);
    if (shape->dims == 3 && shape->sizes[2] == 3 && shape->sizes[1] > MOST_USUAL_CHANNELS &&
        wanted.width != 3)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s has shape %s, which looks like one colour image; stack the images along a first "
                        "dimension",
                        path, mpd_phrase_shape(shape).text);
    *found = (layout){.size = {shape->sizes[1], shape->sizes[2], 1}};
    if (shape->dims == 4)
        MPD_TRY(choose_order(path, shape, wanted, found, error));
    return mpd_image_check_size(path, found->size, error);
}

/* A published model has its own black and white, so floats from 0 to 1 or to 255, or ones that are already
 * normalised, would give it wrong pixels. A model that learns from nothing takes any range. */
static mpd_status check_float_range(mpd_dataset *dataset, int file, mpd_error *error) {
    enum { PIECE = 4096, MOST = 256 * PIECE };
    const int64_t first = file ? dataset->inputs.parts[file - 1].end : 0;
    const int64_t end = mpd_min(dataset->inputs.parts[file].end, first + MOST);
    float values[PIECE], least = INFINITY, most = -INFINITY;
    for (int64_t at = first; at < end; at += PIECE) {
        const int64_t count = mpd_min(end - at, PIECE);
        MPD_TRY(mpd_chain_read_floats(&dataset->inputs, at, count, values, error));
        for (int64_t i = 0; i < count; i++) {
            least = fminf(least, values[i]);
            most = fmaxf(most, values[i]);
        }
    }
    if (least >= 0 || fmaxf(-least, most) > 1.01F)
        return MPD_FAIL(
            error, MPD_BAD_INPUT,
            "%s starts with floats from %g to %g, but the model's preprocessing takes -1 for black "
            "and 1 for white; save uint8 from 0 to 255, or floats from -1 to 1",
            dataset->files.items[file], (double)least, (double)most);
    return MPD_OK;
}

static mpd_status open_images(const mpd_dataset_request *request, mpd_dataset *dataset, mpd_error *error) {
    const mpd_image_size wanted = mpd_shape_image_size(request->wanted);
    layout *layouts = ((image_arrays *)dataset->state)->layouts;
    mpd_image_survey survey = {0};
    dataset->file_ends = calloc((size_t)dataset->files.count, sizeof *dataset->file_ends);
    if (!dataset->file_ends)
        return MPD_OUT_OF_MEMORY(error);
    for (int i = 0; i < dataset->files.count; i++) {
        mpd_array array;
        MPD_TRY(mpd_dataset_open_array(request, dataset, dataset->files.items[i], &array, NULL, error));
        MPD_TRY(find_layout(dataset->files.items[i], &array, wanted, &layouts[i], error));
        MPD_TRY(mpd_chain_add(&dataset->inputs, &array, error));
        if (array.type.kind == 'f' && request->wanted->preprocessing.rounding != MPD_ROUND_EXACT)
            MPD_TRY(check_float_range(dataset, i, error));
        dataset->file_ends[i] = dataset->units += array.shape.sizes[0];
        layouts[i].end = dataset->units;
        mpd_image_survey_add(&survey, layouts[i].size, array.shape.sizes[0]);
        for (int dim = 1; dim < array.shape.dims; dim++)
            dataset->fingerprint = mpd_random(dataset->fingerprint, (uint64_t)array.shape.sizes[dim]);
    }
    dataset->shape = mpd_image_survey_shape(&survey, request->wanted);
    dataset->decodes = survey.sizes_differ || survey.first.height != dataset->shape.image_height ||
                       survey.first.width != dataset->shape.image_width;
    for (int i = 0; i < dataset->files.count; i++)
        if (!mpd_image_channels_convert(layouts[i].size.channels, dataset->shape.channels))
            return MPD_FAIL(error, MPD_BAD_INPUT,
                            "%s has %s, but model.channels or the other files give %lld; only grey and RGB "
                            "are converted",
                            dataset->files.items[i], mpd_phrase_of(layouts[i].size.channels, "channel").text,
                            (long long)dataset->shape.channels);
    return MPD_OK;
}

mpd_status mpd_dataset_open_image_arrays(const mpd_dataset_request *request, mpd_dataset *dataset,
                                         mpd_error *error) {
    image_arrays *arrays = calloc(1, sizeof *arrays + (size_t)dataset->files.count * sizeof(layout));
    if (!arrays)
        return MPD_OUT_OF_MEMORY(error);
    pthread_mutex_init(&arrays->lock, NULL);
    dataset->state = arrays;
    dataset->destroy_state = destroy_arrays;
    dataset->unit_noun = "image";
    dataset->read = read_sample;
    dataset->hash_sample = hash_sample;
    MPD_TRY(open_images(request, dataset, error));
    if (dataset->shape.target == MPD_TARGET_CLASS)
        MPD_TRY(mpd_dataset_open_targets(request, dataset, error));
    return mpd_dataset_finish_arrays(request, dataset, error);
}
