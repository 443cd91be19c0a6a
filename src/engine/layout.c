#include "src/engine/layout.h"

#include "kernels/kernels.h"

mpd_layout mpd_layout_make(int64_t used, int ranks, int64_t bucket_count) {
    const int64_t unit = (int64_t)ranks * MPD_BLOCK, total = mpd_round_up(used, unit);
    const int64_t wanted = mpd_max(bucket_count, mpd_ceil_div(total, MPD_MOST_BUCKETS));
    const int64_t count = mpd_max(mpd_min(mpd_round_up(wanted, unit), total), unit);
    return (mpd_layout){ranks, (int)mpd_ceil_div(total, count), count, total};
}

mpd_bucket mpd_layout_bucket(const mpd_layout *layout, int bucket, int rank) {
    const int64_t begin = bucket * layout->bucket_count;
    const int64_t count = mpd_min(layout->bucket_count, layout->total - begin);
    const int64_t part_count = count / layout->ranks;
    return (mpd_bucket){begin, count, begin + rank * part_count, part_count, begin / layout->ranks};
}
