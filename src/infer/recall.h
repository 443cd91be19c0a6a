/* The settings that a saved model was trained with, for using it elsewhere. Not collective. */
#ifndef MPD_RECALL_H
#define MPD_RECALL_H

#include "src/hub/saved_model.h"

/* What the model does not remember takes its default, as do the device and the threads. data.tokenizer is
 * null if the model has its own copy. Destroy `config` in any case. */
mpd_status mpd_recall_settings(const mpd_saved_model *source, mpd_config *config, mpd_error *error);

#endif
