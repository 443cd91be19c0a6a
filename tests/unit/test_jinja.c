/* The Jinja interpreter. tests/parity/test_chats.py holds jinja_cases.json against Jinja itself. */
#include "src/base/json_file.h"
#include "src/text/jinja/jinja.h"
#include "tests/harness.h"

#include <stdlib.h>

static mpd_error error;
static json_t *known;
static mpd_jinja_output output;

static mpd_status render(const char *source, int64_t most_steps) {
    const json_t *variables = json_object_get(known, "variables");
    const mpd_jinja_input input = {
        variables, json_object_get(variables, "messages"), {.tm_year = 126, .tm_mday = 5}, most_steps};
    mpd_jinja *template = NULL;
    mpd_jinja_output_destroy(&output);
    MPD_TRY(mpd_jinja_parse(source, (int64_t)strlen(source), &template, &error));
    const mpd_status status = mpd_jinja_render(template, &input, &output, &error);
    mpd_jinja_destroy(template);
    return status;
}

static void gives_the_text_that_jinja_gives(void) {
    const json_t *cases = json_object_get(known, "cases");
    CU_ASSERT(json_array_size(cases) > 20);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const char *source = "", *expected = "";
        json_unpack(json_array_get(cases, i), "[ss]", &source, &expected);
        REQUIRE_OK(render(source, 0), &error);
        if (strcmp(output.text, expected) != 0)
            fprintf(stderr, "%s\ngives %s\n", source, output.text);
        CU_ASSERT_STRING_EQUAL(output.text, expected);
    }
    REQUIRE_OK(render("{{ strftime_now('%d %b %Y, %-d %B') }}", 0), &error);
    CU_ASSERT_STRING_EQUAL(output.text, "05 Jan 2026, 5 January");
}

static void refuses_with_the_line(void) {
    static const char *const cases[][2] = {
        {"\n{% include 'other.jinja' %}", "line 2: {% include %} is not supported"},
        {"\r\n\r{{ 1 | wordwrap }}", "line 3: the filter wordwrap is not supported"},
        {"{{ 'a' +\n 1 }}", "line 1: this + does not take an integer"},
        {"{{ 1 +\n nothing.more }}", "line 2: \"nothing\" is undefined"},
        {"{{ raise_exception('no ' ~ 1) }}", "line 1: it says: no 1"},
        {"{% if 1 %}\n\n", "line 1: this block has no {% endif %}"},
        {"{{ 'a }}", "a string is never closed"},
        {"{% break %}", "{% break %} is not a statement that can stand here"},
        {"{{ messages.append(1) }}", "\"append\" is undefined"},
        {"{{ ''.__class__ }}", "the attribute __class__ is not supported"},
        {"{{ messages | map('string') }}", "printing does not take a generator"},
        {"{% set g = [1, 2] | select %}{{ g | first }}{{ g | list }}", "partly used"},
        {"{% set s = namespace(on=1) %}{% for i in [1, 2] if s.on %}{% set s.on = 0 %}{% endfor %}",
         "changes its condition"},
        {"{{ dict(a=1, **{'a': 2}) }}", "the argument a is given twice"},
        {"{{ 2 ** 64 }}", "beyond 64 bits"},
        {"{{ 1 % 0 }}", "divides by zero"},
        {"\n\xff", "line 2: it is not UTF-8"},
    };
    for (int i = 0; i < MPD_COUNT_OF(cases); i++)
        ASSERT_FAILS(render(cases[i][0], 0), &error, MPD_BAD_INPUT, cases[i][1]);
}

static void keeps_its_limits(void) {
    ASSERT_FAILS(render("{% for i in range(999) %}{% for j in range(999) %}{% endfor %}{% endfor %}", 100000),
                 &error, MPD_BAD_INPUT, "limit of 100000 steps");
    static const char *const cases[][2] = {
        {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "500 levels"},
        {"{% set s = namespace(a=1) %}{% for i in range(999) %}{% set s.a = [s.a] %}{% endfor %}{{ s.a }}",
         "500 levels"},
        {"{{ 'x' * 10000 * 10000 }}", "64 MiB of text"},
        {"{% set a = 'x' * 10000 * 1000 %}{% for i in range(99) %}{% set b = a + a %}{% endfor %}",
         "512 MiB of memory"},
        {"{{ range(100001) | length }}", "100000 numbers"},
    };
    for (int i = 0; i < MPD_COUNT_OF(cases); i++)
        ASSERT_FAILS(render(cases[i][0], 0), &error, MPD_BAD_INPUT, cases[i][1]);
    static char source[MPD_JINJA_SOURCE_BYTES + 2] = "{{";
    memset(source + 2, '(', 9000);
    source[9002] = '1';
    memset(source + 9003, ')', 9000);
    memset(source + 18003, '}', 2);
    ASSERT_FAILS(render(source, 0), &error, MPD_BAD_INPUT, "500 levels");
    memset(source, ' ', sizeof source - 1);
    ASSERT_FAILS(render(source, 0), &error, MPD_BAD_INPUT, "1 MiB of source");
}

static void tells_which_message_wrote_what(void) {
    REQUIRE_OK(render("<{% for m in messages[::-1] %}{{ m.role }}{% for n in messages %}.{% endfor %}"
                      "{% if loop.last %}{% generation %}!{% endgeneration %}{% endif %}{% endfor %}>",
                      0),
               &error);
    CU_ASSERT_STRING_EQUAL(output.text, "<assistant..user..!>");
    const mpd_jinja_span expected[] = {{1, 1, 12}, {MPD_JINJA_GENERATION, 18, 19}, {0, 12, 19}};
    CU_ASSERT(output.span_count == 3 && memcmp(output.spans, expected, sizeof expected) == 0);
}

int main(void) {
    if (mpd_json_read_path(MPDIST_SOURCE_DIR "/tests/unit/jinja_cases.json", &known, &error) != MPD_OK) {
        fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }
    const test_case cases[] = {TEST(gives_the_text_that_jinja_gives), TEST(refuses_with_the_line),
                               TEST(keeps_its_limits), TEST(tells_which_message_wrote_what)};
    const int status = test_run("jinja", cases, MPD_COUNT_OF(cases));
    mpd_jinja_output_destroy(&output);
    json_decref(known);
    return status;
}
