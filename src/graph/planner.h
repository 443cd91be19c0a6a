/* Packs buffers into one arena, so that two share bytes only if they are never live together. */
#ifndef MPD_PLANNER_H
#define MPD_PLANNER_H

#include "kernels/error.h"

#include <stdint.h>

enum { MPD_BUFFER_ALIGNMENT = 256 };

typedef struct {
    int64_t bytes;
    int first, last; /* the instructions between which it is live, both included */
    int64_t offset;  /* the result */
} mpd_buffer;

/* Places the buffers from offset `start` on, and gives the end of the highest. */
mpd_status mpd_planner_place(mpd_buffer *buffers, int count, int64_t start, int64_t *end, mpd_error *error);

#endif
