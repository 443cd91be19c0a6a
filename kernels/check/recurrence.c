/* Calls of the LSTM's kernels. */
#include "kernels/check/trial.h"

/* A position reads the one before as stored, so from the second on, a tipped rounding shows even in FP32
 * results. */
static void *recurrent_output(mpd_trial *t, const char *name, mpd_dtype dtype, mpd_extent extent,
                              bool filled) {
    const bool recurs = t->sizes[1] > 1;
    void *values = mpd_trial_output(t, name, dtype, extent, recurs ? ROUNDED_OFTEN : ROUNDED_ONCE, filled);
    if (recurs)
        mpd_trial_last(t)->precision = t->dtype;
    return values;
}

static mpd_lstm_args lstm_args(mpd_trial *t, bool projected_is_subject) {
    mpd_lstm_args args = {t->dtype, t->sizes[0], t->sizes[1], .width = t->sizes[2]};
    const int64_t rows = args.samples * args.length, width = args.width;
    args.projected = (projected_is_subject ? mpd_trial_subject : mpd_trial_input)(
        t, "projected", t->dtype, dense(rows, 4 * width), 0, has(t, WIDE) ? 60 : 1);
    args.weight = mpd_trial_input(t, "weight", t->dtype, dense(4 * width, width), 0, 1 / sqrtf((float)width));
    if (has(t, GIVEN)) {
        args.first_out = mpd_trial_input(t, "first_out", t->dtype, dense(args.samples, width), 0, 0.5F);
        args.first_cell = mpd_trial_input(t, "first_cell", MPD_FP32, dense(args.samples, width), 0, 1);
    }
    args.gates = recurrent_output(t, "gates", t->dtype, dense(rows, 4 * width), false);
    args.cells = recurrent_output(t, "cells", MPD_FP32, dense(rows, width), false);
    args.out = recurrent_output(t, "out", t->dtype, dense(rows, width), false);
    const mpd_extent scratch = dense(1, mpd_lstm_scratch_floats(args.samples, args.length, width));
    args.scratch = mpd_trial_output(t, "scratch", MPD_FP32, scratch, SCRATCH, false);
    /* Each position adds the errors of a product and of five exponentials. */
    t->terms = args.length * (width + 64);
    return args;
}

void mpd_try_lstm(mpd_trial *t) {
    const mpd_lstm_args args = lstm_args(t, true);
    while (mpd_trial_next(t))
        t->kernels->lstm(t->device, &args);
}

void mpd_try_lstm_backward(mpd_trial *t) {
    const mpd_lstm_args forward = lstm_args(t, false);
    const int64_t rows = forward.samples * forward.length, width = forward.width;
    mpd_lstm_backward_args args = {forward, .add_weight = has(t, ADD)};
    /* Nothing that the forward pass read or left in its scratch may be needed. */
    args.forward.projected =
        mpd_trial_output(t, "unread", t->dtype, dense(rows, 4 * width), UNCHANGED, false);
    const mpd_extent scratch = dense(1, mpd_lstm_scratch_floats(forward.samples, forward.length, width));
    args.forward.scratch = mpd_trial_output(t, "second scratch", MPD_FP32, scratch, SCRATCH, false);
    args.d_out = mpd_trial_subject(t, "d_out", t->dtype, dense(rows, width), 0, 1);
    args.d_projected =
        mpd_trial_output(t, "d_projected", t->dtype, dense(rows, 4 * width), ROUNDED_OFTEN, false);
    if (!has(t, FROZEN))
        args.d_weight = recurrent_output(t, "d_weight", MPD_FP32, dense(4 * width, width), args.add_weight);
    t->terms += rows;
    t->spreads = true; /* the zeros before the first position may be multiplied, or left out */
    while (mpd_trial_next(t)) {
        if (t->round == 1)
            t->kernels->lstm(t->device, &forward);
        t->kernels->lstm_backward(t->device, &args);
    }
}
