#include "src/checkpoint/checkpoint.h"

#include "src/base/files.h"
#include "src/base/json_file.h"
#include "src/checkpoint/migration.h"
#include "src/checkpoint/run_files.h"
#include "src/checkpoint/safetensors.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

struct mpd_checkpoint {
    char path[PATH_MAX];
    mpd_manifest manifest;
    mpd_catalog catalog;
};

static int rank_of(const mpd_comm *comm) {
    return comm ? mpd_comm_topology(comm)->rank : 0;
}

static mpd_status agree(mpd_comm *comm, mpd_status status, mpd_error *error) {
    return comm ? mpd_comm_agree(comm, "opening a checkpoint", status, error) : status;
}

/* Rank 0's values, for decisions that must not depend on which host looked at the disk. */
static mpd_status share(mpd_comm *comm, int64_t *values, int count, mpd_error *error) {
    return comm ? mpd_comm_broadcast(comm, "choosing a checkpoint", 0, values,
                                     count * (int64_t)sizeof *values, error)
                : MPD_OK;
}

/* An entry is named "COLLECTION/NAME[BEGIN:END]", and the metadata gives the shape of "COLLECTION/NAME". */
static bool parse_piece(const mpd_safetensors_entry *entry, const json_t *metadata, mpd_piece *piece) {
    const char *slash = strchr(entry->name, '/'), *bracket = strrchr(entry->name, '[');
    if (!entry->is_float || !slash || !bracket || bracket < slash ||
        slash - entry->name >= MPD_COLLECTION_BYTES || bracket - slash > MPD_NAME_BYTES)
        return false;
    *piece = (mpd_piece){.begin = strtoll(bracket + 1, NULL, 10),
                         .count = mpd_shape_count(&entry->shape),
                         .dtype = entry->dtype,
                         .offset = entry->offset};
    memcpy(piece->collection, entry->name, (size_t)(slash - entry->name));
    memcpy(piece->name, slash + 1, (size_t)(bracket - slash - 1));
    char key[MPD_COLLECTION_BYTES + MPD_NAME_BYTES];
    snprintf(key, sizeof key, "%s/%s", piece->collection, piece->name);
    const json_t *text = json_object_get(metadata, key);
    json_t *shape = mpd_json_load(json_string_value(text), json_string_length(text), 0, NULL);
    const bool known = mpd_shape_from_json(shape, &piece->shape);
    json_decref(shape);
    return known;
}

static mpd_status catalog_file(mpd_checkpoint *checkpoint, int rank, mpd_error *error) {
    char name[32];
    snprintf(name, sizeof name, MPD_RANK_FILE, rank);
    const char *path = mpd_catalog_add_file(&checkpoint->catalog, checkpoint->path, name);
    if (!path)
        return MPD_OUT_OF_MEMORY(error);
    mpd_safetensors file;
    mpd_status status = mpd_safetensors_read(path, &file, error);
    for (int64_t i = 0; i < file.count && status == MPD_OK; i++) {
        mpd_piece piece;
        status = parse_piece(&file.entries[i], file.metadata, &piece)
                     ? mpd_catalog_add(&checkpoint->catalog, &piece, error)
                     : MPD_FAIL(error, MPD_BAD_INPUT, "%s: %s is not a piece of a known tensor", path,
                                file.entries[i].name);
    }
    mpd_safetensors_destroy(&file);
    return status;
}

static mpd_status build_catalog(mpd_checkpoint *checkpoint, mpd_comm *comm, mpd_error *error) {
    checkpoint->catalog = (mpd_catalog){.origin = checkpoint->path, .comm = comm};
    for (int rank = 0; rank < checkpoint->manifest.file_count; rank++)
        MPD_TRY(catalog_file(checkpoint, rank, error));
    return mpd_catalog_seal(&checkpoint->catalog, error);
}

static mpd_status verify_my_share(mpd_checkpoint *checkpoint, const char *path, mpd_comm *comm, bool *damaged,
                                  mpd_error *error) {
    snprintf(checkpoint->path, sizeof checkpoint->path, "%s", path);
    MPD_TRY(mpd_manifest_read(path, &checkpoint->manifest, damaged, error));
    MPD_TRY(mpd_manifest_migrate(&checkpoint->manifest, path, error));
    const int ranks = comm ? mpd_comm_topology(comm)->ranks : 1;
    for (int file = rank_of(comm); file < checkpoint->manifest.file_count; file += ranks)
        MPD_TRY(mpd_manifest_verify(&checkpoint->manifest, path, file, comm, damaged, error));
    return MPD_OK;
}

/* Agreed, and so is *damaged: every rank that failed did so because of damage. */
static mpd_status open_folder(const char *path, mpd_comm *comm, mpd_checkpoint **opened, bool *damaged,
                              mpd_error *error) {
    *damaged = false;
    mpd_checkpoint *checkpoint = calloc(1, sizeof *checkpoint);
    mpd_status status =
        checkpoint ? verify_my_share(checkpoint, path, comm, damaged, error) : MPD_OUT_OF_MEMORY(error);
    int64_t other_failure = status != MPD_OK && !*damaged;
    if (comm && mpd_comm_reduce(comm, "verifying a checkpoint", &other_failure, 0, 1, error) != MPD_OK)
        other_failure = status = MPD_FAILED;
    status = agree(comm, status, error);
    *damaged = status == MPD_BAD_INPUT && !other_failure;
    if (status == MPD_OK && checkpoint)
        status = agree(comm, build_catalog(checkpoint, comm, error), error);
    if (status == MPD_OK)
        *opened = checkpoint;
    else
        mpd_checkpoint_close(checkpoint);
    return status;
}

/* Only rank 0 has the list. */
static mpd_status open_first_good(const char *folder, const mpd_step_list *list, mpd_comm *comm,
                                  const mpd_notices *notices, mpd_checkpoint **checkpoint, mpd_error *error) {
    int64_t counts[] = {list->count, list->damaged};
    MPD_TRY(share(comm, counts, 2, error));
    for (int64_t i = 0; i < counts[0]; i++) {
        int64_t step = i < list->count ? list->steps[i] : 0;
        MPD_TRY(share(comm, &step, 1, error));
        bool damaged = false;
        const mpd_status status =
            open_folder(mpd_step_path(folder, "", step).text, comm, checkpoint, &damaged, error);
        if (!damaged)
            return status;
        if (i + 1 < counts[0] && rank_of(comm) == 0)
            mpd_notice(notices, "warning: %s; trying the checkpoint before it", error->message);
    }
    if (counts[0] == 0 && counts[1] == 0)
        return MPD_OK;
    if (counts[0] == 0)
        mpd_error_set(error, "all were set aside as damaged");
    mpd_error_prefix(
        error, "%s has no good checkpoint; restore one, or choose another run.dir to start afresh: ", folder);
    return MPD_BAD_INPUT;
}

mpd_status mpd_checkpoint_open_newest(const char *folder, mpd_comm *comm, const mpd_notices *notices,
                                      mpd_checkpoint **checkpoint, mpd_error *error) {
    *checkpoint = NULL;
    mpd_step_list list = {0};
    mpd_status status =
        agree(comm, rank_of(comm) == 0 ? mpd_steps_list(folder, &list, error) : MPD_OK, error);
    if (status == MPD_OK)
        status = open_first_good(folder, &list, comm, notices, checkpoint, error);
    free(list.steps);
    return status;
}

mpd_status mpd_checkpoint_open(const char *path, mpd_comm *comm, const mpd_notices *notices,
                               mpd_checkpoint **checkpoint, mpd_error *error) {
    *checkpoint = NULL;
    int64_t is[] = {mpd_path_is_folder(path), mpd_folder_is_checkpoint(path),
                    mpd_folder_has(path, MPD_CHECKPOINTS_FOLDER)};
    MPD_TRY(share(comm, is, MPD_COUNT_OF(is), error));
    const bool is_folder = is[0], is_checkpoint = is[1], is_run = is[2];
    if (!is_folder)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is not a folder; give a run's folder or one checkpoint's",
                        path);
    bool damaged = false;
    if (is_checkpoint && !is_run)
        return open_folder(path, comm, checkpoint, &damaged, error);
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s", path, is_run ? "/" MPD_CHECKPOINTS_FOLDER : "");
    MPD_TRY(mpd_checkpoint_open_newest(folder, comm, notices, checkpoint, error));
    return *checkpoint ? MPD_OK : MPD_FAIL(error, MPD_BAD_INPUT, "%s holds no checkpoint", path);
}

void mpd_checkpoint_close(mpd_checkpoint *checkpoint) {
    if (!checkpoint)
        return;
    mpd_catalog_destroy(&checkpoint->catalog);
    mpd_manifest_destroy(&checkpoint->manifest);
    free(checkpoint);
}

const char *mpd_checkpoint_path(const mpd_checkpoint *checkpoint) {
    return checkpoint->path;
}

int64_t mpd_checkpoint_step(const mpd_checkpoint *checkpoint) {
    return checkpoint->manifest.step;
}

int mpd_checkpoint_format(const mpd_checkpoint *checkpoint) {
    return checkpoint->manifest.format;
}

const json_t *mpd_checkpoint_state(const mpd_checkpoint *checkpoint) {
    return checkpoint->manifest.state;
}

mpd_catalog *mpd_checkpoint_catalog(mpd_checkpoint *checkpoint) {
    return &checkpoint->catalog;
}
