/* ranks: 1 3 4 8 */
/* The method, on one tensor's gradients written by hand. The cases are faults that have been reported in
 * other trainers. */
#include "src/engine/scaler.h"
#include "tests/ranks/engine_fixture.h"

#include <stdlib.h>

static mpd_step_result step_with(int64_t micro_batches, int64_t targets) {
    mpd_engine_begin_step(job.engine, &(mpd_step){.micro_batches = micro_batches, .targets = targets});
    for (mpd_engine_pass pass; mpd_engine_next_pass(job.engine, &pass);) {
        float *gradient = mpd_engine_gradient_buffer(job.engine, 0);
        for (int i = 0; i < COUNT; i++)
            gradient[i] = job.gradient[i] + (pass.add_gradients ? gradient[i] : 0);
        mpd_engine_gradient_done(job.engine, 0);
    }
    mpd_step_result result;
    REQUIRE_OK(mpd_engine_finish_step(job.engine, &(mpd_step_request){.lr = 1}, &result, &job.error),
               &job.error);
    return result;
}

static mpd_step_result step(void) {
    return step_with(job.ranks, 1);
}

static float weight(mpd_dtype dtype, int index) {
    const float value = mpd_load(mpd_engine_acquire_weights(job.engine, 0), dtype, index);
    mpd_engine_release_weights(job.engine, 0);
    return value;
}

static void the_scale_rests_at_its_maximum_and_then_halves(void) {
    mpd_engine_options options = usual(MPD_FP16, MPD_REDUCE_ALLREDUCE, 65536);
    options.precision.growth_interval = 1;
    start(options);
    for (int i = 0; i < 300; i++)
        CU_ASSERT(step().outcome == MPD_STEP_APPLIED);
    job.gradient[0] = INFINITY;
    const mpd_step_result last = step();
    CU_ASSERT(last.scale == 0x1p32 && last.next_scale == 0x1p31);
}

static void the_scale_may_settle_below_one(void) {
    mpd_engine_options options = usual(MPD_FP16, MPD_REDUCE_ALLREDUCE, 16);
    options.precision.min_scale = 0x1p-5;
    start(options);
    mpd_step_result result = {.outcome = MPD_STEP_SUM_OVERFLOW};
    for (int i = 0; i < 10 && result.outcome != MPD_STEP_APPLIED; i++) {
        job.gradient[7] = job.rank == 0 ? (float)(1e5 * mpd_engine_scale(job.engine)) : 0;
        result = step();
    }
    CU_ASSERT(result.outcome == MPD_STEP_APPLIED && result.scale == 0.5);
    CU_ASSERT_DOUBLE_EQUAL(result.grad_norm, 1e5, 50);
}

static void the_lift_keeps_a_small_logit_gradient_in_a_large_batch(void) {
    const mpd_precision_options precision = usual(MPD_FP16, MPD_REDUCE_ALLREDUCE, 65536).precision;
    const double plain = 1e-7 * 65536 / 524288;
    CU_ASSERT(mpd_float_to_fp16((float)plain) == 0);
    CU_ASSERT(mpd_float_to_fp16((float)(plain * mpd_scaler_lift(&precision, 524288))) != 0);
    start(usual(MPD_FP16, MPD_REDUCE_ALLREDUCE, 4));
    job.gradient[0] = job.rank == 0 ? 4 * 128 : 0;
    CU_ASSERT(step_with(job.ranks, 524288).grad_norm == 1);
}

static void inf_or_nan_at_the_edge_of_any_shard_makes_all_skip(void) {
    for (mpd_reduce_mode reduce = MPD_REDUCE_ALLREDUCE; reduce <= MPD_REDUCE_ORDERED; reduce++)
        for (int edge = 0; edge <= 2048; edge += 256)
            for (int kind = 0; kind < 4; kind++) {
                const int culprit = (edge / 256 + kind) % job.ranks;
                start(usual(MPD_FP16, reduce, 8));
                job.gradient[1] = 1;
                if (job.rank == culprit)
                    job.gradient[mpd_min(mpd_max(edge - kind % 2, 0), COUNT - 1)] = kind < 2 ? INFINITY : NAN;
                const mpd_step_result result = step();
                CU_ASSERT(result.outcome == MPD_STEP_BACKWARD_OVERFLOW && result.rank == culprit);
                CU_ASSERT(result.next_scale == 4 && weight(MPD_FP16, 1) == 0);
            }
}

static void a_sum_may_overflow_where_no_term_does(void) {
    for (mpd_reduce_mode reduce = MPD_REDUCE_ALLREDUCE; reduce <= MPD_REDUCE_ORDERED; reduce++) {
        start(usual(MPD_FP16, reduce, 1024));
        job.gradient[5] = 16384;
        const bool overflows = job.ranks >= 4 && reduce != MPD_REDUCE_ORDERED;
        CU_ASSERT(step().outcome == (overflows ? MPD_STEP_SUM_OVERFLOW : MPD_STEP_APPLIED));
        CU_ASSERT(weight(MPD_FP16, 5) == (overflows ? 0 : -16 * (float)job.ranks));
    }
}

static void nothing_is_divided_in_sixteen_bits(void) {
    for (mpd_reduce_mode reduce = MPD_REDUCE_ALLREDUCE; reduce <= MPD_REDUCE_ORDERED; reduce++) {
        start(usual(MPD_FP16, reduce, 1));
        job.gradient[COUNT - 1] = 0x1p-24F;
        CU_ASSERT(step().grad_norm == 0x1p-24 * job.ranks);
    }
}

static void micro_batches_add_up_in_fp32(void) {
    for (mpd_reduce_mode reduce = MPD_REDUCE_ALLREDUCE; reduce <= MPD_REDUCE_ORDERED; reduce++) {
        start(usual(MPD_BF16, reduce, 1));
        job.gradient[3] = 1;
        CU_ASSERT(step_with(512, 1).grad_norm == 512);
    }
}

static void clipping_goes_by_the_unscaled_norm_of_all_shards(void) {
    mpd_engine_options options = usual(MPD_FP32, MPD_REDUCE_REDUCE_SCATTER, 64);
    options.optimizer.clip = 1;
    start(options);
    job.gradient[0] = job.rank == job.ranks - 1 ? 3 * 64 : 0;
    job.gradient[COUNT - 1] = job.rank == 0 ? 4 * 64 : 0;
    CU_ASSERT(step().grad_norm == 5);
    CU_ASSERT_DOUBLE_EQUAL(weight(MPD_FP32, 0), -0.6, 1e-7);
    CU_ASSERT_DOUBLE_EQUAL(weight(MPD_FP32, COUNT - 1), -0.8, 1e-7);
}

static void an_fp32_wire_takes_no_memory_unless_it_is_ordered(void) {
    for (mpd_reduce_mode reduce = MPD_REDUCE_ALLREDUCE; reduce <= MPD_REDUCE_ORDERED; reduce++) {
        const mpd_engine_options options = usual(MPD_BF16, reduce, 1);
        mpd_engine_sizes sizes = {0};
        mpd_engine_measure(&options, job.ranks, &sizes);
        CU_ASSERT(sizes.wire_dtype == MPD_FP32 && (sizes.wire > 0) == (reduce == MPD_REDUCE_ORDERED));
    }
}

/* Over MPI the other ranks' parts happen to stay as they were, so the test spoils them as NCCL may. */
static void what_a_reduce_scatter_leaves_in_the_padding_does_no_harm(void) {
    const mpd_engine_options options = usual(MPD_BF16, MPD_REDUCE_REDUCE_SCATTER, 1);
    mpd_engine_sizes sizes = {0};
    mpd_engine_measure(&options, job.ranks, &sizes);
    CU_ASSERT(sizes.gradients > 4L * COUNT);
    start(options);
    job.gradient[COUNT - 1] = 1;
    for (int i = 0; i < 2; i++) {
        const mpd_step_result result = step();
        CU_ASSERT(result.outcome == MPD_STEP_APPLIED && result.grad_norm == job.ranks);
        memset(mpd_engine_gradient_buffer(job.engine, 0), 0xff, (size_t)sizes.gradients);
    }
}

static void the_loss_is_a_mean_over_targets_and_none_changes_nothing(void) {
    start(usual(MPD_FP16, MPD_REDUCE_ALLREDUCE, 8));
    mpd_engine_begin_step(job.engine, &(mpd_step){.micro_batches = 2, .targets = 110});
    for (mpd_engine_pass pass; mpd_engine_next_pass(job.engine, &pass);)
        mpd_exact_add(pass.loss, pass.micro_batch == 0 ? 10 * 1 : 100 * 2);
    mpd_step_result result;
    REQUIRE_OK(mpd_engine_finish_step(job.engine, &(mpd_step_request){0}, &result, &job.error), &job.error);
    CU_ASSERT(result.loss == 210.0 / 110);
    CU_ASSERT(step_with(job.ranks, 0).outcome == MPD_STEP_NO_TARGETS);
    CU_ASSERT(mpd_engine_updates(job.engine) == 1 && mpd_engine_scale(job.engine) == 8);
}

static void a_flipped_bit_in_one_replica_is_named_and_repaired(void) {
    mpd_error warning = {""};
    const mpd_notices notices = {keep_line, &warning};
    start(usual(MPD_FP16, MPD_REDUCE_ALLREDUCE, 8));
    REQUIRE_OK(mpd_engine_verify(job.engine, &notices, &job.error), &job.error);
    CU_ASSERT_STRING_EQUAL(warning.message, "");
    if (job.ranks < 4)
        return;
    if (job.rank == 2)
        ((uint16_t *)job.replica)[9] ^= 1;
    REQUIRE_OK(mpd_engine_verify(job.engine, &notices, &job.error), &job.error);
    CU_ASSERT(strstr(warning.message, "on rank 2 (") && weight(MPD_FP16, 9) == 0);
}

/* Leaves every weight at -ranks, and the all-gather of the weights started. */
static void step_on_all_weights(bool overlap) {
    mpd_engine_options options = usual(MPD_FP16, MPD_REDUCE_ALLREDUCE, 1);
    options.comm.overlap = overlap;
    start(options);
    for (int i = 0; i < COUNT; i++)
        job.gradient[i] = 1;
    CU_ASSERT(step().outcome == MPD_STEP_APPLIED);
}

/* Unlike `weight`, this does not wait for the all-gather. */
static bool all_weights_have_arrived(void) {
    bool arrived = true;
    for (int i = 0; i < COUNT; i++)
        arrived &= mpd_load(job.replica, MPD_FP16, i) == (float)-job.ranks;
    return arrived;
}

static void the_new_weights_are_there_on_request_after_a_wait_or_without_overlap(void) {
    step_on_all_weights(true);
    CU_ASSERT(weight(MPD_FP16, 0) < 0 && all_weights_have_arrived());
    step_on_all_weights(true);
    REQUIRE_OK(mpd_engine_wait(job.engine, &job.error), &job.error);
    CU_ASSERT(all_weights_have_arrived());
    step_on_all_weights(false);
    CU_ASSERT(all_weights_have_arrived());
}

static void verifying_and_publishing_may_follow_a_step_at_once(void) {
    mpd_error warning = {""};
    step_on_all_weights(true);
    REQUIRE_OK(mpd_engine_verify(job.engine, &(mpd_notices){keep_line, &warning}, &job.error), &job.error);
    CU_ASSERT_STRING_EQUAL(warning.message, "");
    step_on_all_weights(true);
    mpd_engine_publish(job.engine);
    CU_ASSERT(weight(MPD_FP16, 0) < 0 && all_weights_have_arrived());
}

int main(void) {
    open_job();
    const test_case cases[] = {TEST(the_scale_rests_at_its_maximum_and_then_halves),
                               TEST(the_scale_may_settle_below_one),
                               TEST(the_lift_keeps_a_small_logit_gradient_in_a_large_batch),
                               TEST(inf_or_nan_at_the_edge_of_any_shard_makes_all_skip),
                               TEST(a_sum_may_overflow_where_no_term_does),
                               TEST(nothing_is_divided_in_sixteen_bits),
                               TEST(micro_batches_add_up_in_fp32),
                               TEST(clipping_goes_by_the_unscaled_norm_of_all_shards),
                               TEST(an_fp32_wire_takes_no_memory_unless_it_is_ordered),
                               TEST(what_a_reduce_scatter_leaves_in_the_padding_does_no_harm),
                               TEST(the_loss_is_a_mean_over_targets_and_none_changes_nothing),
                               TEST(a_flipped_bit_in_one_replica_is_named_and_repaired),
                               TEST(the_new_weights_are_there_on_request_after_a_wait_or_without_overlap),
                               TEST(verifying_and_publishing_may_follow_a_step_at_once)};
    const int code = test_run("engine", cases, MPD_COUNT_OF(cases));
    close_job();
    return code;
}
