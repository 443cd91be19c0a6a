/* Windows, splits, order, arrays and synthetic data. */
#include "src/data/order.h"
#include "tests/unit/data_support.h"

#include <math.h>

#define MLP "model: {type: mlp, sizes: [2, 4, 1]}"
#define CLASSIFIER "model: {type: mlp, sizes: [2, 4, 3], loss: cross_entropy}"
#define ENCODER(keys) "model: {type: encoder, layers: 1, width: 8, heads: 1, " keys "}"

static void counting_tokens(const char *name, int count) {
    uint16_t ids[2048];
    char shape[32];
    for (int i = 0; i < count; i++)
        ids[i] = (uint16_t)i;
    snprintf(shape, sizeof shape, "(%d,)}", count);
    npy_file(name, "<u2", shape, ids, (size_t)count * sizeof *ids);
}

static void validation_predicts_each_token_once(void) {
    counting_tokens("t.npy", 100);
    mpd_data *data = open_data(GPT_VOCAB(100), "train: t.npy, valid_fraction: 0.07");
    CU_ASSERT_STRING_EQUAL(mpd_data_describe(data), "93 tokens in 1 file, 23 samples; 2 for validation");
    int32_t inputs[8], targets[8];
    for (int64_t sample = 0; sample < 2; sample++)
        REQUIRE_OK(
            read_into(data, MPD_SPLIT_VALID, sample, 4, inputs + 4 * sample, targets + 4 * sample, &error),
            &error);
    CU_ASSERT(!memcmp(inputs, (int32_t[]){93, 94, 95, 96, 97, 98, 0, 0}, sizeof inputs));
    CU_ASSERT(
        !memcmp(targets, (int32_t[]){94, 95, 96, 97, 98, 99, MPD_NO_TARGET, MPD_NO_TARGET}, sizeof targets));
    CU_ASSERT_EQUAL(mpd_data_size(data, MPD_SPLIT_VALID, 0).targets, 4);
    CU_ASSERT_EQUAL(mpd_data_size(data, MPD_SPLIT_VALID, 1).targets, 2);
    mpd_data_close(data);
}

static void restored_split_ignores_eval_samples(void) {
    counting_tokens("t.npy", 2000);
    mpd_data *before = open_data(GPT_VOCAB(2000) "\neval: {samples: 3}", "train: t.npy");
    mpd_data *after = open_data(GPT_VOCAB(2000) "\neval: {samples: all}", "train: t.npy");
    CU_ASSERT_EQUAL(mpd_data_count(before, MPD_SPLIT_VALID), 3);
    CU_ASSERT_EQUAL(mpd_data_count(after, MPD_SPLIT_VALID), 50);
    mpd_data_close(after);
    json_t *state = mpd_data_state(before);
    history = (mpd_data_history){MPD_MODEL_RESUMES, state, .valid_fraction = -1};
    after = open_data(GPT_VOCAB(2000) "\neval: {samples: all}", "train: t.npy");
    history = (mpd_data_history){0};
    json_decref(state);
    CU_ASSERT_STRING_EQUAL(mpd_data_describe(before), mpd_data_describe(after));
    for (int64_t position = 0; position < 1000; position++)
        CU_ASSERT_EQUAL(mpd_data_order(before, position), mpd_data_order(after, position));
    mpd_data_close(before);
    mpd_data_close(after);
}

static void shuffle_is_a_permutation(void) {
    for (int64_t count = 1; count < 1100; count += 1 + count / 8) {
        bool seen[1100] = {0};
        for (int64_t i = 0; i < count; i++) {
            const int64_t sample = mpd_shuffled((uint64_t)count, count, i);
            CU_ASSERT_FATAL(sample >= 0 && sample < count && !seen[sample]);
            seen[sample] = true;
        }
    }
    CU_ASSERT(mpd_shuffled(1, INT64_MAX, INT64_MAX - 1) >= 0);
}

static void shuffle_is_even(void) {
    int pairs[5][5] = {0};
    for (uint64_t key = 0; key < 20000; key++)
        pairs[mpd_shuffled(key * key * 77, 5, 0)][mpd_shuffled(key * key * 77, 5, 1)]++;
    for (int a = 0; a < 5; a++)
        for (int b = 0; b < 5; b++)
            CU_ASSERT(a == b || abs(pairs[a][b] - 1000) < 130); /* four standard deviations */
}

static void order_follows_epoch_seed_and_switch(void) {
    counting_tokens("t.npy", 401);
    mpd_data *data = open_data(GPT_VOCAB(401), "train: t.npy, valid_fraction: 0");
    mpd_data *seeded = open_data(GPT_VOCAB(401) "\nrun: {seed: 1}", "train: t.npy, valid_fraction: 0");
    mpd_data *plain = open_data(GPT_VOCAB(401), "train: t.npy, valid_fraction: 0, shuffle: false");
    int repeats = 0;
    for (int64_t i = 0; i < 100; i++) {
        repeats += mpd_data_order(data, i) == mpd_data_order(data, 100 + i);
        repeats += mpd_data_order(data, i) == mpd_data_order(seeded, i);
        CU_ASSERT_EQUAL(mpd_data_order(plain, 300 + i), i);
    }
    CU_ASSERT(repeats < 10);
    CU_ASSERT_EQUAL(mpd_data_count(data, MPD_SPLIT_VALID), 0);
    mpd_data_close(data);
    mpd_data_close(seeded);
    mpd_data_close(plain);
}

static void arrays_convert_their_elements(void) {
    npy_file("x.npy", "<f8", "(2, 2)}", (double[]){1, 2, 3, -0.5}, 32);
    npy_file("y.npy", ">i2", "(2,)}", "\0\1\xff\xfe", 4);
    mpd_data *data = open_data(MLP, "train: x.npy, train_targets: y.npy");
    float inputs[2], target;
    REQUIRE_OK(read_into(data, MPD_SPLIT_TRAIN, 1, 1, inputs, &target, &error), &error);
    CU_ASSERT(inputs[0] == 3 && inputs[1] == -0.5F && target == -2);
    CU_ASSERT_STRING_EQUAL(mpd_data_describe(data), "2 rows in 1 file, 2 samples; none for validation");
    mpd_data_close(data);
}

static void encoder_takes_its_sizes_from_arrays(void) {
    npy_file("x.npy", "<f4", "(2, 3, 1)}", (float[]){1, 2, 3, 4, 5, 6}, 24);
    npy_file("gap.npy", "<f4", "(2, 3, 1)}", (float[]){1, 2, 3, 4, NAN, 6}, 24);
    npy_file("y.npy", "|u1", "(2,)}", "\6\0", 2);
    mpd_data *data = open_data(ENCODER("loss: cross_entropy"), "train: x.npy, train_targets: y.npy");
    const mpd_data_shape *shape = mpd_data_get_shape(data);
    CU_ASSERT(shape->length == 3 && shape->input_width == 1 && shape->output_width == 7 &&
              shape->target == MPD_TARGET_CLASS);
    CU_ASSERT_EQUAL(mpd_data_size(data, MPD_SPLIT_TRAIN, 0).targets, 1);
    mpd_data_close(data);
    ASSERT_REFUSED(ENCODER("loss: cross_entropy"), "train: gap.npy, train_targets: y.npy",
                   "gap.npy has NaN in sample 1, column 1");
    ASSERT_REFUSED(ENCODER("context: 4"), "train: x.npy, train_targets: y.npy",
                   "3 positions, but model.context");
}

static void arrays_that_do_not_fit_are_refused(void) {
    npy_file("x.npy", "|u1", "(3, 2)}", "abcdef", 6);
    npy_file("wide.npy", "|u1", "(2, 3)}", "abcdef", 6);
    npy_file("y.npy", "|i1", "(3,)}", "\0\2\3", 3);
    npy_file("two.npy", "|i1", "(2,)}", "\0\2", 2);
    npy_file("half.npy", "<f2", "(3,)}", "\0\0\0\0\0\0", 6);
    text_file("t.txt", "some text");
    ASSERT_REFUSED(MLP, "train: x.npy", "set data.train_targets");
    ASSERT_REFUSED(MLP, "train: x.npy, train_targets: y.npy, valid: x.npy", "set data.valid_targets");
    ASSERT_REFUSED(MLP, "train: t.txt, train_targets: y.npy", "t.txt is not a NumPy file");
    ASSERT_REFUSED(MLP, "train: wide.npy, train_targets: two.npy", "wide.npy has shape (2, 3)");
    ASSERT_REFUSED(MLP, "train: x.npy, train_targets: two.npy", "two.npy) have 2");
    ASSERT_REFUSED(CLASSIFIER, "train: x.npy, train_targets: y.npy", "y.npy: class 3 at index 2");
    ASSERT_REFUSED(CLASSIFIER, "train: x.npy, train_targets: half.npy", "half.npy holds floats");
    ASSERT_REFUSED(ENCODER("context: 2"), "train: x.npy, train_targets: y.npy",
                   "(samples, positions, values)");
    ASSERT_REFUSED(GPT, "train: t.txt, train_targets: y.npy", "remove data.train_targets");
}

static void synthetic_encoder_repeats_one_normal_batch(void) {
    mpd_data *data = open_data(ENCODER("context: 512"), "train: synthetic");
    CU_ASSERT(mpd_data_count(data, MPD_SPLIT_TRAIN) == 3 && mpd_data_count(data, MPD_SPLIT_VALID) == 0);
    CU_ASSERT_EQUAL(mpd_data_size(data, MPD_SPLIT_TRAIN, 0).targets, 8);
    float inputs[3][4096], targets[8];
    const int64_t positions[] = {1, 4, 2};
    for (int i = 0; i < 3; i++)
        REQUIRE_OK(read_into(data, MPD_SPLIT_TRAIN, mpd_data_order(data, positions[i]), 512, inputs[i],
                             targets, &error),
                   &error);
    double sum = 0, squares = 0;
    for (int i = 0; i < 4096; i++) {
        CU_ASSERT(inputs[0][i] == inputs[1][i] && inputs[0][i] != inputs[2][i]);
        sum += inputs[0][i];
        squares += inputs[0][i] * inputs[0][i];
    }
    CU_ASSERT(fabs(sum / 4096) < 0.06 && fabs(squares / 4096 - 1) < 0.09);
    mpd_data_close(data);
}

static void synthetic_tokens_predict_the_next(void) {
    mpd_data *data = open_data(GPT_VOCAB(70000), "train: synthetic, valid: synthetic");
    int32_t inputs[4], targets[4], other[4];
    REQUIRE_OK(read_into(data, MPD_SPLIT_VALID, 5, 4, other, targets, &error), &error);
    REQUIRE_OK(read_into(data, MPD_SPLIT_TRAIN, 5, 4, inputs, targets, &error), &error);
    CU_ASSERT(!memcmp(inputs + 1, targets, 3 * sizeof *inputs) && memcmp(inputs, other, sizeof inputs) != 0);
    CU_ASSERT(targets[3] >= 0 && targets[3] < 70000);
    mpd_data_close(data);
}

int main(void) {
    const test_case cases[] = {
        TEST(validation_predicts_each_token_once),
        TEST(restored_split_ignores_eval_samples),
        TEST(shuffle_is_a_permutation),
        TEST(shuffle_is_even),
        TEST(order_follows_epoch_seed_and_switch),
        TEST(arrays_convert_their_elements),
        TEST(encoder_takes_its_sizes_from_arrays),
        TEST(arrays_that_do_not_fit_are_refused),
        TEST(synthetic_encoder_repeats_one_normal_batch),
        TEST(synthetic_tokens_predict_the_next),
    };
    return test_run("data samples", cases, MPD_COUNT_OF(cases));
}
