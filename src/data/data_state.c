/* What a checkpoint remembers of its data, and whether today's data is the same. */
#include "src/data/data.h"
#include "src/data/internal.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

static const char *const split_names[] = {"train", "valid"};
static const char *const whole_names[] = {"train_whole", "valid_whole"};

/* As text, since JSON's integers are signed. Zero is null. */
static json_t *hash_to_json(uint64_t hash) {
    return hash ? json_sprintf("%016" PRIx64, hash) : json_null();
}

static uint64_t hash_in(const json_t *object, const char *name) {
    const char *text = json_string_value(json_object_get(object, name));
    return text ? strtoull(text, NULL, 16) : 0;
}

uint64_t mpd_data_fingerprint(const mpd_data *data, mpd_split split) {
    return data->datasets[split].units ? mpd_random(data->datasets[split].fingerprint, 0) : 0;
}

bool mpd_data_has_fingerprint(const mpd_data *data, const json_t *state, mpd_split split) {
    return state && hash_in(state, split_names[split]) == mpd_data_fingerprint(data, split);
}

static json_t *whole_to_json(mpd_whole_hash whole) {
    if (!whole.hash)
        return json_null();
    return json_pack("{s:o, s:o}", "stamp", hash_to_json(whole.stamp), "hash", hash_to_json(whole.hash));
}

json_t *mpd_data_state(const mpd_data *data) {
    const int64_t units = data->datasets[MPD_SPLIT_TRAIN].units;
    json_t *state = json_pack("{s:I, s:I, s:b, s:b, s:o}", "units", (json_int_t)units, "samples",
                              (json_int_t)mpd_data_count(data, MPD_SPLIT_TRAIN), "leaves_out",
                              data->leaves_out, "picks_first", data->splits[MPD_SPLIT_VALID].takes_first,
                              "held_out", mpd_hold_out_to_json(&data->hold_out, units));
    const mpd_dataset *train = &data->datasets[MPD_SPLIT_TRAIN], *valid = &data->datasets[MPD_SPLIT_VALID];
    int failed = json_object_update_new(
        state,
        json_pack("{s:b, s:b, s:O*}", "knows_forms", !train->is_legacy && !valid->is_legacy, "runs_templates",
                  !train->shape.chat.is_legacy && !valid->shape.chat.is_legacy, "table", train->table));
    for (mpd_split split = MPD_SPLIT_TRAIN; split <= MPD_SPLIT_VALID; split++) {
        failed |=
            json_object_set_new(state, split_names[split], hash_to_json(mpd_data_fingerprint(data, split)));
        failed |= json_object_set_new(state, whole_names[split], whole_to_json(data->wholes[split]));
    }
    if (!failed)
        return state;
    json_decref(state);
    return NULL;
}

/* The time of the inode's last change shows an edit whose author put the file's own time back. */
static uint64_t stamp_files(const mpd_path_list *files, uint64_t stamp) {
    for (int i = 0; i < files->count; i++) {
        struct stat info = {0};
        (void)stat(files->items[i], &info);
        stamp = mpd_random(stamp ^ mpd_file_stamp(&info), info.st_ino);
        stamp = mpd_random(stamp ^ (uint64_t)info.st_ctim.tv_sec, (uint64_t)info.st_ctim.tv_nsec);
    }
    return stamp;
}

static mpd_status hash_whole(mpd_data *data, mpd_split split, const json_t *saved, mpd_comm *comm,
                             const mpd_notices *notices, mpd_error *error) {
    mpd_dataset *dataset = &data->datasets[split];
    mpd_whole_hash *whole = &data->wholes[split];
    if (!dataset->hash_whole)
        return MPD_OK;
    whole->stamp = stamp_files(&dataset->target_files, stamp_files(&dataset->files, dataset->fingerprint));
    if (whole->stamp == hash_in(saved, "stamp")) {
        whole->hash = hash_in(saved, "hash");
        return MPD_OK;
    }
    const mpd_dataset_request request = {.threads = data->threads, .comm = comm, .notices = notices};
    return dataset->hash_whole(&request, dataset, &whole->hash, error);
}

mpd_status mpd_data_compare(mpd_data *data, const json_t *state, mpd_comm *comm, const mpd_notices *notices,
                            bool is_same[2], mpd_error *error) {
    const char *what = "reading the data through";
    for (mpd_split split = MPD_SPLIT_TRAIN; split <= MPD_SPLIT_VALID; split++) {
        const json_t *saved = json_object_get(state, whole_names[split]);
        mpd_whole_hash *whole = &data->wholes[split];
        const bool leads = mpd_comm_topology(comm)->rank == 0;
        MPD_TRY(mpd_comm_agree(comm, what,
                               leads ? hash_whole(data, split, saved, comm, notices, error) : MPD_OK, error));
        MPD_TRY(mpd_comm_broadcast(comm, what, 0, whole, sizeof *whole, error));
        is_same[split] = mpd_data_has_fingerprint(data, state, split) &&
                         (!hash_in(saved, "hash") || hash_in(saved, "hash") == whole->hash);
    }
    return MPD_OK;
}

bool mpd_data_was_written_to(const mpd_data *data) {
    bool was = false;
    for (const mpd_dataset *at = data->datasets; at < data->datasets + MPD_COUNT_OF(data->datasets); at++)
        was |= at->inputs.was_written_to || at->targets.was_written_to || at->was_written_to;
    return was;
}
