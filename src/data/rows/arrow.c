/* Rows from Arrow's IPC formats. A stream, as the datasets library writes, is a schema and then dictionaries
 * and batches of rows, each as a message:
 *
 *     FF FF FF FF | the metadata's length | metadata | body: the buffers of every field, depth first
 *
 * A file, also called Feather, starts with ARROW1, and ends with a footer that lists those messages. A buffer
 * is read through a window, unless it is compressed: then it is held whole. */
#include "kernels/scalar.h"
#include "src/data/rows/arrow_values.h"
#include "src/data/rows/codecs.h"
#include "src/data/rows/reader.h"

#include <stdlib.h>
#include <unistd.h>

/* The numbers are those of Message.fbs, Schema.fbs and File.fbs. */
enum { MESSAGE_TYPE = 1, MESSAGE_CONTENT, MESSAGE_BODY_BYTES };
enum { END, SCHEMA, DICTIONARY_BATCH, RECORD_BATCH };
enum { SCHEMA_METADATA = 2 };
enum { DICTIONARY_ID, DICTIONARY_DATA, DICTIONARY_IS_DELTA };
enum { BATCH_ROWS, BATCH_NODES, BATCH_BUFFERS, BATCH_COMPRESSION, BATCH_VIEW_BUFFERS };
enum { FOOTER_SCHEMA = 1, FOOTER_DICTIONARIES, FOOTER_BATCHES };
enum { PAIR_BYTES = 16, BLOCK_BYTES = 24 };

typedef struct {
    mpd_binary_file file;
    mpd_file_window messages, end, packed;
    mpd_flatbuffer footer;     /* without data in a stream */
    mpd_flat_vector blocks[2]; /* the footer's dictionaries and batches that are yet to come */
    mpd_arrow_field root;
    int64_t next_message, body, rows, next_row;
} arrow;

typedef struct {
    mpd_flatbuffer metadata;
    int64_t type, content;
} message;

/* What is left of a batch's lists, which are used up field by field. */
typedef struct {
    mpd_flatbuffer *metadata;
    mpd_flat_vector nodes, buffers, view_buffers;
    mpd_codec codec;
    const char *column; /* NULL while passing over one that is not read */
} batch;

static int64_t take(mpd_flatbuffer *from, mpd_flat_vector *list, int bytes) {
    if (list->count == 0) {
        from->is_damaged = true;
        return 0;
    }
    list->count--;
    list->at += bytes;
    return list->at - bytes;
}

static mpd_status read_message(arrow *from, message *found, mpd_error *error) {
    *found = (message){.type = END};
    mpd_flat_vector *blocks = &from->blocks[from->blocks[0].count == 0];
    if (from->footer.data ? blocks->count == 0 : from->next_message == from->file.bytes)
        return MPD_OK;
    int64_t at = from->footer.data ? mpd_flat_at(&from->footer, take(&from->footer, blocks, BLOCK_BYTES), 8)
                                   : from->next_message;
    const uint8_t *data;
    MPD_TRY(mpd_file_window_get(&from->file, &from->messages, at, 8, &data, error));
    const int64_t bytes = mpd_signed_at(data + 4, 4);
    if (mpd_signed_at(data, 4) != -1)
        return MPD_DAMAGED(&from->file, "the start of a message", error);
    if (bytes == 0) /* streams that were joined would lose their rows in silence */
        return !from->footer.data && at + 8 == from->file.bytes
                   ? MPD_OK
                   : MPD_DAMAGED(&from->file, "what follows its end", error);
    MPD_TRY(mpd_file_window_get(&from->file, &from->messages, at + 8, bytes, &data, error));
    mpd_flatbuffer *metadata = &found->metadata;
    *metadata = (mpd_flatbuffer){data, bytes, false};
    const int64_t root = mpd_flat_follow(metadata, 0);
    const int64_t body_bytes = mpd_flat_integer(metadata, root, MESSAGE_BODY_BYTES, 8, 0);
    found->type = mpd_flat_integer(metadata, root, MESSAGE_TYPE, 1, END);
    found->content = mpd_flat_table(metadata, root, MESSAGE_CONTENT);
    from->body = at + 8 + bytes;
    if (found->type == END || body_bytes < 0 || body_bytes > from->file.bytes - from->body)
        return MPD_DAMAGED(&from->file, "a message", error);
    from->next_message = from->body + body_bytes;
    return MPD_OK;
}

static mpd_status read_schema(arrow *from, mpd_flatbuffer *metadata, int64_t schema, mpd_row_header *header,
                              mpd_error *error) {
    MPD_TRY(mpd_arrow_schema_read(&from->file, metadata, schema, &from->root, error));
    for (int64_t i = 0; i < from->root.child_count; i++)
        MPD_TRY(mpd_row_header_add(header, from->file.path, from->root.children[i].name, error));
    for (mpd_flat_vector entries = mpd_flat_list(metadata, schema, SCHEMA_METADATA, 4); entries.count > 0;) {
        const int64_t entry = mpd_flat_follow(metadata, take(metadata, &entries, 4));
        const mpd_flat_vector key = mpd_flat_list(metadata, entry, 0, 1),
                              value = mpd_flat_list(metadata, entry, 1, 1);
        if (key.count == 11 && memcmp(metadata->data + key.at, "huggingface", 11) == 0)
            return mpd_row_header_describe(header, metadata->data + value.at, value.count, error);
    }
    return MPD_OK;
}

static mpd_status read_footer(arrow *from, mpd_row_header *header, mpd_error *error) {
    const uint8_t *data;
    MPD_TRY(mpd_file_window_get(&from->file, &from->end, from->file.bytes - 10, 10, &data, error));
    if (memcmp(data + 4, "ARROW1", 6) != 0)
        return MPD_DAMAGED(&from->file, "its end", error);
    const int64_t bytes = mpd_signed_at(data, 4);
    MPD_TRY(mpd_file_window_get(&from->file, &from->end, from->file.bytes - 10 - bytes, bytes, &data, error));
    mpd_flatbuffer *footer = &from->footer;
    *footer = (mpd_flatbuffer){data, bytes, false};
    const int64_t root = mpd_flat_follow(footer, 0);
    from->blocks[0] = mpd_flat_list(footer, root, FOOTER_DICTIONARIES, BLOCK_BYTES);
    from->blocks[1] = mpd_flat_list(footer, root, FOOTER_BATCHES, BLOCK_BYTES);
    return read_schema(from, footer, mpd_flat_table(footer, root, FOOTER_SCHEMA), header, error);
}

static mpd_status open_arrow(void *state, const mpd_file_info *file, mpd_row_header *header,
                             mpd_error *error) {
    arrow *from = state;
    from->file = (mpd_binary_file){file->path, "Arrow", -1, .bytes = file->bytes};
    from->messages.bytes = from->end.bytes = from->packed.bytes = file->bytes;
    MPD_TRY(mpd_file_open(file->path, &from->file.descriptor, error));
    if (memcmp(file->head, "ARROW1", 6) == 0)
        return read_footer(from, header, error);
    message first;
    MPD_TRY(read_message(from, &first, error));
    return first.type == SCHEMA ? read_schema(from, &first.metadata, first.content, header, error)
                                : MPD_DAMAGED(&from->file, "its schema", error);
}

/* A compressed buffer starts with its full length, or with -1 if it was left as it is. */
static mpd_status open_buffer(arrow *from, batch *left, mpd_file_window *window, mpd_error *error) {
    const int64_t pair = take(left->metadata, &left->buffers, PAIR_BYTES);
    const int64_t offset = mpd_flat_at(left->metadata, pair, 8),
                  bytes = mpd_flat_at(left->metadata, pair + 8, 8);
    if (offset < 0 || offset > from->file.bytes)
        return MPD_DAMAGED(&from->file, "an offset", error);
    MPD_TRY(mpd_file_window_place(&from->file, window, from->body + offset, bytes, error));
    if (left->codec == MPD_CODEC_NONE || bytes == 0)
        return MPD_OK;
    const uint8_t *data;
    MPD_TRY(mpd_file_window_get(&from->file, &from->packed, window->begin, bytes, &data, error));
    const int64_t full = bytes < 8 ? -1 : mpd_signed_at(data, 8);
    if (full < 0)
        return mpd_file_window_place(&from->file, window, window->begin + 8, bytes - 8, error);
    MPD_TRY(mpd_buffer_reserve(&from->file, &window->buffer, full, error));
    window->bytes = window->held = full;
    return mpd_codec_expand(&from->file, left->codec, data + 8, bytes - 8, window->buffer.data, full, error);
}

static mpd_status open_buffers(arrow *from, batch *left, int64_t count, mpd_arrow_field *field,
                               mpd_error *error) {
    if (field->layout == MPD_ARROW_UNSUPPORTED)
        return MPD_FAIL(
            error, MPD_BAD_INPUT,
            "%s: the column \"%s\" holds times of day, durations, unions, list views or runs, which "
            "are not supported",
            from->file.path, left->column);
    field->buffers = calloc((size_t)count + 1, sizeof *field->buffers);
    if (!field->buffers)
        return MPD_OUT_OF_MEMORY(error);
    field->buffers_held = count;
    for (int64_t i = 0; i < count; i++)
        MPD_TRY(open_buffer(from, left, &field->buffers[i], error));
    return MPD_OK;
}

static mpd_status bind(arrow *from, batch *left, mpd_arrow_field *field, mpd_error *error) {
    mpd_flatbuffer *metadata = left->metadata;
    const int64_t node = take(metadata, &left->nodes, PAIR_BYTES);
    const int64_t extra = field->layout == MPD_ARROW_VIEW
                              ? mpd_flat_at(metadata, take(metadata, &left->view_buffers, 8), 8)
                              : 0;
    if (metadata->is_damaged || extra < 0 || extra > left->buffers.count - field->buffer_count)
        return MPD_DAMAGED(&from->file, "a batch", error);
    const int64_t count = field->buffer_count + extra;
    mpd_arrow_field_drop_buffers(&from->file, field);
    if (left->column)
        MPD_TRY(open_buffers(from, left, count, field, error));
    else
        left->buffers = (mpd_flat_vector){left->buffers.at + count * PAIR_BYTES, left->buffers.count - count};
    field->length = left->column ? mpd_flat_at(metadata, node, 8) : 0;
    field->has_nulls = mpd_flat_at(metadata, node + 8, 8) != 0;
    for (int64_t i = 0; i < field->child_count && field->layout != MPD_ARROW_DICTIONARY; i++)
        MPD_TRY(bind(from, left, &field->children[i], error));
    return MPD_OK;
}

static batch start_batch(mpd_flatbuffer *metadata, int64_t table) {
    const int64_t compression = mpd_flat_table(metadata, table, BATCH_COMPRESSION);
    const mpd_codec codec =
        mpd_flat_integer(metadata, compression, 0, 1, 0) ? MPD_CODEC_ZSTD : MPD_CODEC_LZ4_FRAME;
    return (batch){metadata,
                   mpd_flat_list(metadata, table, BATCH_NODES, PAIR_BYTES),
                   mpd_flat_list(metadata, table, BATCH_BUFFERS, PAIR_BYTES),
                   mpd_flat_list(metadata, table, BATCH_VIEW_BUFFERS, 8),
                   compression ? codec : MPD_CODEC_NONE,
                   NULL};
}

/* Gives the dictionary to each field at or below this one that uses it. */
static mpd_status bind_dictionary(arrow *from, message *found, const char *column, mpd_arrow_field *field,
                                  mpd_error *error) {
    mpd_flatbuffer *metadata = &found->metadata;
    for (int64_t i = 0; i < field->child_count; i++)
        MPD_TRY(bind_dictionary(from, found, column, &field->children[i], error));
    if (field->layout != MPD_ARROW_DICTIONARY ||
        field->dictionary != mpd_flat_integer(metadata, found->content, DICTIONARY_ID, 8, 0))
        return MPD_OK;
    if (mpd_flat_integer(metadata, found->content, DICTIONARY_IS_DELTA, 1, 0))
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s: the column \"%s\" has dictionary deltas, which are not supported",
                        from->file.path, column);
    batch left = start_batch(metadata, mpd_flat_table(metadata, found->content, DICTIONARY_DATA));
    left.column = column;
    return bind(from, &left, field->children, error);
}

static mpd_status bind_message(arrow *from, const mpd_row_header *header, message *found, mpd_error *error) {
    if (found->type != DICTIONARY_BATCH && found->type != RECORD_BATCH)
        return MPD_DAMAGED(&from->file, "a message", error);
    const int64_t table = found->type == RECORD_BATCH ? found->content : 0;
    batch left = start_batch(&found->metadata, table);
    from->rows = mpd_flat_integer(&found->metadata, table, BATCH_ROWS, 8, 0);
    from->next_row = 0;
    for (mpd_arrow_field *at = from->root.children; at < from->root.children + from->root.child_count; at++) {
        left.column = mpd_row_header_wants(header, at->name) ? at->name : NULL;
        if (found->type == RECORD_BATCH)
            MPD_TRY(bind(from, &left, at, error));
        else if (left.column)
            MPD_TRY(bind_dictionary(from, found, at->name, at, error));
    }
    return from->rows >= 0 && !found->metadata.is_damaged ? MPD_OK
                                                          : MPD_DAMAGED(&from->file, "a batch", error);
}

static mpd_status next_row(void *state, const mpd_row_header *header, mpd_file_row *row, mpd_error *error) {
    arrow *from = state;
    while (from->next_row == from->rows) {
        message found;
        MPD_TRY(read_message(from, &found, error));
        if (found.type == END)
            return MPD_OK;
        MPD_TRY(bind_message(from, header, &found, error));
    }
    mpd_row_budget budget = {.file = &from->file};
    row->columns = json_object();
    for (mpd_arrow_field *at = from->root.children; at < from->root.children + from->root.child_count; at++)
        if (at->buffers)
            MPD_TRY(mpd_arrow_put_value(&budget, at, from->next_row, row->columns, at->name, error));
    row->bytes = budget.bytes + 32 * budget.values;
    from->next_row++;
    return row->columns ? MPD_OK : MPD_OUT_OF_MEMORY(error);
}

static double progress(const void *state) {
    const arrow *from = state;
    const double done = (double)from->next_row / (double)mpd_max(from->rows, 1);
    return ((double)from->body + done * (double)(from->next_message - from->body)) / (double)from->file.bytes;
}

static void close_arrow(void *state) {
    arrow *from = state;
    mpd_arrow_field_destroy(&from->file, &from->root);
    mpd_buffer_free(&from->file, &from->messages.buffer);
    mpd_buffer_free(&from->file, &from->end.buffer);
    mpd_buffer_free(&from->file, &from->packed.buffer);
    if (from->file.descriptor >= 0)
        close(from->file.descriptor);
}

const mpd_row_reader mpd_arrow_reader = {sizeof(arrow), false, open_arrow, next_row, progress, close_arrow};
