/* GPT-2. */
#ifndef MPD_GPT2_H
#define MPD_GPT2_H

#include "src/models/blocks/blocks.h"
#include "src/models/hugging_face.h"

mpd_builder mpd_build_gpt2;
extern const mpd_hf_mapping mpd_gpt2_mappings[];

#endif
