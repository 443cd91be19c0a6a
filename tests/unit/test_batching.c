/* The deal of micro-batches, against dealing them one by one. */
#include "src/data/batching.h"
#include "tests/unit/property.h"

enum { RANK_BITS = 7 };

static void share_is_largest_hand(example *e) {
    mpd_batching batching = {.batch = draw_size(e, 13)};
    batching.micro_batch = draw_size(e, 10);
    batching.ranks = (int)draw_size(e, RANK_BITS);
    batching.rank = (int)draw_below(e, batching.ranks);
    DESCRIBE(e, "a batch of %" PRId64 " in micro-batches of %" PRId64 ", rank %d of %d", batching.batch,
             batching.micro_batch, batching.rank, batching.ranks);
    int64_t hands[1 << RANK_BITS] = {0}, largest = 0;
    for (int64_t left = batching.batch, turn = 0; left > 0; left -= batching.micro_batch, turn++) {
        hands[turn % batching.ranks] += mpd_min(left, batching.micro_batch);
        largest = mpd_max(largest, hands[turn % batching.ranks]);
    }
    HOLDS(e, mpd_batching_share(batching) == largest);
    HOLDS(e, mpd_batching_own_share(batching, batching.batch) == hands[batching.rank]);
    HOLDS(e, mpd_batching_passes(batching) == mpd_ceil_div(largest, batching.micro_batch));
}

static void the_share_is_the_most_that_any_rank_is_dealt(void) {
    for_seeds(20000, share_is_largest_hand);
}

int main(void) {
    const test_case cases[] = {TEST(the_share_is_the_most_that_any_rank_is_dealt)};
    return test_run("deal", cases, MPD_COUNT_OF(cases));
}
