/* Configs as people type and save them: the clean result, or a message that names the cause. */
#include "src/config/numbers.h"
#include "src/config/settings.h"
#include "tests/unit/config_support.h"

#include <locale.h>
#include <uchar.h>

typedef struct {
    const char *start, *line_end, *end;
} layout;

static void lay_out(const layout *form, const char *text, char *out) {
    out = stpcpy(out, form->start);
    for (; text[1] != '\0'; text++)
        if (*text == '\n')
            out = stpcpy(out, form->line_end);
        else
            *out++ = *text;
    stpcpy(out, form->end);
}

static const layout layouts[] = {{"\xEF\xBB\xBF", "\n", "\n"},
                                 {"\xEF\xBB\xBF# comment\r\n", "\r\n", "\r\n"},
                                 {"", "\r", "\r"},
                                 {"\n\n", "\n\n", "\n\n\n"},
                                 {"", "\n", ""},
                                 {"", "  \t \n", "  "},
                                 {"", "\n \n", "\n  "},
                                 {"", "\n\t\n", "\n\t"},
                                 {"", "\n\t# comment\n", "\n"},
                                 {"", "  # note: *a\n", "\n"},
                                 {"---\n", "\n", "\n---\n"},
                                 {"%YAML 1.2\n---\n", "\n", "\n...\n"}};

static void any_layout_gives_the_clean_result(void) {
    for (int i = 0; i < MPD_COUNT_OF(layouts); i++) {
        char text[1024];
        lay_out(&layouts[i], SMALLEST_CONFIG, text);
        assert_same(load(text, ""), load(SMALLEST_CONFIG, ""));
    }
}

static void reads_utf16(void) {
    static const char16_t text[] =
        u"\uFEFF" SMALLEST_CONFIG "\t\r\nrun:\r\n  dir: \u00E9t\u00E9 \U0001F600\r\n";
    for (int form = 0; form < 4; form++) {
        const size_t high_first = form & 1, skipped = form & 2; /* the byte order mark */
        unsigned char bytes[sizeof text];
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i ^ high_first] = (unsigned char)(text[i / 2] >> i % 2 * 8);
        mpd_config config;
        mpd_error error;
        REQUIRE_OK(load_bytes(bytes + skipped, sizeof bytes - 2 - skipped, "", &config, &error), &error);
        assert_same(config, load(SMALLEST_CONFIG, "run.dir=été 😀"));
    }
}

static void any_spelling_gives_the_clean_result(void) {
    const char *const cases[][2] = {
        {"optimizer.lr: 2e-3", "optimizer.lr=0.002"},
        {"optimizer.lr: 2E-3", "optimizer.lr=0.002"},
        {"optimizer.lr: .002", "optimizer.lr=0.002"},
        {"optimizer.lr: \"2e-3\"", "optimizer.lr=0.002"},
        {"eval.every: 2_000", "eval.every=2000"},
        {"eval.every: 2e3", "eval.every=2000"},
        {"eval.every: 2000.0", "eval.every=2000"},
        {"eval.every: '2000'", "eval.every=2000"},
        {"comm.wire: FP16", "comm.wire=fp16"},
        {"comm.wire: float16", "comm.wire=fp16"},
        {"comm.wire: half", "comm.wire=fp16"},
        {"comm.wire: bfloat16", "comm.wire=bf16"},
        {"comm.reduce: Reduce-Scatter", "comm.reduce=reduce_scatter"},
        {"train.recompute: True", "train.recompute=true"},
        {"train.recompute: yes", "train.recompute=true"},
        {"data.shuffle: No", "data.shuffle=false"},
        {"optimizer.clip: None", "optimizer.clip=0"},
        {"run.time_limit: 1.5 hours", "run.time_limit=5400"},
        {"optimizer:\n  betas:\n    - 0.5\n    - 0.75", "optimizer.betas=[0.5,0.75]"},
        {"schedule:\n  # all commented out", ""}};
    for (int i = 0; i < MPD_COUNT_OF(cases); i++) {
        char text[1024];
        snprintf(text, sizeof text, SMALLEST_CONFIG "%s\n", cases[i][0]);
        assert_same(load(text, ""), load(SMALLEST_CONFIG, cases[i][1]));
    }
}

static void slips_get_their_line_and_cause(void) {
    const char *const cases[][2] = {
        {"optimizer:\n  lr: 0,001", "line 13: optimizer.lr: \"0,001\" is not a number (write no commas"},
        {"optimizer: {lr: 0,001}", "line 12: unknown key \"optimizer.001\""},
        {"optimizer:\n\tlr: 1", "line 13: a tab in the indentation"},
        {"\trecompute: true", "line 12: a tab in the indentation"},
        {"optimizer:\n\xC2\xA0\xC2\xA0lr: 1", "line 13: a non-breaking space"},
        {"optimizer:\n  lr:\xC2\xA0.1", "line 13: a non-breaking space"},
        {"```", "line 12: a Markdown fence"},
        {"optimizer:\n  lr:3e-4", "line 13: a space must follow the colon"},
        {"optimizer:\n  lr:3e-4\n  clip: 1", "line 13: a space must follow the colon"},
        {"optimizer:\n  lr = 3e-4", "line 13: a key takes a colon"},
        {"data.valid: *.bin", "line 12: a value that starts with * needs quotes"},
        {"run.seed: &a 1\neval.every: *a", "aliases are not supported"},
        {"run.seed: !!int 1", "line 12: YAML tags are not supported"},
        {"eval.every: 2.000", "can be read in two ways"},
        {"eval.every: 2 000", "is not a whole number"},
        {"checkpoint.every: 10M", "is not a whole number"},
        {"optimizer:\n  lr:", "line 13: optimizer.lr: the value is missing"},
        {"run.dir: caf\xE9 noir",
         "line 12: invalid trailing UTF-8 octet; settings must be YAML text, saved as UTF-8"},
        {"run.dir: \xE2\x80\x9Cout\xE2\x80\x9D", "line 12: run.dir: the path is in curly quotes"},
        {"run.dir: \"a\\0b\"", "a zero byte"},
        {"---\nrun.seed: 1", "line 13: a second YAML document"}};
    for (int i = 0; i < MPD_COUNT_OF(cases); i++) {
        char text[1024];
        snprintf(text, sizeof text, SMALLEST_CONFIG "%s\n", cases[i][0]);
        assert_refused(text, "", cases[i][1]);
    }
    assert_refused("model: {type: mlp, sizes: [1,024, 10]}", "", "write no commas inside a number");
    assert_refused("Once upon a time\n", "", "not a config");
    assert_refused("", "", "model.type is required");
}

static void refuses_what_is_beyond_the_limits(void) {
    const size_t bytes = (size_t)MPD_CONFIG_MAX_BYTES + 1;
    char *text = malloc(bytes);
    if (!text)
        abort();
    memset(text, '[', bytes);
    assert_bytes_refused(text, bytes, "", "limit");
    memcpy(text, (char[]){'r', 'u', 'n', '.', 'd', 'i', 'r', ':', ' '}, 9);
    assert_bytes_refused(text, 1 << 20, "", "nested beyond the limit of 8 levels");
    memset(text + 9, 'a', 8192);
    assert_bytes_refused(text, 8192, "", "a path must have 1 to 4095 bytes");
    char *end = stpcpy(text, "model.sizes: [1");
    for (int i = 0; i < MPD_MAX_SIZES; i++)
        end = stpcpy(end, ", 1");
    stpcpy(end, "]");
    assert_refused(text, "", "must be at most 256");
    free(text);
}

static void names_a_file_that_cannot_be_read(void) {
    const char *const paths[] = {"no/such.yaml", test_folder()};
    for (int i = 0; i < MPD_COUNT_OF(paths); i++) {
        mpd_config config;
        mpd_error error;
        ASSERT_FAILS(mpd_config_load(paths[i], NULL, 0, &config, &error), &error, MPD_BAD_INPUT, paths[i]);
        mpd_config_destroy(&config);
    }
}

/* Each file either loads or is refused; the sanitizers judge the rest. */
static void survives_any_cut_or_changed_byte(void) {
    const char whole[] = SMALLEST_CONFIG "debug.overflow: [{step: 3, rank: 1}]\nrun: {time_limit: '1h 2m'}\n";
    const char intruders[] = "\0\t\n \"*-:[{\xFF";
    for (size_t at = 0; at < strlen(whole); at++)
        for (size_t i = 0; i < sizeof intruders - 1; i++) {
            char text[sizeof whole];
            memcpy(text, whole, sizeof whole);
            text[at] = intruders[i];
            mpd_settings settings = {.path = "my.yaml"};
            mpd_error error;
            const mpd_status status = mpd_yaml_read_settings(text, &settings, &error);
            CU_ASSERT(status == MPD_OK || (status == MPD_BAD_INPUT && strstr(error.message, ", line ")));
            for (int key = 0; key < mpd_key_count; key++)
                json_decref(settings.of[key].value);
        }
}

static void numbers_ignore_the_locale(void) {
    if (!setlocale(LC_ALL, "de_DE.UTF-8"))
        puts("\nskipped: no locale de_DE.UTF-8, with its decimal comma");
    double number;
    mpd_error error;
    REQUIRE_OK(mpd_number_parse("0.125", &number, &error), &error);
    CU_ASSERT(number == 0.125);
    CU_ASSERT_STRING_EQUAL(mpd_number_format(0.125).text, "0.125");
    CU_ASSERT_STRING_EQUAL(mpd_number_format(1234567890123456).text, "1234567890123456");
    ASSERT_FAILS(mpd_number_parse("0,125", &number, &error), &error, MPD_BAD_INPUT, "commas");
    setlocale(LC_ALL, "C");
}

int main(void) {
    const test_case cases[] = {
        TEST(any_layout_gives_the_clean_result),   TEST(reads_utf16),
        TEST(any_spelling_gives_the_clean_result), TEST(slips_get_their_line_and_cause),
        TEST(refuses_what_is_beyond_the_limits),   TEST(names_a_file_that_cannot_be_read),
        TEST(survives_any_cut_or_changed_byte),    TEST(numbers_ignore_the_locale)};
    return test_run("config input", cases, MPD_COUNT_OF(cases));
}
