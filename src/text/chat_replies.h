/* Rendering a conversation, and finding the assistant's replies in the text.
 *
 *     <|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nHello<|im_end|>\n
 *                                     |------------------ turn ---------------|
 *                                     |------ opening ------|---- reply ----|
 *
 * A turn is what the template's loop wrote for one message, which the interpreter tells. So one rendering is
 * enough, and it does not matter if earlier turns are written differently once others follow. The reply is
 * what {% generation %} marks in the turn, or else all that the prompt for a reply would not have held. A
 * template without such a loop is rendered up to each reply and just past it, and both must be the start of
 * the whole. */
#ifndef MPD_CHAT_REPLIES_H
#define MPD_CHAT_REPLIES_H

#include "src/text/jinja/jinja.h"

/* Starts as zeros but for `constants` and `now`. */
typedef struct {
    const json_t *constants; /* the variables that a conversation does not set */
    struct tm now;
    mpd_jinja *template;

    /* From a trial with one question and one answer. Empty where the template does not allow that. */
    mpd_jinja_output trial;
    int64_t answer_end, turn_end; /* in the trial; the turn's end is without white space */
    char *opening;                /* what the prompt for a reply has of its turn; NULL if turns are unknown */
    int64_t opening_bytes;        /* how much of that the trial's turn began with */
    bool lacks_prompt;            /* it ignores add_generation_prompt, though its replies have an opening */
    bool garbles_parts;           /* it drops content in parts, or prints it as a Python list */
} mpd_chat_template;

/* Destroy it whether or not this succeeds. */
mpd_status mpd_chat_template_open(mpd_chat_template *chat, const char *source, mpd_error *error);
void mpd_chat_template_destroy(mpd_chat_template *chat);

/* The conversation, with `messages` in place of its own. Destroy the output whether or not this succeeds. */
mpd_status mpd_chat_template_render(const mpd_chat_template *chat, const json_t *conversation,
                                    const json_t *messages, bool awaits_reply, mpd_jinja_output *output,
                                    mpd_error *error);

/* The spans of `whole`, which is the rendering of `messages`, that are to be learned. Refuses where they
 * cannot be told. The caller frees `replies` in any case. */
mpd_status mpd_chat_template_find_replies(const mpd_chat_template *chat, const json_t *conversation,
                                          const json_t *messages, const mpd_jinja_output *whole,
                                          mpd_jinja_span **replies, int64_t *count, mpd_error *error);

#endif
