#include "src/graph/planner.h"
#include "tests/unit/property.h"

enum { MOST_BUFFERS = 60, TASKS = 40 };

static int64_t below(uint64_t *state, int64_t limit) {
    *state = mpd_random(*state, 0);
    return (int64_t)(*state % (uint64_t)limit);
}

/* Sizes run from one byte to terabytes, and repeat, as a model's do. */
static int draw_buffers(uint64_t seed, mpd_buffer *buffers) {
    const int count = (int)below(&seed, MOST_BUFFERS + 1);
    const int64_t unit = (int64_t)1 << below(&seed, 40);
    for (int i = 0; i < count; i++) {
        buffers[i].bytes = (1 + below(&seed, 8)) * unit + below(&seed, 2) * below(&seed, 300);
        buffers[i].first = (int)below(&seed, TASKS);
        buffers[i].last = buffers[i].first + (int)below(&seed, below(&seed, 4) ? 3 : TASKS);
    }
    return count;
}

static bool collide(const mpd_buffer *a, const mpd_buffer *b) {
    return mpd_max(a->first, b->first) <= mpd_min(a->last, b->last) &&
           mpd_max(a->offset, b->offset) < mpd_min(a->offset + a->bytes, b->offset + b->bytes);
}

static int64_t most_live_bytes(const mpd_buffer *buffers, int count) {
    int64_t most = 0;
    for (int task = 0; task < TASKS; task++) {
        int64_t live = 0;
        for (int i = 0; i < count; i++)
            if (buffers[i].first <= task && task <= buffers[i].last)
                live += mpd_round_up(buffers[i].bytes, MPD_BUFFER_ALIGNMENT);
        most = mpd_max(most, live);
    }
    return most;
}

static void live_buffers_never_overlap_and_little_is_wasted(void) {
    double waste = 0;
    for (uint64_t seed = 0; seed < 1000; seed++) {
        mpd_buffer buffers[MOST_BUFFERS];
        const int count = draw_buffers(seed, buffers);
        const int64_t start = (int64_t)(seed % 3) * MPD_BUFFER_ALIGNMENT;
        example e = {.seed = seed};
        DESCRIBE(&e, "%d buffers from offset %" PRId64, count, start);
        int64_t end = 0;
        mpd_error error;
        REQUIRE_OK(mpd_planner_place(buffers, count, start, &end, &error), &error);
        for (const mpd_buffer *a = buffers; a < buffers + count; a++) {
            HOLDS(&e, a->offset >= start && a->offset + a->bytes <= end);
            HOLDS(&e, a->offset % MPD_BUFFER_ALIGNMENT == 0);
            for (const mpd_buffer *b = buffers; b < a; b++)
                HOLDS(&e, !collide(a, b));
        }
        const int64_t least = most_live_bytes(buffers, count);
        HOLDS(&e, end - start >= least && end - start <= least + least / 2);
        waste += count ? (double)(end - start - least) / (double)least : 0;
    }
    CU_ASSERT(waste / 1000 < 0.03);
}

/* The plain way: move past any earlier buffer that is in the way, and look at all of them again. */
static int64_t lowest_free_offset(const mpd_buffer *buffers, int count, int index) {
    const mpd_buffer *own = &buffers[index];
    mpd_buffer trial = *own;
    trial.offset = 0;
    for (int i = 0; i < count; i++) {
        const mpd_buffer *other = &buffers[i];
        const bool is_earlier = other->bytes > own->bytes || (other->bytes == own->bytes && i < index);
        if (is_earlier && collide(&trial, other)) {
            trial.offset = mpd_round_up(other->offset + other->bytes, MPD_BUFFER_ALIGNMENT);
            i = -1;
        }
    }
    return trial.offset;
}

static void each_buffer_takes_the_lowest_gap_that_larger_ones_leave(void) {
    for (uint64_t seed = 0; seed < 1000; seed++) {
        mpd_buffer buffers[MOST_BUFFERS];
        const int count = draw_buffers(seed, buffers);
        example e = {.seed = seed};
        DESCRIBE(&e, "%d buffers", count);
        int64_t end = 0;
        mpd_error error;
        REQUIRE_OK(mpd_planner_place(buffers, count, 0, &end, &error), &error);
        for (int i = 0; i < count; i++)
            HOLDS(&e, buffers[i].offset == lowest_free_offset(buffers, count, i));
    }
}

static void a_chain_needs_two_buffers(void) {
    mpd_buffer chain[20];
    for (int i = 0; i < MPD_COUNT_OF(chain); i++)
        chain[i] = (mpd_buffer){.bytes = 1024, .first = i, .last = i + 1};
    int64_t end = 0;
    mpd_error error;
    REQUIRE_OK(mpd_planner_place(chain, MPD_COUNT_OF(chain), 0, &end, &error), &error);
    CU_ASSERT_EQUAL(end, 2048);
}

int main(void) {
    const test_case cases[] = {TEST(live_buffers_never_overlap_and_little_is_wasted),
                               TEST(each_buffer_takes_the_lowest_gap_that_larger_ones_leave),
                               TEST(a_chain_needs_two_buffers)};
    return test_run("planner", cases, MPD_COUNT_OF(cases));
}
