/* Conversations as tokens, by a model's chat template, with the loss on the assistant's turns. */
#ifndef MPD_CHAT_H
#define MPD_CHAT_H

#include "src/text/tokenizer.h"

typedef struct mpd_chat mpd_chat;

typedef struct {
    const char *template; /* auto, none, chatml, llama3, or the path of a Jinja file */
    const char *date;     /* for a template that states one; anything but a day, NULL too, is today */
    /* The records are more than a prompt and a response. If the tokenizer has no template, auto is then
     * chatml, and otherwise none. */
    bool has_conversations;
    bool keeps_vocabulary;      /* for a model that is not trained, and so could not learn a new token */
    bool is_legacy;             /* for a run that began in format 1: it keeps its samples */
    const mpd_notices *notices; /* or NULL */
} mpd_chat_options;

/* Adds the marks of a template that is not the tokenizer's own to the tokenizer, and makes the end of a turn
 * an end token. So take the vocabulary's size afterwards. Close it whether or not this
 * succeeds, and before the tokenizer. */
mpd_status mpd_chat_open(mpd_tokenizer *tokenizer, const mpd_chat_options *options, mpd_chat **opened,
                         mpd_error *error);
void mpd_chat_close(mpd_chat *chat); /* takes NULL */

bool mpd_chat_is_none(const mpd_chat *chat);
bool mpd_chat_is_dated(const mpd_chat *chat);

/* Both differ between formats. The key differs between days too, if the template states one. */
uint64_t mpd_chat_fingerprint(const mpd_chat *chat);
uint64_t mpd_chat_cache_key(const mpd_chat *chat);

/* The template that a model trained so must carry in place of the tokenizer's, or NULL. */
const char *mpd_chat_new_template(const mpd_chat *chat);
int32_t mpd_chat_end_of_turn(const mpd_chat *chat); /* or -1 */

/* A bit for each of mpd_chat_fields that the conversation has and the template does not read. */
unsigned mpd_chat_unread_fields(const mpd_chat *chat, const json_t *conversation);
enum { MPD_CHAT_CALLS = 1, MPD_CHAT_FIELDS = 5 };
extern const char *const mpd_chat_fields[MPD_CHAT_FIELDS];

/* Appends a conversation: {"messages": [{"role", "content", ...}], "tools": [...] or absent}. All its members
 * are the template's variables, and it is not changed. Targets come as ~id: the assistant's turns with their
 * end tokens, but for those of "weight" 0. With `awaits_reply` nothing is a target, and the start of the
 * assistant's next turn follows. If the template fails on it, it is tried once more with its messages in
 * their plainest form. Threads may share a chat. */
mpd_status mpd_chat_encode(const mpd_chat *chat, mpd_encoder *encoder, const json_t *conversation,
                           bool awaits_reply, mpd_tokens *tokens, mpd_error *error);

#endif
