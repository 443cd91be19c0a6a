#include "src/data/rows/parquet_column.h"

#include "kernels/scalar.h"
#include "src/data/rows/thrift.h"

#include <zlib.h>

/* The numbers are those of parquet.thrift. */
enum { DATA_PAGE, INDEX_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 };
enum {
    PLAIN,
    PLAIN_DICTIONARY = 2,
    RLE,
    BIT_PACKED,
    DELTA,
    DELTA_LENGTH,
    DELTA_BYTES,
    RLE_DICTIONARY,
    SPLIT
};
enum { PAGE_TYPE = 1, PAGE_BYTES, PAGE_STORED_BYTES, PAGE_CRC, V1_HEADER, DICTIONARY_HEADER = 7, V2_HEADER };
enum { ENTRIES = 1, V1_ENCODING, V1_DEFINITION_ENCODING, V1_REPETITION_ENCODING };
enum { V2_ENCODING = 4, V2_DEFINITION_BYTES, V2_REPETITION_BYTES, V2_IS_COMPRESSED, HEADER_FIELDS };

/* By field id: those of every page, and those of its type. */
typedef struct {
    int64_t common[V1_HEADER], own[HEADER_FIELDS];
} page_header;

static mpd_status damaged(const mpd_parquet_column *column, mpd_error *error) {
    return MPD_FAIL(error, MPD_BAD_INPUT,
                    "%s is a damaged or cut-off Parquet file: a page of the column \"%s\" is not valid",
                    column->file->path, column->name);
}

static mpd_status unsupported(const mpd_parquet_column *column, const char *what, mpd_error *error) {
    return MPD_FAIL(error, MPD_BAD_INPUT,
                    "%s stores the column \"%s\" with %s, which is not supported; write it again with "
                    "Snappy, gzip or zstd, and the default encodings",
                    column->file->path, column->name, what);
}

static mpd_status read_header(mpd_parquet_column *column, page_header *header, mpd_error *error) {
    mpd_thrift in = {column->file, column->window, column->next_page, error, MPD_OK};
    *header = (page_header){.common[PAGE_CRC] = INT64_MAX, .own[V2_IS_COMPRESSED] = true};
    for (mpd_thrift_field field = {0}; mpd_thrift_next(&in, &field);)
        if (field.id < V1_HEADER)
            header->common[field.id] = mpd_thrift_integer(&in, field.type);
        else if (field.id == V1_HEADER || field.id == DICTIONARY_HEADER || field.id == V2_HEADER)
            mpd_thrift_integers(&in, header->own, HEADER_FIELDS);
        else
            mpd_thrift_skip(&in, field.type);
    column->next_page = in.at;
    MPD_TRY(in.status);
    return header->common[PAGE_BYTES] >= 0 && header->own[ENTRIES] >= 0 ? MPD_OK : damaged(column, error);
}

/* Version 2 does not compress the levels that a page starts with. */
static mpd_status read_body(mpd_parquet_column *column, const page_header *header, mpd_buffer *to,
                            mpd_error *error) {
    const int64_t stored = header->common[PAGE_STORED_BYTES], bytes = header->common[PAGE_BYTES];
    const bool is_v2 = header->common[PAGE_TYPE] == DATA_PAGE_V2;
    const int64_t levels = is_v2 ? (int64_t)(uint32_t)header->own[V2_DEFINITION_BYTES] +
                                       (uint32_t)header->own[V2_REPETITION_BYTES]
                                 : 0;
    const uint8_t *from;
    MPD_TRY(mpd_file_window_get(column->file, column->window, column->next_page, stored, &from, error));
    column->next_page += stored;
    const int64_t crc = header->common[PAGE_CRC];
    if (levels > mpd_min(stored, bytes) ||
        (crc != INT64_MAX && (uint32_t)crc != crc32(0, from, (uInt)stored)))
        return damaged(column, error);
    MPD_TRY(mpd_buffer_reserve(column->file, to, bytes, error));
    memcpy(to->data, from, (size_t)levels);
    return mpd_codec_expand(column->file, header->own[V2_IS_COMPRESSED] ? column->codec : MPD_CODEC_NONE,
                            from + levels, stored - levels, to->data + levels, bytes - levels, error);
}

static bool take_fixed(mpd_span *from, int64_t bytes, mpd_span *value) {
    value->at = mpd_span_take(from, bytes);
    value->end = from->at;
    return value->at != NULL;
}

static bool take_plain(const mpd_parquet_column *column, mpd_span *from, mpd_span *value) {
    return column->value_bytes ? take_fixed(from, column->value_bytes, value)
                               : mpd_span_take_counted(from, value);
}

static mpd_status read_dictionary(mpd_parquet_column *column, const page_header *header, mpd_error *error) {
    const int64_t count = header->own[ENTRIES], bytes = header->common[PAGE_BYTES];
    column->dictionary_count = 0;
    MPD_TRY(read_body(column, header, &column->dictionary, error));
    if (count > bytes)
        return damaged(column, error);
    MPD_TRY(mpd_buffer_reserve(column->file, &column->offsets, count * (int64_t)sizeof(int32_t), error));
    mpd_span rest = {column->dictionary.data, column->dictionary.data + bytes}, value;
    for (int64_t i = 0; i < count; i++) {
        ((int32_t *)column->offsets.data)[i] = (int32_t)(rest.at - column->dictionary.data);
        if (!take_plain(column, &rest, &value))
            return damaged(column, error);
    }
    column->dictionary_count = count;
    column->dictionary_bytes = bytes;
    return MPD_OK;
}

/* Version 1 states their length in front of them, and version 2 in the header. */
static bool start_levels(mpd_span *page, int highest, bool is_v2, int64_t v2_bytes, mpd_runs *levels) {
    *levels = (mpd_runs){0};
    while (highest >> levels->width)
        levels->width++;
    if (is_v2)
        return take_fixed(page, v2_bytes, &levels->rest);
    return highest == 0 || mpd_span_take_counted(page, &levels->rest);
}

static bool start_values(mpd_parquet_column *column) {
    mpd_span *values = &column->values;
    column->index = column->previous_bytes = 0;
    column->runs = (mpd_runs){.width = 1};
    column->deltas = column->prefixes = (mpd_deltas){0};
    if (values->at == values->end) /* every entry is null */
        return true;
    switch (column->encoding) {
    case PLAIN_DICTIONARY:
    case RLE_DICTIONARY:
        column->runs = (mpd_runs){.rest = {values->at + 1, values->end}, .width = *values->at};
        return column->runs.width <= 32;
    case RLE:
        return column->type.kind == MPD_CELL_BOOLEAN && mpd_span_take_counted(values, &column->runs.rest);
    case DELTA:
        return (column->value_bytes == 4 || column->value_bytes == 8) &&
               mpd_deltas_open(values, &column->deltas);
    case DELTA_LENGTH:
        return mpd_deltas_open(values, &column->deltas);
    case DELTA_BYTES:
        return mpd_deltas_open(values, &column->prefixes) && mpd_deltas_open(values, &column->deltas);
    default:
        return true;
    }
}

static mpd_status read_data(mpd_parquet_column *column, const page_header *header, mpd_error *error) {
    const int64_t *own = header->own;
    const bool is_v2 = header->common[PAGE_TYPE] == DATA_PAGE_V2;
    column->encoding = own[is_v2 ? V2_ENCODING : V1_ENCODING];
    if (!is_v2 && ((column->max_definition > 0 && own[V1_DEFINITION_ENCODING] != RLE) ||
                   (column->max_repetition > 0 && own[V1_REPETITION_ENCODING] != RLE)))
        return unsupported(column, "BIT_PACKED levels", error);
    if (column->encoding < PLAIN || column->encoding > SPLIT || column->encoding == BIT_PACKED)
        return unsupported(column, "an unknown encoding", error);
    MPD_TRY(read_body(column, header, &column->page, error));
    mpd_span *rest = &column->values;
    *rest = (mpd_span){column->page.data, column->page.data + header->common[PAGE_BYTES]};
    column->left_in_page = own[ENTRIES];
    const bool is_sound =
        own[ENTRIES] <= column->left_in_group &&
        start_levels(rest, column->max_repetition, is_v2, own[V2_REPETITION_BYTES], &column->repetitions) &&
        start_levels(rest, column->max_definition, is_v2, own[V2_DEFINITION_BYTES], &column->definitions) &&
        start_values(column);
    return is_sound ? MPD_OK : damaged(column, error);
}

static mpd_status read_page(mpd_parquet_column *column, mpd_error *error) {
    page_header header;
    MPD_TRY(read_header(column, &header, error));
    switch (header.common[PAGE_TYPE]) {
    case DICTIONARY_PAGE:
        return read_dictionary(column, &header, error);
    case DATA_PAGE:
    case DATA_PAGE_V2:
        return read_data(column, &header, error);
    default:
        return damaged(column, error);
    }
}

static bool next_level(mpd_runs *levels, int highest, int *level) {
    uint32_t value = 0;
    const bool is_sound = highest == 0 || (mpd_runs_next(levels, &value) && value <= (uint32_t)highest);
    *level = is_sound ? (int)value : 0;
    return is_sound;
}

static mpd_status advance(mpd_parquet_column *column, mpd_error *error) {
    column->definition = MPD_COLUMN_ENDED;
    column->repetition = 0;
    if (column->left_in_group <= 0)
        return MPD_OK;
    while (column->left_in_page == 0)
        MPD_TRY(read_page(column, error));
    column->left_in_group--;
    column->left_in_page--;
    return next_level(&column->repetitions, column->max_repetition, &column->repetition) &&
                   next_level(&column->definitions, column->max_definition, &column->definition)
               ? MPD_OK
               : damaged(column, error);
}

mpd_status mpd_parquet_column_start(mpd_parquet_column *column, int64_t codec, int64_t offset,
                                    int64_t entries, mpd_error *error) {
    static const struct {
        mpd_codec codec;
        const char *refused;
    } codecs[] = {{MPD_CODEC_NONE, NULL}, {MPD_CODEC_SNAPPY, NULL},   {MPD_CODEC_GZIP, NULL},
                  {.refused = "LZO"},     {.refused = "Brotli"},      {.refused = "Hadoop's LZ4"},
                  {MPD_CODEC_ZSTD, NULL}, {MPD_CODEC_LZ4_BLOCK, NULL}};
    if (codec < 0 || codec >= MPD_COUNT_OF(codecs))
        return unsupported(column, "an unknown compression", error);
    if (codecs[codec].refused)
        return unsupported(column, codecs[codec].refused, error);
    column->codec = codecs[codec].codec;
    column->next_page = offset;
    column->left_in_group = entries;
    column->left_in_page = column->dictionary_count = 0;
    return advance(column, error);
}

static bool take_from_dictionary(mpd_parquet_column *column, mpd_span *value) {
    uint32_t index;
    if (!mpd_runs_next(&column->runs, &index) || index >= column->dictionary_count)
        return false;
    const uint8_t *start = column->dictionary.data;
    return take_plain(
        column,
        &(mpd_span){start + ((int32_t *)column->offsets.data)[index], start + column->dictionary_bytes},
        value);
}

static bool take_with_length(mpd_parquet_column *column, mpd_span *value) {
    uint64_t bytes;
    return mpd_deltas_next(&column->deltas, &bytes) && take_fixed(&column->values, (int32_t)bytes, value);
}

/* The encodings below build a value in column->value, which has room for one of a fixed size. */

static bool take_number(mpd_parquet_column *column) {
    uint32_t bit = 0;
    uint64_t number = 0;
    const int64_t index = column->index++;
    bool is_sound;
    if (column->encoding == DELTA) {
        is_sound = mpd_deltas_next(&column->deltas, &number);
    } else if (column->encoding == RLE) {
        is_sound = mpd_runs_next(&column->runs, &bit);
    } else {
        is_sound = index / 8 < column->values.end - column->values.at;
        bit = is_sound && column->values.at[index / 8] >> index % 8 & 1;
    }
    for (int i = 0; is_sound && i < column->value_bytes; i++)
        column->value.data[i] = (uint8_t)((number | bit) >> 8 * i);
    return is_sound;
}

/* The page holds every value's first byte, then every value's second, and so on. */
static bool take_split(mpd_parquet_column *column) {
    const int64_t bytes = column->value_bytes;
    const int64_t count = bytes ? (column->values.end - column->values.at) / bytes : 0;
    for (int64_t i = 0; i < bytes && column->index < count; i++)
        column->value.data[i] = column->values.at[i * count + column->index];
    return column->index++ < count;
}

/* A value is the start of the one before it, and an ending of its own. */
static mpd_status take_with_prefix(mpd_parquet_column *column, mpd_span *value, mpd_error *error) {
    uint64_t prefix;
    mpd_span ending;
    if (!mpd_deltas_next(&column->prefixes, &prefix) || (uint32_t)prefix > column->previous_bytes ||
        !take_with_length(column, &ending))
        return damaged(column, error);
    column->previous_bytes = (uint32_t)prefix + (ending.end - ending.at);
    MPD_TRY(mpd_buffer_reserve(column->file, &column->value, column->previous_bytes, error));
    memcpy(column->value.data + (uint32_t)prefix, ending.at, (size_t)(ending.end - ending.at));
    *value = (mpd_span){column->value.data, column->value.data + column->previous_bytes};
    return MPD_OK;
}

static mpd_status take_bytes(mpd_parquet_column *column, mpd_span *value, mpd_error *error) {
    MPD_TRY(mpd_buffer_reserve(column->file, &column->value, column->value_bytes, error));
    *value = (mpd_span){column->value.data, column->value.data + column->value_bytes};
    bool is_sound;
    switch (column->encoding) {
    case PLAIN:
        is_sound = column->type.kind == MPD_CELL_BOOLEAN ? take_number(column)
                                                         : take_plain(column, &column->values, value);
        break;
    case RLE:
    case DELTA:
        is_sound = take_number(column);
        break;
    case DELTA_LENGTH:
        is_sound = take_with_length(column, value);
        break;
    case DELTA_BYTES:
        return take_with_prefix(column, value, error);
    case SPLIT:
        is_sound = take_split(column);
        break;
    default:
        is_sound = take_from_dictionary(column, value);
    }
    return is_sound ? MPD_OK : damaged(column, error);
}

mpd_status mpd_parquet_column_take(mpd_parquet_column *column, mpd_row_budget *row, json_t **value,
                                   mpd_error *error) {
    if (column->definition == MPD_COLUMN_ENDED ||
        (column->definition == column->max_definition) != (value != NULL))
        return damaged(column, error);
    row->values += value == NULL;
    if (value) {
        mpd_span bytes;
        MPD_TRY(take_bytes(column, &bytes, error));
        if (column->value_bytes && bytes.end - bytes.at != column->value_bytes)
            return damaged(column, error);
        MPD_TRY(mpd_cell_read(row, column->type, bytes.at, bytes.end - bytes.at, value, error));
    }
    return advance(column, error);
}

void mpd_parquet_column_close(mpd_parquet_column *column) {
    mpd_buffer *const buffers[] = {&column->page, &column->dictionary, &column->offsets, &column->value};
    for (int i = 0; i < MPD_COUNT_OF(buffers); i++)
        mpd_buffer_free(column->file, buffers[i]);
}
