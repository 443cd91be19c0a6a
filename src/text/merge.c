/* Byte-pair encoding of one piece: join the lowest-ranked neighbours, leftmost first, until none is left. */
#include "src/text/internal.h"

#include <stdlib.h>
#include <xxhash.h>

enum { CACHED_WORDS = 1 << 16, CACHED_BYTES = 30, CACHED_TOKENS = 8 };

typedef struct {
    uint8_t bytes, count;
    char word[CACHED_BYTES];
    int32_t ids[CACHED_TOKENS];
} cached_word;

typedef struct {
    int32_t id, previous, next; /* id is MPD_NO_TOKEN once it has been joined to the one before */
} symbol;

struct mpd_merger {
    cached_word cache[CACHED_WORDS];
    symbol *symbols;
    uint64_t *heap; /* rank above position; an entry whose pair has changed since is passed over */
    int64_t capacity, heap_count;
};

mpd_merger *mpd_merger_create(void) {
    return calloc(1, sizeof(mpd_merger));
}

void mpd_merger_destroy(mpd_merger *merger) {
    if (!merger)
        return;
    free(merger->symbols);
    free(merger->heap);
    free(merger);
}

static bool reserve(mpd_merger *merger, int64_t bytes) {
    if (bytes <= merger->capacity)
        return true;
    free(merger->symbols);
    free(merger->heap);
    /* A join takes one entry off the heap and puts at most two on. */
    merger->symbols = malloc((size_t)(bytes + 64) * sizeof *merger->symbols);
    merger->heap = malloc((size_t)(bytes + 64) * 2 * sizeof *merger->heap);
    merger->capacity = merger->symbols && merger->heap ? bytes + 64 : 0;
    return merger->capacity > 0;
}

static const mpd_merge *merge_at(const mpd_merger *merger, const mpd_vocabulary *vocabulary, int32_t at) {
    static const mpd_merge none = {0};
    if (at < 0 || merger->symbols[at].id == MPD_NO_TOKEN || merger->symbols[at].next < 0)
        return &none;
    return mpd_vocabulary_merge(vocabulary, merger->symbols[at].id,
                                merger->symbols[merger->symbols[at].next].id);
}

static void offer(mpd_merger *merger, const mpd_vocabulary *vocabulary, int32_t at) {
    const int32_t rank = merge_at(merger, vocabulary, at)->rank;
    if (rank == 0)
        return;
    const uint64_t entry = (uint64_t)rank << 32 | (uint32_t)at;
    int64_t hole = merger->heap_count++;
    for (; hole > 0 && merger->heap[(hole - 1) / 2] > entry; hole = (hole - 1) / 2)
        merger->heap[hole] = merger->heap[(hole - 1) / 2];
    merger->heap[hole] = entry;
}

static uint64_t take_lowest(mpd_merger *merger) {
    uint64_t *heap = merger->heap;
    const uint64_t lowest = heap[0], last = heap[--merger->heap_count];
    int64_t hole = 0;
    for (int64_t child = 1; child < merger->heap_count; hole = child, child = 2 * child + 1) {
        child += child + 1 < merger->heap_count && heap[child + 1] < heap[child];
        if (heap[child] >= last)
            break;
        heap[hole] = heap[child];
    }
    heap[hole] = last;
    return lowest;
}

static bool falls_back(const mpd_vocabulary *vocabulary, const char *character, int64_t bytes) {
    for (int64_t i = 0; i < bytes; i++)
        if (vocabulary->byte_ids[(uint8_t)character[i]] == MPD_NO_TOKEN)
            return false;
    return true;
}

static int32_t push(symbol *symbols, int32_t count, int32_t id) {
    symbols[count] = (symbol){id, count - 1, count + 1};
    return count + (id != MPD_NO_TOKEN);
}

/* The symbols before any merge. As in `tokenizers`, a character without tokens is dropped unless there is an
 * unknown token, and that waits for the next known character, even behind fallback bytes. */
static int32_t spell_word(symbol *symbols, const mpd_vocabulary *vocabulary, const char *word,
                          int64_t bytes) {
    int32_t count = 0, waiting = MPD_NO_TOKEN;
    for (int64_t at = 0, size = 1; at < bytes; at += size) {
        int32_t id = vocabulary->byte_ids[(uint8_t)word[at]];
        if (!vocabulary->is_byte_level) {
            const mpd_character next = mpd_character_at(word, at, bytes);
            id = vocabulary->character_ids[next.point] - 1;
            size = next.bytes;
        }
        if (id != MPD_NO_TOKEN) {
            count = push(symbols, push(symbols, count, waiting), id);
            waiting = MPD_NO_TOKEN;
        } else if (falls_back(vocabulary, word + at, size)) {
            for (int64_t i = at; i < at + size; i++)
                count = push(symbols, count, vocabulary->byte_ids[(uint8_t)word[i]]);
        } else {
            count = vocabulary->fuses_unknown ? count : push(symbols, count, waiting);
            waiting = vocabulary->unknown;
        }
    }
    return push(symbols, count, waiting);
}

static mpd_status join_all(mpd_merger *merger, const mpd_vocabulary *vocabulary, const char *word,
                           int64_t bytes, mpd_tokens *tokens, mpd_error *error) {
    if (bytes > INT32_MAX / 2 || !reserve(merger, bytes + 1))
        return MPD_OUT_OF_MEMORY(error);
    symbol *symbols = merger->symbols;
    const int32_t count = spell_word(symbols, vocabulary, word, bytes);
    if (count == 0)
        return MPD_OK;
    symbols[count - 1].next = -1;
    for (int32_t at = 0; at < count; at++)
        offer(merger, vocabulary, at);
    while (merger->heap_count > 0) {
        const uint64_t entry = take_lowest(merger);
        const int32_t at = (int32_t)(entry & UINT32_MAX);
        const mpd_merge *merge = merge_at(merger, vocabulary, at);
        if ((uint64_t)merge->rank != entry >> 32)
            continue;
        symbol *right = &symbols[symbols[at].next];
        symbols[at].id = merge->joined;
        symbols[at].next = right->next;
        right->id = MPD_NO_TOKEN;
        if (right->next >= 0)
            symbols[right->next].previous = at;
        offer(merger, vocabulary, symbols[at].previous);
        offer(merger, vocabulary, at);
    }
    for (int32_t at = 0; at >= 0; at = symbols[at].next)
        MPD_TRY(mpd_tokens_append(tokens, symbols[at].id, error));
    return MPD_OK;
}

mpd_status mpd_merge_word(mpd_merger *merger, const mpd_vocabulary *vocabulary, const char *word,
                          int64_t bytes, mpd_tokens *tokens, mpd_error *error) {
    cached_word *cached = &merger->cache[XXH3_64bits(word, (size_t)bytes) % CACHED_WORDS];
    if (cached->bytes == bytes && memcmp(cached->word, word, (size_t)bytes) == 0) {
        for (int i = 0; i < cached->count; i++)
            MPD_TRY(mpd_tokens_append(tokens, cached->ids[i], error));
        return MPD_OK;
    }
    const int64_t first = tokens->count;
    const int32_t whole = mpd_vocabulary_whole_word(vocabulary, word, bytes);
    MPD_TRY(whole == MPD_NO_TOKEN ? join_all(merger, vocabulary, word, bytes, tokens, error)
                                  : mpd_tokens_append(tokens, whole, error));
    const int64_t count = tokens->count - first;
    if (bytes <= CACHED_BYTES && count > 0 && count <= CACHED_TOKENS) {
        *cached = (cached_word){.bytes = (uint8_t)bytes, .count = (uint8_t)count};
        memcpy(cached->word, word, (size_t)bytes);
        memcpy(cached->ids, tokens->ids + first, (size_t)count * sizeof *cached->ids);
    }
    return MPD_OK;
}
