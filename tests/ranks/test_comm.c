/* ranks: 1 3 6 */
#include "comm/comm.h"
#include "tests/harness.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_RANKS = 64 };

static mpd_comm *comm;
static mpd_error error;
static int rank, ranks;

static void knows_its_place(void) {
    const mpd_topology *topology = mpd_comm_topology(comm);
    CU_ASSERT(topology->hosts == 1 && topology->local_rank == rank && topology->local_ranks == ranks);
    CU_ASSERT(topology->cores >= 1 && topology->host[0]);
    CU_ASSERT_EQUAL(mpd_comm_speaks(comm), rank == 0);
    CU_ASSERT_FALSE(mpd_comm_is_broken(comm));
}

static void reduces_sums_and_maxima_together(void) {
    int64_t values[] = {rank + 1, INT64_MAX, rank, -5 - rank, rank == ranks / 2 ? INT64_MAX : INT64_MIN};
    REQUIRE_OK(mpd_comm_reduce(comm, "reducing", values, 2, 3, &error), &error);
    CU_ASSERT_EQUAL(values[0], ranks * (ranks + 1) / 2);
    CU_ASSERT_EQUAL((uint64_t)values[1], (uint64_t)INT64_MAX * (uint64_t)ranks);
    CU_ASSERT(values[2] == ranks - 1 && values[3] == -5 && values[4] == INT64_MAX);
}

static void broadcasts_from_every_root(void) {
    for (int root = 0; root < ranks; root++) {
        int value = 100 + rank;
        char *copy = NULL;
        REQUIRE_OK(mpd_comm_broadcast(comm, "a number", root, &value, sizeof value, &error), &error);
        REQUIRE_OK(mpd_comm_broadcast_text(comm, "a text", root, rank == root ? "word" : NULL, &copy, &error),
                   &error);
        CU_ASSERT_EQUAL(value, 100 + root);
        CU_ASSERT_STRING_EQUAL(copy, "word");
        free(copy);
    }
}

static void gathers_in_rank_order(void) {
    int all[MOST_RANKS] = {0};
    const int mine = 3 * rank + 1;
    REQUIRE_OK(mpd_comm_gather_all(comm, "gathering", &mine, all, sizeof mine, &error), &error);
    for (int other = 0; other < MOST_RANKS; other++)
        CU_ASSERT_EQUAL(all[other], other < ranks ? 3 * other + 1 : 0);
}

static void agrees_on_the_lowest_failure(void) {
    REQUIRE_OK(mpd_comm_agree(comm, "succeeding", MPD_OK, &error), &error);
    mpd_error_set(&error, "trouble %d", rank);
    ASSERT_FAILS(mpd_comm_agree(comm, "failing", MPD_DIVERGED, &error), &error, MPD_DIVERGED, "trouble 0");
    CU_ASSERT_STRING_EQUAL(error.message, "trouble 0");
    if (ranks == 1)
        return;
    const mpd_status mine = rank == 1 ? MPD_BAD_INPUT : MPD_FAILED;
    mpd_error_set(&error, "trouble %d", rank);
    ASSERT_FAILS(mpd_comm_agree(comm, "failing", rank ? mine : MPD_OK, &error), &error, MPD_BAD_INPUT,
                 "rank 1 on host");
    CU_ASSERT_PTR_NOT_NULL(strstr(error.message, "trouble 1"));
}

int main(void) {
    if (mpd_comm_start(NULL, &comm, &error) != MPD_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    rank = mpd_comm_topology(comm)->rank;
    ranks = mpd_comm_topology(comm)->ranks;
    const test_case cases[] = {TEST(knows_its_place), TEST(reduces_sums_and_maxima_together),
                               TEST(broadcasts_from_every_root), TEST(gathers_in_rank_order),
                               TEST(agrees_on_the_lowest_failure)};
    const int code = test_run("comm", cases, MPD_COUNT_OF(cases));
    mpd_comm_finish(comm);
    return code;
}
