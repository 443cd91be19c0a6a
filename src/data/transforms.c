#include "src/data/transforms.h"

#include "src/image/image.h"

static void pad(const mpd_row *row, mpd_sample_size size) {
    for (int i = 0; i < row->spec->field_count; i++) {
        const mpd_field *field = &row->spec->fields[i];
        if (field->axis == MPD_NO_AXIS)
            continue;
        int32_t *values = row->batch.fields[i];
        for (int64_t at = size.sizes[field->axis] * field->width;
             at < row->batch.sizes[field->axis] * field->width; at++)
            values[at] = field->padding;
    }
}

void mpd_row_transform(const mpd_row *row, const mpd_data_shape *shape, mpd_sample_size size,
                       const mpd_augmentation *augmentation) {
    float *pixels = mpd_row_column(row, MPD_PIXELS);
    const mpd_image_size image = {shape->image_height, shape->image_width, shape->channels};
    if (pixels && augmentation)
        mpd_image_augment(pixels, image, augmentation->crop, augmentation->flip, augmentation->key);
    if (pixels)
        mpd_image_normalize(pixels, image, &shape->preprocessing);
    pad(row, size);
}
