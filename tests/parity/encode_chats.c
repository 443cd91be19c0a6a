/* Usage: encode_chats TOKENIZER TEMPLATE CONVERSATIONS.json. For each conversation of the list it prints a
 * line of JSON: the ids, with targets as ~id, or the message with which it is refused. */
#include "src/base/json_file.h"
#include "src/text/chat.h"

#include <stdio.h>
#include <stdlib.h>

static void print_one(const mpd_chat *chat, mpd_encoder *encoder, const json_t *conversation) {
    const bool awaits_reply = json_is_true(json_object_get(conversation, "add_generation_prompt"));
    mpd_tokens tokens = {0};
    mpd_error error;
    const mpd_status status = mpd_chat_encode(chat, encoder, conversation, awaits_reply, &tokens, &error);
    json_t *line = status == MPD_OK ? json_array() : json_string(error.message);
    for (int64_t i = 0; status == MPD_OK && i < tokens.count; i++)
        json_array_append_new(line, json_integer(tokens.ids[i]));
    json_dumpf(line, stdout, JSON_ENCODE_ANY);
    putchar('\n');
    json_decref(line);
    free(tokens.ids);
}

int main(int count, char **words) {
    mpd_error error = {"usage: encode_chats TOKENIZER TEMPLATE CONVERSATIONS.json"};
    mpd_tokenizer *tokenizer = NULL;
    mpd_chat *chat = NULL;
    json_t *conversations = count == 4 ? json_load_file(words[3], 0, NULL) : NULL;
    mpd_status status = conversations ? mpd_tokenizer_open(words[1], &tokenizer, &error) : MPD_BAD_INPUT;
    if (status == MPD_OK)
        status =
            mpd_chat_open(tokenizer, &(mpd_chat_options){words[2], .has_conversations = true}, &chat, &error);
    mpd_encoder *encoder = status == MPD_OK ? mpd_encoder_create(tokenizer) : NULL;
    for (size_t i = 0; encoder && i < json_array_size(conversations); i++)
        print_one(chat, encoder, json_array_get(conversations, i));
    if (status != MPD_OK)
        fprintf(stderr, "%s\n", error.message);
    mpd_encoder_destroy(encoder);
    mpd_chat_close(chat);
    mpd_tokenizer_close(tokenizer);
    json_decref(conversations);
    return (int)status;
}
