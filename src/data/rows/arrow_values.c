#include "src/data/rows/arrow_values.h"

enum { VALIDITY, VALUES, BYTES };
enum { VIEW_BYTES = 16, INLINE_BYTES = 12 };

static mpd_status element_at(mpd_row_budget *row, mpd_file_window *buffer, int64_t index, int64_t width,
                             int64_t count, const uint8_t **data, mpd_error *error) {
    if (width > 0 && index > buffer->bytes / width)
        return MPD_DAMAGED(row->file, "a buffer's length", error);
    return mpd_file_window_get(row->file, buffer, index * width, count * width, data, error);
}

static mpd_status bit_at(mpd_row_budget *row, mpd_file_window *buffer, int64_t index, uint8_t *bit,
                         mpd_error *error) {
    const uint8_t *byte;
    MPD_TRY(element_at(row, buffer, index / 8, 1, 1, &byte, error));
    *bit = *byte >> index % 8 & 1;
    return MPD_OK;
}

/* Where a string's bytes or a list's items lie. */
static mpd_status range_at(mpd_row_budget *row, mpd_arrow_field *field, int64_t index, int64_t *begin,
                           int64_t *end, mpd_error *error) {
    const uint8_t *offsets;
    if (field->layout == MPD_ARROW_FIXED_LIST) {
        const bool fits = field->width == 0 || index < field->children->length / field->width;
        *begin = fits ? index * field->width : -1;
        *end = *begin + field->width;
    } else {
        MPD_TRY(element_at(row, &field->buffers[VALUES], index, field->width, 2, &offsets, error));
        *begin = mpd_signed_at(offsets, field->width);
        *end = mpd_signed_at(offsets + field->width, field->width);
    }
    return *begin >= 0 && *end >= *begin ? MPD_OK : MPD_DAMAGED(row->file, "an offset", error);
}

static mpd_status read_view(mpd_row_budget *row, mpd_arrow_field *field, int64_t index, json_t **value,
                            mpd_error *error) {
    const uint8_t *view;
    MPD_TRY(element_at(row, &field->buffers[VALUES], index, VIEW_BYTES, 1, &view, error));
    const int64_t bytes = (int64_t)mpd_unsigned_at(view, 4),
                  buffer = BYTES + (int64_t)mpd_unsigned_at(view + 8, 4);
    const uint8_t *data = view + 4;
    if (bytes > INLINE_BYTES && buffer >= field->buffers_held)
        return MPD_DAMAGED(row->file, "a string's view", error);
    if (bytes > INLINE_BYTES)
        MPD_TRY(mpd_file_window_get(row->file, &field->buffers[buffer], mpd_signed_at(view + 12, 4), bytes,
                                    &data, error));
    return mpd_cell_read(row, field->type, data, bytes, value, error);
}

static mpd_status read_list(mpd_row_budget *row, mpd_arrow_field *field, int64_t index, json_t **value,
                            mpd_error *error) {
    int64_t begin, end;
    MPD_TRY(range_at(row, field, index, &begin, &end, error));
    *value = json_array();
    for (int64_t i = begin; i < end; i++)
        MPD_TRY(mpd_arrow_put_value(row, field->children, i, *value, NULL, error));
    return *value && field->layout == MPD_ARROW_MAP ? mpd_cell_make_map(value, error) : MPD_OK;
}

/* The caller releases the value, after a failure too. */
static mpd_status read_value(mpd_row_budget *row, mpd_arrow_field *field, int64_t index, json_t **value,
                             mpd_error *error) {
    if (index < 0 || index >= field->length)
        return MPD_DAMAGED(row->file, "an index", error);
    uint8_t bit = field->layout != MPD_ARROW_NULL;
    if (bit && field->has_nulls)
        MPD_TRY(bit_at(row, &field->buffers[VALIDITY], index, &bit, error));
    const uint8_t *data;
    int64_t begin, end;
    switch (bit ? field->layout : MPD_ARROW_NULL) {
    case MPD_ARROW_BITS:
        MPD_TRY(bit_at(row, &field->buffers[VALUES], index, &bit, error));
        return mpd_cell_read(row, field->type, &bit, 1, value, error);
    case MPD_ARROW_FIXED:
        MPD_TRY(element_at(row, &field->buffers[VALUES], index, field->width, 1, &data, error));
        return mpd_cell_read(row, field->type, data, field->width, value, error);
    case MPD_ARROW_VARYING:
        MPD_TRY(range_at(row, field, index, &begin, &end, error));
        MPD_TRY(mpd_file_window_get(row->file, &field->buffers[BYTES], begin, end - begin, &data, error));
        return mpd_cell_read(row, field->type, data, end - begin, value, error);
    case MPD_ARROW_VIEW:
        return read_view(row, field, index, value, error);
    case MPD_ARROW_LIST:
    case MPD_ARROW_MAP:
    case MPD_ARROW_FIXED_LIST:
        return read_list(row, field, index, value, error);
    case MPD_ARROW_STRUCT:
        *value = json_object();
        for (mpd_arrow_field *child = field->children; child < field->children + field->child_count; child++)
            MPD_TRY(mpd_arrow_put_value(row, child, index, *value, child->name, error));
        return MPD_OK;
    case MPD_ARROW_DICTIONARY:
        MPD_TRY(element_at(row, &field->buffers[VALUES], index, field->width, 1, &data, error));
        return read_value(row, field->children, (int64_t)mpd_unsigned_at(data, field->width), value, error);
    default:
        *value = json_null();
        return MPD_OK;
    }
}

mpd_status mpd_arrow_put_value(mpd_row_budget *row, mpd_arrow_field *field, int64_t index, json_t *parent,
                               const char *name, mpd_error *error) {
    json_t *value = NULL;
    const mpd_status status = read_value(row, field, index, &value, error);
    if (status == MPD_OK)
        return mpd_cell_put(row, parent, name, value, error);
    json_decref(value);
    return status;
}
