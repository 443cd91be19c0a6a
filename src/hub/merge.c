#include "src/hub/merge.h"

#include "src/base/quantize.h"
#include "src/models/lora.h"

#include <stdlib.h>

void mpd_merger_close(mpd_merger *merger) {
    mpd_model_destroy(&merger->outline);
    free(merger->left);
    free(merger->right);
}

/* Replaces *to by one of the layer's two matrices, which is [rows, columns], or by its transpose. */
static mpd_status read_factor(mpd_merger *merger, const mpd_linear_layer *layer, const char *suffix,
                              int64_t rows, int64_t columns, float **to, mpd_error *error) {
    const int64_t count = rows * columns;
    mpd_tensor tensor = {.shape = {2, {rows, columns}}};
    snprintf(tensor.name, sizeof tensor.name, "%s%s", layer->name, suffix);
    MPD_TRY(mpd_saved_model_check(merger->source, &tensor, error));
    free(*to);
    *to = malloc(2 * (size_t)count * sizeof **to);
    if (!*to)
        return MPD_OUT_OF_MEMORY(error);
    float *stored = *to + (layer->inputs_first ? count : 0);
    MPD_TRY(mpd_saved_model_read(merger->source, tensor.name, 0, count, stored, error));
    for (int64_t i = 0; i < count && layer->inputs_first; i++)
        (*to)[i % columns * rows + i / columns] = stored[i];
    return MPD_OK;
}

/* A weight that is stored [in, out] takes the transposes, in the other order. */
static mpd_status read_adapter(mpd_merger *merger, const mpd_linear_layer *layer, int64_t rank,
                               mpd_error *error) {
    const bool flips = layer->inputs_first;
    const int64_t outputs = layer->weight->shape.sizes[flips], inputs = layer->weight->shape.sizes[!flips];
    if (merger->layer == layer->name)
        return MPD_OK;
    merger->layer = NULL;
    MPD_TRY(
        read_factor(merger, layer, MPD_LORA_B, outputs, rank, flips ? &merger->right : &merger->left, error));
    MPD_TRY(
        read_factor(merger, layer, MPD_LORA_A, rank, inputs, flips ? &merger->left : &merger->right, error));
    merger->layer = layer->name;
    return MPD_OK;
}

/* The terms are summed apart from the weight, which is far larger and would round each of them. */
static void add_product(const mpd_merger *merger, const mpd_lora_config *lora, int64_t width, int64_t begin,
                        int64_t count, float *to) {
    enum { RUN = 256 };
    const float scale = (float)mpd_lora_scale(lora);
    for (int64_t at = begin, some; at < begin + count; at += some) {
        float sums[RUN] = {0};
        some = mpd_min(mpd_min(width - at % width, begin + count - at), RUN);
        for (int64_t k = 0; k < lora->rank; k++) {
            const float factor = merger->left[at / width * lora->rank + k],
                        *row = merger->right + k * width + at % width;
#pragma omp simd
            for (int64_t i = 0; i < some; i++)
                sums[i] += factor * row[i];
        }
        for (int64_t i = 0; i < some; i++)
            to[at - begin + i] += scale * sums[i];
    }
}

mpd_status mpd_merger_read(mpd_merger *merger, const char *name, bool as_pytorch, int64_t begin,
                           int64_t count, float *to, mpd_error *error) {
    const mpd_model_config *model = mpd_saved_model_sizes(merger->source);
    MPD_TRY(mpd_saved_model_read_as(merger->source, name, as_pytorch, begin, count, to, error));
    if (model->lora.rank == 0)
        return MPD_OK;
    if (merger->outline.objectives == 0)
        MPD_TRY(mpd_model_outline(model, &merger->outline, error));
    const mpd_graph *graph = merger->outline.graphs[0];
    for (int op = 0; op < mpd_graph_op_count(graph); op++) {
        mpd_linear_layer layer;
        if (!mpd_graph_linear_layer(graph, op, &layer) || strcmp(layer.weight->name, name) != 0)
            continue;
        if (layer.weight->is_nf4)
            mpd_round_to_nf4(to, count);
        if (layer.is_adapted) {
            MPD_TRY(read_adapter(merger, &layer, model->lora.rank, error));
            add_product(merger, &model->lora, layer.weight->shape.sizes[1], begin, count, to);
        }
        break;
    }
    return MPD_OK;
}
