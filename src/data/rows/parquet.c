/* Rows from a Parquet file.
 *
 *     PAR1 | row group: column: page, page... column... | row group... | footer | its length | PAR1
 *
 * The footer has the schema, and says where each row group's columns lie. It is read from the file a row
 * group at a time. A row is put together by walking the schema, and taking entries off each leaf's column. */
#include "kernels/scalar.h"
#include "src/data/rows/parquet_column.h"
#include "src/data/rows/parquet_schema.h"
#include "src/data/rows/reader.h"

#include <stdlib.h>
#include <unistd.h>

/* Field ids in parquet.thrift: of the footer, a row group, a column chunk, and its metadata. */
enum { SCHEMA = 2, ROW_GROUPS = 4, METADATA };
enum { CHUNKS = 1, ROWS = 3 };
enum { OTHER_FILE = 1, CHUNK_METADATA = 3, ENCRYPTION = 8 };
enum { CODEC = 4, ENTRIES, DATA_OFFSET = 9, DICTIONARY_OFFSET = 11, CHUNK_FIELDS };

typedef struct {
    mpd_binary_file file;
    mpd_file_window footer, pages;
    mpd_parquet_schema schema;
    mpd_parquet_column *columns;                     /* by leaf; `file` is NULL in those that are not read */
    int64_t next_group;                              /* in the footer */
    int64_t groups, groups_started, rows, rows_left; /* the last two of this group */
} parquet;

static mpd_status read_metadata(mpd_thrift *in, int64_t count, mpd_row_header *header) {
    for (int64_t i = 0; i < count && in->status == MPD_OK; i++) {
        bool is_wanted = false;
        for (mpd_thrift_field field = {0}; mpd_thrift_next(in, &field);) {
            const uint8_t *text;
            const int64_t bytes = mpd_thrift_binary(in, field.type, &text);
            if (field.id == 1)
                is_wanted = bytes == 11 && memcmp(text, "huggingface", 11) == 0;
            else if (is_wanted)
                MPD_TRY(mpd_row_header_describe(header, text, bytes, in->error));
        }
    }
    return in->status;
}

static mpd_status read_footer(parquet *from, mpd_row_header *header, mpd_error *error) {
    mpd_thrift in = {&from->file, &from->footer, 0, error, MPD_OK};
    for (mpd_thrift_field field = {0}; mpd_thrift_next(&in, &field);) {
        if (field.id == SCHEMA && !from->schema.fields) {
            MPD_TRY(mpd_parquet_schema_read(&in, mpd_thrift_structs(&in, field.type), &from->schema));
        } else if (field.id == ROW_GROUPS) {
            from->groups = mpd_thrift_structs(&in, field.type);
            from->next_group = in.at;
            for (int64_t i = 0; i < from->groups && in.status == MPD_OK; i++)
                mpd_thrift_integers(&in, NULL, 0);
        } else if (field.id == METADATA) {
            MPD_TRY(read_metadata(&in, mpd_thrift_structs(&in, field.type), header));
        } else {
            mpd_thrift_skip(&in, field.type);
        }
    }
    MPD_TRY(in.status);
    return from->schema.leaf_count > 0 ? MPD_OK : MPD_DAMAGED(&from->file, "its schema", error);
}

static mpd_status open_parquet(void *state, const mpd_file_info *file, mpd_row_header *header,
                               mpd_error *error) {
    parquet *from = state;
    from->file = (mpd_binary_file){file->path, "Parquet", -1, .bytes = file->bytes};
    MPD_TRY(mpd_file_open(file->path, &from->file.descriptor, error));
    MPD_TRY(mpd_file_window_place(&from->file, &from->pages, 0, file->bytes, error));
    const uint8_t *end = NULL;
    if (file->bytes >= 12)
        MPD_TRY(mpd_file_window_get(&from->file, &from->pages, file->bytes - 8, 8, &end, error));
    if (end && memcmp(end + 4, "PARE", 4) == 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is encrypted Parquet, which is not supported", file->path);
    if (!end || memcmp(end + 4, "PAR1", 4) != 0)
        return MPD_DAMAGED(&from->file, "its end", error);
    const int64_t bytes = mpd_signed_at(end, 4);
    MPD_TRY(mpd_file_window_place(&from->file, &from->footer, file->bytes - 8 - bytes, bytes, error));
    MPD_TRY(read_footer(from, header, error));
    const mpd_parquet_field *root = from->schema.fields;
    for (const mpd_parquet_field *field = root + 1; field < root + root->size; field += field->size)
        MPD_TRY(mpd_row_header_add(header, file->path, field->name, error));
    return MPD_OK;
}

static mpd_status make_columns(parquet *from, const mpd_row_header *header, mpd_error *error) {
    const mpd_parquet_field *root = from->schema.fields;
    from->columns = calloc((size_t)root->leaf_count, sizeof *from->columns);
    if (!from->columns)
        return MPD_OUT_OF_MEMORY(error);
    for (const mpd_parquet_field *top = root + 1; top < root + root->size; top += top->size)
        for (const mpd_parquet_field *leaf = top; leaf < top + top->size; leaf++) {
            if (leaf->size > 1 || !mpd_row_header_wants(header, top->name))
                continue;
            if (leaf->type.kind == MPD_CELL_UNSUPPORTED)
                return MPD_FAIL(
                    error, MPD_BAD_INPUT,
                    "%s: the column \"%s\" holds times of day or intervals, which are not supported",
                    from->file.path, top->name);
            from->columns[leaf->first_leaf] = (mpd_parquet_column){&from->file,
                                                                   &from->pages,
                                                                   top->name,
                                                                   leaf->type,
                                                                   leaf->value_bytes,
                                                                   .max_definition = leaf->definition,
                                                                   .max_repetition = leaf->repetition};
        }
    return MPD_OK;
}

static mpd_status start_chunk(mpd_thrift *in, mpd_parquet_column *column) {
    int64_t chunk[CHUNK_FIELDS] = {0};
    bool is_elsewhere = false;
    for (mpd_thrift_field field = {0}; mpd_thrift_next(in, &field);) {
        const uint8_t *path;
        is_elsewhere |= field.id == ENCRYPTION;
        if (field.id == CHUNK_METADATA)
            mpd_thrift_integers(in, chunk, CHUNK_FIELDS);
        else if (field.id == OTHER_FILE)
            is_elsewhere |= mpd_thrift_binary(in, field.type, &path) > 0;
        else
            mpd_thrift_skip(in, field.type);
    }
    if (in->status != MPD_OK || !column->file)
        return in->status;
    if (is_elsewhere)
        return MPD_FAIL(in->error, MPD_BAD_INPUT,
                        "%s: the column \"%s\" is encrypted or lies in another file, which is not supported",
                        in->file->path, column->name);
    /* Some writers give 0 as the offset of a dictionary that is not there. */
    const int64_t dictionary = chunk[DICTIONARY_OFFSET], data = chunk[DATA_OFFSET];
    return mpd_parquet_column_start(column, chunk[CODEC],
                                    dictionary > 0 && dictionary < data ? dictionary : data, chunk[ENTRIES],
                                    in->error);
}

static mpd_status start_group(parquet *from, mpd_error *error) {
    mpd_thrift in = {&from->file, &from->footer, from->next_group, error, MPD_OK};
    int64_t chunks = 0;
    from->rows = 0;
    for (mpd_thrift_field field = {0}; mpd_thrift_next(&in, &field);) {
        if (field.id == CHUNKS) {
            chunks = mpd_thrift_structs(&in, field.type);
            if (chunks != from->schema.leaf_count)
                break;
            for (int64_t i = 0; i < chunks; i++)
                MPD_TRY(start_chunk(&in, &from->columns[i]));
        } else if (field.id == ROWS) {
            from->rows = mpd_thrift_integer(&in, field.type);
        } else {
            mpd_thrift_skip(&in, field.type);
        }
    }
    MPD_TRY(in.status);
    from->next_group = in.at;
    from->groups_started++;
    from->rows_left = from->rows;
    return chunks == from->schema.leaf_count && from->rows >= 0
               ? MPD_OK
               : MPD_DAMAGED(&from->file, "a row group", error);
}

/* The functions that read a value leave it to the caller to release, after a failure too. */
static mpd_status read_field(parquet *from, const mpd_parquet_field *field, mpd_row_budget *row,
                             json_t **value, mpd_error *error);

static mpd_status read_members(parquet *from, const mpd_parquet_field *group, mpd_row_budget *row,
                               json_t **object, mpd_error *error) {
    *object = json_object();
    for (const mpd_parquet_field *field = group + 1; field < group + group->size; field += field->size) {
        if (!from->columns[field->first_leaf].file)
            continue;
        json_t *member = NULL;
        const mpd_status status = read_field(from, field, row, &member, error);
        if (status != MPD_OK)
            json_decref(member);
        MPD_TRY(status);
        MPD_TRY(mpd_cell_put(row, *object, field->name, member, error));
    }
    return *object ? MPD_OK : MPD_OUT_OF_MEMORY(error);
}

static mpd_status read_present(parquet *from, const mpd_parquet_field *field, mpd_row_budget *row,
                               json_t **value, mpd_error *error) {
    if (field->size == 1)
        return mpd_parquet_column_take(&from->columns[field->first_leaf], row, value, error);
    if (!field->is_wrapper)
        return read_members(from, field, row, value, error);
    MPD_TRY(read_field(from, field + 1, row, value, error));
    return field->is_map ? mpd_cell_make_map(value, error) : MPD_OK;
}

/* A field's first leaf speaks for all. Where the field is absent, each has one entry without a value. */
static mpd_status read_field(parquet *from, const mpd_parquet_field *field, mpd_row_budget *row,
                             json_t **value, mpd_error *error) {
    mpd_parquet_column *first = &from->columns[field->first_leaf];
    *value = field->is_repeated ? json_array() : json_null();
    if (first->definition < field->definition) {
        for (int i = 0; i < field->leaf_count; i++)
            MPD_TRY(mpd_parquet_column_take(first + i, row, NULL, error));
        return *value ? MPD_OK : MPD_OUT_OF_MEMORY(error);
    }
    if (!field->is_repeated)
        return read_present(from, field, row, value, error);
    do {
        json_t *item = NULL;
        const mpd_status status = read_present(from, field, row, &item, error);
        if (status != MPD_OK)
            json_decref(item);
        MPD_TRY(status);
        MPD_TRY(mpd_cell_put(row, *value, NULL, item, error));
    } while (first->repetition == field->repetition);
    return MPD_OK;
}

/* Every column must be at the start of a row, and must end with the row group. */
static mpd_status check_in_step(const parquet *from, mpd_error *error) {
    for (const mpd_parquet_column *at = from->columns; at < from->columns + from->schema.leaf_count; at++)
        if (at->file &&
            (at->repetition != 0 || (at->definition == MPD_COLUMN_ENDED) != (from->rows_left == 0)))
            return MPD_DAMAGED(&from->file, "a column's number of rows", error);
    return MPD_OK;
}

static mpd_status next_row(void *state, const mpd_row_header *header, mpd_file_row *row, mpd_error *error) {
    parquet *from = state;
    if (!from->columns)
        MPD_TRY(make_columns(from, header, error));
    while (from->rows_left == 0) {
        if (from->groups_started == from->groups)
            return MPD_OK;
        MPD_TRY(start_group(from, error));
        MPD_TRY(check_in_step(from, error));
    }
    mpd_row_budget budget = {.file = &from->file};
    MPD_TRY(read_members(from, from->schema.fields, &budget, &row->columns, error));
    row->bytes = budget.bytes + 32 * budget.values;
    from->rows_left--;
    return check_in_step(from, error);
}

static double progress(const void *state) {
    const parquet *from = state;
    return ((double)from->groups_started - (double)from->rows_left / (double)mpd_max(from->rows, 1)) /
           (double)mpd_max(from->groups, 1);
}

static void close_parquet(void *state) {
    parquet *from = state;
    for (int i = 0; from->columns && i < from->schema.leaf_count; i++)
        if (from->columns[i].file)
            mpd_parquet_column_close(&from->columns[i]);
    free(from->columns);
    mpd_parquet_schema_destroy(&from->schema);
    mpd_buffer_free(&from->file, &from->footer.buffer);
    mpd_buffer_free(&from->file, &from->pages.buffer);
    if (from->file.descriptor >= 0)
        close(from->file.descriptor);
}

const mpd_row_reader mpd_parquet_reader = {sizeof(parquet), false,    open_parquet,
                                           next_row,        progress, close_parquet};
