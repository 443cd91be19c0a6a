/* A text, then a tokenizer's files in the order of `names`.
 * words: src/text/load.c src/text/definition.c src/text/classes.c src/text/pipeline.c src/text/vocabulary.c
 * src/text/chat.c */
#include "src/hub/tokenizer_files.h"
#include "src/text/chat.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

static const char *const names[] = {
    "tokenizer.json",      "tokenizer_config.json",   "vocab.json",
    "merges.txt",          "special_tokens_map.json", "generation_config.json",
    "chat_template.jinja", "added_tokens.json",       "config.json"};

static void check_ids(const mpd_tokenizer *tokenizer, const mpd_tokens *tokens) {
    for (int64_t i = 0; i < tokens->count; i++) {
        const int32_t id = tokens->ids[i] < 0 ? ~tokens->ids[i] : tokens->ids[i];
        int64_t bytes = 0;
        FUZZ_CHECK(id < mpd_tokenizer_vocab(tokenizer));
        const char *spelling = mpd_tokenizer_decode(tokenizer, id, &bytes);
        FUZZ_CHECK(mpd_utf8_valid_bytes(spelling, bytes) <= bytes);
    }
}

static void encode(mpd_tokenizer *tokenizer, const char *text) {
    mpd_encoder *encoder = mpd_encoder_create(tokenizer);
    mpd_tokens tokens = {0};
    mpd_chat *chat = NULL;
    json_t *conversation =
        json_pack("{s:[{s:s, s:s}, {s:s, s:s}, {s:s, s:s}]}", "messages", "role", "user", "content", text,
                  "role", "assistant", "content", text, "role", "tool", "content", text);
    const int64_t bytes = (int64_t)strlen(text);
    const mpd_chat_options options = {"auto", .has_conversations = true, .is_legacy = bytes % 4 == 3};
    FUZZ_CHECK(encoder && mpd_tokenizer_find_cut(tokenizer, text, bytes) <= bytes);
    FUZZ_ACCEPTS(mpd_encode(encoder, text, bytes, true, &tokens, &fuzz_error));
    if (FUZZ_ACCEPTS(mpd_chat_open(tokenizer, &options, &chat, &fuzz_error)))
        FUZZ_ACCEPTS(mpd_chat_encode(chat, encoder, conversation, bytes % 4 == 1, &tokens, &fuzz_error));
    mpd_chat_close(chat);
    json_decref(conversation);
    check_ids(tokenizer, &tokens);
    free(tokens.ids);
    mpd_encoder_destroy(encoder);
}

void fuzz_one(fuzz_bytes input) {
    char *text = fuzz_next_text(&input);
    for (int i = 0; i < MPD_COUNT_OF(names); i++)
        fuzz_next_file(names[i], &input);
    mpd_tokenizer *tokenizer = NULL;
    if (FUZZ_ACCEPTS(mpd_tokenizer_open(fuzz_folder(), &tokenizer, &fuzz_error)))
        encode(tokenizer, text);
    mpd_tokenizer_close(tokenizer);
    json_t *config = json_object();
    FUZZ_ACCEPTS(mpd_tokenizer_files_complete(fuzz_folder(), "the run", 300, config, &fuzz_error));
    json_decref(config);
    free(text);
}
