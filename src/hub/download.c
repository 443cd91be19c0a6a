#include "src/hub/download.h"

#include "comm/thread.h"
#include "kernels/module.h"
#include "src/base/signals.h"
#include "src/base/text_file.h"
#include "src/base/wording.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_TRIES = 5, LONGEST_WAIT_SECONDS = 60, MOST_TOKEN_BYTES = 4096, LEAST_ANNOUNCED_BYTES = 1 << 20 };
static const double first_wait_seconds = 0.25, nap_seconds = 0.05, seconds_between_lines = 5;

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool is_on(const char *name) {
    static const char *const yes[] = {"1", "on", "yes", "true"};
    for (int i = 0; variable(name) && i < MPD_COUNT_OF(yes); i++)
        if (strcasecmp(variable(name), yes[i]) == 0)
            return true;
    return false;
}

bool mpd_download_is_forbidden(void) {
    return is_on(variable("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE");
}

static long seconds_from(const char *name, long usual) {
    const double seconds = variable(name) ? strtod(variable(name), NULL) : 0;
    return seconds > 0 ? (long)fmin(ceil(seconds), 3600) : usual;
}

/* No message may show it. */
static mpd_status read_token(mpd_download *download, mpd_error *error) {
    const char *given = variable("HF_TOKEN") ? variable("HF_TOKEN") : variable("HUGGING_FACE_HUB_TOKEN");
    const mpd_path usual = mpd_path_join(download->home.text, "token");
    const char *path = variable("HF_TOKEN_PATH") ? variable("HF_TOKEN_PATH") : usual.text;
    int64_t bytes = 0;
    if (given && !(download->token = strdup(given)))
        return MPD_OUT_OF_MEMORY(error);
    if (!given && access(path, R_OK) == 0)
        MPD_TRY(mpd_text_file_read(path, MOST_TOKEN_BYTES, &download->token, &bytes, error));
    char *token = download->token;
    if (!token)
        return MPD_OK;
    const char *start = token + strspn(token, " \t\r\n"), *end = start;
    while (*end > ' ' && *end < 0x7f)
        end++;
    if (end[strspn(end, " \t\r\n")])
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s holds characters that no token has",
                        given ? "HF_TOKEN" : path);
    memmove(token, start, (size_t)(end - start));
    token[end - start] = '\0';
    return MPD_OK;
}

static void keep_alive(const mpd_download *download) {
    if (download->comm)
        mpd_comm_keep_alive(download->comm);
}

/* libcurl gives up on a transfer that stalls, so the other ranks may wait for as long as it calls this. */
static mpd_status tick(void *context, int64_t bytes, mpd_error *error) {
    mpd_download *download = context;
    const double now = mpd_clock_seconds(), seconds = now - download->progress.line_time;
    keep_alive(download);
    if (download->progress.file && seconds >= seconds_between_lines) {
        const int64_t total = download->progress.total_bytes;
        mpd_notice(
            download->notices, "downloading %s: %.0f%% of %s, at %s/s", download->progress.file,
            100 * (double)bytes / (double)mpd_max(total, 1), mpd_phrase_bytes(total).text,
            mpd_phrase_bytes((int64_t)((double)mpd_max(bytes - download->progress.line_bytes, 0) / seconds))
                .text);
        download->progress.line_time = now;
        download->progress.line_bytes = bytes;
    }
    return mpd_stop_check(error);
}

static mpd_status pause_for(const mpd_download *download, double seconds, mpd_error *error) {
    for (const double end = mpd_clock_seconds() + seconds; mpd_clock_seconds() < end;
         mpd_sleep(nap_seconds)) {
        keep_alive(download);
        MPD_TRY(mpd_stop_check(error));
    }
    return MPD_OK;
}

mpd_status mpd_download_open(mpd_download *download, mpd_error *error) {
    download->endpoint = strdup(variable("HF_ENDPOINT") ? variable("HF_ENDPOINT") : "https://huggingface.co");
    if (!download->endpoint)
        return MPD_OUT_OF_MEMORY(error);
    for (size_t length = strlen(download->endpoint); length > 0 && download->endpoint[length - 1] == '/';)
        download->endpoint[--length] = '\0';
    if (!is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        MPD_TRY(read_token(download, error));
    const void *calls = NULL;
    MPD_TRY(mpd_module_find_own("http", "mpd_http_calls", &calls, error));
    download->calls = calls;
    const mpd_http_options options = {.endpoint = download->endpoint,
                                      .token = download->token && *download->token ? download->token : NULL,
                                      .connect_seconds = 10,
                                      .stall_seconds = seconds_from("HF_HUB_DOWNLOAD_TIMEOUT", 30),
                                      .tick = tick,
                                      .context = download};
    return download->calls->open(&options, &download->http, error);
}

void mpd_download_close(mpd_download *download) {
    if (download->calls)
        download->calls->close(download->http);
    free(download->endpoint);
    free(download->token);
}

mpd_path mpd_download_folder(const mpd_download *download, const char *kind) {
    return mpd_path_join(mpd_path_join(download->folder.text, kind).text, download->commit);
}

static mpd_path address_of(const mpd_download *download, const char *file) {
    const mpd_path revisions = mpd_path_join(download->name, "resolve");
    return mpd_path_join(mpd_path_join(revisions.text, *download->commit ? download->commit : "main").text,
                         file);
}

/* The server's own words are never shown: they could repeat the token. */
static mpd_status explain(mpd_download *download, const char *file, const mpd_http_reply *reply,
                          mpd_error *error) {
    const char *name = download->name, *host = download->calls->host(download->http);
    const bool has_token = download->token && *download->token;
    download->is_unanswered = reply->code == 0 || reply->may_pass;
    if (strcmp(reply->error_code, "GatedRepo") == 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is gated: accept its terms at https://%s/%s, and %s", name,
                        host, name,
                        has_token ? "check that your token is of that account and may read gated models"
                                  : "set HF_TOKEN to a token of that account");
    if (reply->code == 401 || reply->code == 403 || reply->code == 404)
        return download->has_answered
                   ? MPD_FAIL(error, MPD_BAD_INPUT, "%s refuses %s of %s (HTTP %ld)", host, file, name,
                              reply->code)
                   : MPD_FAIL(error, MPD_BAD_INPUT,
                              "%s is not a folder, and was not found on %s (HTTP %ld); check its spelling, "
                              "and if it is a "
                              "private or gated model, %s",
                              name, host, reply->code,
                              has_token ? "that your token is valid and may read it" : "set HF_TOKEN");
    char cause[sizeof reply->cause];
    snprintf(cause, sizeof cause, "HTTP %ld", reply->code);
    if (!download->has_answered && !reply->is_reachable)
        return MPD_FAIL(
            error, MPD_BAD_INPUT,
            "%s is not a folder, nor a whole model in the Hugging Face cache, and %s cannot be reached: %s",
            name, host, reply->cause);
    return MPD_FAIL(error, MPD_FAILED,
                    "cannot download %s of %s from %s: %s; what has come is kept for the next try", file,
                    name, host, reply->code ? cause : reply->cause);
}

/* Fails unless the request is worth making again, and otherwise waits. A host that was never reached is not
 * tried twice, since the name may be a mistyped path. */
static mpd_status await_retry(mpd_download *download, const char *file, const mpd_http_reply *reply,
                              int failures, mpd_error *error) {
    if (!reply->may_pass || failures >= MOST_TRIES || !(download->has_answered || reply->is_reachable))
        return explain(download, file, reply, error);
    const double seconds = fmax(first_wait_seconds * (1 << failures) / 2,
                                (double)mpd_min(reply->wait_seconds, LONGEST_WAIT_SECONDS));
    mpd_notice(download->notices, "downloading %s: %s; trying again in %s", file,
               reply->code ? "the server is busy or failing" : reply->cause,
               mpd_phrase_seconds(seconds).text);
    return pause_for(download, seconds, error);
}

/* Commits and tags become names in the cache, so nothing else may pass for one. */
static bool is_hash(const char *text) {
    const size_t digits = strspn(text, "0123456789abcdef");
    return !text[digits] && (digits == 40 || digits == 64);
}

/* The reply's code becomes 200, or 404 for a file that the model lacks. */
static mpd_status describe(mpd_download *download, const char *file, mpd_http_reply *reply,
                           mpd_error *error) {
    for (int failures = 1;; failures++) {
        MPD_TRY(download->calls->describe(download->http, address_of(download, file).text, reply, error));
        if (reply->code == 200)
            break;
        const bool has_model =
            download->has_answered || *download->commit || strcmp(reply->error_code, "EntryNotFound") == 0;
        if (reply->code == 404 && has_model)
            break;
        MPD_TRY(await_retry(download, file, reply, failures, error));
    }
    download->has_answered = true;
    if (reply->code == 200 && !(is_hash(reply->tag) && (*download->commit || is_hash(reply->commit))))
        return MPD_FAIL(
            error, MPD_FAILED,
            "%s gives no valid %s for %s of %s; is HF_ENDPOINT a hub, and does no proxy answer for it?",
            download->calls->host(download->http), is_hash(reply->tag) ? "commit" : "checksum", file,
            download->name);
    if (!*download->commit && is_hash(reply->commit))
        memcpy(download->commit, reply->commit, sizeof download->commit);
    return MPD_OK;
}

mpd_status mpd_download_exists(mpd_download *download, const char *file, bool *exists, mpd_error *error) {
    mpd_http_reply reply;
    MPD_TRY(describe(download, file, &reply, error));
    *exists = reply.code == 200;
    return MPD_OK;
}

static mpd_status cannot(const char *action, const char *path, mpd_error *error) {
    return MPD_FAIL(error, MPD_FAILED, "cannot %s %s: %s; HF_HUB_CACHE names another place for the cache",
                    action, path, strerror(errno));
}

/* A file of the hub on its way into a blob. */
typedef struct {
    const char *file, *tag;
    int64_t bytes; /* or -1 */
    mpd_path path, part_path;
    int part;
} blob;

static int64_t bytes_of(const blob *at) {
    return lseek(at->part, 0, SEEK_END);
}

static mpd_status receive(mpd_download *download, const blob *at, mpd_error *error) {
    int64_t most_so_far = bytes_of(at);
    for (int failures = 0; at->bytes < 0 || bytes_of(at) < at->bytes;) {
        mpd_http_reply reply;
        MPD_TRY(download->calls->get(download->http, address_of(download, at->file).text, at->part,
                                     at->part_path.text, at->bytes < 0 ? MPD_TEXT_LIMIT_BYTES : at->bytes,
                                     &reply, error));
        const bool has_ended = reply.code == 200 || reply.code == 206;
        if (reply.code == 416 || (has_ended && (at->bytes < 0 || bytes_of(at) == at->bytes)))
            break; /* the checksum will tell */
        if (has_ended)
            reply = (mpd_http_reply){.may_pass = true, .cause = "the file ended early"};
        failures = bytes_of(at) > most_so_far ? 1 : failures + 1;
        most_so_far = mpd_max(most_so_far, bytes_of(at));
        MPD_TRY(await_retry(download, at->file, &reply, failures, error));
    }
    return MPD_OK;
}

static mpd_status receive_with_progress(mpd_download *download, const blob *at, mpd_error *error) {
    const int64_t before = bytes_of(at), free_bytes = mpd_path_free_bytes(download->folder.text);
    if (at->bytes - before > free_bytes)
        return MPD_FAIL(
            error, MPD_BAD_INPUT,
            "%s of %s takes %s, and %s has %s free; HF_HUB_CACHE names another place for the cache", at->file,
            download->name, mpd_phrase_bytes(at->bytes).text, download->folder.text,
            mpd_phrase_bytes(free_bytes).text);
    if (before > 0 && at->bytes > before)
        mpd_notice(download->notices, "downloading %s: resuming after %s of %s", at->file,
                   mpd_phrase_bytes(before).text, mpd_phrase_bytes(at->bytes).text);
    else if (at->bytes >= LEAST_ANNOUNCED_BYTES)
        mpd_notice(download->notices, "downloading %s: %s", at->file, mpd_phrase_bytes(at->bytes).text);
    download->progress.file = at->file;
    download->progress.total_bytes = at->bytes;
    download->progress.line_bytes = before;
    download->progress.line_time = mpd_clock_seconds();
    const mpd_status status = receive(download, at, error);
    download->progress.file = NULL;
    return status;
}

/* A wrong checksum may come from a damaged part, so the file gets one more try from its start. */
static mpd_status receive_and_verify(mpd_download *download, const blob *at, mpd_error *error) {
    for (int tries = 0; tries < 2; tries++) {
        bool is_right = false;
        MPD_TRY(receive_with_progress(download, at, error));
        MPD_TRY(
            download->calls->verify(download->http, at->part, at->part_path.text, at->tag, &is_right, error));
        if (is_right)
            return fsync(at->part) == 0 && rename(at->part_path.text, at->path.text) == 0
                       ? MPD_OK
                       : cannot("write", at->path.text, error);
        if (ftruncate(at->part, 0) != 0)
            return cannot("write", at->part_path.text, error);
    }
    return MPD_FAIL(error, MPD_FAILED, "%s of %s came twice with a wrong checksum, and was not kept",
                    at->file, download->name);
}

static mpd_status fill_blob(mpd_download *download, blob *at, mpd_error *error) {
    if (mpd_path_exists(at->path.text))
        return MPD_OK;
    at->part = open(at->part_path.text, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (at->part < 0)
        return cannot("write", at->part_path.text, error);
    const mpd_status status = receive_and_verify(download, at, error);
    if (status != MPD_OK && bytes_of(at) == 0)
        unlink(at->part_path.text);
    close(at->part);
    return status;
}

/* Where the file system has no locks, the checksum still keeps a mixed-up file out. */
static mpd_status await_lock(const mpd_download *download, int lock, const char *file, mpd_error *error) {
    for (int waits = 0; flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; waits++) {
        if (waits == 10)
            mpd_notice(download->notices, "waiting for another process that is downloading %s", file);
        MPD_TRY(pause_for(download, 2 * nap_seconds, error));
    }
    return MPD_OK;
}

/* huggingface_hub deletes the file as it unlocks, and a lock on a deleted file keeps nobody out. */
static mpd_status take_lock(const mpd_download *download, const char *path, const char *file, int *lock,
                            mpd_error *error) {
    MPD_TRY(mpd_folder_make(download->locks.text, error));
    for (struct stat about = {0}; about.st_nlink == 0;) {
        if (*lock >= 0)
            close(*lock);
        *lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
        if (*lock < 0)
            return cannot("lock", path, error);
        MPD_TRY(await_lock(download, *lock, file, error));
        if (fstat(*lock, &about) != 0)
            break;
    }
    return MPD_OK;
}

static mpd_path tagged(const char *folder, const char *tag, const char *suffix) {
    char name[2 * MPD_HEADER_BYTES];
    snprintf(name, sizeof name, "%s%s", tag, suffix);
    return mpd_path_join(folder, name);
}

static mpd_status make_parent(mpd_path path, mpd_error *error) {
    char *slash = strrchr(path.text, '/');
    if (slash)
        *slash = '\0';
    return mpd_folder_make(path.text, error);
}

static mpd_status link_blob(const mpd_download *download, const blob *at, mpd_error *error) {
    const mpd_path link = mpd_path_join(mpd_download_folder(download, "snapshots").text, at->file);
    const mpd_path target = mpd_path_join(strchr(at->file, '/') ? "../../../blobs" : "../../blobs", at->tag);
    MPD_TRY(make_parent(link, error));
    if (mpd_path_exists(link.text))
        return MPD_OK;
    unlink(link.text); /* one that leads nowhere */
    return symlink(target.text, link.text) == 0 || errno == EEXIST
               ? MPD_OK
               : cannot("make the link", link.text, error);
}

static mpd_status store(mpd_download *download, const char *file, const mpd_http_reply *reply,
                        mpd_error *error) {
    const mpd_path blobs = mpd_path_join(download->folder.text, "blobs");
    blob at = {file,
               reply->tag,
               reply->bytes,
               tagged(blobs.text, reply->tag, ""),
               tagged(blobs.text, reply->tag, ".incomplete"),
               -1};
    MPD_TRY(mpd_folder_make(blobs.text, error));
    int lock = -1;
    mpd_status status =
        take_lock(download, tagged(download->locks.text, at.tag, ".lock").text, file, &lock, error);
    if (status == MPD_OK)
        status = fill_blob(download, &at, error);
    if (status == MPD_OK)
        status = link_blob(download, &at, error);
    if (lock >= 0)
        close(lock);
    return status;
}

static mpd_status note_absence(const mpd_download *download, const char *file, mpd_error *error) {
    const mpd_path path = mpd_path_join(mpd_download_folder(download, ".no_exist").text, file);
    MPD_TRY(make_parent(path, error));
    const int made = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (made < 0)
        return cannot("write", path.text, error);
    close(made);
    return MPD_OK;
}

mpd_status mpd_download_file(mpd_download *download, const char *file, mpd_error *error) {
    if (*download->commit &&
        mpd_path_exists(mpd_path_join(mpd_download_folder(download, "snapshots").text, file).text))
        return MPD_OK;
    const bool is_first = !download->has_answered;
    mpd_http_reply reply;
    MPD_TRY(describe(download, file, &reply, error));
    if (is_first)
        mpd_notice(download->notices, "downloading %s from %s into %s", download->name,
                   download->calls->host(download->http), download->folder.text);
    if (reply.code == 200)
        return store(download, file, &reply, error);
    return *download->commit ? note_absence(download, file, error) : MPD_OK;
}

mpd_status mpd_download_name_main(const mpd_download *download, mpd_error *error) {
    const mpd_path references = mpd_path_join(download->folder.text, "refs");
    MPD_TRY(mpd_folder_make(references.text, error));
    int lock = -1;
    mpd_status status =
        take_lock(download, mpd_path_join(download->locks.text, "main.lock").text, "it", &lock, error);
    if (status == MPD_OK)
        status = mpd_file_replace(mpd_path_join(references.text, "main").text, download->commit,
                                  (int64_t)strlen(download->commit), error);
    if (lock >= 0)
        close(lock);
    return status;
}
