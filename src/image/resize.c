/* A filter that widens as the image shrinks, as in Pillow's and torchvision's antialiased resize. Rows are
 * blended first, since that pass touches every pixel and vectorises. Only to follow a library is it done in
 * Pillow's own order, with its rounding to bytes: a classifier's scores move by 0.04 with that. */
#include "kernels/scalar.h"
#include "src/image/exif.h"

#include <math.h>
#include <stdlib.h>

/* Where the sample lies along one side of the image, in the image's pixels. */
typedef struct {
    double start, step; /* `step` is the distance between two of the sample's pixels */
} window;

/* The image's pixels that make one of the sample's, along one side. */
typedef struct {
    int64_t first, count;
    const float *weights;
} taps;

static window centre_exactly(double extent, int64_t size, double step) {
    const double start = (extent - (double)size * step) / 2;
    return (window){step == 1 ? floor(start) : start, step}; /* a cut alone must not blur */
}

/* The side is scaled to `scaled` whole pixels. Where an odd number of them is cut, transformers rounds the
 * upright image's margin down, and timm rounds it to even. */
static window centre_whole_pixels(double extent, int64_t size, double scaled, mpd_rounding rounding,
                                  bool is_reversed) {
    const double spare = scaled - (double)size, step = extent / scaled;
    const double margin = rounding == MPD_ROUND_TIMM ? nearbyint(spare / 2) : floor(spare / 2);
    return (window){(is_reversed ? spare - margin : margin) * step, step};
}

static void place(const mpd_image *image, mpd_image_size size, const mpd_preprocessing *how, window *down,
                  window *across) {
    const double height = (double)image->size.height - image->surplus_height;
    const double width = (double)image->size.width - image->surplus_width;
    const bool crops = how->resize == MPD_RESIZE_CROP;
    if (how->rounding == MPD_ROUND_EXACT) {
        const double tall = height / (double)size.height, wide = width / (double)size.width;
        *down = centre_exactly(height, size.height, (crops ? fmin(tall, wide) : tall) * how->crop);
        *across = centre_exactly(width, size.width, (crops ? fmin(tall, wide) : wide) * how->crop);
        return;
    }
    double rows = floor((double)size.height / how->crop), columns = floor((double)size.width / how->crop);
    if (crops && height * columns < width * rows)
        columns = floor(rows * width / height);
    else if (crops)
        rows = floor(columns * height / width);
    *down =
        centre_whole_pixels(height, size.height, rows, how->rounding, mpd_reverses_rows(image->orientation));
    *across = centre_whole_pixels(width, size.width, columns, how->rounding,
                                  mpd_reverses_columns(image->orientation));
}

static double radius_of(mpd_filter filter, double step) {
    return fmax(step, 1) * (filter == MPD_FILTER_BICUBIC ? 2 : 1);
}

static int64_t most_taps(mpd_filter filter, double step) {
    return 2 * (int64_t)ceil(radius_of(filter, step)) + 1;
}

/* A triangle, or Keys' cubic with a = -0.5. */
static double weight_of(mpd_filter filter, int64_t pixel, double centre, double step) {
    const double x = fabs((double)pixel + 0.5 - centre) / fmax(step, 1);
    if (filter == MPD_FILTER_BILINEAR)
        return 1 - x;
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - 0.5 * x) * x - 4) * x + 2;
}

/* `weights` takes most_taps for each of the sample's `size` pixels. */
static void plan_side(mpd_filter filter, int64_t pixels, window at, int64_t size, taps *side,
                      float *weights) {
    const double radius = radius_of(filter, at.step);
    for (int64_t i = 0; i < size; i++, weights += most_taps(filter, at.step)) {
        const double centre = at.start + ((double)i + 0.5) * at.step;
        const int64_t first = mpd_max((int64_t)floor(centre - radius + 0.5), 0);
        const int64_t end = mpd_min((int64_t)ceil(centre + radius - 0.5), pixels);
        double sum = 0;
        for (int64_t pixel = first; pixel < end; pixel++)
            sum += weight_of(filter, pixel, centre, at.step);
        for (int64_t pixel = first; pixel < end; pixel++)
            weights[pixel - first] = (float)(weight_of(filter, pixel, centre, at.step) / sum);
        side[i] = (taps){first, end - first, weights};
    }
}

static void add_row(const mpd_image *image, int64_t first, int64_t count, float weight, float *sums) {
    if (image->is_float) {
        const float *values = (const float *)image->values + first;
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            sums[i] += weight * values[i];
    } else {
        const uint8_t *values = (const uint8_t *)image->values + first;
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            sums[i] += weight * (float)values[i];
    }
}

/* Columns `left` to `right` of `line`. */
static void blend_rows(const mpd_image *image, taps rows, int64_t left, int64_t right, float *line) {
    const int64_t channels = image->size.channels, count = (right - left) * channels;
    memset(line + left * channels, 0, (size_t)count * sizeof *line);
    for (int64_t i = 0; i < rows.count; i++)
        add_row(image, ((rows.first + i) * image->size.width + left) * channels, count, rows.weights[i],
                line + left * channels);
}

static float blend_channel(const float *line, int64_t channels, taps columns) {
    float sum = 0;
    for (int64_t i = 0; i < columns.count; i++)
        sum += columns.weights[i] * line[(columns.first + i) * channels];
    return sum;
}

/* As in JPEG. */
static float luma(float red, float green, float blue) {
    return 0.299F * red + 0.587F * green + 0.114F * blue;
}

static void blend_colour(const float *line, taps columns, int64_t channels, float *pixel) {
    float red = 0, green = 0, blue = 0;
    for (int64_t i = 0; i < columns.count; i++) {
        const float *from = line + (columns.first + i) * 3;
        red += columns.weights[i] * from[0];
        green += columns.weights[i] * from[1];
        blue += columns.weights[i] * from[2];
    }
    if (channels == 1)
        pixel[0] = luma(red, green, blue);
    else
        pixel[0] = red, pixel[1] = green, pixel[2] = blue;
}

static void blend_columns(const float *line, int64_t channels, const taps *columns, mpd_image_size size,
                          float *row) {
    for (int64_t x = 0; x < size.width; x++, row += size.channels) {
        if (channels == 3)
            blend_colour(line, columns[x], size.channels, row);
        else
            for (int64_t channel = 0; channel < size.channels; channel++)
                row[channel] = blend_channel(line + (channels == 1 ? 0 : channel), channels, columns[x]);
    }
}

static void copy(const mpd_image *image, float *sample) {
    const int64_t count = mpd_image_values(image->size);
    const uint8_t *bytes = image->values;
    if (image->is_float) {
        memcpy(sample, image->values, (size_t)count * sizeof *sample);
        return;
    }
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        sample[i] = mpd_pixel_value((float)bytes[i]);
}

static void resample(const mpd_image *image, const taps *rows, const taps *columns, float *line,
                     mpd_image_size size, float *sample) {
    const int64_t row_values = size.width * size.channels;
    const taps last = columns[size.width - 1];
    for (int64_t y = 0; y < size.height; y++, sample += row_values) {
        blend_rows(image, rows[y], columns[0].first, last.first + last.count, line);
        blend_columns(line, image->size.channels, columns, size, sample);
        if (image->is_float)
            continue;
#pragma omp simd
        for (int64_t i = 0; i < row_values; i++) { /* the cubic overshoots, and rounding may pass white */
            const float byte = sample[i] > 0 ? sample[i] : 0;
            sample[i] = mpd_pixel_value(byte < UINT8_MAX ? byte : UINT8_MAX);
        }
    }
}

/* From [outer, pixels, inner] to [outer, size, inner]. */
static void blend_bytes(const uint8_t *from, int64_t outer, int64_t pixels, int64_t inner, const taps *side,
                        int64_t size, uint8_t *to) {
    for (int64_t line = 0; line < outer; line++, from += pixels * inner)
        for (const taps *at = side; at < side + size; at++)
            for (const uint8_t *first = from + at->first * inner, *end = first + inner; first < end;
                 first++) {
                float sum = 0.5F;
                for (int64_t i = 0; i < at->count; i++)
                    sum += at->weights[i] * (float)first[i * inner];
                *to++ = (uint8_t)(sum < 0 ? 0 : sum < UINT8_MAX ? sum : UINT8_MAX);
            }
}

/* Pillow scales the upright image across, and then down. `to` is [size.height, size.width, the image's
 * channels]. */
static bool resample_as_pillow(const mpd_image *image, const taps *rows, const taps *columns,
                               mpd_image_size size, uint8_t *to) {
    const mpd_image_size from = image->size;
    const int64_t channels = from.channels;
    const bool rows_first = mpd_transposes(image->orientation);
    uint8_t *between =
        calloc((size_t)(rows_first ? size.height * from.width : from.height * size.width), (size_t)channels);
    if (!between)
        return false;
    if (rows_first) {
        blend_bytes(image->values, 1, from.height, from.width * channels, rows, size.height, between);
        blend_bytes(between, size.height, from.width, channels, columns, size.width, to);
    } else {
        blend_bytes(image->values, from.height, from.width, channels, columns, size.width, between);
        blend_bytes(between, 1, from.height, size.width * channels, rows, size.height, to);
    }
    free(between);
    return true;
}

/* Bytes of the sample's height and width become its values, in its channels. */
static void convert(const uint8_t *bytes, int64_t channels, mpd_image_size size, float *sample) {
    for (int64_t pixel = 0; pixel < size.height * size.width; pixel++, bytes += channels)
        for (int64_t channel = 0; channel < size.channels; channel++)
            *sample++ = mpd_pixel_value(channels > size.channels ? luma(bytes[0], bytes[1], bytes[2])
                                                                 : (float)bytes[channels == 1 ? 0 : channel]);
}

/* `size` and the sample lie as the image is stored. */
static mpd_status resize_stored(const mpd_image *image, mpd_image_size size, const mpd_preprocessing *how,
                                float *sample, mpd_error *error) {
    const mpd_image_size from = image->size;
    window down, across;
    place(image, size, how, &down, &across);
    if (memcmp(&from, &size, sizeof size) == 0 && down.step == 1 && across.step == 1) {
        copy(image, sample);
        return MPD_OK;
    }
    const bool as_pillow = how->rounding != MPD_ROUND_EXACT && !image->is_float;
    const int64_t row_weights = size.height * most_taps(how->filter, down.step);
    const int64_t weight_count = row_weights + size.width * most_taps(how->filter, across.step);
    taps *rows = calloc((size_t)(size.height + size.width), sizeof *rows);
    float *weights = malloc((size_t)weight_count * sizeof *weights);
    void *scratch =
        calloc((size_t)(as_pillow ? size.height * size.width : from.width * (int64_t)sizeof(float)),
               (size_t)from.channels);
    bool has_memory = rows && weights && scratch;
    if (has_memory) {
        taps *columns = rows + size.height;
        plan_side(how->filter, from.height, down, size.height, rows, weights);
        plan_side(how->filter, from.width, across, size.width, columns, weights + row_weights);
        if (as_pillow) {
            has_memory = resample_as_pillow(image, rows, columns, size, scratch);
            convert(scratch, from.channels, size, sample);
        } else {
            resample(image, rows, columns, scratch, size, sample);
        }
    }
    free(rows);
    free(weights);
    free(scratch);
    return has_memory ? MPD_OK : MPD_OUT_OF_MEMORY(error);
}

/* Turning the sample is cheaper than turning the image. */
mpd_status mpd_image_resize(const mpd_image *image, mpd_image_size size, const mpd_preprocessing *how,
                            float *sample, mpd_error *error) {
    if (image->orientation <= MPD_UPRIGHT)
        return resize_stored(image, size, how, sample, error);
    float *stored = malloc((size_t)mpd_image_values(size) * sizeof *stored);
    if (!stored)
        return MPD_OUT_OF_MEMORY(error);
    const mpd_status status =
        resize_stored(image, mpd_oriented_size(size, image->orientation), how, stored, error);
    if (status == MPD_OK)
        mpd_orient(stored, image->orientation, size, sample);
    free(stored);
    return status;
}
