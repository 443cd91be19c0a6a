/* Which fast paths and library versions a rank computes with. Not collective. */
#ifndef MPD_SOFTWARE_H
#define MPD_SOFTWARE_H

#include "kernels/backend.h"

#include <jansson.h>

/* A new object, or NULL when memory runs out:
 *   device      its name
 *   paths       on a GPU, each fast path's state; on the CPU, the `instruction_set`
 *   libraries   the version of each, as loaded. NCCL is among them with `with_nccl`, if it loads
 *   self_check  on a GPU, its counts */
json_t *mpd_software_json(mpd_device *device, bool with_nccl);

/* The same as lines for a person, with their labels padded to `label_width`. Takes NULL. */
enum { MPD_LABEL_WIDTH = 11 }; /* in a run's first lines */
void mpd_software_describe(json_t *software, int label_width, const mpd_notices *notices);

#endif
