/* Added tokens, which are taken out of a text before it is cut into words. */
#include "src/text/internal.h"

#include <stdlib.h>

static int32_t as_in_vocabulary(const mpd_vocabulary *vocabulary, int32_t point) {
    return vocabulary->marks_spaces && point == ' ' ? MPD_SPACE_MARK_POINT : point;
}

/* Keeps a text from being cut within the token, or beside it where its neighbours matter. */
static void hold_together(mpd_tokenizer *tokenizer, const mpd_added_token *token) {
    mpd_vocabulary *vocabulary = &tokenizer->vocabulary;
    int32_t before = MPD_ANY_POINT;
    for (int64_t at = 0; at < token->bytes;) {
        const mpd_character next = mpd_character_at(token->pattern, at, token->bytes);
        if (at > 0 || token->is_single_word)
            mpd_vocabulary_hold_pair(vocabulary, before, as_in_vocabulary(vocabulary, next.point));
        before = as_in_vocabulary(vocabulary, next.point);
        at += next.bytes;
    }
    if (token->strips_right || token->is_single_word || tokenizer->prepends_mark ||
        tokenizer->prefix == MPD_PREFIX_ALWAYS)
        mpd_vocabulary_hold_pair(vocabulary, before, MPD_ANY_POINT);
}

mpd_status mpd_added_insert(mpd_tokenizer *tokenizer, mpd_added_token token, const char *content,
                            bool is_normalized, mpd_error *error) {
    const int64_t bytes = (int64_t)strlen(content);
    MPD_TRY(mpd_vocabulary_spell(&tokenizer->vocabulary, token.id, content, bytes, error));
    mpd_added_tokens *added = is_normalized ? &tokenizer->normalized_added : &tokenizer->added;
    if ((added->count & (added->count - 1)) == 0) { /* it is full at each power of two */
        mpd_added_token *grown = realloc(added->items, (size_t)(2 * added->count + 1) * sizeof *grown);
        if (!grown)
            return MPD_OUT_OF_MEMORY(error);
        added->items = grown;
    }
    const mpd_span pattern =
        is_normalized ? mpd_normalize(tokenizer, content, bytes, false) : (mpd_span){content, bytes, NULL};
    token.pattern = pattern.start ? strndup(pattern.start, (size_t)pattern.bytes) : NULL;
    token.bytes = pattern.bytes;
    free(pattern.copy);
    if (!token.pattern)
        return MPD_OUT_OF_MEMORY(error);
    added->items[added->count++] = token;
    added->starts[(uint8_t)*token.pattern] = true;
    hold_together(tokenizer, &token);
    return MPD_OK;
}

static int by_pattern(const void *one, const void *other) {
    const mpd_added_token *first = one, *second = other;
    const int order = strcmp(first->pattern, second->pattern);
    return order ? order : first->id - second->id;
}

void mpd_added_sort(mpd_added_tokens *added) {
    if (added->count > 0)
        qsort(added->items, (size_t)added->count, sizeof *added->items, by_pattern);
}

void mpd_added_destroy(mpd_added_tokens *added) {
    for (int64_t i = 0; i < added->count; i++)
        free(added->items[i].pattern);
    free(added->items);
}

/* The tokens from `low` to `high` agree in their first `depth` bytes. Finds the first whose next byte is at
 * least `byte`. */
static int64_t first_from(const mpd_added_token *tokens, int64_t low, int64_t high, int64_t depth, int byte) {
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        if ((uint8_t)tokens[middle].pattern[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The longest that the text starts with, or NULL. */
static const mpd_added_token *longest_match(const mpd_added_tokens *added, const char *text, int64_t bytes) {
    const mpd_added_token *longest = NULL;
    int64_t low = 0, high = added->count;
    for (int64_t depth = 0; depth < bytes && text[depth] && low < high; depth++) {
        low = first_from(added->items, low, high, depth, (uint8_t)text[depth]);
        high = first_from(added->items, low, high, depth, (uint8_t)text[depth] + 1);
        if (low < high && added->items[low].bytes == depth + 1)
            longest = &added->items[low];
    }
    return longest;
}

static bool touches_word(const char *text, int64_t bytes, int64_t begin, int64_t end) {
    return (begin > 0 && mpd_is_in_words(mpd_character_before(text, begin).point)) ||
           (end < bytes && mpd_is_in_words(mpd_character_at(text, end, bytes).point));
}

mpd_added_match mpd_added_find(const mpd_added_tokens *added, bool skips_special, const char *text,
                               int64_t bytes, mpd_added_match last) {
    for (int64_t at = added->count ? last.next : bytes; at < bytes; at++) {
        const mpd_added_token *token =
            added->starts[(uint8_t)text[at]] ? longest_match(added, text + at, bytes - at) : NULL;
        if (!token)
            continue;
        int64_t begin = at, end = at + token->bytes;
        at = end - 1;
        if ((skips_special && token->is_special) ||
            (token->is_single_word && touches_word(text, bytes, begin, end)))
            continue;
        while (token->strips_left && begin > last.end &&
               mpd_is_white_space(mpd_character_before(text, begin).point))
            begin -= mpd_character_before(text, begin).bytes;
        end = token->strips_right ? mpd_max(end, last.end) : end;
        while (token->strips_right && end < bytes &&
               mpd_is_white_space(mpd_character_at(text, end, bytes).point))
            end += mpd_character_at(text, end, bytes).bytes;
        return (mpd_added_match){token, begin, end, at + 1};
    }
    return (mpd_added_match){NULL, bytes, bytes, bytes};
}
