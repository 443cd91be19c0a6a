#include "src/data/rows/flatbuffer.h"

#include "src/data/rows/window.h"

int64_t mpd_flat_at(mpd_flatbuffer *from, int64_t at, int bytes) {
    if (at >= 0 && at <= from->bytes - bytes)
        return mpd_signed_at(from->data + at, bytes);
    from->is_damaged = true;
    return 0;
}

int64_t mpd_flat_follow(mpd_flatbuffer *from, int64_t at) {
    return at + (uint32_t)mpd_flat_at(from, at, 4);
}

/* A table starts with the distance back to a list of its members' offsets, which follow two sizes. */
static int64_t find(mpd_flatbuffer *from, int64_t table, int member) {
    if (table == 0)
        return 0;
    const int64_t offsets = table - mpd_flat_at(from, table, 4), slot = 4 + 2 * (int64_t)member;
    const int64_t offset =
        slot < (uint16_t)mpd_flat_at(from, offsets, 2) ? (uint16_t)mpd_flat_at(from, offsets + slot, 2) : 0;
    return offset ? table + offset : 0;
}

int64_t mpd_flat_integer(mpd_flatbuffer *from, int64_t table, int member, int bytes, int64_t fallback) {
    const int64_t at = find(from, table, member);
    return at ? mpd_flat_at(from, at, bytes) : fallback;
}

int64_t mpd_flat_table(mpd_flatbuffer *from, int64_t table, int member) {
    const int64_t at = find(from, table, member);
    return at ? mpd_flat_follow(from, at) : 0;
}

mpd_flat_vector mpd_flat_list(mpd_flatbuffer *from, int64_t table, int member, int element_bytes) {
    const int64_t at = mpd_flat_table(from, table, member);
    const int64_t count = at ? (uint32_t)mpd_flat_at(from, at, 4) : 0;
    from->is_damaged |= count > 0 && at + 4 + count * element_bytes > from->bytes;
    return count == 0 || from->is_damaged ? (mpd_flat_vector){0, 0} : (mpd_flat_vector){at + 4, count};
}
