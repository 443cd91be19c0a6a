/* Which trials are due, what they found, and telling the user. */
#include "kernels/cuda/self_check.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Records and generated text bring thousands of lengths. After this many shapes outside the warm-up, only a
 * new kind of call is tried. */
enum { LATE_SHAPES = 128 };

/* The place of the variable's value among `choices`, whose first is the default. */
static mpd_status read_choice(const char *name, const char *const *choices, int count, int *chosen,
                              mpd_error *error) {
    const char *value = getenv(name);
    char listed[64] = "";
    for (*chosen = 0; *chosen < count; ++*chosen) {
        if (!value || !*value || strcmp(value, choices[*chosen]) == 0)
            return MPD_OK;
        const size_t used = strlen(listed);
        snprintf(listed + used, sizeof listed - used, "%s%s", used ? ", " : "", choices[*chosen]);
    }
    return MPD_FAIL(error, MPD_BAD_INPUT, "%s is \"%s\"; it takes one of %s", name, value, listed);
}

mpd_status mpd_cuda_self_check_start(mpd_cuda *cuda, mpd_error *error) {
    static const char *const switches[] = {"on", "off"}, *const logs[] = {"off", "shapes", "candidates"};
    int is_off = 0, log = 0;
    MPD_TRY(read_choice("MPDIST_CUDA_SELF_CHECK", switches, MPD_COUNT_OF(switches), &is_off, error));
    MPD_TRY(read_choice("MPDIST_CUDA_LOG", logs, MPD_COUNT_OF(logs), &log, error));
    cuda->check.counts.is_on = !is_off;
    cuda->check.log = (mpd_cuda_log)log;
    return MPD_OK;
}

void mpd_cuda_shape_add(mpd_cuda_shape *shape, uint64_t setting) {
    shape->exact = mpd_random(shape->exact + 1, setting);
    shape->kind = mpd_random(shape->kind, setting);
}

void mpd_cuda_shape_add_size(mpd_cuda_shape *shape, int64_t size) {
    shape->exact = mpd_random(shape->exact, (uint64_t)size);
    shape->kind = mpd_random(shape->kind, (uint64_t)__builtin_clzll((uint64_t)size | 1));
}

/* The hash's slot in the table of tried shapes, or the empty one where it belongs. */
static uint64_t slot_of(const mpd_cuda_self_check *check, uint64_t hash) {
    uint64_t slot = hash % MPD_CUDA_SHAPE_SLOTS;
    while (check->tried[slot] != 0 && check->tried[slot] != hash)
        slot = (slot + 1) % MPD_CUDA_SHAPE_SLOTS;
    return slot;
}

static bool was_tried(const mpd_cuda_self_check *check, uint64_t hash) {
    return check->tried[slot_of(check, hash)] != 0;
}

static void remember(mpd_cuda_self_check *check, uint64_t hash) {
    if (check->tried_count >= MPD_CUDA_SHAPE_SLOTS / 2) { /* forgetting costs only a repeated trial */
        memset(check->tried, 0, sizeof check->tried);
        check->tried_count = 0;
    }
    check->tried_count += !was_tried(check, hash);
    check->tried[slot_of(check, hash)] = hash;
}

bool mpd_cuda_trial_is_due(const mpd_cuda *cuda, mpd_cuda_shape shape) {
    const mpd_cuda_self_check *check = &cuda->check;
    const bool is_exact = cuda->warming_up || check->late_shapes < LATE_SHAPES;
    return check->counts.is_on && !cuda->failed && !was_tried(check, is_exact ? shape.exact : shape.kind);
}

void mpd_cuda_log_trial(const mpd_cuda *cuda, const char *what, const mpd_cuda_result *result) {
    static const char *const outcomes[] = {[MPD_TRIAL_SKIPPED] = "the device failed",
                                           [MPD_TRIAL_NO_MEMORY] = "no memory for a trial",
                                           [MPD_TRIAL_REFUSED] = "refused at the launch",
                                           [MPD_TRIAL_WRONG] = "WRONG: it ",
                                           [MPD_TRIAL_PASSED] = "passed"};
    if (cuda->check.log != MPD_LOG_OFF)
        mpd_notice(&cuda->device.notices, "trial %9.3f ms, error %.2f  %s: %s%s", 1e3 * result->seconds,
                   (double)result->error, what, outcomes[result->outcome], result->flaw);
}

void mpd_cuda_record_trial(mpd_cuda *cuda, mpd_cuda_shape shape, const char *what,
                           const mpd_cuda_result *result) {
    mpd_cuda_self_check *check = &cuda->check;
    mpd_cuda_log_trial(cuda, what, result);
    if (result->outcome != MPD_TRIAL_PASSED && result->outcome != MPD_TRIAL_NO_MEMORY)
        return;
    remember(check, shape.exact);
    remember(check, shape.kind);
    check->late_shapes += !cuda->warming_up;
    if (result->outcome == MPD_TRIAL_PASSED) {
        check->counts.passed_shapes++;
        return;
    }
    check->counts.unchecked_shapes++;
    mpd_cuda_warn(cuda, MPD_WARN_UNCHECKED,
                  "%s has too little free memory for the self-check of %s, which runs unchecked; a lower "
                  "train.micro_batch leaves room",
                  cuda->device.name, what);
}

bool mpd_cuda_would_warn(const mpd_cuda *cuda, mpd_cuda_warning kind) {
    return kind <= MPD_WARN_WRONG_PATH || !(cuda->check.verdict.warning_kinds >> kind & 1);
}

void mpd_cuda_warn(mpd_cuda *cuda, mpd_cuda_warning kind, const char *format, ...) {
    mpd_verdict *verdict = &cuda->check.verdict;
    if (!mpd_cuda_would_warn(cuda, kind))
        return;
    char text[sizeof verdict->warning];
    va_list arguments;
    va_start(arguments, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): version 14 errs on a file built twice */
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    mpd_notice(&cuda->device.notices, "warning: %s", text);
    if (!verdict->warning[0] || kind <= MPD_WARN_WRONG_PATH)
        memcpy(verdict->warning, text, sizeof text);
    verdict->warning_kinds |= 1U << kind;
}

static void switch_off(mpd_cuda *cuda, uint32_t paths) {
    cuda->check.verdict.wrong_paths |= paths;
    cuda->paths &= ~paths;
}

void mpd_cuda_drop_path(mpd_cuda *cuda, uint32_t path, const char *what, const mpd_cuda_result *result) {
    switch_off(cuda, path);
    mpd_cuda_warn(cuda, MPD_WARN_WRONG_PATH,
                  "the self-check switches off the path \"%s\" on %s: %s %s. %s; `mpdist doctor` checks "
                  "every kernel",
                  mpd_cuda_path_of(path)->name, cuda->device.name, what, result->flaw,
                  mpd_cuda_path_of(path)->cost);
}

bool mpd_cuda_is_dropped(const mpd_cuda *cuda, uint64_t kernel) {
    const mpd_verdict *verdict = &cuda->check.verdict;
    for (int i = 0; i < verdict->wrong_kernel_count; i++)
        if (verdict->wrong_kernels[i] == kernel)
            return true;
    return false;
}

void mpd_cuda_drop_kernel(mpd_cuda *cuda, uint64_t kernel) {
    mpd_verdict *verdict = &cuda->check.verdict;
    const mpd_cuda_result too_many = {.flaw = "gives wrong results with too many of its algorithms"};
    if (mpd_cuda_is_dropped(cuda, kernel))
        return;
    if (verdict->wrong_kernel_count < MPD_COUNT_OF(verdict->wrong_kernels))
        verdict->wrong_kernels[verdict->wrong_kernel_count++] = kernel;
    else if (cuda->paths & MPD_PATH_CUBLAS)
        mpd_cuda_drop_path(cuda, MPD_PATH_CUBLAS, "cuBLASLt", &too_many);
    cuda->check.counts.wrong_kernels = verdict->wrong_kernel_count;
}

bool mpd_cuda_take_verdict(mpd_device *device, mpd_verdict *verdict) {
    mpd_verdict *own = &mpd_cuda_of(device)->check.verdict;
    *verdict = *own;
    own->warning[0] = '\0';
    return verdict->warning[0] != '\0';
}

void mpd_cuda_follow_verdict(mpd_device *device, const mpd_verdict *verdict) {
    mpd_cuda *cuda = mpd_cuda_of(device);
    switch_off(cuda, verdict->wrong_paths);
    for (int i = 0; i < verdict->wrong_kernel_count; i++)
        mpd_cuda_drop_kernel(cuda, verdict->wrong_kernels[i]);
}
