/* A recurrent language model. */
#ifndef MPD_LSTM_H
#define MPD_LSTM_H

#include "src/models/blocks/blocks.h"

mpd_builder mpd_build_lstm;

#endif
