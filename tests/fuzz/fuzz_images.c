/* A PNG, JPEG or WebP file: its header, its EXIF, and its pixels, resized as follows from its length.
 * words: src/image/image_file.c src/image/decode_png.c src/image/decode_jpeg.c src/image/decode_webp.c */
#include "src/data/files/array.h"
#include "src/image/image_file.h"
#include "tests/fuzz/fuzz.h"

#include <math.h>
#include <stdlib.h>
#include <zlib.h>

/* Larger images are valid too, but would take the run's time. */
enum { MOST_PIXELS = 1 << 18, SIGNATURE_BYTES = 8, CHUNK_FRAME_BYTES = 12 };

/* No mutation would find a PNG chunk's checksum. */
static void mend_checksums(unsigned char *file, int64_t bytes) {
    if (bytes < SIGNATURE_BYTES || memcmp(file, "\x89PNG", 4) != 0)
        return;
    for (int64_t at = SIGNATURE_BYTES; at + CHUNK_FRAME_BYTES <= bytes;) {
        const int64_t length = mpd_element_integer((mpd_element_type){'u', 4, true}, file + at, 0);
        if (at + CHUNK_FRAME_BYTES + length > bytes)
            return;
        const uint32_t sum = __builtin_bswap32((uint32_t)crc32(0, file + at + 4, (uInt)length + 4));
        at += CHUNK_FRAME_BYTES + length;
        memcpy(file + at - sizeof sum, &sum, sizeof sum);
    }
}

static void check_sample(const char *path, mpd_image_size size, uint64_t key) {
    const int64_t count = mpd_image_values(size);
    float *sample = malloc((size_t)count * sizeof *sample);
    FUZZ_CHECK(sample);
    for (int64_t i = 0; i < count; i++)
        sample[i] = NAN;
    const mpd_preprocessing how = {.resize = (mpd_resize)(key / 2 % 2),
                                   .filter = (mpd_filter)(key / 4 % 2),
                                   .crop = key / 8 % 2 ? 1 : 0.875,
                                   .rounding = (mpd_rounding)(key % 3)};
    if (FUZZ_ACCEPTS(mpd_image_file_load(path, size, &how, sample, &fuzz_error))) {
        mpd_image_augment(sample, size, (int64_t)(key % 4 * (key % 7)), true, key);
        for (int64_t i = 0; i < count; i++)
            FUZZ_CHECK(fabsf(sample[i]) < 1.001F);
    } else {
        /* What passes the check at the start must not fail in training. */
        FUZZ_CHECK(strstr(fuzz_error.message, path));
        FUZZ_CHECK(!FUZZ_ACCEPTS(mpd_image_file_verify(path, &fuzz_error)));
    }
    free(sample);
}

void fuzz_one(fuzz_bytes input) {
    unsigned char *content = malloc((size_t)input.bytes + 1);
    FUZZ_CHECK(content);
    memcpy(content, input.data, (size_t)input.bytes);
    mend_checksums(content, input.bytes);
    const mpd_path path = fuzz_file("image.png", (fuzz_bytes){(const char *)content, input.bytes});
    free(content);
    mpd_image_summary summary;
    if (!FUZZ_ACCEPTS(mpd_image_file_inspect(path.text, &summary, &fuzz_error)) ||
        summary.size.height * summary.size.width > MOST_PIXELS)
        return;
    const int64_t dice = input.bytes;
    const mpd_image_size size = {1 + dice % 13, 1 + dice % 17, dice % 2 ? 1 : 3};
    check_sample(path.text, dice % 5 ? size : summary.size, (uint64_t)dice);
}
