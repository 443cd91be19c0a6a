#include "src/runtime/binding.h"

#include <stdlib.h>

static struct mpd_home find_home(const mpd_graph *graph, int parameter, const mpd_model *model,
                                 mpd_engine *const *engines) {
    const char *name = mpd_graph_parameter(graph, parameter)->name;
    for (int i = 0; i < model->objectives; i++) {
        const int owned = mpd_graph_parameter_count(model->graphs[i], MPD_ROLE_BORROWED);
        if (model->graphs[i] == graph && parameter < owned)
            return (struct mpd_home){engines[i], parameter};
        for (int tensor = 0; tensor < owned; tensor++)
            if (strcmp(mpd_graph_parameter(model->graphs[i], tensor)->name, name) == 0)
                return (struct mpd_home){engines[i], tensor};
    }
    abort(); /* a family reads a parameter that none of its objectives owns */
}

mpd_status mpd_binding_create(const mpd_graph *graph, const mpd_model *model, mpd_engine *const *engines,
                              mpd_binding *binding, mpd_error *error) {
    const int count = mpd_graph_parameter_count(graph, MPD_ROLES);
    binding->homes = calloc((size_t)count, sizeof *binding->homes);
    if (!binding->homes)
        return MPD_OUT_OF_MEMORY(error);
    for (int parameter = 0; parameter < count; parameter++)
        binding->homes[parameter] = find_home(graph, parameter, model, engines);
    return MPD_OK;
}

void mpd_binding_destroy(mpd_binding *binding) {
    free(binding->homes);
}

static void expect_weights(void *binding, int parameter) {
    const struct mpd_home home = ((const mpd_binding *)binding)->homes[parameter];
    mpd_engine_expect_weights(home.engine, home.tensor);
}

static const void *acquire_weights(void *binding, int parameter) {
    const struct mpd_home home = ((const mpd_binding *)binding)->homes[parameter];
    return mpd_engine_acquire_weights(home.engine, home.tensor);
}

static void release_weights(void *binding, int parameter) {
    const struct mpd_home home = ((const mpd_binding *)binding)->homes[parameter];
    mpd_engine_release_weights(home.engine, home.tensor);
}

static float *gradient_buffer(void *binding, int parameter) {
    const struct mpd_home home = ((const mpd_binding *)binding)->homes[parameter];
    return mpd_engine_gradient_buffer(home.engine, home.tensor);
}

static void gradient_done(void *context, int parameter) {
    const mpd_binding *binding = context;
    if (binding->stats)
        mpd_gradient_stats_gradient(binding->stats, parameter);
    mpd_engine_gradient_done(binding->homes[parameter].engine, binding->homes[parameter].tensor);
}

/* All engines launch on one stream, so any of them can wait for it. */
static mpd_status wait_for_device(void *binding, mpd_error *error) {
    return mpd_engine_wait(((const mpd_binding *)binding)->homes[0].engine, error);
}

mpd_storage mpd_binding_storage(const mpd_binding *binding) {
    return (mpd_storage){(void *)binding, acquire_weights, gradient_buffer, expect_weights,
                         release_weights, gradient_done,   wait_for_device};
}
