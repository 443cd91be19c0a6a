/* Items mixed by weight get their shares, and go through their own epochs. */
#include "src/data/mixture.h"
#include "tests/unit/data_support.h"

static void check_shares(const mpd_weight_list *weights, int64_t turns) {
    mpd_mixture mixture = {0};
    REQUIRE_OK(mpd_mixture_make(weights, &mixture, &error), &error);
    double total = 0, worst = 0;
    for (int i = 0; i < weights->count; i++)
        total += weights->items[i];
    int64_t had[MPD_MAX_ITEMS] = {0}, miscounts = 0;
    for (int64_t turn = 0, earlier; turn < turns; turn++) {
        const int item = mpd_mixture_item(&mixture, turn, &earlier);
        miscounts += earlier != had[item]++;
        for (int i = 0; i < weights->count; i++)
            worst = fmax(worst, fabs((double)had[i] - (double)(turn + 1) * weights->items[i] / total));
    }
    CU_ASSERT(miscounts == 0 && worst < 1);
    free(mixture.turns);
}

static void counts_stay_within_one_of_the_shares(void) {
    check_shares(&(mpd_weight_list){{0.7, 0, 0.2, 0.1}, 4}, 100);
    check_shares(&(mpd_weight_list){{0.333333, 0.666667}, 2}, 2000000);
    for (uint64_t trial = 0; trial < 200; trial++) {
        mpd_weight_list weights = {.count = 2 + (int)trial % 15};
        for (int i = 0; i < weights.count; i++)
            weights.items[i] = 1 + (double)(mpd_random(trial, (uint64_t)i) % (i % 3 ? 4 : 100));
        check_shares(&weights, 2000);
    }
}

static void odd_shares_are_rounded_to_a_millionth(void) {
    mpd_mixture mixture = {0};
    REQUIRE_OK(mpd_mixture_make(&(mpd_weight_list){{M_PI, 1}, 2}, &mixture, &error), &error);
    CU_ASSERT_DOUBLE_EQUAL((double)mixture.quotas[0] / (double)mixture.period, M_PI / (M_PI + 1), 1e-6);
    CU_ASSERT_EQUAL(mixture.quotas[0] + mixture.quotas[1], mixture.period);
    free(mixture.turns);
}

/* Each window of 4 starts with a letter of its own, and the digit that ends an item would start another. */
static void each_item_goes_through_its_own_epochs(void) {
    text_file("lower.txt", "a...b...c...d...e...1.");
    text_file("upper.txt", "A...B...C...2");
    mpd_data *data = open_data(GPT, "train: [lower.txt, upper.txt], weights: [1, 2], valid_fraction: 0");
    const int sizes[] = {5, 3};
    int taken[2] = {0}, seen[2] = {0}, unmoved = 0;
    mpd_data_start_at(data, 1000);
    for (int64_t position = 1000; position < 1090; position++) {
        int32_t inputs[4], targets[4];
        REQUIRE_OK(read_position_into(data, position, 4, inputs, targets, &error), &error);
        const int item = inputs[0] < 'a', letter = inputs[0] - (item ? 'A' : 'a');
        CU_ASSERT_FATAL(letter >= 0 && letter < sizes[item] && !(seen[item] & 1 << letter));
        unmoved += letter == taken[item] % sizes[item];
        seen[item] = ++taken[item] % sizes[item] ? seen[item] | 1 << letter : 0;
    }
    CU_ASSERT(taken[0] == 30 && taken[1] == 60 && unmoved < 45);
    CU_ASSERT_DOUBLE_EQUAL(mpd_data_most_epochs(data, 90), 20, 1e-9);
    mpd_data_close(data);
}

int main(void) {
    const test_case cases[] = {
        TEST(counts_stay_within_one_of_the_shares),
        TEST(odd_shares_are_rounded_to_a_millionth),
        TEST(each_item_goes_through_its_own_epochs),
    };
    return test_run("mixture", cases, MPD_COUNT_OF(cases));
}
