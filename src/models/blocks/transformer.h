/* The pre-norm transformer block:  x += dropout(attention(norm(x)));  x += dropout(feed_forward(norm(x))). */
#ifndef MPD_TRANSFORMER_H
#define MPD_TRANSFORMER_H

#include "src/graph/ops.h"

/* Of a block's layers, within its scope. */
typedef struct {
    const char *attention_norm;
    const char *query, *key, *value; /* without the last two, the first makes all three */
    const char *attention_out;
    const char *feed_forward_norm;
    const char *gate; /* or NULL; with one, a gated linear unit takes the activation's place */
    const char *up;   /* without it, `gate` makes both */
    const char *down;
    /* These may be NULL. */
    const char *query_norm, *key_norm;                        /* of each head, ahead of the rotation */
    const char *attention_post_norm, *feed_forward_post_norm; /* of a branch, before it joins the residual */
} mpd_transformer_names;

typedef struct {
    mpd_transformer_names names;
    mpd_norm_spec norm;
    mpd_attention_spec attention;
    mpd_value *rotations; /* or NULL: a rotary table */
    int64_t ffn_width;
    mpd_activation activation;
    mpd_gating gating;
    double dropout;      /* on both branches */
    bool qkv_bias, bias; /* the second is for the other linear layers */
    bool inputs_first;
    mpd_init init, residual_init; /* the second is for the layers whose output joins the residual */
} mpd_transformer_spec;

/* Builds one block, as a unit with the scope "PREFIX.INDEX.". */
mpd_value *mpd_build_transformer_block(mpd_graph *graph, const char *prefix, int index, mpd_value *x,
                                       const mpd_transformer_spec *spec);

#endif
