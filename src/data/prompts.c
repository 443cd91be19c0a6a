#include "src/data/prompts.h"

static mpd_status next_record(mpd_prompts *prompts, mpd_error *error) {
    prompts->row++;
    mpd_row_free(&prompts->record);
    return mpd_rows_next(&prompts->rows, &prompts->record, error);
}

static mpd_status open_file(mpd_prompts *prompts, mpd_error *error) {
    mpd_file_info file;
    mpd_file_kind kind;
    const mpd_record_rules rules = {.settings = prompts->settings};
    prompts->row = -1;
    const mpd_data_config unset = {0}; /* a file of text is a prompt, whatever the model's records were */
    MPD_TRY(
        mpd_records_classify(&(mpd_record_rules){.settings = &unset}, prompts->path, &file, &kind, error));
    if (kind == MPD_FILE_TEXT && prompts->dialog_option)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is given, but %s holds plain text, not records",
                        prompts->dialog_option, prompts->path);
    if (kind == MPD_FILE_TEXT)
        return mpd_stream_open(&file, &prompts->stream, error);
    if (!mpd_file_has_rows(kind))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s holds numbers, but a prompt is text or a record",
                        prompts->path);
    MPD_TRY(mpd_records_open(&rules, prompts->path, &prompts->rows, error));
    MPD_TRY(next_record(prompts, error));
    return prompts->record.number > 0 ? MPD_OK
                                      : MPD_FAIL(error, MPD_BAD_INPUT, "%s holds no records", prompts->path);
}

static void close_file(mpd_prompts *prompts) {
    mpd_stream_close(&prompts->stream);
    mpd_row_free(&prompts->record);
    mpd_rows_close(&prompts->rows);
}

mpd_status mpd_prompts_next(mpd_prompts *prompts, mpd_error *error) {
    if (prompts->path && prompts->row >= 0) {
        MPD_TRY(next_record(prompts, error));
        if (prompts->record.number > 0)
            return MPD_OK;
    }
    close_file(prompts);
    prompts->path =
        prompts->next_file < prompts->files->count ? prompts->files->items[prompts->next_file++] : NULL;
    return prompts->path ? open_file(prompts, error) : MPD_OK;
}

static mpd_status encode_file(mpd_prompts *prompts, mpd_tokens *tokens, mpd_error *error) {
    mpd_text_stream *stream = &prompts->stream;
    while (!stream->has_ended)
        MPD_TRY(mpd_stream_read_more(stream, error));
    const int64_t valid = mpd_utf8_valid_bytes(stream->text, stream->bytes);
    if (valid < stream->bytes && !mpd_tokenizer_is_bytes(prompts->tokenizer))
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s is not UTF-8 at byte %lld; convert it, as with: iconv -f WINDOWS-1252 -t UTF-8",
                        prompts->path, (long long)valid);
    return mpd_encode(prompts->encoder, stream->text, stream->bytes, true, tokens, error);
}

mpd_status mpd_prompts_encode(mpd_prompts *prompts, mpd_tokens *tokens, mpd_error *error) {
    const mpd_data_config *settings = prompts->settings;
    tokens->count = 0;
    if (prompts->row < 0)
        return encode_file(prompts, tokens, error);
    const mpd_record_rules rules = {.settings = settings};
    MPD_TRY(mpd_row_parse(&prompts->record, error));
    const mpd_record_form form = mpd_record_recognise(&rules, prompts->record.columns);
    const bool is_dialog = form.kind != MPD_RECORD_TEXT;
    if (!is_dialog && form.is_known && prompts->dialog_option)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is given, but %s is read as a text, not as a dialog",
                        prompts->dialog_option, mpd_row_place(&prompts->record).text);
    const mpd_chat_options options = {settings->template, settings->date,
                                      mpd_record_has_turns(&rules, &form, prompts->record.columns),
                                      .keeps_vocabulary = true};
    mpd_record_loss loss;
    if (is_dialog && !prompts->chat)
        MPD_TRY(mpd_chat_open(prompts->tokenizer, &options, &prompts->chat, error));
    MPD_TRY(mpd_record_encode(&prompts->record, &rules, is_dialog ? prompts->chat : NULL, true,
                              prompts->encoder, tokens, &loss, error));
    if (loss.is_null)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s: its prompt is null or missing",
                        mpd_row_place(&prompts->record).text);
    return MPD_OK;
}

void mpd_prompts_rewind(mpd_prompts *prompts) {
    close_file(prompts);
    prompts->path = NULL;
    prompts->next_file = 0;
}
