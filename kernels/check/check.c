/* Naming, running and timing a case. */
#include "kernels/check/check.h"
#include "kernels/check/trial.h"

#include <inttypes.h>
#include <stdio.h>

bool mpd_check_is_heavy(const mpd_check_case *row) {
    return (row->flags & HEAVY) != 0;
}

static void append(char name[MPD_CHECK_NAME_BYTES], const char *separator, const char *word) {
    const size_t used = strlen(name);
    snprintf(name + used, MPD_CHECK_NAME_BYTES - used, "%s%s", separator, word);
}

void mpd_check_name(const mpd_check_case *row, mpd_dtype dtype, char name[MPD_CHECK_NAME_BYTES]) {
    static const char *const flags[] = {
        "a_transposed", "b_transposed", "bias",     "add",         "relu",         "sigmoid",
        "tanh",         "gelu",         "optional", "backward",    "rms",          "residual",
        "causal",       "dropout",      "in_place", "test_only",   "round_master", "with_fp16",
        "with_bf16",    "with_fp32",    "strided",  "unaligned",   "wide",         "subnormal",
        "overflowing",  "nan",          "inf",      "every_value", "leaky_relu",   "given",
        "heavy",        "gelu_erf",     "frozen",   "broadcast",   "position_ids", "plus_one",
        "scaled",       "sliding"};
    _Static_assert(SLIDING == (uint64_t)1 << (MPD_COUNT_OF(flags) - 1), "a name for each flag");
    name[0] = '\0';
    append(name, "", row->kernel);
    int sizes = MPD_CHECK_SIZES;
    while (sizes > 0 && row->sizes[sizes - 1] == 0)
        sizes--;
    for (int i = 0; i < sizes; i++) {
        char size[24];
        snprintf(size, sizeof size, "%" PRId64, row->sizes[i]);
        append(name, i ? "x" : " ", size);
    }
    for (int i = 0; i < MPD_COUNT_OF(flags); i++)
        if (row->flags >> i & 1U)
            append(name, " ", flags[i]);
    append(name, " ", mpd_dtype_name(dtype));
}

static mpd_trial trial_on(mpd_device *device, const mpd_check_case *row, mpd_dtype dtype, mpd_error *error) {
    return (mpd_trial){.row = row,
                       .sizes = row->sizes,
                       .dtype = dtype,
                       .device = device,
                       .kernels = device->kernels,
                       .error = error};
}

static mpd_status run_trial(mpd_trial *trial) {
    trial->row->call(trial);
    MPD_TRY(mpd_trial_collect(trial));
    return mpd_trial_check_guards(trial, trial->error);
}

static mpd_status run_against(const mpd_trial *reference, mpd_device *device, mpd_check_mode mode,
                              uint32_t unaligned) {
    mpd_trial trial = trial_on(device, reference->row, reference->dtype, reference->error);
    trial.unaligned = unaligned;
    trial.in_pieces = mode == MPD_CHECK_SAME_BITS;
    mpd_status status = run_trial(&trial);
    if (status == MPD_OK)
        status = mpd_trial_compare(&trial, reference, mode, trial.error);
    mpd_trial_release(&trial);
    return status;
}

/* A choice of the fast path that forgets one pointer shows only when that one alone is unaligned. */
static mpd_status run_each_unaligned(const mpd_trial *reference, mpd_device *device, mpd_check_mode mode) {
    for (int i = 0; i < reference->count; i++) {
        const mpd_status status = run_against(reference, device, mode, 1U << i);
        if (status != MPD_OK) {
            mpd_error_prefix(reference->error, "with only %s unaligned: ", reference->buffers[i].name);
            return status;
        }
    }
    return MPD_OK;
}

static mpd_status name_failure(mpd_status status, const mpd_trial *trial) {
    if (status != MPD_OK) {
        char name[MPD_CHECK_NAME_BYTES];
        mpd_check_name(trial->row, trial->dtype, name);
        mpd_error_prefix(trial->error, "%s: ", name);
    }
    return status;
}

mpd_status mpd_check_run(const mpd_check_case *row, mpd_dtype dtype, mpd_check_mode mode, mpd_device *device,
                         mpd_device *reference, mpd_error *error) {
    mpd_trial wanted = trial_on(reference, row, dtype, error);
    wanted.unaligned = has(&wanted, UNALIGNED) ? UINT32_MAX : 0;
    mpd_status status = run_trial(&wanted);
    if (status == MPD_OK)
        status = run_against(&wanted, device, mode, wanted.unaligned);
    else
        mpd_error_prefix(error, "on the reference (%s): ", reference->name);
    if (status == MPD_OK && wanted.unaligned && mode != MPD_CHECK_SAME_BITS)
        status = run_each_unaligned(&wanted, device, mode);
    mpd_trial_release(&wanted);
    return name_failure(status, &wanted);
}

static mpd_status time_trial(mpd_trial *trial, double *seconds) {
    mpd_device *device = trial->device;
    trial->started = device->backend->event_create(device);
    trial->stopped = device->backend->event_create(device);
    if (!trial->started || !trial->stopped)
        return MPD_OUT_OF_MEMORY(trial->error);
    trial->row->call(trial);
    MPD_TRY(trial->status);
    MPD_TRY(mpd_device_finish(device, MPD_STREAM_COMPUTE, trial->error));
    *seconds = device->backend->event_seconds(device, trial->started, trial->stopped) / trial->repeats;
    return MPD_OK;
}

mpd_status mpd_check_time(const mpd_check_case *row, mpd_dtype dtype, mpd_device *device, int repeats,
                          double *seconds, mpd_error *error) {
    mpd_trial trial = trial_on(device, row, dtype, error);
    trial.repeats = repeats;
    const mpd_status status = time_trial(&trial, seconds);
    mpd_trial_release(&trial);
    return name_failure(status, &trial);
}
