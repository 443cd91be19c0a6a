#include "src/data/rows/arrow_schema.h"

#include "kernels/scalar.h"

#include <stdlib.h>

/* The numbers are those of Schema.fbs. */
enum { ENDIANNESS, FIELDS };
enum { NAME, TYPE_NUMBER = 2, TYPE, DICTIONARY, CHILDREN };
enum { INT = 2, FLOAT, DECIMAL = 7, DATE, TIMESTAMP = 10, UNION = 14, FIXED_BINARY, FIXED_LIST };

static const struct {
    mpd_arrow_layout layout;
    int buffer_count, width;
    unsigned cell;
} types[] = {
    [1] = {MPD_ARROW_NULL, 0, 0, 0},
    [INT] = {MPD_ARROW_FIXED, 2, 0, MPD_CELL_SIGNED},
    [FLOAT] = {MPD_ARROW_FIXED, 2, 0, MPD_CELL_FLOAT},
    [4] = {MPD_ARROW_VARYING, 3, 4, MPD_CELL_BYTES},
    [5] = {MPD_ARROW_VARYING, 3, 4, MPD_CELL_TEXT},
    [6] = {MPD_ARROW_BITS, 2, 0, MPD_CELL_BOOLEAN},
    [DECIMAL] = {MPD_ARROW_FIXED, 2, 0, MPD_CELL_DECIMAL},
    [DATE] = {MPD_ARROW_FIXED, 2, 0, MPD_CELL_DATE},
    [9] = {MPD_ARROW_UNSUPPORTED, 2, 0, 0}, /* a time of day */
    [TIMESTAMP] = {MPD_ARROW_FIXED, 2, 8, MPD_CELL_TIMESTAMP},
    [11] = {MPD_ARROW_UNSUPPORTED, 2, 0, 0}, /* an interval */
    [12] = {MPD_ARROW_LIST, 2, 4, 0},
    [13] = {MPD_ARROW_STRUCT, 1, 0, 0},
    [UNION] = {MPD_ARROW_UNSUPPORTED, 1, 0, 0},
    [FIXED_BINARY] = {MPD_ARROW_FIXED, 2, 0, MPD_CELL_BYTES},
    [FIXED_LIST] = {MPD_ARROW_FIXED_LIST, 1, 0, 0},
    [17] = {MPD_ARROW_MAP, 2, 4, 0},
    [18] = {MPD_ARROW_UNSUPPORTED, 2, 0, 0}, /* a duration */
    [19] = {MPD_ARROW_VARYING, 3, 8, MPD_CELL_BYTES},
    [20] = {MPD_ARROW_VARYING, 3, 8, MPD_CELL_TEXT},
    [21] = {MPD_ARROW_LIST, 2, 8, 0},
    [22] = {MPD_ARROW_UNSUPPORTED, 0, 0, 0}, /* run-end encoded */
    [23] = {MPD_ARROW_VIEW, 2, 0, MPD_CELL_BYTES},
    [24] = {MPD_ARROW_VIEW, 2, 0, MPD_CELL_TEXT},
    [25] = {MPD_ARROW_UNSUPPORTED, 3, 0, 0}, /* the two kinds of list view */
    [26] = {MPD_ARROW_UNSUPPORTED, 3, 0, 0},
};

typedef struct {
    mpd_binary_file *file;
    mpd_flatbuffer *from;
    int64_t fields; /* so far */
    mpd_error *error;
} reading;

/* Without a table it is a dictionary's default index, of 32 bits. */
static void take_integer(mpd_flatbuffer *from, int64_t type, mpd_arrow_field *field) {
    field->width = mpd_flat_integer(from, type, 0, 4, 32) / 8;
    field->type.kind = !type || mpd_flat_integer(from, type, 1, 1, 0) ? MPD_CELL_SIGNED : MPD_CELL_UNSIGNED;
    from->is_damaged |= field->width < 1 || field->width > 8;
}

static void take_parameters(mpd_flatbuffer *from, int64_t number, int64_t type, mpd_arrow_field *field) {
    static const int64_t a_second[] = {1, 1000, 1000000, 1000000000};
    switch (number) {
    case INT:
        take_integer(from, type, field);
        break;
    case FLOAT:
        field->width = (int64_t)2 << (uint16_t)mpd_flat_integer(from, type, 0, 2, 0) % 3;
        break;
    case DECIMAL:
        field->type.scale = mpd_flat_integer(from, type, 1, 4, 0);
        field->width = mpd_flat_integer(from, type, 2, 4, 128) / 8;
        break;
    case DATE:
        field->width = mpd_flat_integer(from, type, 0, 2, 1) ? 8 : 4;
        field->type.scale = field->width == 8 ? 86400000 : 1;
        break;
    case TIMESTAMP:
        field->type.scale = a_second[mpd_flat_integer(from, type, 0, 2, 0) & 3];
        break;
    case UNION:
        field->buffer_count += mpd_flat_integer(from, type, 0, 2, 0) != 0;
        break;
    case FIXED_BINARY:
    case FIXED_LIST:
        field->width = mpd_flat_integer(from, type, 0, 4, 0);
        break;
    default:
        break;
    }
}

static mpd_status make_children(reading *in, int64_t count, int depth, mpd_arrow_field *field) {
    in->fields += count;
    if (in->fields > MPD_MAX_FIELDS || depth > MPD_MAX_NESTING)
        return MPD_SCHEMA_TOO_LARGE(in->file, in->error);
    field->children = calloc((size_t)count + 1, sizeof *field->children);
    field->child_count = field->children ? count : 0;
    return field->children ? MPD_OK : MPD_OUT_OF_MEMORY(in->error);
}

static mpd_status read_field(reading *in, int64_t table, int depth, mpd_arrow_field *field);

static mpd_status read_children(reading *in, mpd_flat_vector tables, int depth, mpd_arrow_field *field) {
    MPD_TRY(make_children(in, tables.count, depth, field));
    for (int64_t i = 0; i < tables.count; i++)
        MPD_TRY(read_field(in, mpd_flat_follow(in->from, tables.at + 4 * i), depth + 1, &field->children[i]));
    return in->from->is_damaged ? MPD_DAMAGED(in->file, "its schema", in->error) : MPD_OK;
}

static mpd_status read_field(reading *in, int64_t table, int depth, mpd_arrow_field *field) {
    mpd_flatbuffer *from = in->from;
    const mpd_flat_vector name = mpd_flat_list(from, table, NAME, 1);
    MPD_TRY(mpd_cell_name(in->file, from->data + name.at, name.count, &field->name, in->error));
    const int64_t number = mpd_flat_integer(from, table, TYPE_NUMBER, 1, 0);
    if (number < 1 || number >= MPD_COUNT_OF(types))
        return MPD_FAIL(in->error, MPD_BAD_INPUT, "%s: the Arrow field \"%s\" has a type that is not known",
                        in->file->path, field->name);
    const int64_t dictionary = mpd_flat_table(from, table, DICTIONARY);
    if (dictionary) {
        field->layout = MPD_ARROW_DICTIONARY;
        field->buffer_count = 2;
        field->dictionary = mpd_flat_integer(from, dictionary, 0, 8, 0);
        take_integer(from, mpd_flat_table(from, dictionary, 1), field);
        MPD_TRY(make_children(in, 1, depth, field));
        field = field->children;
    }
    field->layout = types[number].layout;
    field->buffer_count = types[number].buffer_count;
    field->width = types[number].width;
    field->type.kind = types[number].cell;
    take_parameters(from, number, mpd_flat_table(from, table, TYPE), field);
    const mpd_flat_vector children = mpd_flat_list(from, table, CHILDREN, 4);
    const bool is_list = field->layout >= MPD_ARROW_LIST && field->layout <= MPD_ARROW_FIXED_LIST;
    from->is_damaged |= field->width < 0 || (is_list && children.count != 1);
    return read_children(in, children, depth, field);
}

mpd_status mpd_arrow_schema_read(mpd_binary_file *file, mpd_flatbuffer *from, int64_t schema,
                                 mpd_arrow_field *root, mpd_error *error) {
    if (mpd_flat_integer(from, schema, ENDIANNESS, 2, 0) != 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is big-endian Arrow, which is not supported", file->path);
    const mpd_flat_vector columns = mpd_flat_list(from, schema, FIELDS, 4);
    from->is_damaged |= columns.count == 0;
    root->layout = MPD_ARROW_STRUCT;
    return read_children(&(reading){file, from, 0, error}, columns, 0, root);
}

void mpd_arrow_field_drop_buffers(mpd_binary_file *file, mpd_arrow_field *field) {
    for (int64_t i = 0; i < field->buffers_held; i++)
        mpd_buffer_free(file, &field->buffers[i].buffer);
    free(field->buffers);
    field->buffers = NULL;
    field->buffers_held = field->length = 0;
}

void mpd_arrow_field_destroy(mpd_binary_file *file, mpd_arrow_field *field) {
    for (int64_t i = 0; i < field->child_count; i++)
        mpd_arrow_field_destroy(file, &field->children[i]);
    mpd_arrow_field_drop_buffers(file, field);
    free(field->children);
    free(field->name);
}
