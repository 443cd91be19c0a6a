/* Llama and its relatives: one decoder, with a row of options for each. */
#ifndef MPD_LLAMA_H
#define MPD_LLAMA_H

#include "src/models/blocks/blocks.h"
#include "src/models/hugging_face.h"

enum { MPD_MAX_ROTARY_HEAD = 4096 };
typedef enum { MPD_ROPE_NONE, MPD_ROPE_LINEAR, MPD_ROPE_LLAMA3 } mpd_rope_scaling;

/* A setting that a relative does not take keeps its default, which changes nothing. */
typedef struct {
    int64_t kv_heads, head_size;
    bool qkv_bias;
    mpd_rope_scaling rope_scaling;
    double rope_theta, rope_factor, rope_low_factor, rope_high_factor, rope_fraction, rope_local_theta;
    int64_t rope_original_context, sliding_window, query_scalar;
    mpd_size_list sliding_layers,
        rope_layers; /* ones and zeros, repeated over the layers; empty is all ones */
} mpd_llama_config;

static inline bool mpd_layer_rotates(const mpd_llama_config *own, int64_t layer) {
    return own->rope_layers.count == 0 || own->rope_layers.items[layer % own->rope_layers.count];
}

static inline bool mpd_layer_slides(const mpd_llama_config *own, int64_t layer) {
    const mpd_size_list *pattern = &own->sliding_layers;
    return own->sliding_window > 0 && (pattern->count == 0 || pattern->items[layer % pattern->count]);
}

/* How many values of a head turn. */
static inline int64_t mpd_rotary_size(const mpd_llama_config *own) {
    return (int64_t)((double)own->head_size * own->rope_fraction);
}

mpd_builder mpd_build_llama, mpd_build_qwen3, mpd_build_phi3, mpd_build_gemma3;
extern const mpd_hf_mapping mpd_llama_mappings[], mpd_mistral_mappings[], mpd_qwen3_mappings[],
    mpd_smollm3_mappings[], mpd_phi3_mappings[], mpd_gemma3_mappings[];

#endif
