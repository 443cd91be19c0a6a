#include "src/data/target_rows.h"

#include "src/data/packing.h"
#include "src/graph/graph.h"

void mpd_target_rows_add_field(mpd_batch_spec *spec) {
    spec->fields[spec->field_count++] = (mpd_field){MPD_TARGET_ROWS, MPD_FIELD_INT32, .axis = 0, .width = 3};
}

/* On a GPU the count is rounded up as a packed row's length is, so that few shapes of products occur. */
int64_t mpd_target_rows_count(const mpd_batch_spec *spec, const mpd_batch *batch, mpd_device_kind kind) {
    if (mpd_batch_find(spec, MPD_TARGET_ROWS) < 0)
        return 0;
    const int32_t *targets = batch->fields[mpd_batch_find(spec, MPD_NEXT_TOKENS)];
    const int64_t rows = batch->samples * batch->sizes[0];
    int64_t count = 0;
    for (int64_t row = 0; row < rows; row++)
        count += targets[row] != MPD_NO_TARGET;
    count = mpd_packing_length(mpd_max(count, 1), rows, kind);
    return count < rows && rows <= INT32_MAX ? count : 0;
}

void mpd_target_rows_write(const mpd_batch_spec *spec, const mpd_batch *batch, mpd_device_kind kind) {
    const int64_t rows = batch->samples * batch->sizes[0], listed = mpd_target_rows_count(spec, batch, kind);
    if (listed == 0)
        return;
    const int32_t *targets = batch->fields[mpd_batch_find(spec, MPD_NEXT_TOKENS)];
    int32_t *numbers = batch->fields[mpd_batch_find(spec, MPD_TARGET_ROWS)];
    int32_t *own_targets = numbers + rows, *places = numbers + 2 * rows, next = 0;
    for (int32_t row = 0; row < rows; row++) {
        places[row] = targets[row] == MPD_NO_TARGET ? (int32_t)listed : next;
        if (targets[row] == MPD_NO_TARGET)
            continue;
        numbers[next] = row;
        own_targets[next++] = targets[row];
    }
    for (; next < listed; next++) {
        numbers[next] = 0;
        own_targets[next] = MPD_NO_TARGET;
    }
}
