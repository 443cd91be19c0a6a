/* NumPy's header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), } */
#include "src/base/wording.h"
#include "src/data/files/formats.h"

#include <stdlib.h>

mpd_status mpd_array_check_length(const mpd_array *array, int64_t file_bytes, mpd_error *error) {
    int64_t bytes = array->type.bytes, most = bytes; /* a size of 0 must not hide the others */
    bool overflows = false;
    for (int i = 0; i < array->shape.dims && !overflows; i++) {
        overflows = array->shape.sizes[i] < 0 ||
                    __builtin_mul_overflow(most, mpd_max(array->shape.sizes[i], 1), &most) ||
                    most > INT64_MAX / 2;
        bytes = array->shape.sizes[i] == 0 || bytes == 0 ? 0 : most;
    }
    if (overflows)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is damaged: its header gives the impossible shape %s",
                        array->path, mpd_phrase_shape(&array->shape).text);
    if (array->offset + bytes == file_bytes)
        return MPD_OK;
    return MPD_FAIL(error, MPD_BAD_INPUT,
                    "%s is %s: it has %lld bytes, but its header's %s of %s end at byte %lld", array->path,
                    file_bytes < array->offset + bytes ? "cut short" : "too long", (long long)file_bytes,
                    mpd_phrase_of(mpd_shape_count(&array->shape), "element").text,
                    mpd_phrase_of(array->type.bytes, "byte").text, (long long)(array->offset + bytes));
}

/* What follows 'key': or an empty string. */
static const char *value_of(const char *header, const char *key) {
    const char *at = strstr(header, key);
    if (!at || (at[strlen(key)] != '\'' && at[strlen(key)] != '"'))
        return "";
    at += strlen(key) + 1;
    at += strspn(at, " ");
    return *at == ':' ? at + 1 + strspn(at + 1, " ") : "";
}

static bool parse_type(const char *text, mpd_element_type *type) {
    if (strlen(text) < 5 || !strchr("'\"", text[0]) || !strchr("<>|=", text[1]) || !strchr("uifb", text[2]) ||
        !strchr(text[2] == 'f' ? "248" : "1248", text[3]) || text[4] != text[0])
        return false;
    *type = (mpd_element_type){.kind = text[2], .bytes = text[3] - '0', .big_endian = text[1] == '>'};
    if (type->kind == 'b')
        type->kind = 'u';
    return true;
}

static bool parse_shape(const char *text, mpd_shape *shape) {
    if (*text++ != '(')
        return false;
    for (shape->dims = 0; *text != ')'; text += strspn(text, "L, ")) {
        if (shape->dims == MPD_MAX_DIMS || *text < '0' || *text > '9')
            return false;
        char *end;
        shape->sizes[shape->dims++] = strtoll(text, &end, 10);
        text = end;
    }
    return shape->dims > 0;
}

static bool order_matters(const mpd_shape *shape) {
    int long_sides = 0;
    for (int i = 0; i < shape->dims; i++)
        long_sides += shape->sizes[i] > 1;
    return long_sides > 1;
}

static mpd_status parse_header(const char *header, mpd_array *array, mpd_error *error) {
    const char *type = value_of(header, "descr"), *order = value_of(header, "fortran_order");
    const bool by_columns = strncmp(order, "True", 4) == 0;
    if (*type == '\0' || (!by_columns && strncmp(order, "False", 5) != 0))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is damaged: its header lacks descr or fortran_order",
                        array->path);
    if (!parse_type(type, &array->type))
        return MPD_FAIL(
            error, MPD_BAD_INPUT,
            "%s holds elements of type %.*s, not plain numbers; save it with .astype('float32') or "
            "an integer type",
            array->path, (int)mpd_min((int64_t)strcspn(type, ","), 40), type);
    if (!parse_shape(value_of(header, "shape"), &array->shape))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s does not have a shape of 1 to %d sizes in its header",
                        array->path, MPD_MAX_DIMS);
    if (by_columns && order_matters(&array->shape))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is in Fortran order; save numpy.ascontiguousarray of it",
                        array->path);
    return MPD_OK;
}

mpd_status mpd_npy_parse(const mpd_file_info *file, mpd_array *array, mpd_error *error) {
    if (memcmp(file->head, "\x93NUMPY", 6) != 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is not a NumPy file: it %s; write it with numpy.save",
                        file->path, file->bytes ? "does not start with \\x93NUMPY" : "is empty");
    const int version = file->head[6], start = version == 1 ? 10 : 12;
    *array = (mpd_array){.path = file->path, .offset = start + mpd_header_field(file->head + 8, start - 8)};
    if (array->offset > file->bytes)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is cut short: it ends at byte %lld, inside its header",
                        file->path, (long long)file->bytes);
    if (version < 1 || version > 3)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s has NumPy format %d; 1 to 3 are read", file->path, version);
    if (array->offset > MPD_HEAD_BYTES)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s has a header of %lld bytes, over the limit of %d",
                        file->path, (long long)array->offset, MPD_HEAD_BYTES);
    char header[MPD_HEAD_BYTES] = "";
    memcpy(header, file->head + start, (size_t)(array->offset - start));
    MPD_TRY(parse_header(header, array, error));
    return mpd_array_check_length(array, file->bytes, error);
}
