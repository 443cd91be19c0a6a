#include "src/image/image.h"

void mpd_image_normalize(float *sample, mpd_image_size size, const mpd_preprocessing *how) {
    for (int64_t channel = 0; channel < size.channels; channel++) {
        /* A value v stands for the brightness (v + 1) / 2. */
        const double mean = how->mean[channel % 3], deviation = how->deviation[channel % 3];
        const float scale = (float)(0.5 / deviation), shift = (float)((0.5 - mean) / deviation);
        if (scale == 1 && shift == 0)
            continue;
        for (int64_t i = channel; i < mpd_image_values(size); i += size.channels)
            sample[i] = sample[i] * scale + shift;
    }
}
