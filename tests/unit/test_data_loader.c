/* Batches read in the background equal those read one sample at a time. */
#include "src/data/loader.h"
#include "src/image/write_png.h"
#include "tests/unit/data_support.h"

#include <unistd.h>

enum { SIDE = 4, VALUES = SIDE * SIDE, IMAGES = 40, BATCH = 11 };

static mpd_path path_of(int image) {
    char name[32];
    snprintf(name, sizeof name, "set/%d/%02d.png", image % 2, image);
    return mpd_path_join(test_folder(), name);
}

static mpd_data *open_images(void) {
    make_folder("set/0");
    make_folder("set/1");
    for (int image = 0; image < IMAGES; image++) {
        uint8_t pixels[VALUES];
        for (int i = 0; i < VALUES; i++)
            pixels[i] = (uint8_t)(5 * image + i);
        REQUIRE_OK(mpd_png_write(path_of(image).text, pixels, SIDE, SIDE, 1, &error), &error);
    }
    return open_data("model: {type: resnet, layers: 8}\nrun: {threads: 4}",
                     "train: set, valid: set, crop: 1, flip: true");
}

static mpd_device *open_device(void) {
    mpd_device *device = NULL;
    REQUIRE_OK(mpd_device_open(&(mpd_device_options){.kind = MPD_DEVICE_CPU, .threads = 1}, &device, &error),
               &error);
    return device;
}

static void take_and_check(mpd_loader *loader, mpd_data *data, mpd_batching batching, mpd_batch_range batch,
                           mpd_batch_range next) {
    REQUIRE_OK(mpd_loader_take(loader, batch, &error), &error);
    mpd_loader_read_ahead(loader, next);
    for (int64_t number = batching.rank; number * batching.micro_batch < batch.samples;
         number += batching.ranks) {
        const mpd_batch part = mpd_loader_micro_batch(loader, number);
        for (int64_t i = 0; i < part.samples; i++) {
            float sample[VALUES];
            int32_t label = -1;
            REQUIRE_OK(batch.split == MPD_SPLIT_TRAIN
                           ? read_position_into(data, part.first_sample + i, 1, sample, &label, &error)
                           : read_into(data, batch.split, part.first_sample + i, 1, sample, &label, &error),
                       &error);
            for (int64_t at = 0; at < VALUES; at++)
                CU_ASSERT(sample[at] == ((const float *)part.fields[0])[i * VALUES + at]);
            CU_ASSERT_EQUAL(label, ((const int32_t *)part.fields[1])[i]);
        }
    }
    mpd_loader_prefetch(loader, next);
}

static mpd_batch_range batch_number(int64_t number) {
    return number % 5 == 4 ? (mpd_batch_range){MPD_SPLIT_VALID, number % 20, 1 + number % BATCH}
                           : (mpd_batch_range){MPD_SPLIT_TRAIN, number * BATCH, BATCH - number % 3 * 4};
}

static void batches_are_right_whatever_was_hinted(void) {
    mpd_data *data = open_images();
    mpd_device *device = open_device();
    for (int rank = 0; rank < 3; rank++) {
        const mpd_batching batching = {BATCH, 2, rank, .ranks = 3};
        mpd_loader *loader = NULL;
        REQUIRE_OK(mpd_loader_create(&spec, data, batching, device, &loader, &error), &error);
        for (int64_t number = 0; number < 200; number++)
            take_and_check(loader, data, batching, batch_number(number),
                           batch_number(number + 1 + number % 4 / 3));
        mpd_loader_destroy(loader);
    }
    device->backend->close(device);
    mpd_data_close(data);
}

static void a_failure_waits_for_its_batch(void) {
    mpd_data *data = open_images();
    mpd_device *device = open_device();
    const mpd_batching batching = {BATCH, 4, 0, .ranks = 1};
    const mpd_batch_range whole = {MPD_SPLIT_VALID, 0, BATCH}, broken = {MPD_SPLIT_VALID, BATCH, BATCH};
    mpd_loader *loader = NULL;
    REQUIRE_OK(mpd_loader_create(&spec, data, batching, device, &loader, &error), &error);
    CU_ASSERT(truncate(path_of(14).text, 50) == 0 && unlink(path_of(15).text) == 0);
    take_and_check(loader, data, batching, whole, broken);
    ASSERT_FAILS(mpd_loader_take(loader, broken, &error), &error, MPD_BAD_INPUT, "14.png was written to");
    mpd_loader_destroy(loader);
    device->backend->close(device);
    mpd_data_close(data);
}

int main(void) {
    const test_case cases[] = {
        TEST(batches_are_right_whatever_was_hinted),
        TEST(a_failure_waits_for_its_batch),
    };
    return test_run("loader", cases, MPD_COUNT_OF(cases));
}
