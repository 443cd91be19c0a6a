/* A deep convolutional GAN. */
#ifndef MPD_DCGAN_H
#define MPD_DCGAN_H

#include "src/models/blocks/blocks.h"

enum { MPD_DCGAN_SMALLEST_SIDE = 4 };

typedef struct {
    int64_t latent;
} mpd_dcgan_config;

mpd_builder mpd_build_discriminator, mpd_build_generator, mpd_build_sampler;

#endif
