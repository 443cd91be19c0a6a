/* A text file as UTF-8 bytes, however it is compressed or encoded, and without its byte order mark. */
#ifndef MPD_STREAM_H
#define MPD_STREAM_H

#include "src/data/files/decompress.h"

/* Starts as {0}. Close it whether or not opening succeeds. */
typedef struct {
    const char *path; /* borrowed */
    mpd_decompressor file;
    mpd_text_encoding encoding;
    char *text; /* what has been read and not yet dropped */
    int64_t bytes, capacity;
    int64_t dropped; /* bytes before `text` */
    bool has_ended;
    char partial[4]; /* a character that the end of the last block cut in two */
    size_t partial_bytes;
} mpd_text_stream;

mpd_status mpd_stream_open(const mpd_file_info *file, mpd_text_stream *stream, mpd_error *error);
void mpd_stream_close(mpd_text_stream *stream);

/* Appends to `text`, or sets `has_ended`. Refuses to hold more than MPD_TEXT_LIMIT_BYTES. */
mpd_status mpd_stream_read_more(mpd_text_stream *stream, mpd_error *error);
void mpd_stream_drop(mpd_text_stream *stream, int64_t bytes);

/* The share of the file that has been read, from 0 to 1. */
double mpd_stream_progress(const mpd_text_stream *stream);

#endif
