/* Reading one checkpoint. State is addressed by collection, tensor name and unpadded element range, so any
 * number of ranks can load what any other number saved. docs/checkpoints.md has the format. */
#ifndef MPD_CHECKPOINT_H
#define MPD_CHECKPOINT_H

#include "src/checkpoint/catalog.h"

#include <jansson.h>

typedef struct mpd_checkpoint mpd_checkpoint;

/* Opens a checkpoint's folder, or a run's newest good checkpoint, and changes nothing on disk. Collective
 * and agreed: the ranks share the work of verifying every checksum. `comm` may be NULL, for one process
 * alone. MPD_BAD_INPUT names a damaged file or a newer format. */
mpd_status mpd_checkpoint_open(const char *path, mpd_comm *comm, const mpd_notices *notices,
                               mpd_checkpoint **checkpoint, mpd_error *error);

/* As above, for a run's `checkpoints` folder. *checkpoint is NULL if the run never had one. */
mpd_status mpd_checkpoint_open_newest(const char *folder, mpd_comm *comm, const mpd_notices *notices,
                                      mpd_checkpoint **checkpoint, mpd_error *error);
void mpd_checkpoint_close(mpd_checkpoint *checkpoint); /* takes NULL */

const char *mpd_checkpoint_path(const mpd_checkpoint *checkpoint);
int64_t mpd_checkpoint_step(const mpd_checkpoint *checkpoint);
int mpd_checkpoint_format(const mpd_checkpoint *checkpoint);

/* What the saver passed as `state`, in the form of the newest format. The checkpoint owns it. */
const json_t *mpd_checkpoint_state(const mpd_checkpoint *checkpoint);

/* Every tensor that it holds. */
mpd_catalog *mpd_checkpoint_catalog(mpd_checkpoint *checkpoint);

#endif
