/* The messages of a conversation, as chat templates take them: {"role", "content", ...}. */
#ifndef MPD_MESSAGES_H
#define MPD_MESSAGES_H

#include <jansson.h>
#include <stdbool.h>

bool mpd_message_has_role(const json_t *message, const char *role);
bool mpd_message_is_learned(const json_t *message); /* it is the assistant's, and its weight is not 0 */

/* A new copy, which takes over `content`. NULL when memory runs out. */
json_t *mpd_message_with_content(json_t *message, json_t *content);

/* A new copy of the list in the form that most templates take. A content that is null, or all parts of text,
 * becomes a string, and a call's arguments that are JSON text become an object. NULL when memory runs out. */
json_t *mpd_messages_plainest(const json_t *messages);

#endif
