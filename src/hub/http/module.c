#include "src/hub/http/module.h"

#include <curl/curl.h>
#include <errno.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_REDIRECTS = 10, CHUNK_BYTES = 1 << 20, ORIGIN_BYTES = 300 };

struct mpd_http {
    mpd_http_options options;
    CURL *curl;
    struct curl_slist *authorization;
    char origin[ORIGIN_BYTES], host[ORIGIN_BYTES];
};

/* One request with its redirects. */
typedef struct {
    mpd_http *http;
    mpd_http_reply *reply;
    int file; /* -1 for HEAD */
    const char *name;
    int64_t bytes, most_bytes; /* that the file has, and may have */
    bool has_begun;            /* to take a body */
    /* From the headers of the latest reply. */
    char tag[MPD_HEADER_BYTES];
    int64_t length, first_byte;
    mpd_status status;
    mpd_error *error;
} request;

/* "scheme://host:port", and the host alone unless that is NULL. False unless it is a URL of HTTP or HTTPS. */
static bool find_origin(const char *url, char origin[static ORIGIN_BYTES], char *host) {
    char *scheme = NULL, *name = NULL, *port = NULL;
    CURLU *parsed = curl_url();
    const bool is_http = parsed && !curl_url_set(parsed, CURLUPART_URL, url, 0) &&
                         !curl_url_get(parsed, CURLUPART_SCHEME, &scheme, 0) &&
                         !curl_url_get(parsed, CURLUPART_HOST, &name, 0) &&
                         !curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) &&
                         (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0) &&
                         snprintf(origin, ORIGIN_BYTES, "%s://%s:%s", scheme, name, port) < ORIGIN_BYTES;
    if (is_http && host)
        snprintf(host, ORIGIN_BYTES, "%s", name);
    curl_free(scheme);
    curl_free(name);
    curl_free(port);
    curl_url_cleanup(parsed);
    return is_http;
}

/* Copies the value of a header of this name, without quotes, unless `value` has one already. */
static bool take_header(const char *line, const char *name, char value[static MPD_HEADER_BYTES]) {
    if (*value || strncasecmp(line, name, strlen(name)) != 0)
        return false;
    line += strlen(name) + strspn(line + strlen(name), " \t");
    line += strncmp(line, "W/", 2) == 0 ? 2 : 0;
    line += *line == '"';
    snprintf(value, MPD_HEADER_BYTES, "%.*s", (int)strcspn(line, "\"\r\n"), line);
    return true;
}

static void take_number(const char *line, const char *name, int64_t *number) {
    char value[MPD_HEADER_BYTES] = "";
    const char *digits = take_header(line, name, value) ? value + strspn(value, "bytes ") : "";
    if (*digits >= '0' && *digits <= '9')
        *number = strtoll(digits, NULL, 10);
}

static size_t on_header(char *data, size_t size, size_t count, void *context) {
    request *at = context;
    char line[256];
    snprintf(line, sizeof line, "%.*s", (int)(size * count), data);
    if (strncmp(line, "HTTP/", strlen("HTTP/")) == 0) {
        at->tag[0] = at->reply->error_code[0] = '\0';
        at->length = at->first_byte = -1;
    }
    take_header(line, "x-repo-commit:", at->reply->commit);
    take_header(line, "x-linked-etag:", at->reply->tag);
    take_header(line, "x-error-code:", at->reply->error_code);
    take_header(line, "etag:", at->tag);
    take_number(line, "x-linked-size:", &at->reply->bytes);
    take_number(line, "retry-after:", &at->reply->wait_seconds);
    take_number(line, "content-length:", &at->length);
    take_number(line, "content-range:", &at->first_byte);
    return size * count;
}

static size_t fail_to_write(request *at) {
    at->status = MPD_FAIL(at->error, MPD_FAILED, "cannot write %s: %s", at->name, strerror(errno));
    return 0;
}

static size_t on_body(char *data, size_t size, size_t count, void *context) {
    request *at = context;
    long code = 0;
    curl_easy_getinfo(at->http->curl, CURLINFO_RESPONSE_CODE, &code);
    const size_t bytes = size * count;
    if (code != 200 && code != 206)
        return 0; /* which ends the transfer; its code is all that is wanted */
    if (!at->has_begun && (code == 200 || at->first_byte != at->bytes)) {
        if (ftruncate(at->file, 0) != 0)
            return fail_to_write(at);
        at->bytes = 0;
        if (code == 206 && at->first_byte != 0)
            return 0;
    }
    at->has_begun = true;
    if ((int64_t)bytes > at->most_bytes - at->bytes)
        return 0;
    for (size_t done = 0; done < bytes;) {
        const ssize_t written = pwrite(at->file, data + done, bytes - done, at->bytes);
        if (written <= 0)
            return fail_to_write(at);
        done += (size_t)written;
        at->bytes += written;
    }
    return bytes;
}

static int on_progress(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent) {
    (void)to_get, (void)got, (void)to_send, (void)sent;
    request *at = context;
    const mpd_http_options *options = &at->http->options;
    if (at->status == MPD_OK)
        at->status = options->tick(options->context, at->bytes, at->error);
    return at->status != MPD_OK;
}

static void note_failure(mpd_http_reply *reply, const char *cause, bool may_pass) {
    snprintf(reply->cause, sizeof reply->cause, "%s", cause);
    reply->code = 0;
    reply->may_pass = may_pass;
}

static bool is_redirect(long code) {
    return code >= 300 && code < 400;
}

static void send_once(request *at, const char *url, bool to_endpoint) {
    CURL *curl = at->http->curl;
    mpd_http_reply *reply = at->reply;
    char range[32];
    snprintf(range, sizeof range, "%lld-", (long long)at->bytes);
    /* An old URL must not stay, with new headers. */
    CURLcode result = curl_easy_setopt(curl, CURLOPT_URL, url);
    result = result ? result : curl_easy_setopt(curl, CURLOPT_RANGE, at->bytes > 0 ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, to_endpoint ? at->http->authorization : NULL);
    curl_easy_setopt(curl, at->file < 0 ? CURLOPT_NOBODY : CURLOPT_HTTPGET, 1L);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, at);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, at);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, at);
    result = result ? result : curl_easy_perform(curl);
    long sent_bytes = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply->code);
    curl_easy_getinfo(curl, CURLINFO_REQUEST_SIZE, &sent_bytes);
    reply->is_reachable |= sent_bytes > 0;
    reply->may_pass = reply->code == 408 || reply->code == 429 || reply->code >= 500;
    if (result == CURLE_WRITE_ERROR && reply->code < 300)
        note_failure(reply, "it sent other bytes than were asked for", true);
    else if (result != CURLE_OK && result != CURLE_WRITE_ERROR)
        note_failure(reply, curl_easy_strerror(result), result != CURLE_PEER_FAILED_VERIFICATION);
    if (reply->code == 200 && !*reply->tag)
        memcpy(reply->tag, at->tag, sizeof reply->tag);
    if (reply->code == 200 && reply->bytes < 0)
        reply->bytes = at->length;
}

/* Redirects are followed here and not by libcurl, whose older versions give the token to another port or
 * scheme of the same host. No message shows a URL, since those of redirects are signed. */
static mpd_status follow(request *at, const char *path) {
    mpd_http_reply *reply = at->reply;
    *reply = (mpd_http_reply){.bytes = -1};
    char *url = NULL, origin[ORIGIN_BYTES];
    if (asprintf(&url, "%s/%s", at->http->options.endpoint, path) < 0)
        return MPD_OUT_OF_MEMORY(at->error);
    bool was_secure = false;
    for (int redirects = 0; url; redirects++) {
        const bool is_http = find_origin(url, origin, NULL),
                   is_secure = is_http && origin[strlen("http")] == 's';
        if (!is_http || (was_secure && !is_secure) || redirects > MOST_REDIRECTS) {
            note_failure(reply,
                         redirects > MOST_REDIRECTS ? "it redirects without end"
                                                    : "it redirects to an address that is not safe",
                         false);
            break;
        }
        was_secure = is_secure;
        send_once(at, url, strcasecmp(origin, at->http->origin) == 0);
        if (at->status != MPD_OK || !is_redirect(reply->code))
            break;
        if (at->file < 0 && *reply->tag && reply->bytes >= 0) {
            reply->code = 200;
            break;
        }
        char *next = NULL;
        curl_easy_getinfo(at->http->curl, CURLINFO_REDIRECT_URL, &next);
        free(url);
        url = strdup(next ? next : "");
        at->status = url ? MPD_OK : MPD_OUT_OF_MEMORY(at->error);
    }
    free(url);
    return at->status;
}

static mpd_status describe(mpd_http *http, const char *path, mpd_http_reply *reply, mpd_error *error) {
    return follow(&(request){.http = http, .reply = reply, .file = -1, .error = error}, path);
}

static mpd_status measure(int file, const char *name, int64_t *bytes, mpd_error *error) {
    struct stat about;
    if (fstat(file, &about) != 0)
        return MPD_FAIL(error, MPD_FAILED, "cannot read %s: %s", name, strerror(errno));
    *bytes = about.st_size;
    return MPD_OK;
}

static mpd_status get(mpd_http *http, const char *path, int file, const char *name, int64_t most_bytes,
                      mpd_http_reply *reply, mpd_error *error) {
    request at = {
        .http = http, .reply = reply, .file = file, .name = name, .most_bytes = most_bytes, .error = error};
    MPD_TRY(measure(file, name, &at.bytes, error));
    return follow(&at, path);
}

static mpd_status hash_content(mpd_http *http, int file, const char *name, EVP_MD_CTX *hash, char *chunk,
                               mpd_error *error) {
    for (int64_t done = 0;;) {
        const ssize_t bytes = pread(file, chunk, CHUNK_BYTES, done);
        if (bytes <= 0)
            return bytes ? MPD_FAIL(error, MPD_FAILED, "cannot read %s: %s", name, strerror(errno)) : MPD_OK;
        if (!EVP_DigestUpdate(hash, chunk, (size_t)bytes))
            return MPD_OUT_OF_MEMORY(error);
        done += bytes;
        MPD_TRY(http->options.tick(http->options.context, done, error));
    }
}

static mpd_status compare(mpd_http *http, int file, const char *name, const char *tag, EVP_MD_CTX *hash,
                          char *chunk, bool *is_right, mpd_error *error) {
    const bool is_git = strlen(tag) == 40;
    int64_t bytes = 0;
    MPD_TRY(measure(file, name, &bytes, error));
    const int head_bytes = is_git ? sprintf(chunk, "blob %lld", (long long)bytes) + 1 : 0;
    if (!EVP_DigestInit_ex(hash, is_git ? EVP_sha1() : EVP_sha256(), NULL) ||
        !EVP_DigestUpdate(hash, chunk, (size_t)head_bytes))
        return MPD_FAIL(error, MPD_FAILED, "OpenSSL cannot compute the checksum of %s", name);
    MPD_TRY(hash_content(http, file, name, hash, chunk, error));
    unsigned char sum[EVP_MAX_MD_SIZE];
    unsigned sum_bytes = 0;
    if (!EVP_DigestFinal_ex(hash, sum, &sum_bytes))
        return MPD_OUT_OF_MEMORY(error);
    for (size_t i = 0; i < sum_bytes; i++)
        sprintf(chunk + 2 * i, "%02x", sum[i]);
    *is_right = strcmp(chunk, tag) == 0;
    return MPD_OK;
}

static mpd_status verify(mpd_http *http, int file, const char *name, const char *tag, bool *is_right,
                         mpd_error *error) {
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    char *chunk = malloc(CHUNK_BYTES);
    const mpd_status status = hash && chunk ? compare(http, file, name, tag, hash, chunk, is_right, error)
                                            : MPD_OUT_OF_MEMORY(error);
    free(chunk);
    EVP_MD_CTX_free(hash);
    return status;
}

static mpd_status set_token(mpd_http *http, mpd_error *error) {
    char *header = NULL;
    if (asprintf(&header, "Authorization: Bearer %s", http->options.token) < 0)
        return MPD_OUT_OF_MEMORY(error);
    http->authorization = curl_slist_append(NULL, header);
    free(header);
    return http->authorization ? MPD_OK : MPD_OUT_OF_MEMORY(error);
}

/* libcurl by itself reads none of the variables by which sites name their own certificates. */
static void set_certificates(CURL *curl) {
    static const char *const variables[] = {"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"};
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        const char *path = getenv(variables[i]);
        if (path && *path)
            curl_easy_setopt(curl, CURLOPT_CAINFO, path);
    }
}

static mpd_status open_http(const mpd_http_options *options, mpd_http **http, mpd_error *error) {
    mpd_http *made = *http = calloc(1, sizeof *made);
    CURL *curl = made ? curl_easy_init() : NULL;
    if (!curl)
        return MPD_OUT_OF_MEMORY(error);
    *made = (mpd_http){.options = *options, .curl = curl};
    if (!find_origin(options->endpoint, made->origin, made->host))
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "HF_ENDPOINT is not a URL that starts with https:// or http://");
    set_certificates(curl);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "mpdist/" MPDIST_VERSION);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, options->connect_seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, options->stall_seconds);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)CHUNK_BYTES / 4);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    return options->token ? set_token(made, error) : MPD_OK;
}

static void close_http(mpd_http *http) {
    if (!http)
        return;
    if (http->curl) {
        /* Closing a connection may call back, and the last request is gone. */
        curl_easy_reset(http->curl);
        curl_easy_cleanup(http->curl);
    }
    curl_slist_free_all(http->authorization);
    free(http);
}

static const char *host(const mpd_http *http) {
    return http->host;
}

__attribute__((visibility("default"))) const mpd_http_module mpd_http_calls = {
    .open = open_http, .close = close_http, .host = host, .describe = describe, .get = get, .verify = verify};
