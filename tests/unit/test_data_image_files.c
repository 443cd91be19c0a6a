/* Decoding and scaling single PNG, JPEG and WebP files. */
#include "src/image/decoder.h"
#include "src/image/exif.h"
#include "src/image/image_file.h"
#include "src/image/write_png.h"
#include "tests/unit/image_support.h"

#include <math.h>
#include <unistd.h>
#include <zlib.h>

#define BYTES(text) text, sizeof(text) - 1
#define EXIF(orientation) "MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0" orientation "\0\0\0\0\0\0"

static float sample[4096];
static uint8_t pixels[128 * 192 * 4];

static const mpd_preprocessing DEFAULTS = {{0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}, .crop = 1};

static void read_as(const file_bytes *file, mpd_image_size size, mpd_preprocessing how) {
    REQUIRE_OK(mpd_image_file_load(save("image", file), size, &how, sample, &error), &error);
}

static void read_file(const file_bytes *file, mpd_image_size size) {
    read_as(file, size, DEFAULTS);
}

static bool is_near(int index, double byte, double tolerance) {
    return fabs((sample[index] + 1) * 127.5 - byte) <= tolerance;
}

static bool sample_is(const uint8_t *expected, int count, double tolerance) {
    for (int i = 0; i < count; i++)
        if (!is_near(i, expected[i], tolerance))
            return false;
    return true;
}

static mpd_status inspect(const file_bytes *file, mpd_image_summary *summary) {
    return mpd_image_file_inspect(save("image.jpg", file), summary, &error);
}

#define ASSERT_REFUSED_AT_START(file, text)                                                                  \
    ASSERT_FAILS(inspect(file, &(mpd_image_summary){0}), &error, MPD_BAD_INPUT, text)

static file_bytes noisy_jpeg(bool is_progressive) {
    for (int i = 0; i < 32 * 32; i++)
        pixels[i] = (uint8_t)(i * i / 7);
    return make_jpeg(pixels, (mpd_image_size){32, 32, 1}, JCS_GRAYSCALE, is_progressive);
}

static int64_t find_marker(const file_bytes *file, unsigned char marker) {
    const unsigned char *at = memmem(file->bytes, (size_t)file->count, (unsigned char[]){0xff, marker}, 2);
    return at - file->bytes;
}

static void written_png_reads_back(void) {
    for (int i = 0; i < 5 * 7 * 3; i++)
        pixels[i] = (uint8_t)(i * 37);
    const mpd_path path = mpd_path_join(test_folder(), "out.png");
    for (int channels = 1; channels <= 3; channels += 2) {
        REQUIRE_OK(mpd_png_write(path.text, pixels, 5, 7, channels, &error), &error);
        REQUIRE_OK(
            mpd_image_file_load(path.text, (mpd_image_size){5, 7, channels}, &DEFAULTS, sample, &error),
            &error);
        for (int i = 0; i < 5 * 7 * channels; i++)
            CU_ASSERT(sample[i] == (float)pixels[i] / 127.5F - 1);
    }
    ASSERT_FAILS(mpd_png_write(path.text, pixels, 5, 7, 2, &error), &error, MPD_BAD_INPUT, "1 or 3 channels");
    ASSERT_FAILS(mpd_png_write(mpd_path_join(path.text, "x").text, pixels, 1, 1, 1, &error), &error,
                 MPD_FAILED, "out.png/x");
}

static void png_of_every_type(void) {
    static const png_color palette[] = {{1, 2, 3}, {10, 20, 30}};
    static const struct {
        int type, depth;
        const char *rows;
        uint8_t expected[6];
    } cases[] = {
        {PNG_COLOR_TYPE_GRAY, 1, "\0\1", {0, 0, 0, 255, 255, 255}},
        {PNG_COLOR_TYPE_GRAY, 2, "\1\2", {85, 85, 85, 170, 170, 170}},
        {PNG_COLOR_TYPE_GRAY, 4, "\1\17", {17, 17, 17, 255, 255, 255}},
        {PNG_COLOR_TYPE_GRAY, 16, "\1\1\xff\xff", {1, 1, 1, 255, 255, 255}},
        {PNG_COLOR_TYPE_GA, 8, "\0\x33\7\xff", {204, 204, 204, 7, 7, 7}},
        {PNG_COLOR_TYPE_GA, 16, "\0\0\x33\x33\7\7\xff\xff", {204, 204, 204, 7, 7, 7}},
        {PNG_COLOR_TYPE_RGB, 16, "\1\1\2\2\3\3\4\4\5\5\6\6", {1, 2, 3, 4, 5, 6}},
        {PNG_COLOR_TYPE_RGBA, 8, "\1\2\3\0\4\5\6\xff", {255, 255, 255, 4, 5, 6}},
        {PNG_COLOR_TYPE_RGBA, 16, "\1\1\2\2\3\3\0\0\4\4\5\5\6\6\xff\xff", {255, 255, 255, 4, 5, 6}},
        {PNG_COLOR_TYPE_PALETTE, 1, "\0\1", {255, 255, 255, 10, 20, 30}},
    };
    for (int i = 0; i < 2 * MPD_COUNT_OF(cases); i++) {
        const int type = cases[i / 2].type;
        const file_bytes file =
            make_png((png_recipe){1, 2, type, cases[i / 2].depth, i % 2, cases[i / 2].rows,
                                  .palette = type == PNG_COLOR_TYPE_PALETTE ? palette : NULL, .colours = 2});
        read_file(&file, (mpd_image_size){1, 2, 3});
        CU_ASSERT(sample_is(cases[i / 2].expected, 6, 1e-4));
    }
}

static void sixteen_bits_keep_their_precision(void) {
    const file_bytes file = make_png((png_recipe){1, 1, PNG_COLOR_TYPE_GRAY, 16, .rows = "\0\x40"});
    read_file(&file, (mpd_image_size){1, 1, 1});
    CU_ASSERT(is_near(0, 64 / 257.0, 1e-4));
}

static void jpeg_of_every_type(void) {
    static const struct {
        J_COLOR_SPACE stored;
        int channels;
        uint8_t pixel[4], expected[3], luma;
    } cases[] = {
        {JCS_GRAYSCALE, 1, {90}, {90, 90, 90}, 90},
        {JCS_YCbCr, 3, {200, 100, 50}, {200, 100, 50}, 124},
        {JCS_RGB, 3, {200, 100, 50}, {200, 100, 50}, 124},
        {JCS_CMYK, 4, {250, 125, 0, 204}, {200, 100, 0}, 118},
        {JCS_YCCK, 4, {250, 125, 0, 204}, {200, 100, 0}, 118},
    };
    for (int i = 0; i < 2 * MPD_COUNT_OF(cases); i++) {
        const mpd_image_size size = {19, 21, cases[i / 2].channels};
        for (int at = 0; at < mpd_image_values(size); at++)
            pixels[at] = cases[i / 2].pixel[at % size.channels];
        const file_bytes file = make_jpeg(pixels, size, cases[i / 2].stored, i % 2);
        read_file(&file, (mpd_image_size){4, 4, 3});
        CU_ASSERT(sample_is(cases[i / 2].expected, 3, 2));
        read_file(&file, (mpd_image_size){4, 4, 1});
        const uint8_t luma = cases[i / 2].luma;
        CU_ASSERT(is_near(15, luma, 2));
    }
}

static void adobes_marker_may_be_lost_or_odd(void) {
    file_bytes file = make_jpeg((uint8_t[]){250, 125, 0, 204}, (mpd_image_size){1, 1, 4}, JCS_CMYK, false);
    file.bytes[find_marker(&file, 0xee) + 1] = JPEG_COM;
    read_file(&file, (mpd_image_size){1, 1, 3});
    CU_ASSERT(sample_is((uint8_t[]){200, 100, 0}, 3, 2));
    file = make_jpeg((uint8_t[]){250, 125, 0, 204}, (mpd_image_size){1, 1, 4}, JCS_YCCK, false);
    file.bytes[find_marker(&file, 0xee) + 15] = 1; /* the transform for three channels */
    read_file(&file, (mpd_image_size){1, 1, 3});
    CU_ASSERT(sample_is((uint8_t[]){200, 100, 0}, 3, 2));
}

static void webp_of_every_type(void) {
    for (int kind = 0; kind < 4; kind++) {
        const bool is_lossless = kind % 2, has_alpha = kind / 2;
        for (int i = 0; i < 4 * 19 * 21; i++)
            pixels[i] = (uint8_t[]){200, 100, 50, has_alpha ? 51 : 255}[i % 4];
        const file_bytes file = make_webp(pixels, 19, 21, is_lossless);
        mpd_image_summary summary;
        REQUIRE_OK(inspect(&file, &summary), &error);
        CU_ASSERT(summary.size.height == 19 && summary.size.width == 21 && summary.size.channels == 3);
        read_file(&file, summary.size);
        CU_ASSERT(sample_is(has_alpha ? (uint8_t[]){244, 224, 214} : pixels, 3, is_lossless ? 1e-4 : 2));
    }
}

#define GREY_2_BY_3 (const uint8_t *)"aaa\377bbb\377ccc\377ddd\377eee\377fff\377", 2, 3

static void webp_has_exif_after_its_pixels(void) {
    for (int prefix = 0; prefix <= 6; prefix += 6) {
        const char exif[] = "Exif\0\0" EXIF("\6");
        file_bytes file = make_webp(GREY_2_BY_3, true);
        insert_chunk(&file, 12, "VP8X", BYTES("\x08\0\0\0\2\0\0\1\0\0"));
        insert_chunk(&file, file.count, "EXIF", exif + 6 - prefix, 26 + (uint32_t)prefix);
        mpd_image_summary summary;
        REQUIRE_OK(inspect(&file, &summary), &error);
        CU_ASSERT_EQUAL(summary.size.height, 3);
        read_file(&file, (mpd_image_size){3, 2, 1});
        CU_ASSERT(sample_is((const uint8_t *)"daebfc", 6, 1e-3));
    }
}

/* The frames start two pixels to the right, on a canvas that is 5 wide. */
static void an_animation_gives_its_first_frame(void) {
    file_bytes file = {BYTES("RIFF....WEBP")};
    insert_chunk(&file, file.count, "VP8X", BYTES("\2\0\0\0\4\0\0\1\0\0"));
    insert_chunk(&file, file.count, "ANIM", BYTES("\0\0\0\0\0\0"));
    memset(pixels, 255, 24);
    file_bytes frames[] = {make_webp(GREY_2_BY_3, true), make_webp(pixels, 2, 3, true)};
    for (file_bytes *frame = frames; frame < frames + 2; frame++) {
        insert(frame, 12, BYTES("\1\0\0\0\0\0\2\0\0\1\0\0\1\0\0\0"));
        insert_chunk(&file, file.count, "ANMF", frame->bytes + 12, (uint32_t)frame->count - 12);
    }
    read_file(&file, (mpd_image_size){2, 5, 1});
    CU_ASSERT(sample_is((const uint8_t *)"\377\377abc\377\377def", 10, 1e-3));
    file.bytes[24] = 3; /* the frame now overhangs the canvas */
    ASSERT_FAILS(mpd_image_file_verify(save("a", &file), &error), &error, MPD_BAD_INPUT,
                 "a damaged WebP file");
    memset(file.bytes + 24, 0xff, 2);
    ASSERT_REFUSED_AT_START(&file, "65536 wide, over the limit");
}

static void damaged_webp_is_a_failure(void) {
    file_bytes file = make_webp(GREY_2_BY_3, true);
    memset(file.bytes + 25, 0xff, (size_t)file.count - 25);
    ASSERT_FAILS(mpd_image_file_verify(save("a", &file), &error), &error, MPD_BAD_INPUT, "its pixels cannot");
    file.bytes[20] = 0;
    ASSERT_REFUSED_AT_START(&file, "its header cannot");
}

static void exif_turns_images_upright(void) {
    static const char *const upright[] = {"abcdef", "cbafed", "fedcba", "defabc",
                                          "adbecf", "daebfc", "fcebda", "cfbead"};
    for (int orientation = 1; orientation <= 8; orientation++) {
        char exif[] = EXIF("\1"), segment[] = "\xff\xe1\0\x22"
                                              "Exif\0\0" EXIF("\1");
        exif[19] = segment[29] = (char)orientation;
        const mpd_image_size size = mpd_oriented_size((mpd_image_size){2, 3, 1}, orientation);
        file_bytes file = make_png((png_recipe){2, 3, PNG_COLOR_TYPE_GRAY, 8, .rows = "abcdef", .exif = exif,
                                                .exif_bytes = sizeof exif - 1});
        read_file(&file, size);
        CU_ASSERT(sample_is((const uint8_t *)upright[orientation - 1], 6, 1e-4));
        file = make_jpeg((const uint8_t *)"abcdef", (mpd_image_size){2, 3, 1}, JCS_GRAYSCALE, false);
        insert(&file, 2, BYTES(segment));
        read_file(&file, size);
        CU_ASSERT(sample_is((const uint8_t *)upright[orientation - 1], 6, 1.01));
        mpd_image_summary summary;
        REQUIRE_OK(inspect(&file, &summary), &error);
        CU_ASSERT_EQUAL(summary.size.height, orientation < 5 ? 2 : 3);
    }
}

static void exif_may_follow_the_pixels(void) {
    unsigned char chunk[] = "\0\0\0\x1a"
                            "eXIf" EXIF("\6") "crc.";
    png_save_uint_32(chunk + 34, (png_uint_32)crc32(0, chunk + 4, 30));
    file_bytes file = make_png((png_recipe){2, 3, PNG_COLOR_TYPE_GRAY, 8, .rows = "abcdef"});
    insert(&file, file.count - 12, BYTES(chunk));
    read_file(&file, (mpd_image_size){3, 2, 1});
    CU_ASSERT(sample_is((const uint8_t *)"daebfc", 6, 1e-4));
}

static void damaged_exif_means_upright(void) {
    const unsigned char little[] = "II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\6\0\0\0";
    for (int bytes = 0; bytes <= 22; bytes++)
        CU_ASSERT_EQUAL(mpd_exif_orientation(little, bytes), bytes == 22 ? 6 : MPD_UPRIGHT);
    CU_ASSERT_EQUAL(mpd_exif_orientation((const unsigned char *)BYTES(EXIF("\11"))), MPD_UPRIGHT);
    CU_ASSERT_EQUAL(mpd_exif_orientation((const unsigned char *)BYTES("MM\0*\xff\xff\xff\xff")), MPD_UPRIGHT);
}

/* The image's edges cut the filter short, so there the outermost stripe shows a little, as with Pillow. */
static void shrinking_does_not_alias(void) {
    for (int i = 0; i < 90 * 90; i++)
        pixels[i] = i % 2 ? 255 : 0;
    const file_bytes file = make_png((png_recipe){90, 90, PNG_COLOR_TYPE_GRAY, 8, .rows = pixels});
    read_file(&file, (mpd_image_size){10, 10, 1});
    for (int i = 0; i < 100; i++)
        CU_ASSERT(is_near(i, i % 10 == 0 ? 122 : i % 10 == 9 ? 133 : 127.5, 2));
}

/* The filter keeps a ramp's value at each pixel's centre, so any shift shows. The sides are no multiples of a
 * JPEG's blocks. */
static void the_centre_is_cut_at_every_scale(void) {
    enum { HEIGHT = 121, WIDTH = 185 };
    for (int i = 0; i < HEIGHT * WIDTH; i++)
        pixels[i] = (uint8_t)(i % WIDTH);
    const file_bytes files[] = {make_png((png_recipe){HEIGHT, WIDTH, PNG_COLOR_TYPE_GRAY, 8, .rows = pixels}),
                                make_jpeg(pixels, (mpd_image_size){HEIGHT, WIDTH, 1}, JCS_GRAYSCALE, false)};
    for (int i = 0; i < MPD_COUNT_OF(files); i++)
        for (int side = 7; side < 64; side *= 2) {
            read_file(&files[i], (mpd_image_size){side, side, 1});
            for (int x = 0; x < side; x++)
                CU_ASSERT(is_near(x, (WIDTH - HEIGHT) / 2.0 + (x + 0.5) * HEIGHT / side - 0.5, 1.2));
        }
}

/* A ramp keeps its value at each pixel's centre, so the first two pixels show where the cut starts, and its
 * step. 20 / 0.85 is 23.5, and the libraries scale 46 by 93 to 23 by 46. */
static void each_library_cuts_at_its_own_pixel(void) {
    static const struct {
        mpd_resize resize;
        mpd_rounding rounding;
        double start, step; /* across */
    } cases[] = {
        {MPD_RESIZE_CROP, MPD_ROUND_EXACT, (93 - 46 * 0.85) / 2, 46 * 0.85 / 20},
        {MPD_RESIZE_CROP, MPD_ROUND_TRANSFORMERS, 13 * 93 / 46.0, 93 / 46.0},
        {MPD_RESIZE_STRETCH, MPD_ROUND_EXACT, 93 * 0.15 / 2, 93 * 0.85 / 20},
        {MPD_RESIZE_STRETCH, MPD_ROUND_TRANSFORMERS, 1 * 93 / 23.0, 93 / 23.0},
        {MPD_RESIZE_STRETCH, MPD_ROUND_TIMM, 2 * 93 / 23.0, 93 / 23.0},
    };
    for (int i = 0; i < 2 * MPD_COUNT_OF(cases); i++) {
        const bool is_mirrored = i % 2;
        for (int at = 0; at < 46 * 93; at++)
            pixels[at] = (uint8_t)(is_mirrored ? 92 - at % 93 : at % 93);
        const file_bytes file =
            make_png((png_recipe){46, 93, PNG_COLOR_TYPE_GRAY, 8, .rows = pixels,
                                  .exif = is_mirrored ? EXIF("\2") : NULL, .exif_bytes = 26});
        read_as(&file, (mpd_image_size){20, 20, 1},
                (mpd_preprocessing){.resize = cases[i / 2].resize,
                                    .filter = MPD_FILTER_BICUBIC,
                                    .crop = 0.85,
                                    .rounding = cases[i / 2].rounding});
        for (int x = 1; x < 19; x++)
            CU_ASSERT(is_near(x, cases[i / 2].start + (x + 0.5) * cases[i / 2].step - 0.5, 0.55));
    }
}

/* The expected values are Pillow's. */
static void the_cubic_is_pillows_and_stays_in_range(void) {
    const file_bytes files[] = {
        make_png((png_recipe){1, 4, PNG_COLOR_TYPE_GRAY, 8, .rows = "\0\0\xff\xff"}),
        make_png((png_recipe){1, 4, PNG_COLOR_TYPE_GRAY, 16, .rows = "\0\0\0\0\xff\xff\xff\xff"})};
    for (int i = 0; i < MPD_COUNT_OF(files); i++) {
        read_as(&files[i], (mpd_image_size){1, 8, 1},
                (mpd_preprocessing){.resize = MPD_RESIZE_STRETCH, .filter = MPD_FILTER_BICUBIC, .crop = 1});
        CU_ASSERT(sample_is((uint8_t[]){0, 0, 0, 52, 203, 255, 255, 255}, 8, 0.5));
    }
}

/* The mean is 1. Across first, the rows give 1.5 and 0.5, which both round up, and so does their mean. */
static void following_a_library_rounds_as_pillow_does(void) {
    const mpd_preprocessing how = {.crop = 1, .rounding = MPD_ROUND_TIMM};
    const file_bytes files[] = {make_png((png_recipe){2, 2, PNG_COLOR_TYPE_GRAY, 8, .rows = "\1\2\1\0"}),
                                make_png((png_recipe){2, 2, PNG_COLOR_TYPE_GRAY, 8, .rows = "\1\2\1\0",
                                                      .exif = EXIF("\5"), .exif_bytes = 26})};
    for (int i = 0; i < MPD_COUNT_OF(files); i++) {
        read_as(&files[i], (mpd_image_size){1, 1, 3}, how);
        CU_ASSERT(is_near(2, 2 - i, 1e-4));
    }
}

static void channels_get_their_own_mean_and_deviation(void) {
    float values[] = {-1, 0, 1, 0.1F, 1, -1};
    const mpd_image_size size = {1, 2, 3};
    mpd_image_normalize(values, size, &(mpd_preprocessing){{0.5, 0.25, 0}, {0.5, 0.125, 1}, .crop = 1});
    const float expected[] = {-1, 2, 1, 0.1F, 6, 0};
    for (int i = 0; i < MPD_COUNT_OF(values); i++)
        CU_ASSERT(values[i] == expected[i]);
}

static void every_cut_is_found_at_the_start(void) {
    file_bytes files[] = {noisy_jpeg(false), noisy_jpeg(true),
                          make_png((png_recipe){32, 32, PNG_COLOR_TYPE_GRAY, 8, .rows = pixels}),
                          make_webp(pixels, 8, 8, true)};
    for (file_bytes *file = files; file < files + MPD_COUNT_OF(files); file++) {
        const char *path = save("image.jpg", file);
        for (int64_t bytes = file->count - 1; bytes >= 0; bytes--) {
            CU_ASSERT_EQUAL(truncate(path, bytes), 0);
            ASSERT_FAILS(mpd_image_file_inspect(path, &(mpd_image_summary){0}, &error), &error, MPD_BAD_INPUT,
                         bytes >= (file->bytes[0] == 'R' ? 15 : 8) ? "image.jpg is cut off" : "image.jpg");
        }
        insert(file, file->count, BYTES("a phone's video"));
        REQUIRE_OK(inspect(file, &(mpd_image_summary){0}), &error);
    }
}

static void damaged_pixels_are_failures(void) {
    file_bytes file = noisy_jpeg(false);
    insert(&file, file.count - 300, BYTES("\xff\xd9"));
    ASSERT_FAILS(mpd_image_file_verify(save("a", &file), &error), &error, MPD_BAD_INPUT, "premature end");
    file = noisy_jpeg(false);
    insert(&file, file.count - 2, BYTES("what a misread scan leaves over"));
    ASSERT_FAILS(mpd_image_file_verify(save("a", &file), &error), &error, MPD_BAD_INPUT, "extraneous bytes");
    file = make_png((png_recipe){32, 32, PNG_COLOR_TYPE_GRAY, 8, .rows = pixels});
    file.bytes[file.count / 2] ^= 1;
    ASSERT_FAILS(mpd_image_file_verify(save("a", &file), &error), &error, MPD_BAD_INPUT,
                 "a damaged PNG file");
}

static void padding_in_a_jpeg_does_no_harm(void) {
    file_bytes file = noisy_jpeg(false);
    insert(&file, file.count - 2, (char[100]){0}, 100);
    insert(&file, find_marker(&file, 0xdb), BYTES("abc"));
    mpd_image_summary summary;
    REQUIRE_OK(inspect(&file, &summary), &error);
    CU_ASSERT(summary.is_untidy);
    read_file(&file, (mpd_image_size){32, 32, 1});
    CU_ASSERT(sample_is(pixels, 32 * 32, 2.01));
}

static void padding_may_end_with_a_block(void) {
    const file_bytes file = noisy_jpeg(false);
    static unsigned char padded[MPD_IMAGE_BLOCK_BYTES + 2];
    for (int marker = MPD_IMAGE_BLOCK_BYTES - 2; marker <= MPD_IMAGE_BLOCK_BYTES; marker++) {
        memset(padded, 0, sizeof padded);
        memcpy(padded, file.bytes, (size_t)file.count - 2);
        memcpy(padded + marker, file.bytes + file.count - 2, 2);
        REQUIRE_OK(mpd_image_file_verify(test_file("a", padded, marker + 2), &error), &error);
    }
}

static file_bytes png_claiming(uint32_t height, uint32_t width) {
    file_bytes file = make_png((png_recipe){1, 1, PNG_COLOR_TYPE_GRAY, 8, .rows = "a"});
    png_save_uint_32(file.bytes + 16, width);
    png_save_uint_32(file.bytes + 20, height);
    png_save_uint_32(file.bytes + 29, (png_uint_32)crc32(0, file.bytes + 12, 17));
    return file;
}

static void sizes_beyond_the_limits_are_refused(void) {
    file_bytes file = png_claiming(1, INT32_MAX);
    ASSERT_REFUSED_AT_START(&file, "2147483647 wide, over the limit");
    file = png_claiming(20000, 20000);
    ASSERT_REFUSED_AT_START(&file, "over the limit");
    file = png_claiming(9000, 9000);
    ASSERT_REFUSED_AT_START(&file, "too short for the size");
    file = png_claiming(1, 1);
    insert(&file, 33,
           BYTES("\x7f\0\0\0"
                 "eXIfII"));
    ASSERT_REFUSED_AT_START(&file, "image.jpg is "); /* the reason depends on libpng's version */
    file = noisy_jpeg(true);
    memset(file.bytes + find_marker(&file, 0xc2) + 5, 0x30, 4);
    ASSERT_REFUSED_AT_START(&file, "too short for the size");
    memset(file.bytes + find_marker(&file, 0xc2) + 5, 0xf0, 4);
    ASSERT_REFUSED_AT_START(&file, "over the limit");
    const char *path = save("long.jpg", &file);
    CU_ASSERT_EQUAL(truncate(path, MPD_IMAGE_MAX_FILE_BYTES + 1), 0);
    ASSERT_FAILS(mpd_image_file_verify(path, &error), &error, MPD_BAD_INPUT, "limit of 1 GiB");
}

static void endless_scans_are_refused(void) {
    memset(pixels, 99, 64);
    file_bytes file = make_jpeg(pixels, (mpd_image_size){8, 8, 1}, JCS_GRAYSCALE, true);
    const int64_t start = find_marker(&file, 0xda);
    const unsigned char *next = memmem(file.bytes + start, 100, "\xff\xc4", 2);
    file.bytes[start + 9] = 0; /* to the last bit, so that the scan may come again */
    file.count = next - file.bytes;
    const file_bytes first = file;
    for (int scan = 0; scan < MPD_JPEG_MAX_SCANS; scan++)
        insert(&file, file.count, first.bytes + start, first.count - start);
    insert(&file, file.count, BYTES("\xff\xd9"));
    ASSERT_FAILS(mpd_image_file_verify(save("a", &file), &error), &error, MPD_BAD_INPUT, "over 256 scans");
}

static void other_formats_are_named(void) {
    ASSERT_REFUSED_AT_START((&(file_bytes){BYTES("GIF89a")}), "in GIF format");
    ASSERT_REFUSED_AT_START((&(file_bytes){BYTES("<html>")}), "does not start as a PNG, JPEG or WebP");
    ASSERT_REFUSED_AT_START((&(file_bytes){BYTES("version https://git-lfs.github")}), "git lfs pull");
}

int main(void) {
    const test_case cases[] = {
        TEST(written_png_reads_back),
        TEST(png_of_every_type),
        TEST(sixteen_bits_keep_their_precision),
        TEST(jpeg_of_every_type),
        TEST(adobes_marker_may_be_lost_or_odd),
        TEST(webp_of_every_type),
        TEST(webp_has_exif_after_its_pixels),
        TEST(an_animation_gives_its_first_frame),
        TEST(damaged_webp_is_a_failure),
        TEST(exif_turns_images_upright),
        TEST(exif_may_follow_the_pixels),
        TEST(damaged_exif_means_upright),
        TEST(shrinking_does_not_alias),
        TEST(the_centre_is_cut_at_every_scale),
        TEST(each_library_cuts_at_its_own_pixel),
        TEST(the_cubic_is_pillows_and_stays_in_range),
        TEST(following_a_library_rounds_as_pillow_does),
        TEST(channels_get_their_own_mean_and_deviation),
        TEST(every_cut_is_found_at_the_start),
        TEST(damaged_pixels_are_failures),
        TEST(padding_in_a_jpeg_does_no_harm),
        TEST(padding_may_end_with_a_block),
        TEST(sizes_beyond_the_limits_are_refused),
        TEST(endless_scans_are_refused),
        TEST(other_formats_are_named),
    };
    return test_run("image files", cases, MPD_COUNT_OF(cases));
}
