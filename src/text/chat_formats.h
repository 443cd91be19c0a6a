/* The templates that are built in. */
#ifndef MPD_CHAT_FORMATS_H
#define MPD_CHAT_FORMATS_H

/* The numbers are part of the fingerprints in checkpoints. */
typedef enum {
    MPD_CHAT_AUTO,
    MPD_CHAT_NONE,
    MPD_CHAT_CHATML,
    MPD_CHAT_LLAMA3,
    MPD_CHAT_FILE
} mpd_chat_format;

mpd_chat_format mpd_chat_format_named(const char *name);
const char *mpd_chat_format_template(mpd_chat_format format); /* of none, chatml or llama3 */

/* Runs of format 1 took the template for one of these formats, and they go on so. This is the one that they
 * chose when `asked`, or MPD_CHAT_AUTO if they refused. `own` is the tokenizer's template, or NULL. */
mpd_chat_format mpd_chat_legacy_format(const char *own, mpd_chat_format asked);

/* A template that writes what they got in that format. The caller frees it. NULL when memory runs out. */
char *mpd_chat_legacy_template(const char *own, mpd_chat_format format);

#endif
