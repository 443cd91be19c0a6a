/* The self-check of attention with `visible`. In the warm-up only the trials run, so no call needs memory. */
#include "kernels/backend.h"
#include "tests/harness.h"

#include <stdio.h>

static void print_notice(void *context, const char *line) {
    (void)context;
    puts(line);
}

static int64_t passed_shapes(mpd_device *device) {
    mpd_device_report report = {0};
    device->backend->report(device, &report);
    return report.self_check.passed_shapes;
}

static void try_both_passes(mpd_device *device, mpd_attention_args forward) {
    const int64_t before = passed_shapes(device);
    device->kernels->attention(device, &forward);
    device->kernels->attention_backward(device, &(mpd_attention_backward_args){.forward = forward});
    CU_ASSERT_EQUAL(passed_shapes(device), before + 2);
}

static void attention_has_trials_of_its_own_with_visible(void) {
    static const int32_t unread[2];
    mpd_device *device = NULL;
    mpd_error error;
    REQUIRE_OK(mpd_device_open(&(mpd_device_options){.kind = MPD_DEVICE_CUDA, .threads = 1}, &device, &error),
               &error);
    device->notices.write = print_notice;
    device->backend->set_warm_up(device, true);
    mpd_attention_args args = {MPD_FP16,        .samples = 2,       .heads = 2,       .kv_heads = 1,
                               .head_size = 32, .query_length = 40, .key_length = 40, .causal = true,
                               .q_stride = 128, .kv_stride = 128};
    try_both_passes(device, args);
    args.visible = unread;
    try_both_passes(device, args);
    args.window = 5;
    try_both_passes(device, args);
    args.window = 0;
    args.dtype = MPD_BF16;
    args.causal = false;
    args.key_length = 150;
    args.dropout.probability = 0.1F;
    try_both_passes(device, args);
    REQUIRE_OK(mpd_device_finish(device, MPD_STREAM_COMPUTE, &error), &error);
    device->backend->close(device);
}

int main(void) {
    const test_case cases[] = {TEST(attention_has_trials_of_its_own_with_visible)};
    return test_run("trials", cases, MPD_COUNT_OF(cases));
}
