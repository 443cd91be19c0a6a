/* The size of a model's images, where its settings leave that to the data. */
#ifndef MPD_IMAGE_SURVEY_H
#define MPD_IMAGE_SURVEY_H

#include "src/data/sample.h"
#include "src/image/image.h"

enum { MPD_LARGEST_DEFAULT_SIDE = 224 };

/* Starts as {0}. */
typedef struct {
    int64_t count;
    mpd_image_size first;
    bool sizes_differ;
    int64_t most_channels;
    int64_t shorter_sides[MPD_LARGEST_DEFAULT_SIDE + 1]; /* counts; the last takes all that are longer too */
} mpd_image_survey;

void mpd_image_survey_add(mpd_image_survey *survey, mpd_image_size size, int64_t count);

/* The wanted shape, with the sizes of an image filled in. The survey holds at least one. */
mpd_data_shape mpd_image_survey_shape(const mpd_image_survey *survey, const mpd_data_shape *wanted);

static inline mpd_image_size mpd_shape_image_size(const mpd_data_shape *shape) {
    return (mpd_image_size){shape->image_height, shape->image_width, shape->channels};
}

#endif
