/* A schedule: the instructions that a pass runs, in order, and the buffers that they use. */
#ifndef MPD_AUTOGRAD_H
#define MPD_AUTOGRAD_H

#include "src/graph/node.h"
#include "src/graph/planner.h"

/* A sum of gradients is out[0] = in[0] + in[1], and belongs to the node whose backward made it necessary. */
typedef enum { MPD_FORWARD, MPD_RECOMPUTE, MPD_BACKWARD, MPD_SUM_GRADIENTS } mpd_action;

/* Slots hold the number of a buffer, or MPD_NONE. */
typedef struct {
    const mpd_node *node;
    mpd_action action;
    int in[MPD_MAX_INPUTS], out[MPD_MAX_OUTPUTS];
    int d_in[MPD_MAX_INPUTS], d_out[MPD_MAX_OUTPUTS];
    bool add_input[MPD_MAX_INPUTS];
} mpd_instruction;

/* The first buffers are the lasting values', alike in every schedule. */
typedef struct mpd_schedule {
    mpd_instruction *instructions;
    int instruction_count;
    mpd_buffer *buffers;
    const mpd_value **contents; /* of each buffer: the value that it, or its gradient, holds */
    int buffer_count, lasting_count;
} mpd_schedule;

/* Of the forward pass, or of training. Destroy *made whether or not this succeeds. */
mpd_status mpd_schedule_create(const mpd_graph *graph, bool backward, mpd_schedule **made, mpd_error *error);
void mpd_schedule_destroy(mpd_schedule *schedule); /* takes NULL */

#endif
