/* A language model of stacked LSTM layers, which starts as PyTorch's does. Each sample starts from a zero
 * state. */
#include "src/models/lstm/lstm.h"

void mpd_build_lstm(mpd_graph *graph, const mpd_model_config *model) {
    const mpd_init init = {MPD_INIT_UNIFORM, 1 / sqrt((double)model->width)};
    const mpd_linear_spec gates = {.width = 4 * model->width, .bias = model->bias, .init = init};
    mpd_parameter *tokens =
        mpd_op_table(graph, "embed", model->vocab, model->width, (mpd_init){MPD_INIT_NORMAL, 1});
    mpd_value *x = mpd_op_embedding(graph, MPD_TOKENS, tokens, NULL);
    for (int i = 0; i < model->layers; i++) {
        mpd_graph_unit(graph);
        mpd_graph_scope(graph, "layers.%d.", i);
        x = mpd_op_lstm(graph, "recurrent", mpd_op_linear(graph, "input", x, gates), init);
        x = mpd_op_dropout(graph, "dropout", x, model->dropout);
    }
    mpd_build_head(graph, model, x,
                   (mpd_head){"head", model->width, model->vocab, model->bias, .init = init});
}
