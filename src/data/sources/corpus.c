#include "src/data/sources/corpus.h"

#include "src/base/signals.h"
#include "src/base/wording.h"
#include "src/data/files/stream.h"
#include "src/data/sources/records.h"

#include <omp.h>
#include <stdlib.h>

enum { BATCH_PIECES = 2048, BATCH_BYTES = 8 << 20, TEXT_PIECE_BYTES = 1 << 16 };
static const double seconds_between_lines = 3;

/* A record, or a run of a file's text. */
typedef struct {
    mpd_file_row record; /* `number` is 0 for a run of text */
    int64_t offset;
    bool starts, is_followed; /* by a separator */
    mpd_record_loss loss;
    int file;
    mpd_tokens tokens;
} piece;

typedef struct {
    const mpd_corpus *corpus;
    mpd_encoder **encoders;
    piece *pieces;
    int count;
    int file; /* that is being read */
    int64_t bytes;
    int64_t file_bytes, files_done_bytes, tokens_done, records_done;
    int64_t open_bytes; /* of that file */
    mpd_null_records nulls;
    double next_line;
} batch;

static mpd_status encode_piece(const mpd_corpus *corpus, mpd_encoder *encoder, piece *at, mpd_error *error) {
    mpd_file_row *record = &at->record;
    const int32_t separator = mpd_tokenizer_end_of_text(corpus->tokenizer);
    const bool precedes = at->starts && corpus->separation == MPD_SEPARATE_BEFORE;
    at->tokens.count = 0;
    if (separator < 0 && (precedes || at->is_followed))
        return MPD_FAIL(error, MPD_BAD_INPUT, "the tokenizer has no eos_token to separate documents with");
    if (precedes)
        MPD_TRY(mpd_tokens_append(&at->tokens, separator, error));
    const int64_t valid = record->number || mpd_tokenizer_is_bytes(corpus->tokenizer)
                              ? record->bytes
                              : mpd_utf8_valid_bytes(record->text, record->bytes);
    if (valid < record->bytes)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s is not UTF-8 at byte %lld; convert it, as with: iconv -f WINDOWS-1252 -t UTF-8",
                        record->path, (long long)(at->offset + valid));
    if (record->number)
        MPD_TRY(mpd_record_encode(record, &corpus->rules, corpus->chat, false, encoder, &at->tokens,
                                  &at->loss, error));
    else
        MPD_TRY(at->starts ? mpd_encode(encoder, record->text, record->bytes, true, &at->tokens, error)
                           : mpd_encode_rest(encoder, record->text, record->bytes, &at->tokens, error));
    return at->is_followed ? mpd_tokens_append(&at->tokens, separator, error) : MPD_OK;
}

static void empty(batch *work) {
    for (piece *at = work->pieces; at < work->pieces + work->count; at++) {
        mpd_row_free(&at->record);
        free(at->tokens.ids);
    }
    work->count = 0;
    work->bytes = 0;
}

static mpd_status hand_over(batch *work, const piece *done, mpd_error *error) {
    const mpd_corpus *corpus = work->corpus;
    work->records_done += done->record.number != 0;
    if (done->loss.is_null && work->nulls.count++ == 0)
        work->nulls = (mpd_null_records){1, done->file, done->record.number, done->record.is_line};
    if (done->loss.is_null)
        return MPD_OK;
    for (int field = 0; corpus->unread && field < MPD_CHAT_FIELDS; field++)
        corpus->unread[field] += done->loss.unread_fields >> field & 1;
    work->tokens_done += done->tokens.count;
    if (corpus->taken_file)
        *corpus->taken_file = done->file;
    if (corpus->file_tokens)
        corpus->file_tokens[done->file] += done->tokens.count;
    return corpus->take(corpus->context, &done->tokens, error);
}

static mpd_status flush(batch *work, mpd_error *error) {
    const mpd_corpus *corpus = work->corpus;
    int first_failure = work->count;
#pragma omp parallel for num_threads(corpus->threads) schedule(dynamic) reduction(min : first_failure)
    for (int i = 0; i < work->count; i++) {
        mpd_error unused;
        if (i < first_failure &&
            encode_piece(corpus, work->encoders[omp_get_thread_num()], &work->pieces[i], &unused) != MPD_OK)
            first_failure = i;
    }
    /* From the first failure on it is done again in order, so that the message is the same on any threads. */
    for (int i = 0; i < work->count; i++) {
        if (i >= first_failure)
            MPD_TRY(encode_piece(corpus, work->encoders[0], &work->pieces[i], error));
        MPD_TRY(hand_over(work, &work->pieces[i], error));
    }
    empty(work);
    if (corpus->comm)
        mpd_comm_keep_alive(corpus->comm);
    return mpd_stop_check(error);
}

/* Takes over the piece's record. `progress` is the share of its file that has been read. */
static mpd_status add(batch *work, piece next, double progress, mpd_error *error) {
    next.file = work->file;
    work->pieces[work->count++] = next;
    work->bytes += next.record.bytes;
    if (work->count < BATCH_PIECES && work->bytes < BATCH_BYTES)
        return MPD_OK;
    MPD_TRY(flush(work, error));
    if (mpd_clock_seconds() >= work->next_line) {
        mpd_notice(work->corpus->notices, "tokenizing: %.0f%% of %s, %s so far",
                   100 * ((double)work->files_done_bytes + progress * (double)work->open_bytes) /
                       (double)work->file_bytes,
                   mpd_phrase_bytes(work->file_bytes).text, mpd_phrase_of(work->tokens_done, "token").text);
        work->next_line = mpd_clock_seconds() + seconds_between_lines;
    }
    return MPD_OK;
}

static mpd_status add_run(batch *work, const mpd_text_stream *stream, piece next, mpd_error *error) {
    next.record.text = malloc((size_t)next.record.bytes + 1);
    if (!next.record.text)
        return MPD_OUT_OF_MEMORY(error);
    memcpy(next.record.text, stream->text, (size_t)next.record.bytes);
    return add(work, next, mpd_stream_progress(stream), error);
}

static mpd_status add_text(batch *work, mpd_text_stream *stream, bool is_last, mpd_error *error) {
    const mpd_corpus *corpus = work->corpus;
    const bool is_followed =
        corpus->separation == MPD_SEPARATE_AFTER || (corpus->separation == MPD_SEPARATE_BETWEEN && !is_last &&
                                                     !mpd_tokenizer_is_bytes(corpus->tokenizer));
    for (int64_t wanted = TEXT_PIECE_BYTES; !stream->has_ended;) {
        while (stream->bytes < wanted && !stream->has_ended)
            MPD_TRY(mpd_stream_read_more(stream, error));
        const int64_t cut = stream->has_ended
                                ? stream->bytes
                                : mpd_tokenizer_find_cut(corpus->tokenizer, stream->text, stream->bytes);
        wanted = cut ? TEXT_PIECE_BYTES : 2 * stream->bytes;
        const piece next = {.record = {stream->path, .bytes = cut},
                            .offset = stream->dropped,
                            .starts = stream->dropped == 0,
                            .is_followed = is_followed && stream->has_ended};
        if (stream->dropped + cut > 0 && (cut > 0 || stream->has_ended))
            MPD_TRY(add_run(work, stream, next, error));
        mpd_stream_drop(stream, cut);
    }
    return MPD_OK;
}

static mpd_status add_records(batch *work, mpd_rows *rows, mpd_error *error) {
    const mpd_separation separation = work->corpus->separation;
    piece next = {.starts = true,
                  .is_followed = separation == MPD_SEPARATE_AFTER || separation == MPD_SEPARATE_BETWEEN};
    for (;;) {
        mpd_error later;
        const mpd_status status = mpd_rows_next(rows, &next.record, &later);
        if (status != MPD_OK) { /* an earlier record may be the cause */
            MPD_TRY(flush(work, error));
            *error = later;
        }
        if (status != MPD_OK || next.record.number == 0)
            return status;
        MPD_TRY(add(work, next, mpd_rows_progress(rows), error));
    }
}

static mpd_status add_file(batch *work, mpd_error *error) {
    const mpd_corpus *corpus = work->corpus;
    const char *path = corpus->files->items[work->file];
    mpd_file_kind kind;
    mpd_file_info file;
    MPD_TRY(mpd_records_classify(&corpus->rules, path, &file, &kind, error));
    work->open_bytes = file.bytes;
    mpd_text_stream stream = {0};
    mpd_rows rows = {0};
    mpd_status status = kind == MPD_FILE_TEXT ? mpd_stream_open(&file, &stream, error)
                                              : mpd_records_open(&corpus->rules, path, &rows, error);
    if (status == MPD_OK)
        status = kind == MPD_FILE_TEXT
                     ? add_text(work, &stream, work->file + 1 == corpus->files->count, error)
                     : add_records(work, &rows, error);
    mpd_stream_close(&stream);
    mpd_rows_close(&rows);
    return status;
}

static mpd_path first_null(const mpd_corpus *corpus, const mpd_null_records *nulls) {
    const char *path = corpus->files->items[mpd_max(mpd_min(nulls->file, corpus->files->count - 1), 0)];
    return mpd_row_place(&(mpd_file_row){path, nulls->number, .is_line = nulls->is_line});
}

void mpd_corpus_report_nulls(const mpd_corpus *corpus, const mpd_null_records *nulls) {
    if (nulls->count > 0)
        mpd_notice(corpus->notices, "warning: left out %s with a null or missing %s, the first at %s",
                   mpd_phrase_of(nulls->count, "record").text, corpus->chat ? "prompt or response" : "text",
                   first_null(corpus, nulls).text);
}

/* Many nulls mean a wrong column. Among texts they are also the empty lines, so more are allowed. */
static mpd_status finish_nulls(const batch *work, mpd_error *error) {
    const mpd_corpus *corpus = work->corpus;
    if ((corpus->chat ? 10 : 2) * work->nulls.count > work->records_done)
        return MPD_FAIL(
            error, MPD_BAD_INPUT,
            "%s of %s have a null or missing %s, the first at %s; that is too many to leave out, so "
            "name other columns, or remove those records",
            mpd_phrase_count(work->nulls.count).text, mpd_phrase_of(work->records_done, "record").text,
            corpus->chat ? "prompt or response" : "text", first_null(corpus, &work->nulls).text);
    if (corpus->nulls)
        *corpus->nulls = work->nulls;
    else
        mpd_corpus_report_nulls(corpus, &work->nulls);
    return MPD_OK;
}

static mpd_status add_files(batch *work, mpd_error *error) {
    const mpd_path_list *files = work->corpus->files;
    mpd_file_info file;
    for (int i = 0; i < files->count; work->file_bytes += file.bytes, i++)
        MPD_TRY(mpd_file_inspect(files->items[i], &file, error));
    for (; work->file < files->count; work->files_done_bytes += work->open_bytes, work->file++)
        MPD_TRY(add_file(work, error));
    MPD_TRY(flush(work, error));
    return finish_nulls(work, error);
}

mpd_status mpd_corpus_encode(const mpd_corpus *corpus, mpd_error *error) {
    batch work = {.corpus = corpus,
                  .encoders = calloc((size_t)corpus->threads, sizeof(mpd_encoder *)),
                  .pieces = calloc(BATCH_PIECES, sizeof(piece)),
                  .next_line = mpd_clock_seconds() + 1};
    bool is_ready = work.encoders && work.pieces;
    for (int i = 0; is_ready && i < corpus->threads; i++) {
        work.encoders[i] = mpd_encoder_create(corpus->tokenizer);
        is_ready = work.encoders[i] != NULL;
    }
    const mpd_status status = is_ready ? add_files(&work, error) : MPD_OUT_OF_MEMORY(error);
    if (work.pieces)
        empty(&work);
    for (int i = 0; work.encoders && i < corpus->threads; i++)
        mpd_encoder_destroy(work.encoders[i]);
    free((void *)work.encoders);
    free(work.pieces);
    return status;
}
