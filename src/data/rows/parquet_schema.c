#include "src/data/rows/parquet_schema.h"

#include "kernels/scalar.h"

#include <stdlib.h>

/* The numbers are those of parquet.thrift. A type is annotated in an old way, a new way, or both. */
enum { TYPE = 1, TYPE_BYTES, REPETITION, NAME, CHILDREN, OLD_TYPE, SCALE, NEW_TYPE = 10 };
enum { BOOLEAN, INT32, INT64, INT96, FLOAT, DOUBLE, BYTE_ARRAY, FIXED_BYTE_ARRAY };
enum { REQUIRED, OPTIONAL, REPEATED };
enum {
    OLD_UTF8,
    OLD_MAP,
    OLD_MAP_ENTRY,
    OLD_LIST,
    OLD_ENUM,
    OLD_DECIMAL,
    OLD_DATE,
    OLD_TIME_MS,
    OLD_TIME_US
};
enum {
    OLD_TIMESTAMP_MS = 9,
    OLD_TIMESTAMP_US,
    OLD_UINT_8,
    OLD_UINT_64 = 14,
    OLD_JSON = 19,
    OLD_INTERVAL = 21
};
enum { NEW_STRING = 1, NEW_MAP, NEW_LIST, NEW_ENUM, NEW_DECIMAL, NEW_DATE, NEW_TIME, NEW_TIMESTAMP };
enum { NEW_INTEGER = 10, NEW_JSON = 12, NEW_FLOAT16 = 15 };

typedef struct {
    int64_t values[NEW_TYPE + 1]; /* by field id */
    int64_t details[3];           /* of the new type; for a timestamp, [2] is its unit */
} element;

/* Returns which member of a union is set, and skips it. */
static int read_choice(mpd_thrift *in) {
    int id = 0;
    for (mpd_thrift_field field = {0}; mpd_thrift_next(in, &field); id = field.id)
        mpd_thrift_skip(in, field.type);
    return id;
}

static void read_new_type(mpd_thrift *in, element *found) {
    for (mpd_thrift_field type = {0}; mpd_thrift_next(in, &type);) {
        found->values[NEW_TYPE] = type.id;
        if (type.id != NEW_TIMESTAMP)
            mpd_thrift_integers(in, found->details, MPD_COUNT_OF(found->details));
        for (mpd_thrift_field field = {0}; type.id == NEW_TIMESTAMP && mpd_thrift_next(in, &field);)
            if (field.id == 2)
                found->details[2] = read_choice(in);
            else
                mpd_thrift_skip(in, field.type);
    }
}

static mpd_status read_element(mpd_thrift *in, element *found, char **name) {
    *found = (element){.values = {[TYPE] = -1, [OLD_TYPE] = -1}};
    for (mpd_thrift_field field = {0}; mpd_thrift_next(in, &field);) {
        if (field.id == NAME) {
            const uint8_t *text;
            const int64_t bytes = mpd_thrift_binary(in, field.type, &text);
            MPD_TRY(mpd_cell_name(in->file, text, bytes, name, in->error));
        } else if (field.id == NEW_TYPE) {
            read_new_type(in, found);
        } else if (field.id < NEW_TYPE) {
            found->values[field.id] = mpd_thrift_integer(in, field.type);
        } else {
            mpd_thrift_skip(in, field.type);
        }
    }
    MPD_TRY(in->status);
    return *name ? MPD_OK : MPD_DAMAGED(in->file, "its schema", in->error);
}

static bool is(const element *found, int old_type, int new_type) {
    return found->values[OLD_TYPE] == old_type || found->values[NEW_TYPE] == new_type;
}

static mpd_cell_type integer_type(const element *found) {
    const int64_t old = found->values[OLD_TYPE], new = found->values[NEW_TYPE], detail = found->details[2];
    if (is(found, OLD_DATE, NEW_DATE))
        return (mpd_cell_type){MPD_CELL_DATE, 1};
    if (old == OLD_TIMESTAMP_MS || (new == NEW_TIMESTAMP &&detail == 1))
        return (mpd_cell_type){MPD_CELL_TIMESTAMP, 1000};
    if (is(found, OLD_TIMESTAMP_US, NEW_TIMESTAMP))
        return (mpd_cell_type){MPD_CELL_TIMESTAMP, detail == 3 ? 1000000000 : 1000000};
    if (old == OLD_TIME_MS || is(found, OLD_TIME_US, NEW_TIME))
        return (mpd_cell_type){MPD_CELL_UNSUPPORTED, 0};
    const bool is_unsigned = (old >= OLD_UINT_8 && old <= OLD_UINT_64) || (new == NEW_INTEGER && !detail);
    return (mpd_cell_type){is_unsigned ? MPD_CELL_UNSIGNED : MPD_CELL_SIGNED, 0};
}

static mpd_cell_type leaf_type(const element *found, int64_t bytes) {
    const int64_t type = found->values[TYPE];
    const bool is_integer = type == INT32 || type == INT64;
    if (type == BOOLEAN)
        return (mpd_cell_type){MPD_CELL_BOOLEAN, 0};
    if (is(found, OLD_DECIMAL, NEW_DECIMAL))
        return (mpd_cell_type){is_integer ? MPD_CELL_DECIMAL : MPD_CELL_BIG_ENDIAN_DECIMAL,
                               found->values[NEW_TYPE] ? found->details[1] : found->values[SCALE]};
    if (is_integer)
        return integer_type(found);
    if (type == INT96)
        return (mpd_cell_type){MPD_CELL_TIMESTAMP, 1000000000};
    if (type == FLOAT || type == DOUBLE || (found->values[NEW_TYPE] == NEW_FLOAT16 && bytes == 2))
        return (mpd_cell_type){MPD_CELL_FLOAT, 0};
    if (is(found, OLD_UTF8, NEW_STRING) || is(found, OLD_ENUM, NEW_ENUM) || is(found, OLD_JSON, NEW_JSON))
        return (mpd_cell_type){MPD_CELL_TEXT, 0};
    return (mpd_cell_type){found->values[OLD_TYPE] == OLD_INTERVAL ? MPD_CELL_UNSUPPORTED : MPD_CELL_BYTES,
                           0};
}

static mpd_status make_leaf(mpd_thrift *in, const element *found, mpd_parquet_field *field) {
    const int64_t type = found->values[TYPE], bytes[] = {1, 4, 8, 12, 4, 8, 0, found->values[TYPE_BYTES]};
    if (type < 0 || type > FIXED_BYTE_ARRAY || (type == FIXED_BYTE_ARRAY && bytes[type] <= 0))
        return MPD_DAMAGED(in->file, "its schema", in->error);
    field->value_bytes = bytes[type];
    field->type = leaf_type(found, bytes[type]);
    return MPD_OK;
}

static bool has_one_child(const mpd_parquet_field *field) {
    return field->size > 1 && field->size == 1 + field[1].size;
}

/* A list is a group around a repeated group around the element. In old files the repeated field is itself
 * the element, which shows in its name or its children. */
static void unwrap(const element *found, mpd_parquet_field *field) {
    mpd_parquet_field *child = field + 1;
    if (!has_one_child(field) || !child->is_repeated)
        return;
    field->is_map = is(found, OLD_MAP, NEW_MAP) && child->size > 1;
    field->is_wrapper = field->is_map || is(found, OLD_LIST, NEW_LIST);
    const size_t length = strlen(field->name);
    const bool is_named_as_element =
        strcmp(child->name, "array") == 0 ||
        (strncmp(child->name, field->name, length) == 0 && strcmp(child->name + length, "_tuple") == 0);
    if (is(found, OLD_LIST, NEW_LIST) && has_one_child(child) && !child[1].is_repeated &&
        !is_named_as_element)
        child->is_wrapper = true;
}

static mpd_status read_field(mpd_thrift *in, int64_t count, const mpd_parquet_field *parent, int depth,
                             mpd_parquet_schema *schema) {
    if (depth > MPD_MAX_NESTING)
        return MPD_SCHEMA_TOO_LARGE(in->file, in->error);
    if (schema->count == count)
        return MPD_DAMAGED(in->file, "its schema", in->error);
    mpd_parquet_field *field = &schema->fields[schema->count++];
    element found;
    MPD_TRY(read_element(in, &found, &field->name));
    if (parent) {
        field->is_repeated = found.values[REPETITION] == REPEATED;
        field->definition = parent->definition + (found.values[REPETITION] != REQUIRED);
        field->repetition = parent->repetition + field->is_repeated;
    }
    field->first_leaf = schema->leaf_count;
    if (parent && found.values[CHILDREN] <= 0) {
        MPD_TRY(make_leaf(in, &found, field));
        schema->leaf_count++;
    }
    for (int64_t i = 0; i < found.values[CHILDREN]; i++)
        MPD_TRY(read_field(in, count, field, depth + 1, schema));
    field->size = (int)(schema->fields + schema->count - field);
    field->leaf_count = schema->leaf_count - field->first_leaf;
    unwrap(&found, field);
    return MPD_OK;
}

mpd_status mpd_parquet_schema_read(mpd_thrift *in, int64_t count, mpd_parquet_schema *schema) {
    MPD_TRY(in->status);
    if (count > MPD_MAX_FIELDS)
        return MPD_SCHEMA_TOO_LARGE(in->file, in->error);
    schema->fields = calloc((size_t)count + 1, sizeof *schema->fields);
    if (!schema->fields)
        return MPD_OUT_OF_MEMORY(in->error);
    MPD_TRY(read_field(in, count, NULL, 0, schema));
    return schema->count == count ? MPD_OK : MPD_DAMAGED(in->file, "its schema", in->error);
}

void mpd_parquet_schema_destroy(mpd_parquet_schema *schema) {
    for (int i = 0; i < schema->count; i++)
        free(schema->fields[i].name);
    free(schema->fields);
}
