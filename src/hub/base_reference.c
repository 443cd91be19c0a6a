#include "src/hub/base_reference.h"

#include "src/base/json_file.h"
#include "src/checkpoint/run_files.h"
#include "src/config/paths.h"

#include <inttypes.h>
#include <stdlib.h>

mpd_status mpd_base_hash(mpd_catalog *weights, mpd_comm *comm, mpd_weights_hash *hash, mpd_error *error) {
    static const char what[] = "hashing the base model";
    const mpd_topology *place = comm ? mpd_comm_topology(comm) : &(mpd_topology){.ranks = 1};
    uint64_t own = 0;
    const mpd_status status = mpd_catalog_hash(weights, place->rank, place->ranks, &own, error);
    MPD_TRY(comm ? mpd_comm_agree(comm, what, status, error) : status);
    int64_t halves[] = {(int64_t)(own >> 32), (int64_t)(own & UINT32_MAX)}; /* whose sums cannot overflow */
    if (comm)
        MPD_TRY(mpd_comm_reduce(comm, what, halves, 2, 0, error));
    snprintf(hash->text, sizeof hash->text, "%016" PRIx64, ((uint64_t)halves[0] << 32) + (uint64_t)halves[1]);
    return MPD_OK;
}

json_t *mpd_base_reference(const char *folder, const char *name, const mpd_weights_hash *hash) {
    char absolute[PATH_MAX];
    return json_pack("{s:o, s:o, s:s}", "path", mpd_json_text(realpath(folder, absolute) ? absolute : folder),
                     "name", name ? mpd_json_text(name) : json_null(), "xxh3", hash->text);
}

static const char *field_of(const mpd_checkpoint *checkpoint, const char *section, const char *key) {
    const json_t *value = json_object_get(json_object_get(mpd_checkpoint_state(checkpoint), section), key);
    return json_is_string(value) ? json_string_value(value) : "";
}

/* Where a link to the base belongs. */
static mpd_path link_for(const mpd_checkpoint *checkpoint) {
    const mpd_path in_run = mpd_path_in_run(mpd_checkpoint_path(checkpoint), MPD_BASE_LINK);
    return *in_run.text ? in_run : mpd_path_join(mpd_checkpoint_path(checkpoint), MPD_BASE_LINK);
}

mpd_status mpd_base_locate(const mpd_checkpoint *checkpoint, const char *from, mpd_path *place,
                           mpd_error *error) {
    const mpd_path link = link_for(checkpoint);
    const char *path = field_of(checkpoint, "base", "path"), *name = field_of(checkpoint, "base", "name");
    const char *before = field_of(checkpoint, "config", "model.from");
    const char *found = from && strcmp(from, before) != 0 && !mpd_path_became_name(before, from) ? from
                        : mpd_path_is_folder(link.text)                                          ? link.text
                        : mpd_path_is_folder(path)                                               ? path
                                                                                                 : name;
    snprintf(place->text, sizeof place->text, "%s", found);
    if (*found)
        return MPD_OK;
    return MPD_FAIL(error, MPD_BAD_INPUT,
                    "%s holds only adapters, and their base model is no longer at %s; link its new place:\n"
                    "  ln -s /path/to/the/base %s",
                    mpd_checkpoint_path(checkpoint), path, mpd_path_for_shell(link.text).text);
}

mpd_status mpd_base_check(const mpd_checkpoint *checkpoint, const char *place, const mpd_weights_hash *hash,
                          mpd_error *error) {
    if (strcmp(hash->text, field_of(checkpoint, "base", "xxh3")) == 0)
        return MPD_OK;
    return MPD_FAIL(
        error, MPD_BAD_INPUT,
        "%s holds adapters for other weights than those now in %s. They were trained on %s; restore "
        "that model there, or link it as %s",
        mpd_checkpoint_path(checkpoint), place, field_of(checkpoint, "base", "path"),
        link_for(checkpoint).text);
}
