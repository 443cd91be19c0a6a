/* Folders of image files: their classes, their size, what is held out, and their fingerprint. */
#include "src/image/write_png.h"
#include "tests/unit/image_support.h"

#include <math.h>
#include <unistd.h>

#define RESNET(keys) "model: {type: resnet, layers: 8, " keys "}"
#define DCGAN "model: {type: dcgan}"

static mpd_path at(const char *name) {
    return mpd_path_join(test_folder(), name);
}

static void add_image(const char *folder, const char *name, mpd_image_size size, int shade) {
    static uint8_t pixels[400 * 400 * 3];
    memset(pixels, shade, (size_t)mpd_image_values(size));
    make_folder(folder);
    REQUIRE_OK(mpd_png_write(mpd_path_join(at(folder).text, name).text, pixels, size.height, size.width,
                             (int)size.channels, &error),
               &error);
}

static void add_images(const char *folder, int count, int shade) {
    for (int i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "%03d.png", i);
        add_image(folder, name, (mpd_image_size){2, 2, 1}, shade);
    }
}

/* Counts the samples by shade. With classes, an image's shade is its label. */
static void count_shades(mpd_data *data, mpd_split split, int counts[4]) {
    memset(counts, 0, 4 * sizeof *counts);
    for (int64_t i = 0; i < mpd_data_count(data, split); i++) {
        float sample[4];
        int32_t label = -1;
        REQUIRE_OK(read_into(data, split, i, 1, sample, &label, &error), &error);
        const long shade = lroundf((sample[0] + 1) * 127.5F);
        CU_ASSERT_EQUAL(label, mpd_data_get_shape(data)->target == MPD_TARGET_CLASS ? shade : -1);
        counts[shade % 4]++;
    }
}

static void classes_are_the_sorted_folders(void) {
    add_images("pets/Dog", 2, 0);
    add_images("pets/cat", 2, 1);
    add_images("pets/cat-like", 2, 2);
    add_image("pets/cat", "UPPER.JPG", (mpd_image_size){2, 2, 1}, 1);
    text_file("pets/cat/Thumbs.db", "\xd0\xcf\x11\xe0");
    text_file("pets/cat/._000.png", "");
    text_file("pets/.DS_Store", "");
    text_file("pets/README", "");
    static const char *const ways[] = {"train: pets", "train: pets/", "train: pets/*/", "train: pets/*/*",
                                       "train: [pets/cat-like, pets/Dog, pets/cat]"};
    for (int i = 0; i < MPD_COUNT_OF(ways); i++) {
        mpd_data *data = open_data(RESNET(""), ways[i]);
        int counts[4];
        count_shades(data, MPD_SPLIT_TRAIN, counts);
        CU_ASSERT(counts[0] == 2 && counts[1] == 3 && counts[2] == 2);
        CU_ASSERT_STRING_EQUAL(mpd_data_class_names(data)->items[2], "cat-like");
        CU_ASSERT(mpd_data_class_names(data)->count == 3);
        CU_ASSERT_STRING_EQUAL(mpd_data_describe(data),
                               "7 images in 3 classes as 2 x 2 x 1; none for validation");
        CU_ASSERT_PTR_NOT_NULL(strstr(noticed, "without an image"));
        mpd_data_close(data);
    }
    ASSERT_REFUSED(RESNET("outputs: 2"), "train: pets", "3 classes' folders");
    ASSERT_REFUSED(RESNET("channels: 2"), "train: pets", "1 channel or 3");
    ASSERT_REFUSED(RESNET(""), "train: pets, train_targets: pets/cat", "remove data.train_targets");
    ASSERT_REFUSED(RESNET(""), "train: pets/cat", "the one class 'cat'");
    ASSERT_REFUSED(GPT, "train: pets", "holds an image");
    add_images("pets", 1, 0);
    ASSERT_REFUSED(RESNET(""), "train: pets", "pets/000.png lies beside");
}

static void validation_matches_classes_by_name(void) {
    add_images("split/train/a/images", 2, 0);
    add_images("split/train/b/images", 2, 1);
    add_images("split/val/b", 3, 1);
    mpd_data *data = open_data(RESNET("outputs: 5"), "train: split/train, valid: split/val");
    int counts[4];
    count_shades(data, MPD_SPLIT_VALID, counts);
    CU_ASSERT(counts[1] == 3 && mpd_data_get_shape(data)->output_width == 5);
    mpd_data_close(data);
    add_images("split/val/c", 1, 2);
    ASSERT_REFUSED(RESNET(""), "train: split/train, valid: split/val", "000.png is of class 'c'");
    ASSERT_REFUSED(RESNET(""), "train: synthetic, valid: split/val", "go by name");
    ASSERT_REFUSED(RESNET(""), "train: split", "'train' and 'val' would be classes");
}

static void every_class_is_held_out(void) {
    add_images("uneven/a", 2, 0);
    add_images("uneven/b", 67, 1);
    add_images("uneven/c", 30, 2);
    add_images("uneven/d", 1, 3);
    int counts[4];
    mpd_data *data = open_data(RESNET(""), "train: uneven");
    count_shades(data, MPD_SPLIT_VALID, counts);
    CU_ASSERT(counts[0] == 1 && counts[1] == 6 && counts[2] == 3 && counts[3] == 0);
    mpd_data_close(data);
    data = open_data(RESNET("") "\neval: {samples: 4}", "train: uneven, valid: uneven");
    count_shades(data, MPD_SPLIT_VALID, counts);
    CU_ASSERT(counts[0] == 1 && counts[1] == 1 && counts[2] == 1 && counts[3] == 1);
    mpd_data_close(data);
    data = open_data(DCGAN, "train: uneven");
    count_shades(data, MPD_SPLIT_VALID, counts);
    CU_ASSERT(counts[1] > 0 && counts[2] > 0);
    mpd_data_close(data);
    add_images("few/a", 6, 0);
    add_images("few/b", 6, 1);
    data = open_data(RESNET(""), "train: few");
    count_shades(data, MPD_SPLIT_VALID, counts);
    CU_ASSERT(counts[0] == 1 && counts[1] == 1);
    mpd_data_close(data);
}

static bool size_is(const char *model, const char *keys, int64_t height, int64_t width, int64_t channels) {
    mpd_data *data = open_data(model, keys);
    const mpd_data_shape shape = *mpd_data_get_shape(data);
    mpd_data_close(data);
    return shape.image_height == height && shape.image_width == width && shape.channels == channels;
}

static void the_size_follows_the_data(void) {
    add_image("sizes/a", "1", (mpd_image_size){30, 50, 1}, 0);
    add_image("sizes/b", "2", (mpd_image_size){30, 50, 1}, 0);
    CU_ASSERT(size_is(RESNET(""), "train: sizes", 30, 50, 1) && size_is(DCGAN, "train: sizes", 30, 50, 1));
    add_image("sizes/b", "3", (mpd_image_size){400, 300, 3}, 0);
    CU_ASSERT(size_is(RESNET(""), "train: sizes", 32, 32, 3));
    CU_ASSERT(size_is(RESNET("image_width: 9, channels: 1"), "train: sizes", 9, 9, 1));
    add_image("sizes/a", "3", (mpd_image_size){400, 300, 3}, 0);
    CU_ASSERT(size_is(RESNET(""), "train: sizes/*/3", 224, 224, 3));
    CU_ASSERT(size_is(DCGAN, "train: sizes/*/3", 64, 64, 3));
}

static uint64_t fingerprint_of(const char *model, const char *keys) {
    mpd_data *data = open_data(model, keys);
    const uint64_t fingerprint = mpd_data_fingerprint(data, MPD_SPLIT_TRAIN);
    mpd_data_close(data);
    return fingerprint;
}

static void the_fingerprint_covers_content_and_labels(void) {
    add_images("old/a", 2, 0);
    add_images("old/b", 1, 0);
    const uint64_t first = fingerprint_of(RESNET(""), "train: old");
    const uint64_t unlabelled = fingerprint_of(DCGAN, "train: old");
    CU_ASSERT_EQUAL(rename(at("old").text, at("new").text), 0);
    text_file("new/a/Thumbs.db", "");
    CU_ASSERT_EQUAL(fingerprint_of(RESNET("") "\nrun: {threads: 3}", "train: new"), first);
    CU_ASSERT_EQUAL(rename(at("new/a/001.png").text, at("new/b/001.png").text), 0);
    CU_ASSERT_NOT_EQUAL(fingerprint_of(RESNET(""), "train: new"), first);
    CU_ASSERT_EQUAL(fingerprint_of(DCGAN, "train: new"), unlabelled);
    add_images("new/a", 1, 1);
    CU_ASSERT_NOT_EQUAL(fingerprint_of(DCGAN, "train: new"), unlabelled);
}

static void bad_images_are_named_at_the_start(void) {
    add_images("bad", 100, 0);
    file_bytes file = make_png((png_recipe){2, 2, PNG_COLOR_TYPE_GRAY, 8, .rows = "abcd"});
    file.bytes[file.count - 14] ^= 1;
    save("bad/099.png", &file);
    ASSERT_REFUSED(DCGAN, "train: bad", "099.png is a damaged PNG file");
    CU_ASSERT(truncate(at("bad/003.png").text, 50) == 0 && truncate(at("bad/098.png").text, 0) == 0);
    ASSERT_REFUSED(DCGAN, "train: bad", "2 images cannot be read");
    CU_ASSERT(strstr(error.message, "003.png is cut off") && strstr(error.message, "098.png is empty"));
    make_folder("none");
    text_file("none/notes.txt", "text");
    ASSERT_REFUSED(DCGAN, "train: none", "notes.txt is not a NumPy, IDX, PNG, JPEG or WebP file");
}

int main(void) {
    const test_case cases[] = {
        TEST(classes_are_the_sorted_folders),
        TEST(validation_matches_classes_by_name),
        TEST(every_class_is_held_out),
        TEST(the_size_follows_the_data),
        TEST(the_fingerprint_covers_content_and_labels),
        TEST(bad_images_are_named_at_the_start),
    };
    return test_run("image folders", cases, MPD_COUNT_OF(cases));
}
