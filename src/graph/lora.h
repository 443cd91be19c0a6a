/* LoRA (arXiv 2106.09685) as a transform of a graph that is built but not yet finished. No model knows of it.
 *
 * An adapted layer gives W x + b + scale B A dropout(x). For a layer NAME, A is NAME.lora_A.weight, of
 * [rank, in], and B is NAME.lora_B.weight, of [out, rank], as in PEFT. B starts as zero, so the model starts
 * as it was. Which tensors are frozen is up to the graph's options, as always. */
#ifndef MPD_LORA_H
#define MPD_LORA_H

#include "src/graph/graph.h"

#define MPD_LORA_A ".lora_A.weight"
#define MPD_LORA_B ".lora_B.weight"

typedef struct {
    int64_t rank;
    double scale, dropout;
    bool is_nf4;      /* the weights of the linear layers are, adapted or not */
    const char *head; /* a layer that is left as it is; or NULL */
    bool (*adapts)(const void *context, const char *layer);
    const void *context;
} mpd_lora_spec;

void mpd_graph_adapt(mpd_graph *graph, const mpd_lora_spec *spec);

bool mpd_is_adapter(const char *tensor);

typedef struct {
    const char *name;
    const mpd_tensor *weight;
    bool inputs_first; /* the weight is [in, out] */
    bool is_adapted;
} mpd_linear_layer;

/* Whether this op of a finished graph is a linear layer. If so, it describes it. */
bool mpd_graph_linear_layer(const mpd_graph *graph, int op, mpd_linear_layer *layer);

#endif
