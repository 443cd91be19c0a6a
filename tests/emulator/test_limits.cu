/* The CUDA code at sizes that are too large for an op case. */
#include "kernels/cuda/divisor.cuh"

extern "C" {
#include "tests/harness.h"
}

static void division_by_multiplying_is_exact_on_both_sides_of_2_to_the_31(void) {
    const int64_t edge = (int64_t)1 << 31;
    const int64_t divisors[] = {1, 2, 3, 7, 224, 65537, edge / 2 + 1, edge - 1, edge, edge + 1, 5 * edge};
    const int64_t dividends[] = {0, edge / 3, edge, 2 * edge, 1000 * edge};
    for (const int64_t divisor : divisors)
        for (const int64_t near : dividends)
            for (int64_t offset = -2; offset <= 2; offset++) {
                const int64_t n = mpd_max(near + offset, 0);
                const int64_t by_a_multiple = mpd_max(near / divisor * divisor + offset, 0);
                CU_ASSERT(mpd_quotient(n, mpd_divisor_of(divisor)) == n / divisor);
                CU_ASSERT(mpd_quotient(by_a_multiple, mpd_divisor_of(divisor)) == by_a_multiple / divisor);
            }
}

static mpd_device *open_gpu(void) {
    const mpd_device_options options = {MPD_DEVICE_CUDA, 1, 0, NULL};
    mpd_device *device = NULL;
    mpd_error error;
    REQUIRE_OK(mpd_device_open(&options, &device, &error), &error);
    return device;
}

/* The callers pass no buffers, so a kernel that ran all the same would crash. */
static void close_after_refusal(mpd_device *device, const char *reason) {
    mpd_error error;
    ASSERT_FAILS(mpd_device_finish(device, MPD_STREAM_COMPUTE, &error), &error, MPD_FAILED, reason);
    device->backend->close(device);
}

static void a_context_too_long_for_plain_attention_is_refused(void) {
    mpd_attention_backward_args args = {};
    args.forward.dtype = MPD_FP32;
    args.forward.samples = args.forward.heads = args.forward.kv_heads = 1;
    args.forward.head_size = args.forward.q_stride = args.forward.kv_stride = 64;
    args.forward.query_length = args.forward.key_length = MPD_CUDA_SCRATCH_BYTES;
    mpd_device *device = open_gpu();
    device->kernels->attention(device, &args.forward);
    close_after_refusal(device, "the context is too long");
    device = open_gpu();
    device->kernels->attention_backward(device, &args);
    close_after_refusal(device, "the context is too long");
}

static void a_norm_too_wide_for_the_workspace_is_refused(void) {
    mpd_norm_backward_args args = {};
    args.samples = args.length = 1;
    args.width = MPD_CUDA_SCRATCH_BYTES;
    mpd_device *device = open_gpu();
    device->kernels->norm_backward(device, &args);
    close_after_refusal(device, "its width is too large");
}

int main(void) {
    const test_case cases[] = {TEST(division_by_multiplying_is_exact_on_both_sides_of_2_to_the_31),
                               TEST(a_context_too_long_for_plain_attention_is_refused),
                               TEST(a_norm_too_wide_for_the_workspace_is_refused)};
    return test_run("limits", cases, MPD_COUNT_OF(cases));
}
