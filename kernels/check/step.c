/* Calls of the kernels that take gradients to new weights. */
#include "kernels/check/trial.h"

static mpd_exact_sum *started_sum(mpd_trial *t, mpd_expectation expect) {
    mpd_exact_sum *on_device = mpd_trial_bytes(t, "sum", sizeof *on_device, expect);
    mpd_exact_sum *sum = mpd_trial_content(t);
    if (sum)
        mpd_exact_add(sum, has(t, SUBNORMAL) ? 0x1p-36F : 3);
    return on_device;
}

static uint64_t *started_word(mpd_trial *t, const char *name, uint64_t value) {
    uint64_t *on_device = mpd_trial_bytes(t, name, sizeof value, SAME_BYTES);
    uint64_t *word = mpd_trial_content(t);
    if (word)
        *word = value;
    return on_device;
}

void mpd_try_sum(mpd_trial *t) {
    mpd_sum_args args = {.count = t->sizes[0]};
    args.values = mpd_trial_subject(t, "values", MPD_FP32, dense(1, args.count), 0, 1);
    args.sum = started_sum(t, SAME_BYTES);
    while (mpd_trial_next(t))
        t->kernels->sum(t->device, &args);
}

/* A power of two as the factor leaves one rounding, and so one right answer. */
void mpd_try_convert(mpd_trial *t) {
    const mpd_extent all = dense(1, t->sizes[0]);
    const int64_t first_index = ((int64_t)1 << 33) + 7, noted = t->sizes[1];
    mpd_convert_args args = {t->dtype,
                             mpd_trial_second_dtype(t),
                             all.width,
                             .add = has(t, ADD),
                             .factor = has(t, EVERY_VALUE)   ? 1
                                       : has(t, OVERFLOWING) ? 2
                                                             : 0.25F,
                             .first_index = first_index};
    void *from = mpd_trial_subject(t, "from", t->dtype, all, 0, 1);
    args.from = from;
    if (has(t, IN_PLACE))
        args.to = mpd_trial_result(t, from, SAME_VALUES);
    else if (!has(t, TEST_ONLY))
        args.to = mpd_trial_output(t, "to", args.to_dtype, all, SAME_VALUES, args.add);
    if (has(t, OPTIONAL | TEST_ONLY))
        args.first_non_finite =
            started_word(t, "first_non_finite", noted ? (uint64_t)(first_index + noted) : UINT64_MAX);
    while (mpd_trial_next(t))
        t->kernels->convert(t->device, &args);
}

/* Any bits are codes, so the blocks are filled as floats, of which each block's first is its scale. */
void mpd_try_dequantize(mpd_trial *t) {
    mpd_dequantize_args args = {t->dtype, .count = t->sizes[0]};
    args.from = mpd_trial_input(t, "from", MPD_FP32, dense(1, mpd_nf4_bytes(args.count) / 4), 0, 1);
    mpd_nf4_block *blocks = mpd_trial_content(t);
    if (blocks && has(t, WITH_NAN | WITH_INF | OVERFLOWING))
        blocks[1].scale = has(t, WITH_NAN) ? NAN : has(t, WITH_INF) ? INFINITY : 2e5F;
    args.to = mpd_trial_output(t, "to", t->dtype, dense(1, args.count), SAME_VALUES, false);
    while (mpd_trial_next(t))
        t->kernels->dequantize(t->device, &args);
}

void mpd_try_sum_parts(mpd_trial *t) {
    mpd_sum_parts_args args = {t->dtype, t->sizes[0], t->sizes[1], .add = has(t, ADD)};
    args.from = mpd_trial_subject(t, "from", t->dtype, dense(args.parts, args.count), 0, 1);
    args.sum = mpd_trial_output(t, "sum", MPD_FP32, dense(1, args.count), SAME_VALUES, args.add);
    while (mpd_trial_next(t))
        t->kernels->sum_parts(t->device, &args);
}

static void fold_in_pieces(const mpd_trial *t, const mpd_fold_args *whole) {
    const int64_t cut = whole->count / 3;
    for (int64_t part = 0; part < whole->parts; part++) {
        const float *from = whole->from + part * whole->count;
        if (cut)
            t->kernels->fold(t->device, &(mpd_fold_args){1, cut, from, whole->rate, whole->average});
        t->kernels->fold(t->device, &(mpd_fold_args){1, whole->count - cut, from + cut, whole->rate,
                                                     whole->average + cut});
    }
}

void mpd_try_fold(mpd_trial *t) {
    mpd_fold_args args = {t->sizes[0], t->sizes[1], .rate = 0.3F};
    args.from = mpd_trial_subject(t, "from", MPD_FP32, dense(args.parts, args.count), 0, 1);
    args.average = mpd_trial_output(t, "average", MPD_FP32, dense(1, args.count), ROUNDED_ONCE, true);
    mpd_trial_last(t)->scale = 1;
    while (mpd_trial_next(t)) {
        if (t->in_pieces)
            fold_in_pieces(t, &args);
        else
            t->kernels->fold(t->device, &args);
    }
}

/* Where the second call starts, as when a shard ends there; 0 for one call. */
static int64_t cut_of(const mpd_trial *t) {
    return t->in_pieces ? t->sizes[0] / 3 * MPD_BLOCK : 0;
}

void mpd_try_gradient_norm(mpd_trial *t) {
    const int64_t count = t->sizes[0] * MPD_BLOCK, cut = cut_of(t);
    mpd_gradient_norm_args head = {t->dtype, cut, .unscale = 0.3F};
    head.gradient = mpd_trial_subject(t, "gradient", t->dtype, dense(1, count), 0, 1);
    head.squares = started_sum(t, SAME_SUM);
    t->terms = MPD_BLOCK;
    while (mpd_trial_next(t)) {
        mpd_gradient_norm_args rest = head;
        rest.count = count - cut;
        rest.gradient = mpd_element(head.gradient, t->dtype, cut);
        if (cut)
            t->kernels->gradient_norm(t->device, &head);
        t->kernels->gradient_norm(t->device, &rest);
    }
}

static mpd_update_args update_from(mpd_update_args args, int64_t start) {
    args.count -= start;
    args.gradient = mpd_element(args.gradient, args.gradient_dtype, start);
    args.master += start;
    args.moment1 = args.moment1 ? args.moment1 + start : NULL;
    args.moment2 = args.moment2 ? args.moment2 + start : NULL;
    args.replica = mpd_element(args.replica, args.replica_dtype, start);
    args.decays += start / MPD_BLOCK;
    return args;
}

/* The moments are zero where the gradient is subnormal, or they would hide it. */
static float *moment(mpd_trial *t, const char *name, mpd_extent all, float mean, float deviation) {
    const float size = has(t, SUBNORMAL) ? 0 : 1;
    float *values = mpd_trial_output(t, name, MPD_FP32, all, ROUNDED_ONCE, false);
    mpd_trial_fill(t, size * mean, size * deviation);
    return values;
}

/* The settings are large and unlike, so that a term left out or misplaced shows. */
static mpd_update_args update_args(mpd_trial *t) {
    const int64_t blocks = t->sizes[0], moments = t->sizes[1];
    const mpd_extent all = dense(1, blocks * MPD_BLOCK);
    mpd_update_args args = {mpd_trial_second_dtype(t),
                            t->dtype,
                            all.width,
                            .unscale = 0.5F,
                            .clip = 0.7F,
                            .lr = 0.1F,
                            .weight_decay = 0.3F,
                            .beta1 = 0.9F,
                            .beta2 = 0.95F,
                            .epsilon = has(t, SUBNORMAL) ? 1e-8F : 0.01F,
                            .correction1 = 0.19F,
                            .correction2 = 0.0975F,
                            .round_master = has(t, ROUND_MASTER)};
    args.decays = mpd_trial_bytes(t, "decays", blocks, UNCHANGED);
    uint8_t *decays = mpd_trial_content(t);
    for (int64_t i = 0; decays && i < blocks; i++)
        decays[i] = i % 3 != 1;
    args.gradient = mpd_trial_subject(t, "gradient", args.gradient_dtype, all, 0, 1);
    args.moment1 = moments >= 1 ? moment(t, "moment1", all, 0, 1) : NULL;
    args.moment2 = moments >= 2 ? moment(t, "moment2", all, 1, 0.5F) : NULL;
    args.master = mpd_trial_output(t, "master", MPD_FP32, all, ROUNDED_ONCE, true);
    if (args.round_master)
        mpd_trial_last(t)->precision = t->dtype;
    args.replica = has(t, IN_PLACE) && t->dtype == MPD_FP32
                       ? args.master
                       : mpd_trial_output(t, "replica", t->dtype, all, ROUNDED_ONCE, false);
    return args;
}

void mpd_try_update(mpd_trial *t) {
    const mpd_update_args whole = update_args(t);
    mpd_update_args head = whole;
    head.count = cut_of(t);
    while (mpd_trial_next(t)) {
        const mpd_update_args rest = update_from(whole, head.count);
        if (head.count)
            t->kernels->update(t->device, &head);
        t->kernels->update(t->device, &rest);
    }
}

void mpd_try_hash(mpd_trial *t) {
    mpd_hash_args args = {.count = t->sizes[0] * MPD_BLOCK / 4};
    args.words = mpd_trial_input(t, "words", MPD_FP32, dense(args.count, 2), 0, 1);
    args.hash = started_word(t, "hash", UINT64_MAX - 5);
    while (mpd_trial_next(t))
        t->kernels->hash(t->device, &args);
}

void mpd_try_exponents(mpd_trial *t) {
    mpd_exponents_args args = {t->dtype, .count = t->sizes[0]};
    args.values = mpd_trial_subject(t, "values", t->dtype, dense(1, args.count), 0, 1);
    args.counts = mpd_trial_bytes(t, "counts", MPD_EXPONENTS * sizeof *args.counts, SAME_BYTES);
    uint64_t *counts = mpd_trial_content(t);
    for (int i = 0; counts && i < MPD_EXPONENTS; i++)
        counts[i] = UINT32_MAX;
    while (mpd_trial_next(t))
        t->kernels->exponents(t->device, &args);
}
