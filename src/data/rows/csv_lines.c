#include "src/data/rows/csv_lines.h"

#include "kernels/scalar.h"
#include "src/data/rows/cells.h"

enum { STRICT = CSV_STRICT | CSV_STRICT_FINI, NO_QUOTE = 0xff };

static int is_never_space(unsigned char byte) {
    (void)byte;
    return 0;
}

mpd_status mpd_csv_lines_open(const mpd_file_info *file, mpd_csv_syntax syntax, mpd_csv_lines *lines,
                              mpd_error *error) {
    *lines = (mpd_csv_lines){.cells = json_array()};
    csv_init(&lines->parser, STRICT);
    csv_set_delim(&lines->parser, (unsigned char)syntax.delimiter);
    csv_set_quote(&lines->parser, syntax.has_quoting ? CSV_QUOTE : NO_QUOTE);
    csv_set_space_func(&lines->parser, syntax.is_padded ? NULL : is_never_space);
    csv_set_blk_size(&lines->parser, 1 << 20); /* by which it grows its buffer */
    return lines->cells ? mpd_stream_open(file, &lines->stream, error) : MPD_OUT_OF_MEMORY(error);
}

void mpd_csv_lines_close(mpd_csv_lines *lines) {
    mpd_stream_close(&lines->stream);
    csv_free(&lines->parser);
    json_decref(lines->cells);
    *lines = (mpd_csv_lines){0};
}

static void take_cell(void *cell, size_t bytes, void *context) {
    mpd_csv_lines *lines = context;
    const char *text = cell;
    lines->ran_out |=
        json_array_append_new(lines->cells, bytes ? json_stringn_nocheck(text, bytes) : json_null());
    size_t blank = 0;
    while (blank < bytes && (text[blank] == ' ' || text[blank] == '\t' || text[blank] == '\x1a'))
        blank++;
    if (blank < bytes)
        lines->extent = (int64_t)json_array_size(lines->cells);
}

static void end_row(int terminator, void *context) {
    (void)terminator;
    ((mpd_csv_lines *)context)->is_whole = true;
}

static mpd_status refuse_quote(mpd_csv_lines *lines, mpd_error *error) {
    lines->has_bad_quote = true;
    return MPD_FAIL(
        error, MPD_BAD_INPUT,
        "%s:%lld: a quoted cell does not end at a closing quote; a quote within one is written twice",
        lines->stream.path, (long long)lines->line);
}

/* A quote in the middle of a cell that is not quoted, as in 5" disk, stands for itself. libcsv allows that
 * only in the mode in which it also reads on through broken quoting. */
static mpd_status parse(mpd_csv_lines *lines, const char *text, size_t bytes, mpd_error *error) {
    struct csv_parser *parser = &lines->parser;
    for (size_t at = 0;
         (at += csv_parse(parser, text + at, bytes - at, take_cell, end_row, lines)) < bytes;) {
        if (csv_error(parser) != CSV_EPARSE)
            return MPD_OUT_OF_MEMORY(error);
        if (parser->quoted)
            return refuse_quote(lines, error);
        lines->has_bare_quote = true;
        csv_set_opts(parser, 0);
        at += csv_parse(parser, text + at, 1, take_cell, end_row, lines);
        csv_set_opts(parser, STRICT);
    }
    return MPD_OK;
}

/* Stops after a line's end, so that it completes one row at most. */
static mpd_status parse_some(mpd_csv_lines *lines, mpd_error *error) {
    const char *text = lines->stream.text + lines->at, *end = lines->stream.text + lines->stream.bytes;
    const char *at = text;
    while (at + 1 < end && *at != '\n' && *at != '\r')
        at++;
    const bool ends_line = *at == '\r' || *at == '\n', is_bare_end = ends_line && at == text;
    if (lines->bytes == 0)
        lines->line = lines->line_ends + 1;
    lines->line_ends += ends_line && !(is_bare_end && *at == '\n' && lines->previous == '\r');
    lines->previous = *at;
    lines->at += at + 1 - text;
    lines->bytes += is_bare_end && lines->bytes == 0 ? 0 : at + 1 - text;
    MPD_TRY(parse(lines, text, (size_t)(at + 1 - text), error));
    if (lines->bytes <= MPD_TEXT_LIMIT_BYTES && json_array_size(lines->cells) <= MPD_MAX_FIELDS)
        return MPD_OK;
    lines->has_bad_quote = lines->parser.quoted;
    return MPD_FAIL(error, MPD_BAD_INPUT, "%s:%lld: a row over the limit of %d cells or %d MiB",
                    lines->stream.path, (long long)lines->line, MPD_MAX_FIELDS, MPD_TEXT_LIMIT_BYTES >> 20);
}

static mpd_status read_row(mpd_csv_lines *lines, mpd_error *error) {
    json_array_clear(lines->cells);
    lines->extent = lines->bytes = 0;
    for (lines->is_whole = false; !lines->is_whole;) {
        if (lines->at < lines->stream.bytes) {
            MPD_TRY(parse_some(lines, error));
        } else if (!lines->stream.has_ended) {
            mpd_stream_drop(&lines->stream, lines->at);
            lines->at = 0;
            MPD_TRY(mpd_stream_read_more(&lines->stream, error));
        } else {
            return csv_fini(&lines->parser, take_cell, end_row, lines) == 0 ? MPD_OK
                                                                            : refuse_quote(lines, error);
        }
    }
    return MPD_OK;
}

mpd_status mpd_csv_lines_next(mpd_csv_lines *lines, mpd_error *error) {
    do
        MPD_TRY(read_row(lines, error));
    while (lines->is_whole && lines->extent == 0);
    return lines->ran_out ? MPD_OUT_OF_MEMORY(error) : MPD_OK;
}
