/* What a corpus's files hold, as their starts show. */
#include "src/data/sources/corpus.h"
#include "src/data/sources/places.h"
#include "src/data/sources/records.h"

/* What one file holds. */
typedef struct {
    const char *path;
    enum { NOTHING, TOKENS, TEXT, DIALOGS } kind;
    mpd_path columns; /* empty unless it holds records of a known form */
} finding;

/* A constant prompt or system message makes sense, unless it is a column's name. */
static mpd_status check_braces(const mpd_data_config *settings, const json_t *record, mpd_error *error) {
    const char *const patterns[][2] = {{"data.prompt", settings->prompt},
                                       {"data.system", settings->system},
                                       {"data.response", settings->response}};
    for (int i = 0; i < MPD_COUNT_OF(patterns); i++) {
        const char *pattern = patterns[i][1];
        if (pattern && !strchr(pattern, '{') &&
            (pattern == settings->response || mpd_place_find(record, pattern)))
            return MPD_FAIL(error, MPD_BAD_INPUT, "%s has no place for a column; write \"{%.100s}\"",
                            patterns[i][0], pattern);
    }
    return MPD_OK;
}

static mpd_status read_first(const mpd_corpus *corpus, mpd_rows *rows, mpd_file_row *first, finding *found,
                             mpd_corpus_contents *contents, mpd_error *error) {
    MPD_TRY(mpd_records_open(&corpus->rules, found->path, rows, error));
    MPD_TRY(mpd_rows_next(rows, first, error));
    if (first->number == 0)
        return MPD_OK;
    MPD_TRY(mpd_row_parse(first, error));
    if (!corpus->rules.is_legacy)
        MPD_TRY(check_braces(corpus->rules.settings, first->columns, error));
    const mpd_record_form form = mpd_record_recognise(&corpus->rules, first->columns);
    found->kind = form.kind == MPD_RECORD_TEXT ? TEXT : DIALOGS;
    found->columns = mpd_record_describe(&corpus->rules, &form, first->columns);
    contents->kind = form.kind > contents->kind ? form.kind : contents->kind;
    contents->has_turns |= mpd_record_has_turns(&corpus->rules, &form, first->columns);
    if (corpus->rules.is_for_tokenize && !mpd_places_have_columns(form.text, first->columns))
        return MPD_FAIL(
            error, MPD_BAD_INPUT,
            "%s: the record lacks a field of \"%.300s\" (its fields: %s); name others with --text. "
            "Prompts and conversations are not tokenized ahead: give them to data.train as they are",
            mpd_row_place(first).text, form.text, mpd_row_list_names(first->columns).text);
    if (form.is_known || form.kind != MPD_RECORD_TEXT)
        return MPD_OK;
    const bool is_csv = rows->header.line > 0;
    mpd_place_refuse(first->columns, "text", error);
    const mpd_error cause = *error;
    mpd_error_set(error, "%s: %s%s", mpd_row_place(first).text, cause.message,
                  is_csv ? ". If the file has no header, its columns are {0}, {1} and so on" : "");
    return MPD_BAD_INPUT;
}

static mpd_status survey_file(const mpd_corpus *corpus, finding *found, mpd_corpus_contents *contents,
                              mpd_error *error) {
    mpd_file_info file;
    mpd_file_kind kind;
    MPD_TRY(mpd_records_classify(&corpus->rules, found->path, &file, &kind, error));
    mpd_text_encoding encoding;
    mpd_text_mark(file.head, file.head_bytes, &encoding);
    contents->is_plain &=
        kind == MPD_FILE_TEXT && !mpd_file_is_compressed(&file) && encoding == MPD_TEXT_UTF8;
    contents->is_text |= kind == MPD_FILE_TEXT || mpd_file_has_rows(kind);
    if (!mpd_file_has_rows(kind)) {
        found->kind = kind == MPD_FILE_TEXT ? TEXT : TOKENS;
        return MPD_OK;
    }
    contents->has_records = true;
    mpd_rows rows;
    mpd_file_row first = {0};
    const mpd_status status = read_first(corpus, &rows, &first, found, contents, error);
    mpd_row_free(&first);
    mpd_rows_close(&rows);
    return status;
}

mpd_status mpd_corpus_survey(const mpd_corpus *corpus, mpd_corpus_contents *contents, mpd_error *error) {
    static const char *const nouns[] = {"", "tokens", "text", "dialogs"};
    finding first = {0};
    mpd_path said = {""};
    *contents = (mpd_corpus_contents){.is_plain = true};
    MPD_TRY(mpd_record_check_keys(corpus->rules.settings, error));
    for (int i = 0; i < corpus->files->count; i++) {
        finding found = {.path = corpus->files->items[i]};
        MPD_TRY(survey_file(corpus, &found, contents, error));
        first = first.kind == NOTHING ? found : first;
        if ((found.kind == TOKENS || first.kind == TOKENS) && contents->is_text)
            return MPD_FAIL(error, MPD_BAD_INPUT, "%s and %s mix text with tokens; pick one kind with a glob",
                            corpus->files->items[0], found.path);
        if (found.kind != NOTHING && found.kind != first.kind &&
            !(corpus->rules.is_legacy && found.columns.text[0]))
            return MPD_FAIL(error, MPD_BAD_INPUT, "%s holds %s, but %s holds %s; pick one kind with a glob",
                            found.path, nouns[found.kind], first.path, nouns[first.kind]);
        if (found.kind == TEXT && corpus->rules.settings->system)
            return MPD_FAIL(error, MPD_BAD_INPUT, "data.system is set, but %s holds texts, not dialogs",
                            found.path);
        if (found.columns.text[0] && strcmp(found.columns.text, said.text) != 0) {
            said = found.columns;
            mpd_notice(corpus->notices, "columns of %s: %s", found.path, said.text);
        }
        if (corpus->comm)
            mpd_comm_keep_alive(corpus->comm);
    }
    contents->kind = first.kind == DIALOGS ? contents->kind : MPD_RECORD_TEXT;
    return MPD_OK;
}
