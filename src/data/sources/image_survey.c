#include "src/data/sources/image_survey.h"

#include "kernels/scalar.h"

/* A side that is chosen can be halved three times. */
enum { LARGEST_GENERATED_SIDE = 64, SIDE_MULTIPLE = 8 };

void mpd_image_survey_add(mpd_image_survey *survey, mpd_image_size size, int64_t count) {
    if (survey->count == 0)
        survey->first = size;
    survey->count += count;
    survey->sizes_differ |= size.height != survey->first.height || size.width != survey->first.width;
    survey->most_channels = mpd_max(survey->most_channels, size.channels);
    survey->shorter_sides[mpd_min(mpd_min(size.height, size.width), MPD_LARGEST_DEFAULT_SIDE)] += count;
}

static int64_t median_shorter_side(const mpd_image_survey *survey) {
    int64_t side = 0;
    for (int64_t seen = 0; 2 * seen < survey->count;)
        seen += survey->shorter_sides[++side];
    return side;
}

static mpd_image_size usual_size(const mpd_image_survey *survey, int64_t largest) {
    const mpd_image_size first = survey->first;
    if (!survey->sizes_differ && first.height * first.width <= largest * largest &&
        mpd_max(first.height, first.width) <= 8 * largest)
        return first;
    const int64_t rounded = (median_shorter_side(survey) + SIDE_MULTIPLE / 2) / SIDE_MULTIPLE * SIDE_MULTIPLE;
    const int64_t side = mpd_min(mpd_max(rounded, SIDE_MULTIPLE), largest);
    return (mpd_image_size){side, side, 0};
}

mpd_data_shape mpd_image_survey_shape(const mpd_image_survey *survey, const mpd_data_shape *wanted) {
    mpd_data_shape shape = *wanted;
    if (shape.image_height == 0) {
        const mpd_image_size size = usual_size(
            survey, shape.target == MPD_TARGET_NONE ? LARGEST_GENERATED_SIDE : MPD_LARGEST_DEFAULT_SIDE);
        shape.image_height = size.height;
        shape.image_width = size.width;
    }
    shape.channels = shape.channels ? shape.channels : survey->most_channels;
    shape.input_width = mpd_image_values(mpd_shape_image_size(&shape));
    return shape;
}
