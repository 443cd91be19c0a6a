/* Logits for the rows that have a target alone. */
#include "src/data/target_rows.h"
#include "tests/unit/graph_fixture.h"

enum { WIDTH = 8, SAMPLES = 3, LENGTH = 80, ROWS = SAMPLES * LENGTH };

static const mpd_kernels *real_kernels;
static int64_t rows_with_logits;

static void count_rows(mpd_device *device, const mpd_cross_entropy_args *args) {
    rows_with_logits += args->rows;
    real_kernels->cross_entropy(device, args);
}

/* The last activation has two readers, and a product before it that could take its derivative. */
static void build(mpd_graph *graph) {
    mpd_parameter *table = mpd_op_table(graph, "tokens", VOCAB, WIDTH, some_init);
    mpd_value *x = linear(graph, "mix", mpd_op_embedding(graph, MPD_TOKENS, table, NULL), WIDTH, MPD_TANH);
    mpd_op_cross_entropy(graph, x, table, "head", (mpd_loss_spec){1, .targets = MPD_NEXT_TOKENS});
    mpd_op_cross_entropy(graph, x, table, NULL, (mpd_loss_spec){0.5, .targets = MPD_NEXT_TOKENS});
}

/* Every `period` rows, the first `run` have a target. The list is made as for this kind of device. */
static void compare(int64_t period, int64_t run, mpd_device_kind kind, int64_t expected_rows) {
    mpd_graph_options options = {MPD_FP32, .lists_targets = true, .seed = 5, .logit_bytes = 1};
    options.batch = (mpd_batch_spec){
        1,
        2,
        {{"length", LENGTH}},
        {{MPD_TOKENS, MPD_FIELD_INT32, 0, 1, 0}, {MPD_NEXT_TOKENS, MPD_FIELD_INT32, 0, 1, 0}}};
    mpd_target_rows_add_field(&options.batch);
    fixture *both[] = {fixture_create(build, options, SAMPLES), fixture_create(build, options, SAMPLES)};
    int32_t targets[ROWS], lists[3 * ROWS];
    for (int row = 0; row < ROWS; row++)
        targets[row] = row % period < run ? row % VOCAB : MPD_NO_TARGET;
    mpd_kernels counting = *(real_kernels = the_device()->kernels);
    counting.cross_entropy = count_rows;
    the_device()->kernels = &counting;
    double losses[2];
    for (int is_listed = 0; is_listed < 2; is_listed++) {
        mpd_pass pass = pass_over(both[is_listed], 0, SAMPLES, LENGTH);
        pass.batch = (mpd_batch){SAMPLES, 0, {LENGTH}, .fields = {both[0]->tokens, targets, lists}};
        mpd_target_rows_write(&options.batch, &pass.batch, kind);
        pass.batch.listed_rows = is_listed ? mpd_target_rows_count(&options.batch, &pass.batch, kind) : 0;
        rows_with_logits = 0;
        losses[is_listed] = loss_of(mpd_graph_train, both[is_listed], pass);
        CU_ASSERT(rows_with_logits == 2 * (is_listed ? expected_rows : ROWS));
    }
    the_device()->kernels = real_kernels;
    CU_ASSERT(losses[0] == losses[1] && (losses[0] > 0) == (run > 0));
    CU_ASSERT(is_close(both[1]->gradients, both[0]->gradients, both[0]->elements, 1e-6, 0));
    fixture_destroy(both[0]);
    fixture_destroy(both[1]);
}

static void the_loss_and_the_gradients_are_those_of_all_rows(void) {
    compare(5, 3, MPD_DEVICE_CPU, 144);
    compare(ROWS, ROWS - 1, MPD_DEVICE_CPU, ROWS - 1);
}

static void filler_rounds_the_list_up_for_a_gpu(void) {
    compare(5, 3, MPD_DEVICE_CUDA, 192);
    compare(10, 9, MPD_DEVICE_CUDA, ROWS);
}

static void no_row_or_every_row_may_have_a_target(void) {
    compare(1, 0, MPD_DEVICE_CPU, 1);
    compare(1, 1, MPD_DEVICE_CPU, ROWS);
}

int main(void) {
    const test_case cases[] = {
        TEST(the_loss_and_the_gradients_are_those_of_all_rows),
        TEST(filler_rounds_the_list_up_for_a_gpu),
        TEST(no_row_or_every_row_may_have_a_target),
    };
    return test_run("target rows", cases, MPD_COUNT_OF(cases));
}
