/* A chat template, then its variables as JSON; without those, a conversation with a tool.
 * words: src/text/jinja/parser.c src/text/jinja/filters.c src/text/jinja/tests.c src/text/jinja/calls.c
 * src/text/jinja/values.c */
#include "src/text/jinja/jinja.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>
#include <utf8proc.h>

static const char usual[] =
    "{\"messages\": [{\"role\": \"user\", \"content\": \" caf\\u00e9 \\ud83d\\ude00\\n\"},"
    " {\"role\": \"assistant\", \"content\": null, \"tool_calls\": [{\"name\": \"f\", \"x\": [1, 2.5e-7]}]}],"
    " \"tools\": [], \"n\": -9223372036854775807, \"eos_token\": \"</s>\"}";

static void check_output(const mpd_jinja_output *output, const json_t *messages) {
    FUZZ_CHECK(output->bytes <= MPD_JINJA_TEXT_BYTES && output->text[output->bytes] == '\0');
    for (int64_t at = 0, bytes; at < output->bytes; at += bytes) {
        int32_t point;
        bytes = utf8proc_iterate((const uint8_t *)output->text + at, output->bytes - at, &point);
        FUZZ_CHECK(bytes > 0);
    }
    for (const mpd_jinja_span *span = output->spans; span < output->spans + output->span_count; span++) {
        FUZZ_CHECK(0 <= span->begin && span->begin <= span->end && span->end <= output->bytes);
        FUZZ_CHECK(span->item == MPD_JINJA_GENERATION || json_array_get(messages, (size_t)span->item));
    }
}

static bool names_line(void) {
    return strncmp(fuzz_error.message, "line ", strlen("line ")) == 0;
}

void fuzz_one(fuzz_bytes input) {
    const fuzz_bytes source = fuzz_next(&input);
    mpd_jinja *template = NULL;
    if (!FUZZ_ACCEPTS(mpd_jinja_parse(source.data, source.bytes, &template, &fuzz_error))) {
        FUZZ_CHECK(names_line());
        return;
    }
    json_t *variables = json_loadb(input.data, (size_t)input.bytes, JSON_ALLOW_NUL, NULL);
    variables = variables ? variables : json_loads(usual, 0, NULL);
    const mpd_jinja_input given = {variables, json_object_get(variables, "messages"), {.tm_mday = 1}, 200000};
    mpd_jinja_output output;
    if (FUZZ_ACCEPTS(mpd_jinja_render(template, &given, &output, &fuzz_error)))
        check_output(&output, given.watched);
    else
        FUZZ_CHECK(names_line());
    mpd_jinja_output_destroy(&output);
    json_decref(variables);
    mpd_jinja_destroy(template);
}
