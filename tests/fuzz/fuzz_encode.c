/* Any text through a sound tokenizer: it decodes to itself, and its tokens are the same when it is cut.
 * words: tests/fuzz/seeds.py */
#include "src/text/tokenizer.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

/* seeds.py makes them. */
static const char *const names[] = {"gpt2", "llama3", "digits"};

static struct {
    mpd_tokenizer *tokenizer;
    mpd_encoder *encoder;
} opened[MPD_COUNT_OF(names)];

static void check_decoding(const mpd_tokenizer *tokenizer, const mpd_tokens *tokens, fuzz_bytes text) {
    int64_t at = 0;
    for (int64_t i = 0, bytes = 0; i < tokens->count; i++, at += bytes) {
        const char *spelling = mpd_tokenizer_decode(tokenizer, tokens->ids[i], &bytes);
        FUZZ_CHECK(bytes <= text.bytes - at && memcmp(spelling, text.data + at, (size_t)bytes) == 0);
    }
    FUZZ_CHECK(at == text.bytes);
}

static void check(const mpd_tokenizer *tokenizer, mpd_encoder *encoder, fuzz_bytes text) {
    mpd_tokens whole = {0}, halves = {0};
    const int64_t cut = mpd_tokenizer_find_cut(tokenizer, text.data, text.bytes);
    FUZZ_CHECK(FUZZ_ACCEPTS(mpd_encode(encoder, text.data, text.bytes, false, &whole, &fuzz_error)));
    check_decoding(tokenizer, &whole, text);
    FUZZ_CHECK(FUZZ_ACCEPTS(mpd_encode(encoder, text.data, cut, false, &halves, &fuzz_error)));
    FUZZ_CHECK(
        FUZZ_ACCEPTS(mpd_encode_rest(encoder, text.data + cut, text.bytes - cut, &halves, &fuzz_error)));
    FUZZ_CHECK(whole.count == halves.count);
    for (int64_t i = 0; i < whole.count; i++)
        FUZZ_CHECK(whole.ids[i] == halves.ids[i]);
    free(whole.ids);
    free(halves.ids);
}

void fuzz_one(fuzz_bytes input) {
    input.bytes = mpd_utf8_valid_bytes(input.data, input.bytes);
    for (int i = 0; i < MPD_COUNT_OF(names); i++) {
        if (!opened[i].tokenizer) {
            const mpd_path path = mpd_path_join(MPDIST_SEEDS_DIR "/tokenizers", names[i]);
            FUZZ_CHECK(FUZZ_ACCEPTS(mpd_tokenizer_open(path.text, &opened[i].tokenizer, &fuzz_error)));
            opened[i].encoder = mpd_encoder_create(opened[i].tokenizer);
        }
        check(opened[i].tokenizer, opened[i].encoder, input);
    }
}
