/* Files of records, and what a record stands for as training data. Nothing here is collective. */
#ifndef MPD_RECORDS_H
#define MPD_RECORDS_H

#include "src/data/rows/rows.h"
#include "src/data/sources/record_form.h"

/* As mpd_file_classify, but a file that is named as text and starts with a JSON record is JSON. One that is
 * not, nor any other kind of records, is refused if a key for records is set. */
mpd_status mpd_records_classify(const mpd_record_rules *rules, const char *path, mpd_file_info *file,
                                mpd_file_kind *kind, mpd_error *error);

/* As mpd_rows_open, with the columns that the records need. */
mpd_status mpd_records_open(const mpd_record_rules *rules, const char *path, mpd_rows *rows,
                            mpd_error *error);

/* What of a record did not become tokens. */
typedef struct {
    bool is_null;           /* all of it */
    unsigned unread_fields; /* as mpd_chat_unread_fields */
} mpd_record_loss;

/* Appends the record's text, or with `chat` its dialog as mpd_chat_encode does. With `awaits_reply` the final
 * response is left out, and need not be there. If its text, prompt or response is null, nothing is appended.
 * A failure names the file and line. */
mpd_status mpd_record_encode(mpd_file_row *record, const mpd_record_rules *rules, const mpd_chat *chat,
                             bool awaits_reply, mpd_encoder *encoder, mpd_tokens *tokens,
                             mpd_record_loss *loss, mpd_error *error);

#endif
