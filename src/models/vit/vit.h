/* The Vision Transformer, as an image classifier. */
#ifndef MPD_VIT_H
#define MPD_VIT_H

#include "src/models/blocks/blocks.h"
#include "src/models/hugging_face.h"

typedef struct {
    int64_t patch_size;
} mpd_vit_config;

mpd_builder mpd_build_vit;
extern const mpd_hf_mapping mpd_vit_mappings[];

#endif
