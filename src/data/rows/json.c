/* The objects of a JSON Lines file or of a JSON array, as text that is yet to be parsed. */
#include "kernels/scalar.h"
#include "src/data/files/stream.h"
#include "src/data/rows/reader.h"

#include <stdlib.h>

typedef struct {
    mpd_text_stream stream;
    int64_t at, newlines;
    bool in_array;
} json_reader;

/* The byte that far ahead, or -1 at the end of the file. */
static mpd_status peek(json_reader *reader, int64_t ahead, int *byte, mpd_error *error) {
    mpd_text_stream *stream = &reader->stream;
    while (reader->at + ahead >= stream->bytes && !stream->has_ended) {
        mpd_stream_drop(stream, reader->at);
        reader->at = 0;
        MPD_TRY(mpd_stream_read_more(stream, error));
    }
    *byte = reader->at + ahead < stream->bytes ? (uint8_t)stream->text[reader->at + ahead] : -1;
    return MPD_OK;
}

static mpd_status refuse(const json_reader *reader, const char *cause, mpd_error *error) {
    return MPD_FAIL(error, MPD_BAD_INPUT, "%s:%lld: %s", reader->stream.path, (long long)reader->newlines + 1,
                    cause);
}

/* Files that were joined keep their byte order marks. */
static mpd_status skip_mark(json_reader *reader, mpd_error *error) {
    int last;
    MPD_TRY(peek(reader, 2, &last, error));
    if (last >= 0 && memcmp(reader->stream.text + reader->at, "\xef\xbb\xbf", 3) == 0)
        reader->at += 3;
    return MPD_OK;
}

static mpd_status skip_to_object(json_reader *reader, bool *found, mpd_error *error) {
    for (int byte;; reader->at++) {
        MPD_TRY(skip_mark(reader, error));
        MPD_TRY(peek(reader, 0, &byte, error));
        *found = byte == '{';
        if (byte < 0 && reader->in_array)
            return refuse(reader, "the file is cut off: its array never closes", error);
        if (byte < 0 || *found)
            return MPD_OK;
        if (byte == (reader->in_array ? ']' : '['))
            reader->in_array = !reader->in_array;
        else if (byte == 0 || !strchr(reader->in_array ? " \t\r\n," : " \t\r\n", byte))
            return refuse(reader, "expected a JSON object, as {\"text\": \"...\"}", error);
        reader->newlines += byte == '\n';
    }
}

/* Only finds where the object ends, or where it cannot go on. The parser names what is wrong with it. */
static mpd_status next_row(void *state, const mpd_row_header *header, mpd_file_row *row, mpd_error *error) {
    (void)header;
    json_reader *reader = state;
    bool found = false, in_string = false, is_escaped = false;
    MPD_TRY(skip_to_object(reader, &found, error));
    if (!found)
        return MPD_OK;
    row->number = reader->newlines + 1;
    for (int byte = 0, previous = 0, depth = 0; depth > 0 || row->bytes == 0; row->bytes++, previous = byte) {
        MPD_TRY(peek(reader, row->bytes, &byte, error));
        const bool starts_next = !reader->in_array && previous == '\n' && byte == '{';
        if (byte < 0 || (in_string && byte == '\n') || starts_next)
            break;
        reader->newlines += byte == '\n';
        depth += in_string ? 0 : (byte == '{') - (byte == '}');
        in_string ^= byte == '"' && !is_escaped;
        is_escaped = byte == '\\' && !is_escaped;
    }
    row->text = malloc((size_t)row->bytes + 1);
    if (!row->text)
        return MPD_OUT_OF_MEMORY(error);
    memcpy(row->text, reader->stream.text + reader->at, (size_t)row->bytes);
    reader->at += row->bytes;
    return MPD_OK;
}

static mpd_status open_json(void *state, const mpd_file_info *file, mpd_row_header *header,
                            mpd_error *error) {
    (void)header;
    return mpd_stream_open(file, &((json_reader *)state)->stream, error);
}

static double progress(const void *state) {
    return mpd_stream_progress(&((const json_reader *)state)->stream);
}

static void close_json(void *state) {
    mpd_stream_close(&((json_reader *)state)->stream);
}

const mpd_row_reader mpd_json_reader = {sizeof(json_reader), true, open_json, next_row, progress, close_json};
