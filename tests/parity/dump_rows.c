/* Usage: dump_rows FILE [COLUMN]. Prints the file's rows, or one column of them, as JSON Lines. */
#include "src/data/rows/rows.h"
#include "src/text/tokenizer.h"

#include <stdio.h>
#include <zlib.h>

/* JSON cannot hold bytes that are not UTF-8, so they become their length and their CRC-32. */
static void spell_bytes(json_t *value) {
    for (size_t i = 0; i < json_array_size(value); i++)
        spell_bytes(json_array_get(value, i));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        spell_bytes(json_object_iter_value(at));
    const char *text = json_string_value(value);
    const int64_t bytes = (int64_t)json_string_length(value);
    char summary[64];
    if (!text || mpd_utf8_valid_bytes(text, bytes) == bytes)
        return;
    snprintf(summary, sizeof summary, "%lld bytes, %lu", (long long)bytes,
             crc32(0, (const Bytef *)text, (uInt)bytes));
    json_string_set(value, summary);
}

static mpd_status dump(mpd_rows *rows, mpd_file_row *row, mpd_error *error) {
    for (;; mpd_row_free(row)) {
        MPD_TRY(mpd_rows_next(rows, row, error));
        if (row->number == 0)
            return MPD_OK;
        MPD_TRY(mpd_row_parse(row, error));
        spell_bytes(row->columns);
        json_dumpf(row->columns, stdout, JSON_COMPACT);
        putchar('\n');
    }
}

int main(int count, char **words) {
    mpd_error error = {"usage: dump_rows FILE [COLUMN]"};
    mpd_rows rows = {0};
    mpd_file_row row = {0};
    json_t *wanted = count > 2 ? json_pack("{s:b}", words[2], true) : NULL;
    mpd_status status = count > 1 ? mpd_rows_open(words[1], words[2], &rows, &error) : MPD_BAD_INPUT;
    if (status == MPD_OK && wanted)
        mpd_rows_select(&rows, wanted);
    if (status == MPD_OK)
        status = dump(&rows, &row, &error);
    if (status != MPD_OK)
        fprintf(stderr, "%s\n", error.message);
    mpd_row_free(&row);
    mpd_rows_close(&rows);
    json_decref(wanted);
    return (int)status;
}
