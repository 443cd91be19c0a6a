/* What counts as the same result. Two correct kernels add in different orders, so their FP32 results
 * differ by a noise that grows with the root of the number of terms. In 16 bits that noise now and then
 * tips a rounding, by one step. Anything larger, or more frequent, is a fault. */
#include "kernels/check/trial.h"

#include <float.h>
#include <inttypes.h>

static mpd_status check_untouched(const mpd_trial_buffer *buffer, int64_t from, int64_t to,
                                  mpd_error *error) {
    if (memcmp(buffer->before + from, buffer->after + from, (size_t)(to - from)) == 0)
        return MPD_OK;
    while (buffer->before[from] == buffer->after[from])
        from++;
    return MPD_FAIL(error, MPD_FAILED, "byte %" PRId64 " from the start of %s is no output, but has changed",
                    from - buffer->offset, buffer->name);
}

mpd_status mpd_trial_check_guards(const mpd_trial *trial, mpd_error *error) {
    for (const mpd_trial_buffer *buffer = trial->buffers; buffer < trial->buffers + trial->count; buffer++) {
        const mpd_extent extent = buffer->extent;
        const int64_t size = mpd_dtype_bytes(buffer->dtype);
        int64_t from = 0;
        for (int64_t row = 0; buffer->expect != UNCHANGED && row < extent.rows; row++) {
            const int64_t start = buffer->offset + row * extent.stride * size;
            MPD_TRY(check_untouched(buffer, from, start, error));
            from = start + (buffer->gaps_are_scratch ? extent.stride : extent.width) * size;
        }
        MPD_TRY(check_untouched(buffer, from, buffer->bytes, error));
    }
    return MPD_OK;
}

typedef struct {
    const mpd_trial *trial;
    const mpd_trial_buffer *buffer;
    const void *got, *wanted;
    bool same_bits;
    bool both_round;     /* so each may be off by the tolerance, to either side */
    bool wanted_spreads; /* an inf or NaN may have reached more of `wanted` than it must */
    double noise;        /* FP32's, relative */
    double epsilon;      /* the relative step of a 16-bit result; else 0 */
    double scale;
} comparison;

static double largest_finite(const mpd_trial_buffer *buffer, const void *data) {
    const mpd_extent extent = buffer->extent;
    float largest = 0;
    for (int64_t row = 0; row < extent.rows; row++)
        for (int64_t column = 0; column < extent.width; column++) {
            const float size = fabsf(mpd_load(data, buffer->dtype, row * extent.stride + column));
            if (mpd_is_finite(size) && size > largest)
                largest = size;
        }
    return largest;
}

static bool is_all_finite(const mpd_trial_buffer *buffer, const void *data) {
    const mpd_extent extent = buffer->extent;
    for (int64_t row = 0; row < extent.rows; row++)
        for (int64_t column = 0; column < extent.width; column++)
            if (!mpd_is_finite(mpd_load(data, buffer->dtype, row * extent.stride + column)))
                return false;
    return true;
}

static double noise_at(const comparison *c, float wanted) {
    return c->noise * (c->scale + fabsf(wanted));
}

static double tolerance_at(const comparison *c, float wanted) {
    if (c->same_bits || c->buffer->expect == SAME_VALUES)
        return 0;
    const double binade = mpd_bits_float(mpd_float_bits(wanted) & 0x7f800000U);
    const double step = fmax(c->epsilon * binade, mpd_dtype_traits_of(c->buffer->precision).smallest);
    return step + noise_at(c, wanted) + (c->buffer->expect == ROUNDED_OFTEN ? c->epsilon * c->scale : 0);
}

static bool agrees(const comparison *c, float got, float wanted) {
    if (mpd_float_bits(got) == mpd_float_bits(wanted) || (isnan(got) && isnan(wanted)))
        return true;
    if (c->same_bits)
        return false;
    if (mpd_is_finite(got) && mpd_is_finite(wanted))
        return fabs((double)got - wanted) <= tolerance_at(c, wanted);
    if (!has(c->trial, WITH_NAN | WITH_INF))
        return false;
    if (mpd_is_finite(got))
        return c->wanted_spreads;
    /* Whether an inf stays one or turns into NaN can depend on the order of operations. */
    return mpd_is_finite(wanted) ? c->trial->spreads : c->buffer->expect != SAME_VALUES;
}

typedef struct {
    int64_t tipped;
    double squared_error, squared_size;
} totals;

static mpd_status judge_totals(const comparison *c, totals sum, mpd_error *error) {
    const mpd_trial_buffer *buffer = c->buffer;
    const int64_t count = buffer->extent.rows * buffer->extent.width;
    if (buffer->expect == ROUNDED_ONCE && sum.tipped > 4 + count / 8)
        return MPD_FAIL(error, MPD_FAILED,
                        "%" PRId64 " of the %" PRId64 " elements of %s are a step off: "
                        "they were not rounded once, to nearest",
                        sum.tipped, count, buffer->name);
    const double limit = 1.5 * c->epsilon + c->noise;
    if (buffer->expect == ROUNDED_OFTEN && buffer->scale == 0 && c->scale > 0x1p-10 &&
        sum.squared_error > limit * limit * sum.squared_size)
        return MPD_FAIL(error, MPD_FAILED, "%s is off by %.3g of its L2 norm, more than %.3g", buffer->name,
                        sqrt(sum.squared_error / sum.squared_size), limit);
    return MPD_OK;
}

static mpd_status compare_floats(comparison *c, mpd_error *error) {
    const mpd_trial_buffer *buffer = c->buffer;
    const mpd_extent extent = buffer->extent;
    /* FP32's rounding is part of the noise. */
    c->epsilon = buffer->precision == MPD_FP32 ? 0 : mpd_dtype_traits_of(buffer->precision).epsilon;
    c->epsilon *= c->both_round && buffer->expect == ROUNDED_OFTEN ? 2 : 1;
    c->scale = buffer->scale > 0 ? buffer->scale : largest_finite(buffer, c->wanted);
    /* Two back ends may spread it to different places, but it must show in both. */
    c->wanted_spreads = c->both_round && c->trial->spreads && !is_all_finite(buffer, c->got);
    totals sum = {0};
    for (int64_t row = 0; row < extent.rows; row++)
        for (int64_t column = 0; column < extent.width; column++) {
            const float got = mpd_load(c->got, buffer->dtype, row * extent.stride + column);
            const float wanted = mpd_load(c->wanted, buffer->dtype, row * extent.stride + column);
            if (!agrees(c, got, wanted))
                return MPD_FAIL(error, MPD_FAILED,
                                "%s[%" PRId64 ", %" PRId64 "] is %.9g, not %.9g within %.3g", buffer->name,
                                row, column, got, wanted, tolerance_at(c, wanted));
            if (!mpd_is_finite(got) || !mpd_is_finite(wanted))
                continue;
            const double difference = fabs((double)got - wanted);
            sum.tipped += difference > noise_at(c, wanted);
            sum.squared_error += difference * difference;
            sum.squared_size += (double)wanted * wanted;
        }
    return judge_totals(c, sum, error);
}

static mpd_status compare_sums(const comparison *c, mpd_error *error) {
    mpd_exact_sum got = *(const mpd_exact_sum *)c->got;
    mpd_exact_sum wanted = *(const mpd_exact_sum *)c->wanted;
    if (got.non_finite != wanted.non_finite)
        return MPD_FAIL(error, MPD_FAILED, "%s counts %" PRId64 " terms that are not finite, not %" PRId64,
                        c->buffer->name, got.non_finite, wanted.non_finite);
    got.non_finite = wanted.non_finite = 0;
    if (fabs(mpd_exact_value(&got) - mpd_exact_value(&wanted)) > c->noise * mpd_exact_value(&wanted))
        return MPD_FAIL(error, MPD_FAILED, "%s is %.9g, not %.9g", c->buffer->name, mpd_exact_value(&got),
                        mpd_exact_value(&wanted));
    return MPD_OK;
}

static mpd_status compare_bytes(const comparison *c, mpd_error *error) {
    const uint8_t *got = c->got;
    const uint8_t *wanted = c->wanted;
    for (int64_t i = 0; i < c->buffer->extent.width * 4; i++)
        if (got[i] != wanted[i])
            return MPD_FAIL(error, MPD_FAILED, "byte %" PRId64 " of %s is %d, not %d", i, c->buffer->name,
                            got[i], wanted[i]);
    return MPD_OK;
}

mpd_status mpd_trial_compare(const mpd_trial *trial, const mpd_trial *reference, mpd_check_mode mode,
                             mpd_error *error) {
    for (int i = 0; i < trial->count; i++) {
        const mpd_trial_buffer *buffer = &trial->buffers[i];
        comparison c = {.trial = trial,
                        .buffer = buffer,
                        .got = buffer->after + buffer->offset,
                        .wanted = reference->buffers[i].after + reference->buffers[i].offset,
                        .same_bits = mode == MPD_CHECK_SAME_BITS,
                        .both_round = mode == MPD_CHECK_PEERS,
                        .noise = FLT_EPSILON * (8 + 2 * sqrt((double)trial->terms))};
        if (buffer->expect == SAME_BYTES || (buffer->expect == SAME_SUM && c.same_bits))
            MPD_TRY(compare_bytes(&c, error));
        else if (buffer->expect == SAME_SUM)
            MPD_TRY(compare_sums(&c, error));
        else if (buffer->expect >= SAME_VALUES)
            MPD_TRY(compare_floats(&c, error));
    }
    return MPD_OK;
}
