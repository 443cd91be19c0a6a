/* HTTP and checksums. They are a module, loaded when a download begins, because libcurl and OpenSSL bring
 * over twenty libraries that no rank should carry through a run. */
#ifndef MPD_HTTP_MODULE_H
#define MPD_HTTP_MODULE_H

#include "kernels/error.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct mpd_http mpd_http;

typedef struct {
    const char *endpoint; /* that paths are put after */
    const char *token;    /* or NULL. It goes only to the endpoint's own scheme, host and port */
    long connect_seconds, stall_seconds;
    /* Called at least once a second, with the bytes that the file has so far. A failure ends the work. */
    mpd_status (*tick)(void *context, int64_t bytes, mpd_error *error);
    void *context;
} mpd_http_options;

enum { MPD_HEADER_BYTES = 80 };

/* What the hub says of a file. The texts are the server's, and unchecked; empty if they were not given. */
typedef struct {
    long code;         /* 0 if no reply came, and then `cause` says why */
    bool may_pass;     /* the failure is of a kind that may not happen again */
    bool is_reachable; /* a connection was made */
    char cause[128];
    char commit[MPD_HEADER_BYTES], tag[MPD_HEADER_BYTES], error_code[MPD_HEADER_BYTES];
    int64_t bytes;        /* or -1 */
    int64_t wait_seconds; /* that the server asks for before the next try */
} mpd_http_reply;

/* A failure of the network or the server is in the reply, and not in the status. */
typedef struct {
    /* Close it either way. */
    mpd_status (*open)(const mpd_http_options *options, mpd_http **http, mpd_error *error);
    void (*close)(mpd_http *http); /* takes NULL */
    const char *(*host)(const mpd_http *http);

    /* Follows redirects only until the tag and the size are known. */
    mpd_status (*describe)(mpd_http *http, const char *path, mpd_http_reply *reply, mpd_error *error);

    /* Appends what the open file lacks, or writes it anew if the server cannot resume. It takes no more than
     * `most_bytes`. `name` is for messages. */
    mpd_status (*get)(mpd_http *http, const char *path, int file, const char *name, int64_t most_bytes,
                      mpd_http_reply *reply, mpd_error *error);

    /* Whether the file has this SHA-256, or with 40 digits this hash as a Git blob. */
    mpd_status (*verify)(mpd_http *http, int file, const char *name, const char *tag, bool *is_right,
                         mpd_error *error);
} mpd_http_module;

#endif
