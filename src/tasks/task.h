/* A task is what a model learns. It decides a batch's fields, the loss and its metrics, and what a prediction
 * means. A family decides the network between the inputs and the head. Nothing here is collective. */
#ifndef MPD_TASK_H
#define MPD_TASK_H

#include "src/data/sample.h"
#include "src/graph/ops.h"

/* A model's last linear layer, which the task builds together with the loss. */
typedef struct {
    const char *name;
    int64_t inputs, outputs;
    bool bias;
    mpd_init init;
    mpd_parameter *tied; /* an embedding table to use as its weight; or NULL */
} mpd_head;

typedef struct {
    mpd_target_kind target;
    mpd_field (*target_field)(const mpd_data_shape *shape); /* NULL if it takes no target from the data */
    void (*add_loss)(mpd_graph *graph, mpd_value *features,
                     const mpd_head *head); /* NULL if the family does */
    /* The fields of one line of `mpdist predict`, from a sample's row of mpd_graph_predict and the names of
     * the model's classes, or NULL. It returns NULL when memory runs out, and is NULL where one pass is no
     * answer. */
    json_t *(*decode)(const float *prediction, const mpd_data_shape *shape, const json_t *classes);
    bool loss_ranks_models; /* a lower validation loss means a better model */
} mpd_task;

extern const mpd_task mpd_language_modelling, mpd_classification, mpd_regression, mpd_image_generation;

mpd_batch_spec mpd_task_batch_spec(const mpd_task *task, const mpd_data_shape *shape);

#endif
