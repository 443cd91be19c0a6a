/* A multilayer perceptron. */
#ifndef MPD_MLP_H
#define MPD_MLP_H

#include "src/models/blocks/blocks.h"

typedef struct {
    mpd_size_list sizes;
    mpd_activation activation;
} mpd_mlp_config;

mpd_builder mpd_build_mlp;

#endif
