#include "src/data/rows/thrift.h"

enum { YES = 1, NO, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT, UUID };
enum { MAX_DEPTH = 32, LONG_LIST = 15 };

static int64_t fail(mpd_thrift *in) {
    if (in->status == MPD_OK)
        in->status = MPD_DAMAGED(in->file, "its metadata", in->error);
    return 0;
}

static const uint8_t *take(mpd_thrift *in, int64_t bytes) {
    const uint8_t *data = NULL;
    if (in->status == MPD_OK)
        in->status = mpd_file_window_get(in->file, in->window, in->at, bytes, &data, in->error);
    in->at += in->status == MPD_OK ? bytes : 0;
    return data;
}

static int next_byte(mpd_thrift *in) {
    const uint8_t *data = take(in, 1);
    return data ? *data : 0;
}

static uint64_t varint(mpd_thrift *in) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        const int byte = next_byte(in);
        value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128)
            return value;
    }
    return (uint64_t)fail(in);
}

/* Every element takes a byte at least. */
static int64_t length(mpd_thrift *in) {
    const uint64_t count = varint(in);
    return count <= (uint64_t)(in->window->bytes - in->at) ? (int64_t)count : fail(in);
}

int64_t mpd_thrift_integer(mpd_thrift *in, int type) {
    if (type == YES || type == NO)
        return type == YES;
    if (type == BYTE)
        return next_byte(in);
    if (type < I16 || type > I64)
        return fail(in);
    const uint64_t zigzag = varint(in);
    return (int64_t)(zigzag >> 1 ^ -(zigzag & 1));
}

bool mpd_thrift_next(mpd_thrift *in, mpd_thrift_field *field) {
    const int byte = next_byte(in);
    field->type = byte & 15;
    if (field->type != 0)
        field->id = (uint16_t)(byte >> 4 ? field->id + (byte >> 4) : mpd_thrift_integer(in, I16));
    return field->type != 0 && in->status == MPD_OK;
}

int64_t mpd_thrift_binary(mpd_thrift *in, int type, const uint8_t **data) {
    const int64_t bytes = type == BINARY ? length(in) : fail(in);
    const uint8_t *found = take(in, bytes);
    *data = found ? found : (const uint8_t *)"";
    return found ? bytes : 0;
}

static int64_t list_header(mpd_thrift *in, int *element) {
    const int byte = next_byte(in);
    *element = byte & 15;
    return byte >> 4 == LONG_LIST ? length(in) : byte >> 4;
}

int64_t mpd_thrift_structs(mpd_thrift *in, int type) {
    int element = 0;
    const int64_t count = type == LIST ? list_header(in, &element) : fail(in);
    return count == 0 || element == STRUCT ? count : fail(in);
}

static void skip(mpd_thrift *in, int type, int depth);

/* A map's keys and values take turns. Among elements, unlike fields, a boolean takes a byte. */
static void skip_elements(mpd_thrift *in, int64_t count, int even, int odd, int depth) {
    for (int64_t i = 0; i < count && in->status == MPD_OK; i++) {
        const int type = i % 2 ? odd : even;
        skip(in, type == YES || type == NO ? BYTE : type, depth + 1);
    }
}

static void skip(mpd_thrift *in, int type, int depth) {
    int element = 0;
    if (depth > MAX_DEPTH) {
        fail(in);
    } else if (type == STRUCT) {
        for (mpd_thrift_field field = {0}; mpd_thrift_next(in, &field);)
            skip(in, field.type, depth + 1);
    } else if (type == LIST || type == SET) {
        const int64_t count = list_header(in, &element);
        skip_elements(in, count, element, element, depth);
    } else if (type == MAP) {
        const int64_t count = length(in);
        element = count ? next_byte(in) : 0;
        skip_elements(in, 2 * count, element >> 4, element & 15, depth);
    } else if (type == BINARY) {
        const int64_t bytes = length(in);
        in->at += bytes;
    } else if (type == DOUBLE || type == UUID) {
        take(in, type == DOUBLE ? 8 : 16);
    } else {
        mpd_thrift_integer(in, type);
    }
}

void mpd_thrift_skip(mpd_thrift *in, int type) {
    skip(in, type, 0);
}

void mpd_thrift_integers(mpd_thrift *in, int64_t *values, int count) {
    for (mpd_thrift_field field = {0}; mpd_thrift_next(in, &field);)
        if (field.id < count && field.type <= I64)
            values[field.id] = mpd_thrift_integer(in, field.type);
        else
            skip(in, field.type, 0);
}
