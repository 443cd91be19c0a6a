#include "src/data/rows/cells.h"

#include "kernels/dtype.h"
#include "src/text/tokenizer.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <time.h>

enum { DAY_SECONDS = 86400, NANOSECONDS = 1000000000, JULIAN_DAY_OF_1970 = 2440588, MAX_NAME_BYTES = 1024 };

/* JSON has neither NaN nor infinity. */
static json_t *real_value(double number) {
    if (isinf(number))
        return json_string(number > 0 ? "inf" : "-inf");
    return isnan(number) ? json_null() : json_real(number);
}

static double float_at(const uint8_t *data, int64_t bytes) {
    double wide;
    float narrow;
    if (bytes == sizeof wide)
        return *(double *)memcpy(&wide, data, sizeof wide);
    if (bytes == sizeof narrow)
        return *(float *)memcpy(&narrow, data, sizeof narrow);
    return mpd_fp16_to_float((uint16_t)mpd_unsigned_at(data, 2));
}

static double decimal_at(mpd_cell_type type, const uint8_t *data, int64_t bytes) {
    double digits = 0;
    for (int64_t i = 0; i < bytes; i++) {
        const uint8_t byte = data[type.kind == MPD_CELL_DECIMAL ? bytes - 1 - i : i];
        digits = 256 * digits + (i == 0 && byte >= 128 ? byte - 256 : byte);
    }
    return digits / pow(10, (double)type.scale);
}

static int64_t floor_div(int64_t value, int64_t divisor) {
    return value / divisor - (value % divisor < 0);
}

/* As Python prints a date, or a time in UTC. One that no calendar holds is null. */
static json_t *time_value(mpd_cell_type type, const uint8_t *data, int64_t bytes) {
    const int64_t units = mpd_signed_at(data, mpd_min(bytes, 8)), whole = floor_div(units, type.scale);
    const int64_t microseconds = (units % type.scale + type.scale) % type.scale * 1000000 / type.scale;
    const bool is_date = type.kind == MPD_CELL_DATE;
    const int64_t days = bytes == 12 ? mpd_signed_at(data + 8, 4) - JULIAN_DAY_OF_1970 : 0;
    struct tm at;
    if (whole < -((int64_t)1 << 40) || whole > (int64_t)1 << 40 ||
        !gmtime_r(&(time_t){is_date ? whole * DAY_SECONDS : days * DAY_SECONDS + whole}, &at))
        return json_null();
    char text[64];
    const size_t used = strftime(text, sizeof text, is_date ? "%Y-%m-%d" : "%Y-%m-%d %H:%M:%S", &at);
    if (!is_date && microseconds > 0)
        snprintf(text + used, sizeof text - used, ".%06d", (int)microseconds);
    return json_string(text);
}

static json_t *make_value(mpd_cell_type type, const uint8_t *data, int64_t bytes) {
    switch (type.kind) {
    case MPD_CELL_BOOLEAN:
        return json_boolean(data[0]);
    case MPD_CELL_SIGNED:
        return json_integer(mpd_signed_at(data, bytes));
    case MPD_CELL_UNSIGNED: {
        const uint64_t value = mpd_unsigned_at(data, bytes);
        return value > INT64_MAX ? json_sprintf("%" PRIu64, value) : json_integer((json_int_t)value);
    }
    case MPD_CELL_FLOAT:
        return real_value(float_at(data, bytes));
    case MPD_CELL_DECIMAL:
    case MPD_CELL_BIG_ENDIAN_DECIMAL:
        return real_value(decimal_at(type, data, bytes));
    case MPD_CELL_DATE:
    case MPD_CELL_TIMESTAMP:
        return time_value(type, data, bytes);
    default:
        return json_stringn_nocheck((const char *)data, (size_t)bytes);
    }
}

static mpd_status check_budget(const mpd_row_budget *row, mpd_error *error) {
    if (row->values <= MPD_MAX_ROW_VALUES && row->bytes <= MPD_TEXT_LIMIT_BYTES)
        return MPD_OK;
    return MPD_FAIL(error, MPD_BAD_INPUT, "%s has a row over the limit of %d values or %d MiB",
                    row->file->path, MPD_MAX_ROW_VALUES, MPD_TEXT_LIMIT_BYTES >> 20);
}

mpd_status mpd_cell_read(mpd_row_budget *row, mpd_cell_type type, const uint8_t *data, int64_t bytes,
                         json_t **value, mpd_error *error) {
    row->bytes += bytes;
    MPD_TRY(check_budget(row, error));
    if (type.kind == MPD_CELL_TEXT && mpd_utf8_valid_bytes((const char *)data, bytes) < bytes)
        return MPD_DAMAGED(row->file, "the UTF-8 of a string", error);
    *value = make_value(type, data, bytes);
    return *value ? MPD_OK : MPD_OUT_OF_MEMORY(error);
}

mpd_status mpd_cell_put(mpd_row_budget *row, json_t *parent, const char *name, json_t *value,
                        mpd_error *error) {
    row->values++;
    row->bytes += name ? (int64_t)strlen(name) : 0;
    if (name ? json_object_set_new_nocheck(parent, name, value) : json_array_append_new(parent, value))
        return MPD_OUT_OF_MEMORY(error);
    return check_budget(row, error);
}

mpd_status mpd_cell_make_map(json_t **value, mpd_error *error) {
    json_t *map = json_object();
    bool failed = !map;
    for (size_t i = 0; i < json_array_size(*value) && !failed; i++) {
        json_t *pair = json_array_get(*value, i);
        void *first = json_object_iter(pair);
        const json_t *key = json_object_iter_value(first);
        json_t *item = json_object_iter_value(json_object_iter_next(pair, first));
        char number[32];
        snprintf(number, sizeof number, "%.17g", json_number_value(key));
        if (json_is_integer(key))
            snprintf(number, sizeof number, "%" JSON_INTEGER_FORMAT, json_integer_value(key));
        failed = json_object_set_nocheck(map, json_is_string(key) ? json_string_value(key) : number,
                                         item ? item : json_null());
    }
    json_decref(*value);
    *value = map;
    return failed ? MPD_OUT_OF_MEMORY(error) : MPD_OK;
}

mpd_status mpd_cell_name(mpd_binary_file *file, const uint8_t *data, int64_t bytes, char **name,
                         mpd_error *error) {
    if (bytes > MAX_NAME_BYTES || mpd_utf8_valid_bytes((const char *)data, bytes) < bytes)
        return MPD_DAMAGED(file, "a column's name", error);
    free(*name);
    *name = strndup((const char *)data, (size_t)bytes);
    return *name ? MPD_OK : MPD_OUT_OF_MEMORY(error);
}
