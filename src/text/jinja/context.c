/* The limits, the arena, and the way out of a failure. */
#include "src/text/jinja/internal.h"

#include <stdarg.h>
#include <stdlib.h>
#include <utf8proc.h>

enum { BLOCK_BYTES = 32 << 10, ALIGNMENT = 8, FIRST_CAPACITY = 4 };

struct jinja_block {
    jinja_block *next;
    int64_t used, capacity;
    char memory[];
};

mpd_status jinja_try(jinja_context *context, void (*work)(void *), void *argument) {
    if (setjmp(context->escape) == 0)
        work(argument);
    return context->status;
}

void jinja_fail(jinja_context *context, const char *format, ...) {
    char cause[MPD_MESSAGE_BYTES / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    context->status = MPD_FAIL(context->error, MPD_BAD_INPUT, "line %d: %s", context->line, cause);
    longjmp(context->escape, 1);
}

void jinja_charge(jinja_context *context, int64_t steps) {
    if (steps > context->most_steps - context->steps)
        jinja_fail(context, "it is over the limit of %lld steps", (long long)context->most_steps);
    context->steps += steps;
}

void jinja_descend(jinja_context *context) {
    jinja_charge(context, 1);
    if (++context->depth > MPD_JINJA_DEPTH)
        jinja_fail(context, "it is over the limit of %d levels of nesting", MPD_JINJA_DEPTH);
}

/* A large piece gets a block of its own, behind the one that is being filled. */
static jinja_block *add_block(jinja_context *context, int64_t bytes) {
    const bool is_own = bytes > BLOCK_BYTES / 4;
    const int64_t capacity = is_own ? bytes : BLOCK_BYTES;
    jinja_block *block = malloc(sizeof *block + (size_t)capacity);
    if (!block) {
        context->status = MPD_OUT_OF_MEMORY(context->error);
        longjmp(context->escape, 1);
    }
    jinja_block **place = is_own && context->blocks ? &context->blocks->next : &context->blocks;
    *block = (jinja_block){*place, 0, capacity};
    *place = block;
    context->memory_bytes += capacity;
    return block;
}

void *jinja_allocate(jinja_context *context, int64_t count, size_t bytes) {
    if (count > (MPD_JINJA_MEMORY_BYTES - context->memory_bytes) / (int64_t)bytes)
        jinja_fail(context, "it is over the limit of %d MiB of memory", MPD_JINJA_MEMORY_BYTES >> 20);
    const int64_t needed = (count * (int64_t)bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    jinja_charge(context, needed / 32);
    jinja_block *block = context->blocks;
    if (!block || block->capacity - block->used < needed)
        block = add_block(context, needed);
    block->used += needed;
    return block->memory + block->used - needed;
}

/* The capacity is the next power of two, so it need not be kept. */
void *jinja_grow(jinja_context *context, void *array, int64_t count, size_t bytes) {
    if (count > 0 && (count < FIRST_CAPACITY || (count & (count - 1)) != 0))
        return array;
    void *larger = jinja_allocate(context, mpd_max(2 * count, FIRST_CAPACITY), bytes);
    return count ? memcpy(larger, array, (size_t)count * bytes) : larger;
}

void jinja_free(jinja_block *blocks) {
    for (jinja_block *next; blocks; blocks = next) {
        next = blocks->next;
        free(blocks);
    }
}

void jinja_put(jinja_context *context, jinja_buffer *buffer, jinja_text text) {
    const int64_t needed = buffer->bytes + text.bytes;
    if (needed > MPD_JINJA_TEXT_BYTES)
        jinja_fail(context, "it is over the limit of %d MiB of text", MPD_JINJA_TEXT_BYTES >> 20);
    jinja_charge(context, 1 + text.bytes / 16);
    if (!buffer->at || needed > buffer->capacity) {
        buffer->capacity = mpd_max(needed, 2 * buffer->capacity + 32);
        char *larger = jinja_allocate(context, buffer->capacity, 1);
        buffer->at = buffer->at ? memcpy(larger, buffer->at, (size_t)buffer->bytes) : larger;
    }
    memcpy(buffer->at + buffer->bytes, text.at, (size_t)text.bytes);
    buffer->bytes = needed;
}

void jinja_puts(jinja_context *context, jinja_buffer *buffer, const char *text) {
    jinja_put(context, buffer, (jinja_text){text, (int64_t)strlen(text)});
}

void jinja_put_point(jinja_context *context, jinja_buffer *buffer, int32_t point) {
    uint8_t bytes[4];
    jinja_put(context, buffer, (jinja_text){(const char *)bytes, utf8proc_encode_char(point, bytes)});
}

int jinja_among(jinja_text word, const char *words) {
    for (int index = 0; *words; index++) {
        const char *end = strchrnul(words, ' ');
        if (jinja_same(word, (jinja_text){words, end - words}))
            return index;
        words = end + (*end == ' ');
    }
    return -1;
}
