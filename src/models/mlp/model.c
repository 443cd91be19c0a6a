/* Linear layers with an activation after each but the last. */
#include "src/models/mlp/mlp.h"

static mpd_init xavier(const int64_t *inputs_and_outputs) {
    return (mpd_init){MPD_INIT_UNIFORM, sqrt(6.0 / (double)(inputs_and_outputs[0] + inputs_and_outputs[1]))};
}

void mpd_build_mlp(mpd_graph *graph, const mpd_model_config *model) {
    const mpd_mlp_config *own = mpd_model_own(model);
    const int64_t *sizes = own->sizes.items;
    const int last = own->sizes.count - 2;
    mpd_value *x = mpd_op_values(graph, MPD_VALUES);
    for (int i = 0; i < last; i++) {
        const mpd_linear_spec hidden = {
            .width = sizes[i + 1], .bias = model->bias, .init = xavier(&sizes[i])};
        mpd_graph_scope(graph, "layers.%d", i);
        x = mpd_op_activate(graph, mpd_op_linear(graph, "", x, hidden), own->activation);
        mpd_graph_unit(graph);
    }
    mpd_graph_scope(graph, "layers.%d", last);
    mpd_model_task(model)->add_loss(
        graph, x, &(mpd_head){"", sizes[last], sizes[last + 1], model->bias, .init = xavier(&sizes[last])});
}
