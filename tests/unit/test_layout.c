/* Buckets, parts and shards, for any tensors and any number of ranks. */
#include "kernels/kernels.h"
#include "src/base/tensor.h"
#include "src/engine/layout.h"
#include "tests/unit/property.h"

enum { MOST_TENSORS = 8, MOST_BUCKETS = 4096 };

typedef struct {
    mpd_layout layout;
    int64_t used, wanted, unit; /* elements: of the tensors, asked of a bucket, and a block for each rank */
} drawn_layout;

static mpd_tensor draw_tensor(example *e) {
    mpd_tensor tensor = {.shape.dims = (int)draw_below(e, 3)};
    for (int i = 0; i < tensor.shape.dims; i++)
        tensor.shape.sizes[i] = draw_size(e, 18);
    tensor.padding = draw_below(e, 2) ? draw_size(e, 12) : 0;
    return tensor;
}

static drawn_layout draw_layout(example *e, int rank_bits) {
    const int count = (int)draw_below(e, MOST_TENSORS + 1), ranks = (int)draw_size(e, rank_bits);
    drawn_layout drawn = {.wanted = draw_size(e, 36), .unit = (int64_t)ranks * MPD_BLOCK};
    for (int i = 0; i < count; i++) {
        const mpd_tensor tensor = draw_tensor(e);
        drawn.used += mpd_tensor_span(&tensor, MPD_FP16);
    }
    DESCRIBE(e, "%" PRId64 " elements, %d ranks, buckets of %" PRId64, drawn.used, ranks, drawn.wanted);
    drawn.layout = mpd_layout_make(drawn.used, ranks, drawn.wanted);
    return drawn;
}

static void span_is_fewest_blocks(example *e) {
    const mpd_tensor tensor = draw_tensor(e);
    const int64_t needed = mpd_shape_count(&tensor.shape) + tensor.padding,
                  span = mpd_tensor_span(&tensor, MPD_FP16);
    DESCRIBE(e, "%" PRId64 " elements with their padding", needed);
    HOLDS(e, span % MPD_BLOCK == 0 && span >= needed && span - needed < MPD_BLOCK);
}

static void sizes_are_least(example *e) {
    const drawn_layout drawn = draw_layout(e, 14);
    const mpd_layout layout = drawn.layout;
    HOLDS(e, layout.total % drawn.unit == 0 && layout.total >= drawn.used);
    HOLDS(e, layout.total - drawn.unit < drawn.used);
    HOLDS(e, (layout.buckets > 0) == (drawn.used > 0) && layout.buckets <= MOST_BUCKETS);
    HOLDS(e, layout.bucket_count >= drawn.wanted || layout.bucket_count >= layout.total);
    const int64_t smaller = layout.bucket_count - drawn.unit;
    HOLDS(e, smaller < drawn.wanted || smaller * MOST_BUCKETS < layout.total || smaller == 0);
}

static void parts_tile(example *e) {
    const mpd_layout layout = draw_layout(e, 7).layout;
    int64_t flat = 0, shard = 0;
    for (int number = 0; number < layout.buckets; number++) {
        const mpd_bucket whole = mpd_layout_bucket(&layout, number, 0);
        HOLDS(e, whole.begin == flat && whole.part_count > 0 && whole.part_count % MPD_BLOCK == 0);
        HOLDS(e, whole.count == layout.bucket_count || number == layout.buckets - 1);
        HOLDS(e, whole.count <= layout.bucket_count);
        for (int rank = 0; rank < layout.ranks; rank++) {
            const mpd_bucket own = mpd_layout_bucket(&layout, number, rank);
            HOLDS(e, own.begin == whole.begin && own.count == whole.count);
            HOLDS(e,
                  own.part_begin == flat && own.part_count == whole.part_count && own.shard_begin == shard);
            flat += own.part_count;
        }
        HOLDS(e, flat == whole.begin + whole.count);
        shard += whole.part_count;
    }
    HOLDS(e, flat == layout.total && shard * layout.ranks == layout.total);
}

static void a_tensor_takes_the_fewest_whole_blocks(void) {
    for_seeds(2000, span_is_fewest_blocks);
}

static void the_buffer_and_its_buckets_are_no_larger_than_needed(void) {
    for_seeds(20000, sizes_are_least);
}

static void parts_tile_the_buffer_and_each_shard(void) {
    for_seeds(1000, parts_tile);
}

int main(void) {
    const test_case cases[] = {TEST(a_tensor_takes_the_fewest_whole_blocks),
                               TEST(the_buffer_and_its_buckets_are_no_larger_than_needed),
                               TEST(parts_tile_the_buffer_and_each_shard)};
    return test_run("layout", cases, MPD_COUNT_OF(cases));
}
