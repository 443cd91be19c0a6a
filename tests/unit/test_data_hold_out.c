/* The hold-out, for any sizes: it is fair, apart from training, and found again in changed data. */
#include "tests/unit/data_support.h"
#include "tests/unit/property.h"

enum { CONTEXT = 4, MOST_UNITS = 1000, MOST_ITEMS = 4, CLASSES = 5 };
typedef enum { UNUSED, TRAINED, VALIDATED, TWICE } use;

#define TEXT GPT_VOCAB(8000) "\neval: {samples: all}"
#define TABLE "model: {type: mlp, sizes: [1, 5], loss: cross_entropy}\neval: {samples: all}"

/* Each value is its own number, from `first` on. */
static void counting_file(const char *name, int64_t first, int64_t count) {
    uint16_t ids[MOST_UNITS];
    char shape[32];
    for (int64_t i = 0; i < count; i++)
        ids[i] = (uint16_t)(first + i);
    snprintf(shape, sizeof shape, "(%d,)}", (int)count);
    npy_file(name, "<u2", shape, ids, (size_t)count * sizeof *ids);
}

static void mark(use *uses, int64_t number, mpd_split split) {
    uses[number] = uses[number] != UNUSED ? TWICE : split == MPD_SPLIT_TRAIN ? TRAINED : VALIDATED;
}

/* What becomes of each token as a target, or of each row. */
static void find_uses(mpd_data *data, use *uses) {
    for (mpd_split split = MPD_SPLIT_TRAIN; split <= MPD_SPLIT_VALID; split++)
        for (int64_t sample = 0; sample < mpd_data_count(data, split); sample++) {
            const mpd_data_shape *shape = mpd_data_get_shape(data);
            float inputs[CONTEXT];
            int32_t targets[CONTEXT];
            REQUIRE_OK(read_into(data, split, sample, shape->length, inputs, targets, &error), &error);
            for (int i = 0; shape->input == MPD_INPUT_TOKENS && i < CONTEXT && targets[i] != MPD_NO_TARGET;
                 i++)
                mark(uses, targets[i], split);
            if (shape->input != MPD_INPUT_TOKENS)
                mark(uses, (int64_t)inputs[0], split);
        }
}

static int64_t count_uses(const use *uses, int64_t first, int64_t end, use wanted) {
    int64_t count = 0;
    for (int64_t i = first; i < end; i++)
        count += uses[i] == wanted;
    return count;
}

static void each_item_gives_its_share(example *e) {
    int64_t ends[MOST_ITEMS + 1] = {0};
    for (int item = 0; item < MOST_ITEMS; item++) {
        ends[item + 1] = ends[item] + 40 + draw_below(e, MOST_UNITS - 40);
        counting_file((char[]){(char)('a' + item), '.', 'n', 'p', 'y', 0}, ends[item],
                      ends[item + 1] - ends[item]);
    }
    DESCRIBE(e, "ends %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64, ends[1], ends[2], ends[3], ends[4]);
    use uses[MOST_ITEMS * MOST_UNITS] = {0};
    mpd_data *data = open_data(TEXT, "train: [a.npy, b.npy, c.npy, d.npy]");
    find_uses(data, uses);
    const int64_t windows = mpd_data_count(data, MPD_SPLIT_VALID), all = ends[MOST_ITEMS];
    mpd_data_close(data);
    HOLDS(e, count_uses(uses, 0, all, TWICE) == 0);
    /* Only the first token of each run, and the rest of the last window, are no target. */
    HOLDS(e, count_uses(uses, 0, all, UNUSED) <= 2 * windows + CONTEXT);
    for (int item = 0; item < MOST_ITEMS; item++) {
        const int64_t tenth = (ends[item + 1] - ends[item]) / 10;
        const int64_t validated = count_uses(uses, ends[item], ends[item + 1], VALIDATED);
        HOLDS(e, validated <= tenth + 1 && validated >= tenth * CONTEXT / (CONTEXT + 1) - 1);
    }
}

static void each_class_gives_its_share(example *e) {
    uint8_t labels[MOST_UNITS];
    int64_t ends[CLASSES + 1] = {0};
    for (int label = 0; label < CLASSES; label++) {
        ends[label + 1] = ends[label] + (label == 0 ? 100 : 1 + draw_below(e, draw_below(e, 2) ? 3 : 200));
        memset(labels + ends[label], label, (size_t)(ends[label + 1] - ends[label]));
    }
    const int64_t rows = ends[CLASSES];
    char shape[32];
    snprintf(shape, sizeof shape, "(%d,)}", (int)rows);
    DESCRIBE(e, "ends %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64, ends[2], ends[3], ends[4], rows);
    counting_file("x.npy", 0, rows);
    npy_file("y.npy", "|u1", shape, labels, (size_t)rows);
    use uses[MOST_UNITS] = {0};
    mpd_data *data = open_data(TABLE, "train: x.npy, train_targets: y.npy");
    find_uses(data, uses);
    mpd_data_close(data);
    HOLDS(e, count_uses(uses, 0, rows, VALIDATED) == rows / 10);
    HOLDS(e, count_uses(uses, 0, rows, TRAINED) == rows - rows / 10);
    for (int label = 0; label < CLASSES; label++) {
        const int64_t size = ends[label + 1] - ends[label];
        const int64_t validated = count_uses(uses, ends[label], ends[label + 1], VALIDATED);
        HOLDS(e, validated < size && (validated > 0 || size == 1) && llabs(10 * validated - size) <= 50);
    }
}

static void text_is_held_out_of_every_item(void) {
    for_seeds(100, each_item_gives_its_share);
}

static void rows_are_held_out_of_every_class(void) {
    for_seeds(100, each_class_gives_its_share);
}

static void text_that_is_added_before_or_after_leaves_the_hold_out_where_it_was(void) {
    static const char *const changes[] = {"train: [a.npy, b.npy]", "train: [b.npy, a.npy]"};
    counting_file("a.npy", 0, MOST_UNITS);
    counting_file("b.npy", MOST_UNITS, 500);
    mpd_data *data = open_data(TEXT, "train: a.npy");
    json_t *state = mpd_data_state(data);
    mpd_data_close(data);
    history = (mpd_data_history){MPD_MODEL_RESUMES, state, .valid_fraction = -1};
    for (int i = 0; i < MPD_COUNT_OF(changes); i++) {
        use uses[2 * MOST_UNITS] = {0};
        data = open_data(TEXT, changes[i]);
        find_uses(data, uses);
        mpd_data_close(data);
        CU_ASSERT_EQUAL(count_uses(uses, 0, 900, VALIDATED), 0);
        CU_ASSERT_EQUAL(count_uses(uses, 901, MOST_UNITS, VALIDATED), 99);
        CU_ASSERT(count_uses(uses, MOST_UNITS, MOST_UNITS + 500, VALIDATED) >= 40);
    }
    history = (mpd_data_history){0};
    json_decref(state);
}

static void a_lower_fraction_takes_a_part_of_the_old_hold_out(void) {
    use before[MOST_UNITS] = {0}, after[MOST_UNITS] = {0};
    counting_file("x.npy", 0, MOST_UNITS);
    const char *model = "model: {type: mlp, sizes: [1, 1]}";
    mpd_data *data = open_data(model, "train: x.npy, train_targets: x.npy");
    json_t *state = mpd_data_state(data);
    find_uses(data, before);
    mpd_data_close(data);
    history = (mpd_data_history){MPD_MODEL_RESUMES, state, .valid_fraction = -1};
    data = open_data(model, "train: x.npy, train_targets: x.npy, valid_fraction: 0.03");
    find_uses(data, after);
    mpd_data_close(data);
    history = (mpd_data_history){0};
    json_decref(state);
    CU_ASSERT_EQUAL(count_uses(after, 0, MOST_UNITS, VALIDATED), 30);
    for (int i = 0; i < MOST_UNITS; i++)
        CU_ASSERT(after[i] == TRAINED || before[i] == VALIDATED);
}

int main(void) {
    const test_case cases[] = {
        TEST(text_is_held_out_of_every_item),
        TEST(rows_are_held_out_of_every_class),
        TEST(text_that_is_added_before_or_after_leaves_the_hold_out_where_it_was),
        TEST(a_lower_fraction_takes_a_part_of_the_old_hold_out),
    };
    return test_run("hold-out", cases, MPD_COUNT_OF(cases));
}
