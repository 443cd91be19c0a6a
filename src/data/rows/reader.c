#include "src/data/rows/reader.h"

#include "src/base/json_file.h"

mpd_status mpd_row_header_add(mpd_row_header *header, const char *path, const char *name, mpd_error *error) {
    if (json_object_get(header->names, name))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s has two columns named \"%.200s\"; rename one", path, name);
    return json_object_set_new(header->names, name, json_true()) == 0 ? MPD_OK : MPD_OUT_OF_MEMORY(error);
}

/* The rows can be read without it, so what is not JSON is passed over. */
mpd_status mpd_row_header_describe(mpd_row_header *header, const uint8_t *json, int64_t bytes,
                                   mpd_error *error) {
    json_error_t cause;
    json_decref(header->metadata);
    header->metadata = mpd_json_parse((const char *)json, (size_t)bytes, MPD_LONG_AS_REAL, &cause);
    const bool ran_out =
        !header->metadata && (!cause.text[0] || json_error_code(&cause) == json_error_out_of_memory);
    return ran_out ? MPD_OUT_OF_MEMORY(error) : MPD_OK;
}
