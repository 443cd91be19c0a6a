#include "src/checkpoint/migration.h"

#include "src/base/date.h"
#include "src/base/files.h"
#include "src/checkpoint/run_files.h"

#include <dirent.h>
#include <stdlib.h>
#include <sys/stat.h>

/* Format 1 did not save the day that a chat template was given. It was the day on which the run began, which
 * the names of TensorBoard's files keep. For a checkpoint on its own, the day of its saving is the nearest.
 */
static json_t *first_day(const char *folder) {
    static const char prefix[] = "events.out.tfevents.";
    struct stat manifest = {0};
    (void)stat(mpd_path_join(folder, MPD_MANIFEST_FILE).text, &manifest);
    time_t began = manifest.st_mtime;
    DIR *logs = opendir(mpd_path_join(folder, "../../tensorboard").text);
    for (const struct dirent *entry = logs ? readdir(logs) : NULL; entry; entry = readdir(logs))
        if (strncmp(entry->d_name, prefix, strlen(prefix)) == 0)
            began = mpd_min(began, strtoll(entry->d_name + strlen(prefix), NULL, 10));
    if (logs)
        closedir(logs);
    return json_string(mpd_date_of(began).text);
}

/* Undoes mpd_random: gives key + (index + 1) * its increment. */
static uint64_t unmix(const json_t *fingerprint) {
    uint64_t bits = strtoull(json_is_string(fingerprint) ? json_string_value(fingerprint) : "", NULL, 16);
    bits = (bits ^ bits >> 31 ^ bits >> 62) * 0x319642b2d24d8ec3ULL;
    bits = (bits ^ bits >> 27 ^ bits >> 54) * 0x96de1b173f119089ULL;
    return bits ^ bits >> 30 ^ bits >> 60;
}

/* Format 1 did not save the size of the data. But the fingerprint of its hold-out was that of the data with
 * the hold-out's first unit as the index, so the two differ by that many increments. */
static json_int_t units_of(const json_t *data, json_int_t held_out) {
    static const uint64_t increment_inverse = 0xf1de83e19937733dULL, most_units = UINT64_C(1) << 56;
    const uint64_t first =
        (unmix(json_object_get(data, "valid")) - unmix(json_object_get(data, "train"))) * increment_inverse;
    return held_out > 0 && (uint64_t)held_out < most_units && first < most_units
               ? (json_int_t)first + held_out
               : -1;
}

/* Format 1 held out the end of data.train, left no file and no record out, and validated on the first
 * samples. Its settings need no change: it saved every key, so none of them reads as auto. */
static bool migrate_format_1(json_t *state, const char *folder) {
    json_t *data = json_object_get(state, "data"), *config = json_object_get(state, "config");
    if (!json_is_object(data) || !json_is_object(config)) /* the library's has neither */
        return true;
    const json_int_t held_out = json_integer_value(json_object_get(data, "held_out"));
    int failed = json_object_update_new(
        data,
        json_pack("{s:b, s:b, s:{s:o, s:s, s:s}}", "leaves_out", false, "picks_first", true, "held_out",
                  "lengths", held_out > 0 ? json_sprintf("0 %lld", (long long)held_out) : json_string(""),
                  "hashes", "", "start_hash", ""));
    if (units_of(data, held_out) >= 0)
        failed |= json_object_set_new(data, "units", json_integer(units_of(data, held_out)));
    if (json_is_null(json_object_get(config, "data.valid")))
        failed |= json_object_set_new(data, "valid", json_null());
    failed |= json_object_set_new(config, "data.date", first_day(folder));
    failed |= json_object_update_new(state, json_pack("{s:{s:i, s:i}, s:{s:f, s:f, s:f}, s:{s:i, s:i}}",
                                                      "start", "position", 0, "updates", 0, "schedule",
                                                      "pace", 1.0, "shift", 0.0, "end_shift", 0.0, "changes",
                                                      "recipe", -1, "validation", -1));
    return !failed;
}

mpd_status mpd_manifest_migrate(mpd_manifest *manifest, const char *folder, mpd_error *error) {
    const bool is_done =
        manifest->format > 1 || migrate_format_1(json_object_get(manifest->json, "state"), folder);
    return is_done ? MPD_OK : MPD_OUT_OF_MEMORY(error);
}
