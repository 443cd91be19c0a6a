#include "src/base/text_file.h"

#include "src/base/files.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name, *mark;
    int mark_bytes;
} encodings[] = {[MPD_TEXT_UTF8] = {"UTF-8", "\xef\xbb\xbf", 3},
                 [MPD_TEXT_UTF32_LE] = {"UTF-32LE", "\xff\xfe\0\0", 4},
                 [MPD_TEXT_UTF32_BE] = {"UTF-32BE", "\0\0\xfe\xff", 4},
                 [MPD_TEXT_UTF16_LE] = {"UTF-16LE", "\xff\xfe", 2},
                 [MPD_TEXT_UTF16_BE] = {"UTF-16BE", "\xfe\xff", 2}};

int mpd_text_mark(const void *head, int64_t bytes, mpd_text_encoding *encoding) {
    for (*encoding = MPD_TEXT_UTF8; *encoding <= MPD_TEXT_UTF16_BE; ++*encoding) {
        const int mark_bytes = encodings[*encoding].mark_bytes;
        if (bytes >= mark_bytes && memcmp(head, encodings[*encoding].mark, (size_t)mark_bytes) == 0)
            return mark_bytes;
    }
    *encoding = MPD_TEXT_UTF8;
    return 0;
}

int mpd_text_guess(const void *head, int64_t bytes, mpd_text_encoding *encoding) {
    const char *first = head;
    const int mark = mpd_text_mark(head, bytes, encoding);
    if (mark == 0 && bytes >= 2 && (first[0] == '\0') != (first[1] == '\0'))
        *encoding = first[0] ? MPD_TEXT_UTF16_LE : MPD_TEXT_UTF16_BE;
    return mark;
}

mpd_status mpd_text_decode(const char *path, mpd_text_encoding encoding, char *from, size_t *left,
                           bool is_last, char *text, int64_t *text_bytes, mpd_error *error) {
    if (encoding == MPD_TEXT_UTF8) {
        memcpy(text + *text_bytes, from, *left);
        *text_bytes += (int64_t)*left;
        *left = 0;
        return MPD_OK;
    }
    iconv_t converter = iconv_open("UTF-8", encodings[encoding].name);
    if ((intptr_t)converter == -1)
        return MPD_FAIL(error, MPD_FAILED, "cannot convert %s from %s: %s", path, encodings[encoding].name,
                        strerror(errno));
    char *in = from, *out = text + *text_bytes;
    size_t room = 2 * *left;
    const bool is_sound =
        iconv(converter, &in, left, &out, &room) != SIZE_MAX || (errno == EINVAL && !is_last);
    iconv_close(converter);
    memmove(from, in, *left);
    *text_bytes = out - text;
    return is_sound ? MPD_OK
                    : MPD_FAIL(error, MPD_BAD_INPUT, "%s is broken %s; save it as UTF-8", path,
                               encodings[encoding].name);
}

static mpd_status tidy(const char *path, char *text, int64_t *bytes, mpd_error *error) {
    int64_t kept = 0, line = 1;
    for (int64_t at = 0; at < *bytes; at++) {
        if (text[at] == '\0')
            return MPD_FAIL(error, MPD_BAD_INPUT,
                            "%s:%lld: a zero byte; the file is damaged, or is not UTF-8 or UTF-16 text", path,
                            (long long)line);
        if (text[at] == '\r' && at + 1 < *bytes && text[at + 1] == '\n')
            continue;
        text[kept] = (char)(text[at] == '\r' ? '\n' : text[at]);
        line += text[kept++] == '\n';
    }
    text[kept] = '\0';
    *bytes = kept;
    return MPD_OK;
}

static mpd_status convert(const char *path, char *raw, int64_t raw_bytes, char **text, int64_t *bytes,
                          mpd_error *error) {
    static const char pointer[] = "version https://git-lfs.";
    if (strncmp(raw, pointer, strlen(pointer)) == 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is a Git LFS pointer; run `git lfs pull` in its folder",
                        path);
    mpd_text_encoding encoding;
    const int mark = mpd_text_guess(raw, raw_bytes, &encoding);
    size_t left = (size_t)(raw_bytes - mark);
    *text = malloc((encoding == MPD_TEXT_UTF8 ? left : 2 * left) + 1);
    if (!*text)
        return MPD_OUT_OF_MEMORY(error);
    MPD_TRY(mpd_text_decode(path, encoding, raw + mark, &left, true, *text, bytes, error));
    return tidy(path, *text, bytes, error);
}

mpd_status mpd_text_file_read(const char *path, int64_t limit_bytes, char **text, int64_t *bytes,
                              mpd_error *error) {
    char *raw = *text = NULL;
    int64_t raw_bytes = *bytes = 0;
    MPD_TRY(mpd_file_read(path, limit_bytes, &raw, &raw_bytes, error));
    const mpd_status status = convert(path, raw, raw_bytes, text, bytes, error);
    free(raw);
    if (status != MPD_OK) {
        free(*text);
        *text = NULL;
    }
    return status;
}
