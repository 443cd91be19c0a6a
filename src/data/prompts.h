/* Texts for a language model to go on from, one at a time. A file of text is one, and so is each record.
 * Not collective. */
#ifndef MPD_PROMPTS_H
#define MPD_PROMPTS_H

#include "src/data/files/stream.h"
#include "src/data/sources/records.h"

/* Starts as zeros but for the first five. */
typedef struct {
    const mpd_path_list *files;
    const mpd_data_config *settings;
    mpd_tokenizer *tokenizer;
    mpd_encoder *encoder;
    const char *dialog_option; /* a text is refused in its name; or NULL */

    const char *path; /* of the present prompt; NULL after the last */
    int64_t row;      /* its place among the file's records; -1 for a file of text */

    int next_file;
    mpd_text_stream stream;
    mpd_rows rows;
    mpd_file_row record;
    mpd_chat *chat; /* opened at the first dialog, since a text needs none; the caller closes it */
} mpd_prompts;

mpd_status mpd_prompts_next(mpd_prompts *prompts, mpd_error *error);

/* Replaces `tokens` with those of the present prompt, as training spells it up to its final response. */
mpd_status mpd_prompts_encode(mpd_prompts *prompts, mpd_tokens *tokens, mpd_error *error);

/* Releases the open file. The next prompt is then the first again. */
void mpd_prompts_rewind(mpd_prompts *prompts);

#endif
