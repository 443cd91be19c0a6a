#include "kernels/dtype.h"
#include "tests/harness.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    mpd_dtype dtype;
    int fraction_bits, bias;
    uint16_t infinity;
} format;

static const format formats[] = {{MPD_FP16, 10, 15, 0x7c00}, {MPD_BF16, 7, 127, 0x7f80}};
enum { SIGN = 0x8000 };

/* From the format's definition. The pattern of infinity reads as the power of two that rounds to it. */
static double magnitude_of(format f, int bits) {
    const int exponent = bits >> f.fraction_bits, fraction = bits % (1 << f.fraction_bits);
    return exponent ? ldexp(fraction + (1 << f.fraction_bits), exponent - f.bias - f.fraction_bits)
                    : ldexp(fraction, 1 - f.bias - f.fraction_bits);
}

static float widen(format f, int bits) {
    return f.dtype == MPD_FP16 ? mpd_fp16_to_float((uint16_t)bits) : mpd_bf16_to_float((uint16_t)bits);
}

static uint16_t narrow(format f, float value) {
    return f.dtype == MPD_FP16 ? mpd_float_to_fp16(value) : mpd_float_to_bf16(value);
}

static bool rounds_to(format f, float magnitude, int bits) {
    return narrow(f, magnitude) == bits && narrow(f, -magnitude) == (SIGN | bits);
}

static void every_finite_value_widens_exactly_and_comes_back(void) {
    for (const format *f = formats; f < formats + MPD_COUNT_OF(formats); f++)
        for (int bits = 0; bits < f->infinity; bits++) {
            const float value = (float)magnitude_of(*f, bits);
            CU_ASSERT_FATAL(mpd_float_bits(widen(*f, bits)) == mpd_float_bits(value));
            CU_ASSERT_FATAL(mpd_float_bits(widen(*f, SIGN | bits)) == mpd_float_bits(-value));
            CU_ASSERT_FATAL(rounds_to(*f, value, bits));
        }
}

/* This includes the ties with zero and with infinity. */
static void ties_go_to_even_and_their_neighbours_to_nearest(void) {
    for (const format *f = formats; f < formats + MPD_COUNT_OF(formats); f++)
        for (int bits = 0; bits < f->infinity; bits++) {
            const float tie = (float)((magnitude_of(*f, bits) + magnitude_of(*f, bits + 1)) / 2);
            CU_ASSERT_FATAL(rounds_to(*f, tie, bits + bits % 2));
            CU_ASSERT_FATAL(rounds_to(*f, nextafterf(tie, 0), bits));
            CU_ASSERT_FATAL(rounds_to(*f, nextafterf(tie, INFINITY), bits + 1));
        }
}

static void the_extremes_become_zero_and_infinity(void) {
    for (const format *f = formats; f < formats + MPD_COUNT_OF(formats); f++) {
        CU_ASSERT(rounds_to(*f, 0x1p-149F, 0));
        CU_ASSERT(rounds_to(*f, 0x1.fffffep127F, f->infinity));
        CU_ASSERT(rounds_to(*f, INFINITY, f->infinity));
        CU_ASSERT(widen(*f, f->infinity) == INFINITY && widen(*f, SIGN | f->infinity) == -INFINITY);
    }
}

static void nan_stays_nan_whatever_its_payload(void) {
    const uint32_t payloads[] = {0x7f800001U, 0x7f808000U, 0x7fc00000U,
                                 0x7fffffffU, 0xff800001U, 0xffffffffU};
    for (const format *f = formats; f < formats + MPD_COUNT_OF(formats); f++) {
        for (int bits = f->infinity + 1; bits < SIGN; bits++)
            CU_ASSERT_FATAL(isnan(widen(*f, bits)) && isnan(widen(*f, SIGN | bits)));
        for (int i = 0; i < MPD_COUNT_OF(payloads); i++)
            CU_ASSERT(isnan(widen(*f, narrow(*f, mpd_bits_float(payloads[i])))));
    }
}

static float stored_as(mpd_dtype dtype, float value) {
    union {
        float single;
        uint16_t half;
    } room = {0};
    mpd_store(&room, dtype, 0, value);
    return mpd_load(&room, dtype, 0);
}

static void the_traits_describe_what_is_stored(void) {
    for (mpd_dtype dtype = MPD_FP16; (int)dtype < MPD_DTYPE_COUNT; dtype++) {
        const mpd_dtype_traits traits = mpd_dtype_traits_of(dtype);
        CU_ASSERT(stored_as(dtype, 1 + traits.epsilon) > 1 && stored_as(dtype, 1 + traits.epsilon / 2) == 1);
        CU_ASSERT(stored_as(dtype, traits.smallest) > 0 && stored_as(dtype, traits.smallest / 2) == 0);
        void *pair = calloc(2, (size_t)traits.bytes);
        CU_ASSERT_PTR_NOT_NULL_FATAL(pair);
        mpd_store(pair, dtype, 1, 3);
        CU_ASSERT(mpd_load(mpd_element(pair, dtype, 1), dtype, 0) == 3 && mpd_load(pair, dtype, 0) == 0);
        free(pair);
    }
}

int main(void) {
    const test_case cases[] = {
        TEST(every_finite_value_widens_exactly_and_comes_back),
        TEST(ties_go_to_even_and_their_neighbours_to_nearest),
        TEST(the_extremes_become_zero_and_infinity),
        TEST(nan_stays_nan_whatever_its_payload),
        TEST(the_traits_describe_what_is_stored),
    };
    return test_run("dtype", cases, MPD_COUNT_OF(cases));
}
