/* The transformer benchmark: a sequence of vectors in, and one target out. */
#ifndef MPD_ENCODER_H
#define MPD_ENCODER_H

#include "src/models/blocks/blocks.h"

mpd_builder mpd_build_encoder;

#endif
