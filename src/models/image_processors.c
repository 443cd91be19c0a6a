#include "src/models/image_processors.h"

#define HALVES "\"image_mean\": 0.5, \"image_std\": 0.5"
#define CROP "\"do_center_crop\": true, \"crop_size\": 224"

const mpd_image_processor mpd_image_processors[MPD_PROCESSORS] = {
    [MPD_PROCESSOR_STRETCH] = {"ViT", "{\"size\": 224, \"resample\": 2, " HALVES "}", true},
    [MPD_PROCESSOR_STRETCH_AND_CROP] = {"DeiT", "{\"size\": 256, \"resample\": 3, " CROP ", " HALVES "}",
                                        true},
    [MPD_PROCESSOR_CROP_SHARE] = {"ConvNext", "{\"size\": 384, \"resample\": 3, " HALVES "}", false},
    [MPD_PROCESSOR_CROP] = {"Bit", "{\"size\": 224, \"resample\": 3, " CROP "}", false},
};

const char mpd_image_processor_list[] = "ViT's, DeiT's, ConvNext's and Bit's";
