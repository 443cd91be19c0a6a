/* ranks: 1 3 */
/* The store against real files: what is saved comes back under any cut, and damage never costs good work. */
#include "src/base/files.h"
#include "src/checkpoint/manifest.h"
#include "src/checkpoint/run_files.h"
#include "src/checkpoint/store.h"
#include "tests/harness.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ELEMENTS = 300007, SMALL = 2 };

static const mpd_shape large_shape = {1, {ELEMENTS}}, small_shape = {2, {1, SMALL}};

static struct {
    mpd_comm *comm;
    mpd_device *device;
    int rank, ranks, number;
    char *root;
    char run[PATH_MAX / 2];
    float large[ELEMENTS], small[SMALL];
    mpd_error error, warnings;
} job;

typedef struct {
    char text[PATH_MAX];
} path;

static path in_store(const char *name) {
    path out;
    snprintf(out.text, sizeof out.text, "%s/checkpoints/%s", job.run, name);
    return out;
}

static void meet(void) {
    REQUIRE_OK(mpd_comm_agree(job.comm, "the test", MPD_OK, &job.error), &job.error);
}

static void note(void *unused, const char *line) {
    (void)unused;
    mpd_error_prefix(&job.warnings, "%s\n", line);
}

/* Needs every bit of FP32: 1 + 2^-20 is among them. */
static float value_at(int64_t step, int64_t element) {
    return (float)step + (float)(element % 1021) * 0x1p-20F;
}

static mpd_checkpoint_store *reopen_store(int64_t keep, int64_t keep_every) {
    const mpd_store_options options = {job.run, keep, keep_every, {note, NULL}};
    mpd_checkpoint_store *store = NULL;
    REQUIRE_OK(mpd_store_open(&options, job.comm, &store, &job.error), &job.error);
    /* With three ranks, one has none of the small tensor. */
    const int64_t begin = ELEMENTS * job.rank / job.ranks, end = ELEMENTS * (job.rank + 1) / job.ranks;
    const int64_t first = SMALL * job.rank / job.ranks, last = SMALL * (job.rank + 1) / job.ranks;
    const mpd_slice slices[] = {
        {"weights", "a.weight", &large_shape, begin, end - begin, MPD_FP32, job.large + begin, false},
        {"moment", "a.weight", &small_shape, first, last - first, MPD_FP32, job.small + first, false}};
    REQUIRE_OK(mpd_store_attach(store, job.device, slices, MPD_COUNT_OF(slices), &job.error), &job.error);
    return store;
}

static mpd_checkpoint_store *new_store(int64_t keep, int64_t keep_every) {
    snprintf(job.run, sizeof job.run, "%s/run-%d", job.root, job.number++);
    job.warnings.message[0] = '\0';
    return reopen_store(keep, keep_every);
}

static void begin(mpd_checkpoint_store *store, int64_t step, bool pinned) {
    for (int64_t i = 0; i < ELEMENTS; i++)
        job.large[i] = value_at(step, i);
    job.small[0] = job.small[1] = (float)-step;
    json_t *state = json_pack("{s:I}", "updates", (json_int_t)step);
    mpd_store_begin(store, step, state, pinned);
    json_object_clear(state);
    json_decref(state);
    memset(job.large, 0xff, sizeof job.large); /* training goes on */
}

static void save(mpd_checkpoint_store *store, int64_t step, bool pinned) {
    begin(store, step, pinned);
    CU_ASSERT(mpd_store_is_pending(store));
    REQUIRE_OK(mpd_store_publish(store, &job.error), &job.error);
    CU_ASSERT(!mpd_store_is_pending(store) && !mpd_store_is_busy(store));
    meet();
}

static void expect_newest(mpd_checkpoint_store *store, int64_t step) {
    mpd_checkpoint *checkpoint = NULL;
    REQUIRE_OK(mpd_store_newest(store, &checkpoint, &job.error), &job.error);
    CU_ASSERT_PTR_NOT_NULL_FATAL(checkpoint);
    CU_ASSERT_EQUAL(mpd_checkpoint_step(checkpoint), step);
    CU_ASSERT_EQUAL(json_integer_value(json_object_get(mpd_checkpoint_state(checkpoint), "updates")), step);
    /* Cut elsewhere than it was saved. */
    const int64_t skip = 1 + job.rank;
    const mpd_slice slices[] = {
        {"weights", "a.weight", &large_shape, skip, ELEMENTS - skip, MPD_FP32, job.large + skip, false},
        {"moment", "a.weight", &small_shape, 0, SMALL, MPD_FP32, job.small, false}};
    job.small[0] = job.small[1] = 0;
    REQUIRE_OK(mpd_catalog_load(mpd_checkpoint_catalog(checkpoint), job.device, slices, 2, &job.error),
               &job.error);
    int64_t wrong = 0;
    for (int64_t i = skip; i < ELEMENTS; i++)
        wrong += job.large[i] != value_at(step, i);
    CU_ASSERT(wrong == 0 && job.small[0] == (float)-step && job.small[1] == (float)-step);
    mpd_checkpoint_close(checkpoint);
    meet();
}

/* "7 5 1": newest first. */
static void expect_steps(const char *expected) {
    mpd_step_list list;
    REQUIRE_OK(mpd_steps_list(in_store("").text, &list, &job.error), &job.error);
    char text[256] = "";
    for (int64_t i = 0; i < list.count; i++)
        snprintf(text + strlen(text), sizeof text - strlen(text), "%s%d", i ? " " : "", (int)list.steps[i]);
    free(list.steps);
    CU_ASSERT_STRING_EQUAL(text, expected);
    meet();
}

/* A negative offset counts from the end. */
static void flip_bits(const char *name, int64_t offset, char bits) {
    if (job.rank == 0) {
        const int file = open(in_store(name).text, O_RDWR);
        const off_t at = lseek(file, offset, offset < 0 ? SEEK_END : SEEK_SET);
        char byte = 0;
        CU_ASSERT_EQUAL(pread(file, &byte, 1, at), 1);
        byte = (char)(byte ^ bits);
        CU_ASSERT_EQUAL(pwrite(file, &byte, 1, at), 1);
        close(file);
    }
    meet();
}

static void a_new_run_has_no_checkpoint(void) {
    mpd_checkpoint_store *store = new_store(3, 0);
    mpd_checkpoint *checkpoint = NULL;
    REQUIRE_OK(mpd_store_newest(store, &checkpoint, &job.error), &job.error);
    CU_ASSERT_PTR_NULL(checkpoint);
    ASSERT_FAILS(mpd_checkpoint_open(job.run, job.comm, NULL, &checkpoint, &job.error), &job.error,
                 MPD_BAD_INPUT, "holds no checkpoint");
    mpd_store_close(store);
}

static void loads_the_values_at_the_snapshot(void) {
    mpd_checkpoint_store *store = new_store(3, 0);
    for (int64_t step = 1; step <= 3; step++) {
        save(store, step, false);
        expect_newest(store, step);
    }
    mpd_store_close(store);
}

static void refuses_a_missing_tensor_or_another_shape(void) {
    mpd_checkpoint_store *store = new_store(3, 0);
    save(store, 1, false);
    mpd_checkpoint *checkpoint = NULL;
    REQUIRE_OK(mpd_checkpoint_open(job.run, NULL, NULL, &checkpoint, &job.error), &job.error);
    const mpd_shape turned = {2, {SMALL, 1}};
    const mpd_slice missing = {"moment", "b.weight", &small_shape, 0, 1, MPD_FP32, job.small, false};
    const mpd_slice other = {"moment", "a.weight", &turned, 0, 1, MPD_FP32, job.small, false};
    ASSERT_FAILS(mpd_catalog_load(mpd_checkpoint_catalog(checkpoint), job.device, &missing, 1, &job.error),
                 &job.error, MPD_BAD_INPUT, "no tensor b.weight");
    ASSERT_FAILS(mpd_catalog_load(mpd_checkpoint_catalog(checkpoint), job.device, &other, 1, &job.error),
                 &job.error, MPD_BAD_INPUT, "a.weight is [1, 2], but the model needs [2, 1]");
    mpd_checkpoint_close(checkpoint);
    mpd_store_close(store);
}

static void prunes_all_but_the_newest_and_the_kept(void) {
    mpd_checkpoint_store *store = new_store(2, 4);
    for (int64_t step = 1; step <= 7; step++)
        save(store, step, step == 1);
    expect_steps("7 6 4 1");
    save(store, 7, true);
    mpd_store_close(store);
    store = reopen_store(1, 0);
    save(store, 9, false);
    expect_steps("9 7 4 1");
    mpd_store_close(store);
}

static void an_unpublished_save_leaves_no_checkpoint(void) {
    mpd_checkpoint_store *store = new_store(1, 0);
    save(store, 1, false);
    begin(store, 2, false);
    mpd_store_close(store);
    store = reopen_store(1, 0);
    expect_newest(store, 1);
    mpd_store_close(store);
}

static void a_failed_write_on_one_rank_publishes_and_prunes_nothing(void) {
    mpd_checkpoint_store *store = new_store(1, 0);
    save(store, 1, false);
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    if (job.rank == job.ranks - 1)
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){100000, before.rlim_max});
    begin(store, 2, false);
    const mpd_status status = mpd_store_publish(store, &job.error);
    setrlimit(RLIMIT_FSIZE, &before);
    ASSERT_FAILS(status, &job.error, MPD_FAILED, "File too large");
    expect_steps("1");
    expect_newest(store, 1);
    save(store, 2, false);
    expect_steps("2");
    mpd_store_close(store);
}

static void falls_back_from_a_flipped_bit_anywhere(void) {
    char last_file[64];
    snprintf(last_file, sizeof last_file, "step-00000002/" MPD_RANK_FILE, job.ranks - 1);
    const struct {
        const char *name;
        int64_t offset;
    } places[] = {{last_file, 0},
                  {last_file, 30},
                  {last_file, -1},
                  {"step-00000002/manifest.json", 0},
                  {"step-00000002/manifest.json", -36},
                  {"step-00000002/manifest.json", -6}};
    mpd_checkpoint_store *store = new_store(3, 0);
    save(store, 1, false);
    for (int i = 0; i < MPD_COUNT_OF(places); i++) {
        save(store, 2, false);
        flip_bits(places[i].name, places[i].offset, 1);
        job.warnings.message[0] = '\0';
        expect_newest(store, 1);
        CU_ASSERT(job.rank != 0 || strstr(job.warnings.message, places[i].name));
        expect_steps("1");
    }
    CU_ASSERT(mpd_path_exists(in_store("damaged-step-00000002/manifest.json").text));
    CU_ASSERT(mpd_path_exists(in_store("damaged-step-00000002.6/manifest.json").text));
    mpd_store_close(store);
}

static void falls_back_from_a_short_or_missing_file(void) {
    mpd_checkpoint_store *store = new_store(4, 0);
    for (int64_t step = 1; step <= 4; step++)
        save(store, step, false);
    if (job.rank == 0) {
        CU_ASSERT_EQUAL(truncate(in_store("step-00000004/rank-00000.safetensors").text, 1000), 0);
        CU_ASSERT_EQUAL(unlink(in_store("step-00000003/rank-00000.safetensors").text), 0);
        CU_ASSERT_EQUAL(unlink(in_store("step-00000002/manifest.json").text), 0);
    }
    meet();
    expect_newest(store, 1);
    mpd_store_close(store);
}

static void stops_and_moves_nothing_if_none_is_good(void) {
    mpd_checkpoint_store *store = new_store(3, 0);
    save(store, 1, false);
    flip_bits("step-00000001/rank-00000.safetensors", -1, 1);
    mpd_checkpoint *checkpoint = NULL;
    ASSERT_FAILS(mpd_store_newest(store, &checkpoint, &job.error), &job.error, MPD_BAD_INPUT,
                 "no good checkpoint");
    expect_steps("1");
    if (job.rank == 0)
        CU_ASSERT_EQUAL(rename(in_store("step-00000001").text, in_store("damaged-step-00000001").text), 0);
    ASSERT_FAILS(mpd_store_newest(store, &checkpoint, &job.error), &job.error, MPD_BAD_INPUT,
                 "no good checkpoint");
    mpd_store_close(store);
}

static void refuses_a_newer_format_without_falling_back(void) {
    mpd_checkpoint_store *store = new_store(3, 0);
    save(store, 1, false);
    save(store, 2, false);
    flip_bits("step-00000002/manifest.json", (int64_t)strlen("{\n \"format\": "),
              ('0' + MPD_CHECKPOINT_FORMAT) ^ '9');
    mpd_checkpoint *checkpoint = NULL;
    ASSERT_FAILS(mpd_store_newest(store, &checkpoint, &job.error), &job.error, MPD_BAD_INPUT,
                 "checkpoint format 9");
    expect_steps("2 1");
    mpd_store_close(store);
}

int main(void) {
    const mpd_device_options options = {.kind = MPD_DEVICE_CPU, .threads = 1};
    REQUIRE_OK(mpd_comm_start(&(mpd_notices){0}, &job.comm, &job.error), &job.error);
    REQUIRE_OK(mpd_device_open(&options, &job.device, &job.error), &job.error);
    job.rank = mpd_comm_topology(job.comm)->rank;
    job.ranks = mpd_comm_topology(job.comm)->ranks;
    REQUIRE_OK(mpd_comm_broadcast_text(job.comm, "the test", 0, test_folder(), &job.root, &job.error),
               &job.error);
    const test_case cases[] = {TEST(a_new_run_has_no_checkpoint),
                               TEST(loads_the_values_at_the_snapshot),
                               TEST(refuses_a_missing_tensor_or_another_shape),
                               TEST(prunes_all_but_the_newest_and_the_kept),
                               TEST(an_unpublished_save_leaves_no_checkpoint),
                               TEST(a_failed_write_on_one_rank_publishes_and_prunes_nothing),
                               TEST(falls_back_from_a_flipped_bit_anywhere),
                               TEST(falls_back_from_a_short_or_missing_file),
                               TEST(stops_and_moves_nothing_if_none_is_good),
                               TEST(refuses_a_newer_format_without_falling_back)};
    const int code = test_run("store", cases, MPD_COUNT_OF(cases));
    free(job.root);
    job.device->backend->close(job.device);
    mpd_comm_finish(job.comm);
    return code;
}
