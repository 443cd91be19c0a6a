/* Residual networks. */
#ifndef MPD_RESNET_H
#define MPD_RESNET_H

#include "src/models/blocks/blocks.h"
#include "src/models/hugging_face.h"

typedef enum { MPD_STEM_AUTO, MPD_STEM_SMALL, MPD_STEM_LARGE } mpd_stem;

typedef struct {
    mpd_stem stem;
} mpd_resnet_config;

typedef struct {
    int64_t layers;
    int blocks[4]; /* in each stage */
    bool bottleneck;
} mpd_resnet_design;

/* ImageNet's sizes, or else CIFAR's. `layers` is 0 if neither has that many. */
mpd_resnet_design mpd_resnet_design_of(int64_t layers);

mpd_builder mpd_build_resnet;
extern const mpd_hf_mapping mpd_resnet_mappings[];

#endif
