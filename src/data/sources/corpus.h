/* Tokenizing files of text and of records on several threads, in memory that does not grow with them. */
#ifndef MPD_CORPUS_H
#define MPD_CORPUS_H

#include "src/data/sources/record_form.h"

/* Where end-of-text tokens go. A document is a record, or a whole file of text. */
typedef enum {
    MPD_SEPARATE_NONE,
    MPD_SEPARATE_AFTER,
    MPD_SEPARATE_BEFORE,
    MPD_SEPARATE_BETWEEN, /* as AFTER, but not after text that ends the corpus, nor any text taken as bytes */
} mpd_separation;

/* The records that were left out because their text, prompt or response is null. */
typedef struct {
    int64_t count;
    int64_t file, number, is_line; /* of the first, as in mpd_file_row */
} mpd_null_records;

typedef struct {
    const mpd_path_list *files;
    mpd_tokenizer *tokenizer;
    mpd_record_rules rules;
    const mpd_chat *chat; /* NULL unless each record is a dialog */
    mpd_separation separation;
    int threads;
    mpd_comm *comm; /* only to keep it alive; or NULL */
    const mpd_notices *notices;
    /* Gets the tokens in order: with `chat` one dialog at a time. */
    mpd_status (*take)(void *context, const mpd_tokens *tokens, mpd_error *error);
    void *context;
    int *taken_file;         /* or NULL; before each call, it is set to the number of the tokens' file */
    int64_t *file_tokens;    /* or NULL; each file's number of tokens is added to its element */
    mpd_null_records *nulls; /* or NULL, and then they are reported at once */
    int64_t *unread; /* or NULL; for each of mpd_chat_fields, counts the records whose field is not read */
} mpd_corpus;

/* Not collective. */
mpd_status mpd_corpus_encode(const mpd_corpus *corpus, mpd_error *error);

void mpd_corpus_report_nulls(const mpd_corpus *corpus, const mpd_null_records *nulls);

typedef struct {
    bool is_text;  /* or records; otherwise tokens */
    bool is_plain; /* UTF-8 as it lies on the disk */
    bool has_records;
    bool has_turns;       /* a first record is more than a prompt and a response */
    mpd_record_kind kind; /* by each file's first record; a conversation if any is */
} mpd_corpus_contents;

/* Refuses kinds that do not go together, and says which columns are taken. It needs no tokenizer. */
mpd_status mpd_corpus_survey(const mpd_corpus *corpus, mpd_corpus_contents *contents, mpd_error *error);

#endif
