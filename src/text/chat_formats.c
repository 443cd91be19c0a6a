#include "src/text/chat_formats.h"

#include "kernels/scalar.h"
#include "src/base/files.h"

#include <stdbool.h>
#include <string.h>

#define CHATML_MARKS                                                                                         \
    "{%- set before_role, after_role, after_turn = '<|im_start|>', '\\n', '<|im_end|>\\n' %}\n"
#define LLAMA3_MARKS                                                                                         \
    "{%- set before_role, after_role, after_turn = "                                                         \
    "'<|start_header_id|>', '<|end_header_id|>\\n\\n', '<|eot_id|>' %}\n"

#define TEXT_OF                                                                                              \
    "{%- macro text_of(content) %}\n"                                                                        \
    "    {%- for part in ([{'text': content}] if content is string else content or []) %}\n"                 \
    "        {{- part.text if part.text is string else raise_exception('a part of a message is no text') "   \
    "}}\n"                                                                                                   \
    "    {%- endfor %}\n"                                                                                    \
    "{%- endmacro %}\n"

/* Tools, their calls and reasoning are written with the tags that Hermes and Qwen made usual. */
#define TURNS(content_filter)                                                                                \
    TEXT_OF                                                                                                  \
    "{%- if tools %}\n"                                                                                      \
    "    {{- before_role + 'system' + after_role + '<tools>\\n' }}\n"                                        \
    "    {{- tools | map('tojson') | join('\\n') + '\\n</tools>' + after_turn }}\n"                          \
    "{%- endif %}\n"                                                                                         \
    "{%- for message in messages %}\n"                                                                       \
    "    {{- before_role + message.role + after_role }}\n"                                                   \
    "    {%- if message.reasoning_content %}\n"                                                              \
    "        {{- '<think>\\n' + message.reasoning_content + '\\n</think>\\n\\n' }}\n"                        \
    "    {%- endif %}\n"                                                                                     \
    "    {{- text_of(message.content)" content_filter " }}\n"                                                \
    "    {%- for call in message.tool_calls or [] %}\n"                                                      \
    "        {%- set call = call.function or call %}\n"                                                      \
    "        {{- '\\n' if message.content or not loop.first }}\n"                                            \
    "        {{- '<tool_call>\\n{\"name\": ' + call.name | tojson + ', \"arguments\": ' }}\n"                \
    "        {{- call.arguments if call.arguments is string else (call.arguments or {}) | tojson }}\n"       \
    "        {{- '}\\n</tool_call>' }}\n"                                                                    \
    "    {%- endfor %}\n"                                                                                    \
    "    {{- after_turn }}\n"                                                                                \
    "{%- endfor %}\n"                                                                                        \
    "{{- before_role + 'assistant' + after_role if add_generation_prompt }}"

static const struct {
    const char *name, *template;
} formats[] = {
    [MPD_CHAT_AUTO] = {"auto", NULL},
    [MPD_CHAT_NONE] = {"none", TEXT_OF "{%- for message in messages %}\n"
                                       "    {{- text_of(message.content) }}\n"
                                       "    {{- eos_token if message.role == 'assistant' }}\n"
                                       "{%- endfor %}"},
    [MPD_CHAT_CHATML] = {"chatml", CHATML_MARKS TURNS("")},
    [MPD_CHAT_LLAMA3] = {"llama3", LLAMA3_MARKS "{{- bos_token }}\n" TURNS(" | trim")},
};

mpd_chat_format mpd_chat_format_named(const char *name) {
    for (int format = 0; format < MPD_COUNT_OF(formats); format++)
        if (strcmp(name, formats[format].name) == 0)
            return (mpd_chat_format)format;
    return MPD_CHAT_FILE;
}

const char *mpd_chat_format_template(mpd_chat_format format) {
    return formats[format].template;
}

/* ---- Runs of format 1 ---- */

static bool has_only(const char *template, const char *start, const char *end, const char *all_marks) {
    for (const char *mark = strstr(template, "<|"); mark; mark = strstr(mark + 1, "<|"))
        if (!memmem(all_marks, strlen(all_marks), mark, strcspn(mark, ">")))
            return false;
    return strstr(template, start) && strstr(template, end) && !strstr(template, "think") &&
           !strstr(template, "eos_token");
}

mpd_chat_format mpd_chat_legacy_format(const char *own, mpd_chat_format asked) {
    if (asked != MPD_CHAT_AUTO)
        return asked == MPD_CHAT_FILE ? MPD_CHAT_AUTO : asked;
    if (!own)
        return MPD_CHAT_NONE;
    if (has_only(own, "<|im_start|>", "<|im_end|>", "<|im_start|><|im_end|>"))
        return MPD_CHAT_CHATML;
    return has_only(own, "<|start_header_id|>", "<|eot_id|>",
                    "<|start_header_id|><|end_header_id|><|eot_id|><|eom_id|><|python_tag|><|begin_of_text|>")
               ? MPD_CHAT_LLAMA3
               : MPD_CHAT_AUTO;
}

/* The last system turn that the template spells out in full. It has no quote and no backslash. */
static int find_default_system(const char *template, const char **system) {
    static const char opening[] = "<|im_start|>system";
    size_t length = 0;
    for (const char *at = strstr(template, opening); at; at = strstr(at + 1, opening)) {
        const char *text = at + strlen(opening);
        text += *text == '\\' && text[1] ? 2 : *text == '\n';
        const size_t bytes = strcspn(text, "<'\"{\\");
        if (strncmp(text + bytes, "<|im_end|>", strlen("<|im_end|>")) == 0) {
            *system = text;
            length = bytes;
        }
    }
    return (int)length;
}

char *mpd_chat_legacy_template(const char *own, mpd_chat_format format) {
    if (mpd_chat_legacy_format(own, MPD_CHAT_AUTO) != format)
        own = format == MPD_CHAT_LLAMA3 ? "bos_token trim" : "";
    const char *system = "";
    const int system_bytes = find_default_system(own, &system);
#define DATED(date) "'Cutting Knowledge Date: December 2023\\nToday Date: ' + " date " + '\\n\\n'"
    const char *preamble = !strstr(own, "Cutting Knowledge Date: December 2023") ? "''"
                           : strstr(own, "strftime_now") ? DATED("strftime_now('%d %b %Y')")
                                                         : DATED("'26 Jul 2024'");
    return mpd_format(
        "%s{%%- set preamble, system = %s, '%.*s' %%}%s"
        "{%%- if messages[0].role != 'system' and (preamble or system) %%}"
        "{%%- set messages = [{'role': 'system', 'content': system}] + messages %%}{%%- endif %%}"
        "{%%- for message in messages %%}"
        "{{- before_role + message.role + after_role ~ (preamble if loop.first) ~ message.content%s + "
        "after_turn }}"
        "{%%- endfor %%}{{- before_role + 'assistant' + after_role if add_generation_prompt }}",
        format == MPD_CHAT_LLAMA3 ? LLAMA3_MARKS : CHATML_MARKS, preamble, system_bytes, system,
        strstr(own, "bos_token") || strstr(own, "<|begin_of_text|>") ? "{{ bos_token }}" : "",
        strstr(own, "trim") ? " | trim" : "");
}
