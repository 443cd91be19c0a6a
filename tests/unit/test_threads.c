/* Background threads and their pool. */
#include "comm/thread.h"
#include "kernels/scalar.h"
#include "tests/harness.h"

#include <signal.h>

static mpd_error error;
static atomic_int items_done;

static mpd_status count_items(const void *context, int64_t first, int64_t end, mpd_error *cause) {
    const int64_t first_bad = *(const int64_t *)context;
    if (first == first_bad) /* so that later pieces fail sooner */
        mpd_sleep(0.02);
    items_done += (int)(end - first);
    return first < first_bad ? MPD_OK : MPD_FAIL(cause, MPD_BAD_INPUT, "item %d.", (int)first);
}

static void a_pool_works_before_it_is_waited_for(void) {
    mpd_thread_pool *pool = mpd_thread_pool_create(3, 1);
    items_done = 0;
    mpd_thread_pool_start(pool, (mpd_thread_pool_job){count_items, &(int64_t){100}, 100, 7});
    for (int naps = 0; items_done < 100 && naps < 60000; naps++)
        mpd_sleep(0.001);
    CU_ASSERT_EQUAL(items_done, 100);
    REQUIRE_OK(mpd_thread_pool_finish(pool, &error), &error);
    mpd_thread_pool_destroy(pool);
}

static void a_pool_of_any_size_reports_the_first_failure(void) {
    for (int threads = 0; threads < 4; threads++) {
        mpd_thread_pool *pool = mpd_thread_pool_create(threads, threads);
        mpd_thread_pool_start(pool, (mpd_thread_pool_job){count_items, &(int64_t){6}, 100, 2});
        ASSERT_FAILS(mpd_thread_pool_finish(pool, &error), &error, MPD_BAD_INPUT, "item 6.");
        mpd_thread_pool_destroy(pool);
    }
}

static void count_if_masked(void *context) {
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, NULL, &blocked);
    *(int *)context += sigismember(&blocked, SIGXFSZ) && sigismember(&blocked, SIGTERM);
}

static void a_thread_takes_no_signals_and_can_start_again(void) {
    mpd_thread thread = {0};
    int runs = 0;
    for (int i = 1; i <= 2; i++) {
        mpd_thread_start_or_run(&thread, count_if_masked, &runs);
        mpd_thread_join(&thread);
        CU_ASSERT(runs == i && !thread.busy);
    }
}

int main(void) {
    const test_case cases[] = {TEST(a_pool_works_before_it_is_waited_for),
                               TEST(a_pool_of_any_size_reports_the_first_failure),
                               TEST(a_thread_takes_no_signals_and_can_start_again)};
    return test_run("threads", cases, MPD_COUNT_OF(cases));
}
