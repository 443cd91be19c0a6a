/* Files of one model, from the hub into its cache, as huggingface_hub lays that out:
 *
 *   CACHE/models--OWNER--NAME/blobs/TAG              the content, named by its checksum
 *                             blobs/TAG.incomplete   the part that has come so far
 *                             snapshots/COMMIT/FILE  a link to the blob
 *                             .no_exist/COMMIT/FILE  empty: the model has no such file
 *                             refs/main              the commit
 *   CACHE/.locks/models--OWNER--NAME/TAG.lock        held by whoever downloads the blob
 *
 * Nothing here is collective. */
#ifndef MPD_DOWNLOAD_H
#define MPD_DOWNLOAD_H

#include "comm/comm.h"
#include "src/base/files.h"
#include "src/hub/http/module.h"

/* The caller sets the members up to `commit`, and the others start as zeros. */
typedef struct {
    const char *name;       /* on the hub */
    mpd_path home;          /* $HF_HOME, which may hold a token */
    mpd_path folder, locks; /* the model's, in the cache */
    mpd_comm *comm;         /* whose other ranks wait; or NULL */
    const mpd_notices *notices;
    char commit[MPD_HEADER_BYTES]; /* if empty, the first reply sets it to that of the main branch */
    bool is_unanswered;            /* the last failure was the network's or the server's */
    bool has_answered;

    const mpd_http_module *calls;
    mpd_http *http;
    char *endpoint, *token;
    struct {
        const char *file; /* NULL unless a blob is arriving */
        int64_t total_bytes, line_bytes;
        double line_time;
    } progress;
} mpd_download;

/* By HF_HUB_OFFLINE. */
bool mpd_download_is_forbidden(void);

/* Close it either way. */
mpd_status mpd_download_open(mpd_download *download, mpd_error *error);
void mpd_download_close(mpd_download *download);

/* Whether the model has this file, whose name needs no escaping in a URL. */
mpd_status mpd_download_exists(mpd_download *download, const char *file, bool *exists, mpd_error *error);

/* Puts the file into the snapshot, unless it is there; or notes that the model has none. */
mpd_status mpd_download_file(mpd_download *download, const char *file, mpd_error *error);

/* Writes the commit to refs/main. */
mpd_status mpd_download_name_main(const mpd_download *download, mpd_error *error);

/* FOLDER/`kind`/COMMIT, where `kind` is "snapshots" or ".no_exist". */
mpd_path mpd_download_folder(const mpd_download *download, const char *kind);

#endif
