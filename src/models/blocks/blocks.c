#include "src/models/blocks/blocks.h"

mpd_status mpd_check_heads(mpd_checker *check) {
    const mpd_model_config *model = &check->config->model;
    return mpd_check_divides(check, "model.heads", model->heads, "model.width", model->width);
}

mpd_status mpd_resolve_channels(mpd_model_config *model, int64_t usual, mpd_error *error) {
    /* The widest layer has 8 times the first's channels, in windows of up to 4 x 4. */
    enum { MOST = MPD_LARGEST_PATCH / (8 * 4 * 4) };
    model->width = model->width ? model->width : usual;
    if (model->width > MOST)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "model.width is %lld, but a first layer takes at most %d channels",
                        (long long)model->width, MOST);
    return MPD_OK;
}

void mpd_build_head(mpd_graph *graph, const mpd_model_config *model, mpd_value *features, mpd_head head) {
    mpd_graph_scope(graph, "%s", "");
    mpd_model_task(model)->add_loss(graph, features, &head);
}

mpd_init mpd_decoder_init(const mpd_model_config *model, bool writes_stream) {
    return (mpd_init){MPD_INIT_NORMAL, 0.02 / (writes_stream ? sqrt(2.0 * (double)model->layers) : 1)};
}

void mpd_build_logits(mpd_graph *graph, const mpd_model_config *model, mpd_value *x, mpd_parameter *tokens) {
    mpd_build_head(graph, model, x,
                   (mpd_head){"lm_head", model->width, model->vocab, false, mpd_decoder_init(model, false),
                              model->tied ? tokens : NULL});
}
