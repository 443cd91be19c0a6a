#include "src/data/packing.h"

#include "src/graph/graph.h"

/* On a GPU each new length costs a search for algorithms and a self-check. With so many lengths between two
 * powers of two, filler is at most a sixteenth of a long row. */
enum { LENGTHS_AN_OCTAVE = 16, LEAST_MULTIPLE = 64 };

void mpd_packing_add_fields(mpd_batch_spec *spec) {
    spec->fields[spec->field_count++] = (mpd_field){MPD_POSITIONS, MPD_FIELD_INT32, .axis = 0, .width = 1};
    spec->fields[spec->field_count++] = (mpd_field){MPD_VISIBLE, MPD_FIELD_INT32, .axis = 0, .width = 2};
}

void mpd_packing_drop_fields(const mpd_batch_spec *spec, mpd_batch *batch) {
    if (mpd_batch_find(spec, MPD_VISIBLE) >= 0)
        batch->fields[mpd_batch_find(spec, MPD_POSITIONS)] =
            batch->fields[mpd_batch_find(spec, MPD_VISIBLE)] = NULL;
}

int64_t mpd_packing_length(int64_t tokens, int64_t most, mpd_device_kind kind) {
    if (kind == MPD_DEVICE_CPU)
        return tokens;
    int64_t multiple = LEAST_MULTIPLE;
    while (multiple * 2 * LENGTHS_AN_OCTAVE <= tokens)
        multiple *= 2;
    return mpd_min(mpd_round_up(tokens, multiple), most);
}

mpd_row mpd_packing_part(const mpd_row *row, int64_t first, int64_t length) {
    mpd_row part = *row;
    part.batch.sizes[0] = length;
    for (int i = 0; i < row->spec->field_count; i++)
        part.batch.fields[i] = (int32_t *)row->batch.fields[i] + first * row->spec->fields[i].width;
    return part;
}

void mpd_packing_mark(const mpd_row *row, int64_t first, int64_t end) {
    int32_t *positions = mpd_row_column(row, MPD_POSITIONS), *visible = mpd_row_column(row, MPD_VISIBLE);
    for (int64_t at = first; at < end; at++) {
        positions[at] = (int32_t)(at - first);
        visible[2 * at] = (int32_t)first;
        visible[2 * at + 1] = (int32_t)(end - 1);
    }
}

void mpd_packing_fill(const mpd_row *row, int64_t first) {
    int32_t *tokens = mpd_row_column(row, MPD_TOKENS), *next = mpd_row_column(row, MPD_NEXT_TOKENS);
    for (int64_t at = first; at < row->batch.sizes[0]; at++) {
        tokens[at] = 0;
        next[at] = MPD_NO_TARGET;
        mpd_packing_mark(row, at, at + 1);
    }
}

void mpd_packing_separate(const mpd_row *row, int64_t length, int32_t separator) {
    const int32_t *tokens = mpd_row_column(row, MPD_TOKENS);
    int32_t *next = mpd_row_column(row, MPD_NEXT_TOKENS);
    int64_t first = 0;
    for (int64_t at = 0; at < length; at++)
        if (tokens[at] == separator) {
            next[at] = MPD_NO_TARGET;
            mpd_packing_mark(row, first, at + 1);
            first = at + 1;
        }
    mpd_packing_mark(row, first, length);
    mpd_packing_fill(row, length);
}
