/* How a LoRA run's checkpoint refers to the model that it adapts, whose weights it leaves out:
 *
 *     {"path": "/models/llama", "name": null, "xxh3": "0123456789abcdef"}
 *
 * `name` is the model's on the hub, if it came from there. */
#ifndef MPD_BASE_REFERENCE_H
#define MPD_BASE_REFERENCE_H

#include "src/base/files.h"
#include "src/checkpoint/checkpoint.h"

typedef struct {
    char text[17];
} mpd_weights_hash;

/* Collective, and agreed; `comm` may be NULL. The ranks share the reading. */
mpd_status mpd_base_hash(mpd_catalog *weights, mpd_comm *comm, mpd_weights_hash *hash, mpd_error *error);

/* The rest is not collective. NULL when memory runs out. */
json_t *mpd_base_reference(const char *folder, const char *name, const mpd_weights_hash *hash);

/* The first of these: `from`, which may be NULL, if it is not the model.from that the run was saved with;
 * `base` in the run's folder or the checkpoint's; the reference's path, if that exists; its name. */
mpd_status mpd_base_locate(const mpd_checkpoint *checkpoint, const char *from, mpd_path *place,
                           mpd_error *error);

/* Refuses other weights than the checkpoint refers to. */
mpd_status mpd_base_check(const mpd_checkpoint *checkpoint, const char *place, const mpd_weights_hash *hash,
                          mpd_error *error);

#endif
