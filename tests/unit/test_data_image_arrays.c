/* Images from IDX and .npy files and from the seed, and what training does to them. */
#include "src/image/image.h"
#include "tests/unit/data_support.h"

#include <math.h>
#include <zlib.h>

#define RESNET(keys) "model: {type: resnet, layers: 8, " keys "}"
#define DCGAN(keys) "model: {type: dcgan, " keys "}"
#define BYTES(text) text, sizeof(text) - 1
#define IMAGES "\0\0\x08\3\0\0\0\2\0\0\0\2\0\0\0\2\0\1\2\3\xff\5\6\7"
#define LABELS "\0\0\x08\1\0\0\0\2\4\1"

static float sample[4096];
static int32_t label;

static void gzip_file(const char *name, const void *content, unsigned bytes) {
    gzFile file = gzopen(text_file(name, ""), "wb");
    CU_ASSERT(gzwrite(file, content, bytes) == (int)bytes && gzclose(file) == Z_OK);
}

static void read_sample(mpd_data *data, int64_t number) {
    REQUIRE_OK(read_into(data, MPD_SPLIT_TRAIN, number, 1, sample, &label, &error), &error);
}

static bool has_size(const mpd_data *data, int64_t height, int64_t width, int64_t channels) {
    const mpd_data_shape *shape = mpd_data_get_shape(data);
    return shape->image_height == height && shape->image_width == width && shape->channels == channels &&
           shape->length == 1 && shape->input_width == height * width * channels;
}

static void counting_file(const char *name, const char *shape, int count) {
    uint8_t bytes[4096];
    for (int i = 0; i < count; i++)
        bytes[i] = (uint8_t)i;
    npy_file(name, "|u1", shape, bytes, (size_t)count);
}

static void idx_is_read_plain_or_gzipped(void) {
    test_file("x.idx", BYTES(IMAGES));
    test_file("y", BYTES(LABELS));
    gzip_file("x.gz", BYTES(IMAGES));
    gzip_file("y.gz", BYTES(LABELS));
    mpd_data *plain = open_data(RESNET(""), "train: x.idx, train_targets: y");
    for (int is_cached = 0; is_cached < 2; is_cached++) {
        mpd_data *data = open_data(RESNET(""), "train: x.gz, train_targets: y.gz");
        CU_ASSERT(has_size(data, 2, 2, 1) && mpd_data_get_shape(data)->output_width == 5);
        read_sample(data, 1);
        CU_ASSERT(sample[0] == 1 && sample[3] == 7 / 127.5F - 1 && label == 1);
        CU_ASSERT(mpd_data_fingerprint(data, MPD_SPLIT_TRAIN) ==
                  mpd_data_fingerprint(plain, MPD_SPLIT_TRAIN));
        CU_ASSERT_EQUAL(mpd_data_class_names(data)->count, 0);
        mpd_data_close(data);
    }
    mpd_data_close(plain);
}

static void idx_gives_an_mlp_scaled_pixels(void) {
    gzip_file("x.gz", BYTES(IMAGES));
    test_file("y", BYTES(LABELS));
    mpd_data *data =
        open_data("model: {type: mlp, sizes: [4, 5], loss: cross_entropy}", "train: x.gz, train_targets: y");
    read_sample(data, 0);
    CU_ASSERT(sample[0] == -1 && label == 4);
    mpd_data_close(data);
}

static void damaged_idx_is_refused(void) {
    static const struct {
        const char *content;
        unsigned bytes;
        const char *message;
    } cases[] = {
        {IMAGES, 10, "inside its header"},
        {IMAGES, 23, "is cut short: it has 23 bytes"},
        {IMAGES, 25, "is too long"},
        {BYTES("\0\0\x08\5\0\0\0\1"), "5 dimensions"},
        {BYTES("\0\0\x08\3\0\0\0\0\0\0\0\2\0\0\0\2"), "is empty"},
        {BYTES("\0\0\x0e\3\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"), "over the limit"},
        {BYTES("\0\0\x08\3\0\1\0\0\0\0\1\0\0\0\1\0"), "is cut short"},
        {BYTES("\0\0\x0b\3\0\0\0\1\0\0\0\1\0\0\0\1\0\0"), "holds int16"},
        {BYTES(LABELS), "labels go in data.train_targets"},
    };
    for (int i = 0; i < MPD_COUNT_OF(cases); i++) {
        test_file("x", cases[i].content, cases[i].bytes);
        gzip_file("x.gz", cases[i].content, cases[i].bytes);
        ASSERT_REFUSED(DCGAN(""), "train: x", cases[i].message);
        ASSERT_REFUSED(DCGAN(""), "train: x.gz", cases[i].message);
    }
    test_file("x.gz", BYTES("\x1f\x8b\x08\0\0\0\0\0\0\3\x63\x60"));
    ASSERT_REFUSED(DCGAN(""), "train: x.gz", "gzip data is cut off");
    gzip_file("x.tar.gz", BYTES("text"));
    ASSERT_REFUSED(DCGAN(""), "train: x.tar.gz", "unpack it with tar");
}

static void labels_are_checked_at_the_start(void) {
    test_file("x", BYTES(IMAGES));
    gzip_file("y.gz", BYTES(LABELS));
    npy_file("low.npy", "|i1", "(2,)}", "\0\1", 2);
    npy_file("minus.npy", "|i1", "(2,)}", "\0\xff", 2);
    ASSERT_REFUSED(RESNET(""), "train: x", "set data.train_targets");
    ASSERT_REFUSED(RESNET("outputs: 4"), "train: x, train_targets: y.gz", "y.gz, unpacked as");
    ASSERT_REFUSED(RESNET(""), "train: x, train_targets: minus.npy", "minus.npy: class -1 at index 1");
    ASSERT_REFUSED(RESNET(""), "train: x, train_targets: low.npy, valid: x, valid_targets: y.gz",
                   "class 4 at index 0");
    ASSERT_REFUSED(RESNET(""), "train: [x, x], train_targets: low.npy", "have 4 samples");
}

static void dcgan_ignores_labels(void) {
    test_file("x", BYTES(IMAGES));
    mpd_data *data = open_data(DCGAN(""), "train: x, train_targets: missing");
    CU_ASSERT(mpd_data_get_shape(data)->target == MPD_TARGET_NONE &&
              mpd_data_size(data, MPD_SPLIT_TRAIN, 0).targets == 1);
    mpd_data_close(data);
}

static void channels_may_come_first_or_last(void) {
    counting_file("last.npy", "(2, 5, 6, 3)}", 180);
    counting_file("first.npy", "(2, 3, 5, 6)}", 180);
    mpd_data *data = open_data(DCGAN(""), "train: [last.npy, first.npy]");
    CU_ASSERT(has_size(data, 5, 6, 3));
    read_sample(data, 1);
    CU_ASSERT(sample[1] == mpd_pixel_value(91) && sample[3] == mpd_pixel_value(93));
    read_sample(data, 3);
    CU_ASSERT(sample[1] == mpd_pixel_value(120) && sample[3] == mpd_pixel_value(91));
    mpd_data_close(data);
}

static void unclear_layouts_are_refused(void) {
    counting_file("both.npy", "(1, 4, 5, 3)}", 60);
    counting_file("same.npy", "(1, 3, 5, 3)}", 45);
    counting_file("neither.npy", "(1, 6, 5, 7)}", 210);
    counting_file("one.npy", "(8, 8, 3)}", 192);
    counting_file("flat.npy", "(2, 16)}", 32);
    ASSERT_REFUSED(DCGAN(""), "train: both.npy", "set model.channels");
    ASSERT_REFUSED(DCGAN("channels: 3"), "train: same.npy", "set model.image_height");
    ASSERT_REFUSED(DCGAN(""), "train: neither.npy", "set model.channels");
    ASSERT_REFUSED(DCGAN(""), "train: one.npy", "one colour image");
    ASSERT_REFUSED(DCGAN(""), "train: flat.npy", "reshape it");
    mpd_data *first = open_data(DCGAN("channels: 6"), "train: neither.npy");
    mpd_data *last = open_data(DCGAN("channels: 3"), "train: both.npy");
    CU_ASSERT(has_size(first, 5, 7, 6) && has_size(last, 4, 5, 3));
    mpd_data_close(first);
    mpd_data_close(last);
    counting_file("two.npy", "(1, 5, 5, 2)}", 50);
    ASSERT_REFUSED(DCGAN("channels: 3"), "train: two.npy", "has 2 channels");
}

static void floats_stay_and_other_sizes_are_scaled(void) {
    npy_file("x.npy", "<f8", "(1, 2, 4)}", (double[]){9, 1, 3, 9, 9, 5, 7, 9}, 64);
    mpd_data *data = open_data(DCGAN("image_height: 2, channels: 3"), "train: x.npy");
    CU_ASSERT(has_size(data, 2, 2, 3));
    read_sample(data, 0);
    CU_ASSERT(sample[0] == 1 && sample[2] == 1 && sample[3] == 3 && sample[11] == 7);
    mpd_data_close(data);
    data = open_data(DCGAN("image_height: 1, image_width: 2"), "train: x.npy");
    read_sample(data, 0);
    CU_ASSERT(fabsf(sample[0] - (3 * 9 + 3 * 3 + 5) / 7.0F) < 1e-5F);
    mpd_data_close(data);
}

/* Which of the 18 views of the counting image `sample` is, or -1. */
static int view_of_sample(void) {
    for (int view = 0; view < 18; view++) {
        bool matches = true;
        for (int i = 0; i < 5 * 6 * 3; i++) {
            const int column = view / 9 ? 5 - i / 3 % 6 : i / 3 % 6;
            const int y = i / 18 + view % 3 - 1, x = column + view / 3 % 3 - 1;
            const int pixel = y < 0 || y >= 5 || x < 0 || x >= 6 ? 0 : (y * 6 + x) * 3 + i % 3;
            matches &= sample[i] == mpd_pixel_value((float)pixel);
        }
        if (matches)
            return view;
    }
    return -1;
}

static int view_at(mpd_data *data, int64_t position) {
    REQUIRE_OK(read_position_into(data, position, 1, sample, &label, &error), &error);
    return view_of_sample();
}

static void crop_and_flip_follow_position_and_seed(void) {
    counting_file("x.npy", "(1, 5, 6, 3)}", 90);
    const char *keys = "train: x.npy, valid: x.npy, crop: 1, flip: true";
    mpd_data *data = open_data(DCGAN(""), keys), *other = open_data(DCGAN("") "\nrun: {seed: 1}", keys);
    int counts[18] = {0}, same = 0;
    for (int64_t position = 0; position < 1800; position++) {
        const int view = view_at(data, position);
        CU_ASSERT_FATAL(view >= 0 && view == view_at(data, position));
        counts[view]++;
        same += view == view_at(other, position);
    }
    for (int view = 0; view < 18; view++)
        CU_ASSERT(counts[view] > 60 && counts[view] < 140);
    CU_ASSERT(same < 140);
    REQUIRE_OK(read_into(data, MPD_SPLIT_VALID, 0, 1, sample, &label, &error), &error);
    CU_ASSERT_EQUAL(view_of_sample(), 4);
    mpd_data_close(data);
    mpd_data_close(other);
}

static void synthetic_images_repeat_one_batch(void) {
    mpd_data *data = open_data(RESNET(""), "train: synthetic");
    CU_ASSERT(has_size(data, 32, 32, 3) && mpd_data_get_shape(data)->output_width == 10);
    CU_ASSERT_EQUAL(mpd_data_count(data, MPD_SPLIT_TRAIN), 3);
    read_sample(data, 2);
    const float drawn = sample[3071];
    read_sample(data, 1);
    CU_ASSERT(sample[3071] != drawn && fabsf(drawn) <= 1 && label >= 0 && label < 10);
    read_sample(data, 2);
    CU_ASSERT(sample[3071] == drawn);
    mpd_data_close(data);
}

int main(void) {
    const test_case cases[] = {
        TEST(idx_is_read_plain_or_gzipped),
        TEST(idx_gives_an_mlp_scaled_pixels),
        TEST(damaged_idx_is_refused),
        TEST(labels_are_checked_at_the_start),
        TEST(dcgan_ignores_labels),
        TEST(channels_may_come_first_or_last),
        TEST(unclear_layouts_are_refused),
        TEST(floats_stay_and_other_sizes_are_scaled),
        TEST(crop_and_flip_follow_position_and_seed),
        TEST(synthetic_images_repeat_one_batch),
    };
    return test_run("image arrays", cases, MPD_COUNT_OF(cases));
}
