#include "src/data/files/array.h"

#include "kernels/dtype.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are copied as they lie");

static uint64_t element_bits(mpd_element_type type, const void *elements, int64_t index) {
    const unsigned char *at = (const unsigned char *)elements + index * type.bytes;
    uint64_t bits = 0;
    if (type.bytes == 1) /* constant sizes make each copy one load */
        bits = *at;
    else if (type.bytes == 2)
        memcpy(&bits, at, 2);
    else if (type.bytes == 4)
        memcpy(&bits, at, 4);
    else
        memcpy(&bits, at, 8);
    return type.big_endian ? __builtin_bswap64(bits) >> (64 - 8 * type.bytes) : bits;
}

int64_t mpd_element_integer(mpd_element_type type, const void *elements, int64_t index) {
    const uint64_t sign = type.kind == 'i' ? UINT64_C(1) << (8 * type.bytes - 1) : 0;
    return (int64_t)((element_bits(type, elements, index) ^ sign) - sign);
}

float mpd_element_float(mpd_element_type type, const void *elements, int64_t index) {
    if (type.kind == 'i')
        return (float)mpd_element_integer(type, elements, index);
    const uint64_t bits = element_bits(type, elements, index);
    if (type.kind == 'u')
        return (float)bits;
    if (type.bytes == 2)
        return mpd_fp16_to_float((uint16_t)bits);
    if (type.bytes == 4)
        return mpd_bits_float((uint32_t)bits);
    double value;
    memcpy(&value, &bits, sizeof value);
    return (float)value;
}
