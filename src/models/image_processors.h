/* transformers' image processors. Each bears the name of the family that brought it, but any model may use
 * it. */
#ifndef MPD_IMAGE_PROCESSORS_H
#define MPD_IMAGE_PROCESSORS_H

#include <stdbool.h>

/* By what each does unless it is told otherwise. */
enum {
    MPD_PROCESSOR_STRETCH,
    MPD_PROCESSOR_STRETCH_AND_CROP,
    MPD_PROCESSOR_CROP_SHARE,
    MPD_PROCESSOR_CROP,
    MPD_PROCESSORS
};

typedef struct {
    const char *name;     /* of its class, before "ImageProcessor" */
    const char *defaults; /* JSON */
    bool is_square;       /* a plain number for `size` is both sides, and not the shorter */
} mpd_image_processor;

extern const mpd_image_processor mpd_image_processors[MPD_PROCESSORS];
extern const char mpd_image_processor_list[]; /* for messages */

#endif
