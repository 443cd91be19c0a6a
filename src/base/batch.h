/* A batch is a set of named fields. A task declares them, the data loader fills them, and ops read them.
 *
 * A field is [samples, size of its axis, width], or [samples, width] without an axis. Each micro-batch gives
 * every axis the size of its longest sample, and pads the others. */
#ifndef MPD_BATCH_H
#define MPD_BATCH_H

#include <stdint.h>
#include <string.h>

enum { MPD_MAX_AXES = 3, MPD_MAX_FIELDS = 8, MPD_NO_AXIS = -1 };

typedef struct {
    const char *name;
    int64_t most;
} mpd_axis;

typedef enum { MPD_FIELD_INT32, MPD_FIELD_FP32 } mpd_field_type; /* both take four bytes */

typedef struct {
    const char *name;
    mpd_field_type type;
    int axis; /* an index into the axes, or MPD_NO_AXIS */
    int64_t width;
    int32_t padding; /* of an integer field; floats are padded with 0 */
} mpd_field;

typedef struct {
    int axis_count, field_count;
    mpd_axis axes[MPD_MAX_AXES];
    mpd_field fields[MPD_MAX_FIELDS];
} mpd_batch_spec;

/* One micro-batch, with its axes and fields in the order of the spec. */
typedef struct {
    int64_t samples;
    int64_t first_sample; /* its position in the data, which keys dropout and noise */
    int64_t sizes[MPD_MAX_AXES];
    void *fields[MPD_MAX_FIELDS];
    int64_t listed_rows; /* in its list of the rows that have a target; 0 if it has none */
} mpd_batch;

/* The field's index, or -1. */
static inline int mpd_batch_find(const mpd_batch_spec *spec, const char *name) {
    int field = spec->field_count - 1;
    while (field >= 0 && strcmp(spec->fields[field].name, name) != 0)
        field--;
    return field;
}

/* A batch whose axes all have their greatest size, still without memory. */
static inline mpd_batch mpd_batch_largest(const mpd_batch_spec *spec, int64_t samples) {
    mpd_batch batch = {.samples = samples};
    for (int axis = 0; axis < spec->axis_count; axis++)
        batch.sizes[axis] = spec->axes[axis].most;
    return batch;
}

/* What one of the batch's samples takes in a field. */
static inline int64_t mpd_field_bytes(const mpd_field *field, const mpd_batch *batch) {
    return 4 * field->width * (field->axis == MPD_NO_AXIS ? 1 : batch->sizes[field->axis]);
}

#endif
