#include "src/data/files/format_idx.h"

#include "src/base/wording.h"

enum { MAGIC_BYTES = 4 };
static const int64_t most_bytes = INT64_C(1) << 44;

/* Of 0 bytes if there is none. */
static mpd_element_type type_of(unsigned char code) {
    static const mpd_element_type types[] = {
        [0x08] = {'u', 1, false}, [0x09] = {'i', 1, false}, [0x0b] = {'i', 2, true},
        [0x0c] = {'i', 4, true},  [0x0d] = {'f', 4, true},  [0x0e] = {'f', 8, true}};
    return code < MPD_COUNT_OF(types) ? types[code] : (mpd_element_type){0};
}

bool mpd_idx_has_magic(const unsigned char *head, int64_t head_bytes) {
    return head_bytes >= MAGIC_BYTES && head[0] == 0 && head[1] == 0 && type_of(head[2]).bytes != 0 &&
           head[3] != 0;
}

mpd_status mpd_idx_parse(const char *path, const unsigned char *head, int64_t head_bytes, mpd_array *array,
                         mpd_error *error) {
    const int dims = head[3];
    if (dims > MPD_MAX_DIMS)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is an IDX file of %d dimensions; 1 to %d are read", path,
                        dims, MPD_MAX_DIMS);
    *array = (mpd_array){
        .path = path, .offset = MAGIC_BYTES + 4 * dims, .type = type_of(head[2]), .shape = {.dims = dims}};
    if (head_bytes < array->offset)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is cut short: it ends at byte %lld, inside its header",
                        path, (long long)head_bytes);
    double bytes = array->type.bytes;
    for (int i = 0; i < dims; i++) {
        array->shape.sizes[i] = mpd_element_integer((mpd_element_type){'u', 4, true}, head + MAGIC_BYTES, i);
        bytes *= (double)mpd_max(array->shape.sizes[i], 1);
    }
    if (bytes > (double)most_bytes)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s is damaged: its header gives the shape %s, over the limit of %s", path,
                        mpd_phrase_shape(&array->shape).text, mpd_phrase_bytes(most_bytes).text);
    return MPD_OK;
}
