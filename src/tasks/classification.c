/* One class for each sample. */
#include "src/tasks/task.h"

static mpd_field label(const mpd_data_shape *shape) {
    (void)shape;
    return (mpd_field){MPD_LABEL, MPD_FIELD_INT32, MPD_NO_AXIS, .width = 1};
}

static void add_loss(mpd_graph *graph, mpd_value *features, const mpd_head *head) {
    mpd_parameter *table = mpd_op_table(graph, head->name, head->outputs, head->inputs, head->init);
    mpd_op_cross_entropy(graph, features, table, head->bias ? head->name : NULL,
                         (mpd_loss_spec){1, MPD_LABEL, .accuracy = "accuracy"});
}

/* The likeliest class, by name if it has one, and its probability. */
static json_t *decode(const float *logits, const mpd_data_shape *shape, const json_t *classes) {
    int64_t best = 0;
    for (int64_t i = 1; i < shape->output_width; i++)
        best = logits[i] > logits[best] ? i : best;
    double total = 0;
    for (int64_t i = 0; i < shape->output_width; i++)
        total += exp((double)logits[i] - logits[best]);
    json_t *name = json_array_get(classes, (size_t)best);
    return json_pack("{s:o, s:f}", "label", name ? json_incref(name) : json_integer(best), "score",
                     1 / total);
}

const mpd_task mpd_classification = {MPD_TARGET_CLASS, label, add_loss, decode, .loss_ranks_models = true};
