/* Text in the encodings that editors save it in. */
#ifndef MPD_TEXT_FILE_H
#define MPD_TEXT_FILE_H

#include "kernels/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The most that is held at once of a JSON file, a tokenizer's file, a record or a line. */
enum { MPD_TEXT_LIMIT_BYTES = 256 << 20 };

typedef enum {
    MPD_TEXT_UTF8,
    MPD_TEXT_UTF32_LE, /* before UTF-16, whose mark is the start of this one's */
    MPD_TEXT_UTF32_BE,
    MPD_TEXT_UTF16_LE,
    MPD_TEXT_UTF16_BE,
} mpd_text_encoding;

/* The length of the byte order mark that `head` starts with. Without one it is 0, and the encoding UTF-8. */
int mpd_text_mark(const void *head, int64_t bytes, mpd_text_encoding *encoding);

/* The same for a file whose first character is ASCII, where a zero byte gives UTF-16 away without a mark. */
int mpd_text_guess(const void *head, int64_t bytes, mpd_text_encoding *encoding);

/* Appends the `*left` bytes at `from` to `text` as UTF-8, for which twice as many is room enough. Unless they
 * are the file's last, a character that is cut off stays behind: at `from`, with its length in `*left`. UTF-8
 * is copied unchecked, since without a tokenizer any bytes are text. `path` is for the message. */
mpd_status mpd_text_decode(const char *path, mpd_text_encoding encoding, char *from, size_t *left,
                           bool is_last, char *text, int64_t *text_bytes, mpd_error *error);

/* As mpd_file_read, but gives UTF-8 without a mark or zero bytes, and with \n for every line end. */
mpd_status mpd_text_file_read(const char *path, int64_t limit_bytes, char **text, int64_t *bytes,
                              mpd_error *error);

#endif
