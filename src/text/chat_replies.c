#include "src/text/chat_replies.h"

#include "kernels/scalar.h"
#include "src/text/messages.h"

#include <stdlib.h>
#include <string.h>

#define WHITE_SPACE " \t\r\n"
#define QUESTION "Q7319"
#define ANSWER "A7319"
#define RESULT "R7319"

/* The most that a turn may spend on closing the one before it. */
enum { LONGEST_LEAD_BYTES = 64 };

mpd_status mpd_chat_template_render(const mpd_chat_template *chat, const json_t *conversation,
                                    const json_t *messages, bool awaits_reply, mpd_jinja_output *output,
                                    mpd_error *error) {
    json_t *variables = json_pack("{s:n, s:n}", "tools", "documents");
    const bool failed =
        (chat->constants && json_object_update(variables, (json_t *)chat->constants) != 0) ||
        json_object_update(variables, (json_t *)conversation) != 0 ||
        json_object_set(variables, "messages", (json_t *)messages) != 0 ||
        json_object_set_new(variables, "add_generation_prompt", json_boolean(awaits_reply)) != 0;
    const mpd_jinja_input input = {variables, messages, chat->now, 0};
    const mpd_status status =
        failed ? MPD_OUT_OF_MEMORY(error) : mpd_jinja_render(chat->template, &input, output, error);
    if (status == MPD_BAD_INPUT)
        mpd_error_prefix(error, "the chat template, ");
    json_decref(variables);
    return status;
}

/* A new array, or NULL when memory runs out. */
static json_t *first_messages(const json_t *messages, size_t count) {
    json_t *start = json_array();
    for (size_t i = 0; i < count; i++)
        if (json_array_append(start, json_array_get(messages, i)) != 0) {
            json_decref(start);
            return NULL;
        }
    return start;
}

static mpd_status render_start(const mpd_chat_template *chat, const json_t *conversation,
                               const json_t *messages, size_t count, bool awaits_reply,
                               mpd_jinja_output *output, mpd_error *error) {
    json_t *start = first_messages(messages, count);
    const mpd_status status =
        start ? mpd_chat_template_render(chat, conversation, start, awaits_reply, output, error)
              : MPD_OUT_OF_MEMORY(error);
    json_decref(start);
    return status;
}

/* The conversation before a reply without and with the prompt for it, and with the reply as its end. */
typedef struct {
    mpd_jinja_output before, prompt, through;
} starts;

static mpd_status render_starts(const mpd_chat_template *chat, const json_t *conversation,
                                const json_t *messages, size_t reply, starts *made, mpd_error *error) {
    MPD_TRY(render_start(chat, conversation, messages, reply, false, &made->before, error));
    MPD_TRY(render_start(chat, conversation, messages, reply, true, &made->prompt, error));
    return render_start(chat, conversation, messages, reply + 1, false, &made->through, error);
}

static void destroy_starts(starts *made) {
    mpd_jinja_output_destroy(&made->before);
    mpd_jinja_output_destroy(&made->prompt);
    mpd_jinja_output_destroy(&made->through);
}

/* The length of the start that they share. */
static int64_t shared(const char *one, const char *other) {
    int64_t bytes = 0;
    while (one[bytes] && one[bytes] == other[bytes])
        bytes++;
    return bytes;
}

static int64_t trimmed_end(const char *text, int64_t begin, int64_t end) {
    while (end > begin && text[end - 1] && strchr(WHITE_SPACE, text[end - 1]))
        end--;
    return end;
}

/* NULL unless just one pass over the message wrote more than white space. */
static const mpd_jinja_span *find_turn(const mpd_jinja_output *output, size_t message) {
    const mpd_jinja_span *found = NULL;
    for (const mpd_jinja_span *span = output->spans; span < output->spans + output->span_count; span++) {
        if (span->item != (int64_t)message ||
            trimmed_end(output->text, span->begin, span->end) == span->begin)
            continue;
        if (found)
            return NULL;
        found = span;
    }
    return found;
}

/* ---- The trial ---- */

/* A string, or a list of one part. */
static json_t *make_content(const char *text, bool as_parts) {
    return as_parts ? json_pack("[{s:s, s:s}]", "type", "text", "text", text) : json_string(text);
}

/* Where the prompt and the answered question are alike up to the turn, the opening is the rest of the prompt.
 * A template that has no prompt for a reply opens with whatever comes before the answer. */
static mpd_status learn_opening(mpd_chat_template *chat, const starts *made, const mpd_jinja_output *answered,
                                mpd_error *error) {
    const mpd_jinja_span *turn = find_turn(answered, 1);
    if (!turn)
        return MPD_OK;
    const char *text = answered->text, *prompt = made->prompt.text, *begin = text + turn->begin;
    const char *asked = strstr(text, QUESTION), *answer = strstr(text, ANSWER),
               *prompted = strstr(prompt, QUESTION);
    if (!asked || !prompted || asked >= begin || !answer || answer < begin || answer >= text + turn->end)
        return MPD_OK;
    const char *opening = shared(asked, prompted) >= begin - asked
                              ? prompted + (begin - asked)
                              : prompt + shared(prompt, made->before.text);
    begin += strspn(begin, WHITE_SPACE);
    opening += strspn(opening, WHITE_SPACE);
    const bool has_prompt = *opening || strcmp(prompt, made->before.text) != 0;
    chat->opening = has_prompt ? strdup(opening) : strndup(begin, (size_t)(answer - begin));
    chat->lacks_prompt = !has_prompt && answer > begin;
    if (!chat->opening)
        return MPD_OUT_OF_MEMORY(error);
    chat->opening_bytes = shared(begin, chat->opening);
    return MPD_OK;
}

/* Some templates write the last reply after their loop, so its turn shows only once a question follows. */
static mpd_status learn_earlier_opening(mpd_chat_template *chat, json_t *conversation, const starts *made,
                                        mpd_error *error) {
    json_t *messages = json_object_get(conversation, "messages");
    if (json_array_append_new(messages, json_deep_copy(json_array_get(messages, 0))) != 0)
        return MPD_OUT_OF_MEMORY(error);
    mpd_jinja_output longer = {0};
    mpd_status status = mpd_chat_template_render(chat, conversation, messages, false, &longer, error);
    if (status == MPD_OK)
        status = learn_opening(chat, made, &longer, error);
    mpd_jinja_output_destroy(&longer);
    return status;
}

static mpd_status hold_trial(mpd_chat_template *chat, bool has_parts, bool has_tool, mpd_error *error) {
    json_t *conversation =
        json_pack("{s:[{s:s, s:o}, {s:s, s:o}], s:[{s:s, s:{s:s, s:s, s:{s:s, s:{}}}}]}", "messages", "role",
                  "user", "content", make_content(QUESTION, has_parts), "role", "assistant", "content",
                  make_content(ANSWER, has_parts), "tools", "type", "function", "function", "name", "f",
                  "description", "d", "parameters", "type", "object", "properties");
    if (!conversation)
        return MPD_OUT_OF_MEMORY(error);
    if (!has_tool)
        json_object_del(conversation, "tools");
    starts made = {0};
    mpd_status status =
        render_starts(chat, conversation, json_object_get(conversation, "messages"), 1, &made, error);
    const char *answer = status == MPD_OK ? strstr(made.through.text, ANSWER) : NULL;
    if (answer) {
        const mpd_jinja_span *turn = find_turn(&made.through, 1);
        chat->answer_end = answer - made.through.text + (int64_t)strlen(ANSWER);
        chat->turn_end = trimmed_end(made.through.text, chat->answer_end,
                                     turn && turn->end >= chat->answer_end ? turn->end : made.through.bytes);
        status = turn ? learn_opening(chat, &made, &made.through, error)
                      : learn_earlier_opening(chat, conversation, &made, error);
        chat->trial = made.through;
        made.through = (mpd_jinja_output){0};
    }
    destroy_starts(&made);
    json_decref(conversation);
    return status == MPD_BAD_INPUT ? MPD_OK : status;
}

static mpd_status try_parts(mpd_chat_template *chat, mpd_error *error) {
    json_t *conversation =
        json_pack("{s:[{s:s, s:o}]}", "messages", "role", "user", "content", make_content(QUESTION, true));
    mpd_jinja_output output = {0};
    const mpd_status status =
        conversation ? mpd_chat_template_render(chat, conversation, json_object_get(conversation, "messages"),
                                                false, &output, error)
                     : MPD_OUT_OF_MEMORY(error);
    chat->garbles_parts =
        status == MPD_OK && (!strstr(output.text, QUESTION) || strstr(output.text, "'" QUESTION "'}"));
    mpd_jinja_output_destroy(&output);
    json_decref(conversation);
    return status == MPD_BAD_INPUT ? MPD_OK : status;
}

mpd_status mpd_chat_template_open(mpd_chat_template *chat, const char *source, mpd_error *error) {
    const mpd_status status = mpd_jinja_parse(source, (int64_t)strlen(source), &chat->template, error);
    if (status == MPD_BAD_INPUT)
        mpd_error_prefix(error, "the chat template, ");
    MPD_TRY(status);
    /* Some templates take only content in parts, and some insist on tools. */
    for (int way = 0; way < 4 && !chat->trial.text; way++)
        MPD_TRY(hold_trial(chat, way % 2, way / 2, error));
    return try_parts(chat, error);
}

void mpd_chat_template_destroy(mpd_chat_template *chat) {
    mpd_jinja_destroy(chat->template);
    mpd_jinja_output_destroy(&chat->trial);
    free(chat->opening);
}

/* ---- Replies ---- */

typedef struct {
    const mpd_chat_template *chat;
    const json_t *conversation, *messages;
    const mpd_jinja_output *whole;
    mpd_jinja_output without_results; /* with RESULT for what each tool returned; empty if none did */
    mpd_jinja_span *replies;
    int64_t count;
} search;

static void add_reply(search *job, size_t message, int64_t begin, int64_t end) {
    if (end > begin)
        job->replies[job->count++] = (mpd_jinja_span){(int64_t)message, begin, end};
}

static mpd_status refuse(size_t message, const char *cause, mpd_error *error) {
    return MPD_FAIL(error, MPD_BAD_INPUT,
                    "the reply in message %zu cannot be found for sure, since the chat template %s. Mark "
                    "replies with {%% generation %%} in a copy of it, and name that in data.template",
                    message + 1, cause);
}

/* Returns whether there were any within the span. */
static bool add_marked(search *job, size_t message, mpd_jinja_span within) {
    const int64_t count = job->count;
    for (const mpd_jinja_span *span = job->whole->spans; span < job->whole->spans + job->whole->span_count;
         span++)
        if (span->item == MPD_JINJA_GENERATION && span->begin >= within.begin && span->end <= within.end)
            add_reply(job, message, span->begin, span->end);
    return job->count > count;
}

/* What the template writes after the last turn, as an end of text, need not be in the whole. */
static mpd_status add_by_starts(search *job, size_t message, const starts *made, mpd_error *error) {
    const mpd_chat_template *chat = job->chat;
    const char *text = job->whole->text;
    const int64_t begin = shared(text, made->prompt.text), end = shared(text, made->through.text);
    if (begin < shared(made->prompt.text, made->before.text) ||
        made->through.bytes - end > chat->trial.bytes - chat->answer_end)
        return refuse(message, "rewrites earlier turns, and has no loop that writes one message a pass",
                      error);
    add_reply(job, message, begin, trimmed_end(text, begin, end));
    return MPD_OK;
}

static bool holds_reasoning(const json_t *message, const char *text, int64_t bytes) {
    static const char *const fields[] = {"reasoning_content", "reasoning", "thinking"};
    for (int i = 0; i < MPD_COUNT_OF(fields); i++) {
        const json_t *field = json_object_get(message, fields[i]);
        const int64_t length = json_is_string(field) ? trimmed_end(json_string_value(field), 0,
                                                                   (int64_t)json_string_length(field))
                                                     : 0;
        if (length > 0 && memmem(text, (size_t)bytes, json_string_value(field), (size_t)length))
            return true;
    }
    return false;
}

/* The first turn after the system's may start with a whole system message. */
static int64_t after_opening(const search *job, mpd_jinja_span turn) {
    const mpd_chat_template *chat = job->chat;
    const json_t *message = json_array_get(job->messages, (size_t)turn.item);
    const bool is_first = turn.item <= mpd_message_has_role(json_array_get(job->messages, 0), "system");
    const char *text = job->whole->text;
    const char *begin = text + turn.begin + strspn(text + turn.begin, WHITE_SPACE);
    if (shared(begin, chat->opening) < chat->opening_bytes) {
        const int64_t rest = text + turn.end - begin,
                      bytes = is_first ? rest : mpd_min(rest, LONGEST_LEAD_BYTES + chat->opening_bytes);
        const char *later = memmem(begin, (size_t)bytes, chat->opening, (size_t)chat->opening_bytes);
        begin = later && !holds_reasoning(message, begin, later - begin) ? later : begin;
    }
    return *chat->opening ? begin - text + shared(begin, chat->opening) : turn.begin;
}

/* A new reference to a copy of the message with this text as its content. NULL when memory runs out. */
static json_t *with_content(json_t *message, const char *text) {
    const bool has_parts = json_is_array(json_object_get(message, "content"));
    return mpd_message_with_content(message, make_content(text, has_parts));
}

/* The length of the turn while `message` ends the conversation in place of the turn's own. It is 0 unless the
 * real turn begins with all that, whatever the tools returned. */
static mpd_status measure_calls(const search *job, mpd_jinja_span turn, const char *without_results,
                                json_t *message, int64_t *bytes, mpd_error *error) {
    json_t *start = first_messages(job->messages, (size_t)turn.item);
    mpd_jinja_output through = {0};
    const mpd_status status =
        json_array_append(start, message) == 0
            ? mpd_chat_template_render(job->chat, job->conversation, start, false, &through, error)
            : MPD_OUT_OF_MEMORY(error);
    const mpd_jinja_span *last = status == MPD_OK ? find_turn(&through, (size_t)turn.item) : NULL;
    const char *text = job->whole->text + turn.begin;
    *bytes = last ? last->end - last->begin : 0;
    if (last && mpd_min(shared(text, through.text + last->begin), shared(text, without_results)) < *bytes)
        *bytes = 0;
    mpd_jinja_output_destroy(&through);
    json_decref(start);
    return status;
}

/* Where the content starts in the end that the turn shares with `same`, which has other results; or -1. */
static int64_t find_after_results(const search *job, mpd_jinja_span turn, mpd_jinja_span same,
                                  const char *content) {
    const char *text = job->whole->text, *other = job->without_results.text;
    content += strspn(content, WHITE_SPACE);
    const int64_t bytes = trimmed_end(content, 0, (int64_t)strlen(content));
    for (int64_t at = turn.end - 1;
         at >= turn.begin && --same.end >= same.begin && text[at] == other[same.end]; at--)
        if (at + bytes <= turn.end && shared(text + at, content) >= bytes)
            return at;
    return -1;
}

/* Some templates write a tool's result into the turn that calls it. The reply is then what that turn is while
 * no result has come, and its content if the template puts that after the results. */
static mpd_status cut_results(search *job, mpd_jinja_span *turn, mpd_error *error) {
    const size_t number = (size_t)turn->item;
    const mpd_jinja_span *same = job->without_results.text ? find_turn(&job->without_results, number) : NULL;
    const char *other = same ? job->without_results.text + same->begin : NULL;
    if (!same || !memmem(other, (size_t)(same->end - same->begin), RESULT, strlen(RESULT)))
        return MPD_OK;
    json_t *message = json_array_get(job->messages, number);
    const char *content = json_string_value(json_object_get(message, "content"));
    int64_t bytes = 0;
    MPD_TRY(measure_calls(job, *turn, other, message, &bytes, error));
    const int64_t rest = bytes == 0 && content ? find_after_results(job, *turn, *same, content) : -1;
    if (rest >= 0) {
        json_t *silent = with_content(message, "");
        const mpd_status status = measure_calls(job, *turn, other, silent, &bytes, error);
        json_decref(silent);
        MPD_TRY(status);
        add_reply(job, number, rest, trimmed_end(job->whole->text, rest, turn->end));
    }
    turn->end = turn->begin + bytes;
    return bytes > 0 ? MPD_OK : refuse(number, "mixes it with a tool's result", error);
}

/* With what the template writes after its loop, if it is the last message's. */
static mpd_jinja_span with_ending(const search *job, mpd_jinja_span turn) {
    turn.end = (size_t)turn.item + 1 == json_array_size(job->messages) ? job->whole->bytes : turn.end;
    return turn;
}

/* Where the opening is part of the user's turn, none marks the start of a reply that comes first. What the
 * template would have written before a question too is no part of it. */
static mpd_status cut_preamble(const search *job, mpd_jinja_span *turn, mpd_error *error) {
    if (turn->item > 0 || *job->chat->opening)
        return MPD_OK;
    const bool has_parts = json_is_array(json_object_get(json_array_get(job->messages, 0), "content"));
    json_t *question =
        json_pack("[{s:s, s:o}]", "role", "user", "content", make_content(QUESTION, has_parts));
    mpd_jinja_output asked = {0};
    const mpd_status status =
        question ? mpd_chat_template_render(job->chat, job->conversation, question, false, &asked, error)
                 : MPD_OUT_OF_MEMORY(error);
    if (status == MPD_OK)
        turn->begin = mpd_min(mpd_max(turn->begin, shared(job->whole->text, asked.text)), turn->end);
    mpd_jinja_output_destroy(&asked);
    json_decref(question);
    return status;
}

static mpd_status find_reply(search *job, size_t message, mpd_error *error) {
    const mpd_jinja_span *found = find_turn(job->whole, message);
    if (found && add_marked(job, message, with_ending(job, *found)))
        return MPD_OK;
    if (found && job->chat->opening) {
        const char *text = job->whole->text;
        mpd_jinja_span turn = *found;
        MPD_TRY(cut_results(job, &turn, error));
        MPD_TRY(cut_preamble(job, &turn, error));
        add_reply(job, message, after_opening(job, turn), trimmed_end(text, turn.begin, turn.end));
        return MPD_OK;
    }
    starts made = {0};
    mpd_status status = render_starts(job->chat, job->conversation, job->messages, message, &made, error);
    if (status == MPD_OK)
        status = add_by_starts(job, message, &made, error);
    destroy_starts(&made);
    return status;
}

static mpd_status render_without_results(search *job, mpd_error *error) {
    json_t *messages = json_array(), *message;
    bool failed = !messages, has_results = false;
    size_t index;
    json_array_foreach(job->messages, index, message) {
        const bool is_result = mpd_message_has_role(message, "tool");
        failed |= json_array_append_new(messages, is_result ? with_content(message, RESULT)
                                                            : json_incref(message)) != 0;
        has_results |= is_result;
    }
    mpd_status status = failed ? MPD_OUT_OF_MEMORY(error) : MPD_OK;
    if (status == MPD_OK && has_results)
        status = mpd_chat_template_render(job->chat, job->conversation, messages, false,
                                          &job->without_results, error);
    json_decref(messages);
    return status;
}

static mpd_status find_replies(search *job, mpd_error *error) {
    const size_t count = json_array_size(job->messages);
    bool learns_all = true;
    for (size_t i = 0; i < count; i++) {
        const json_t *message = json_array_get(job->messages, i);
        learns_all &= mpd_message_is_learned(message) || !mpd_message_has_role(message, "assistant");
    }
    /* Without turns, marks cannot be told apart, which only matters for weights. */
    if (learns_all && !job->chat->opening && add_marked(job, 0, (mpd_jinja_span){.end = job->whole->bytes}))
        return MPD_OK;
    MPD_TRY(render_without_results(job, error));
    for (size_t i = 0; i < count; i++)
        if (mpd_message_is_learned(json_array_get(job->messages, i)))
            MPD_TRY(find_reply(job, i, error));
    return MPD_OK;
}

mpd_status mpd_chat_template_find_replies(const mpd_chat_template *chat, const json_t *conversation,
                                          const json_t *messages, const mpd_jinja_output *whole,
                                          mpd_jinja_span **replies, int64_t *count, mpd_error *error) {
    *replies = calloc(2 * (json_array_size(messages) + (size_t)whole->span_count), sizeof **replies);
    search job = {chat, conversation, messages, whole, .replies = *replies};
    const mpd_status status = *replies ? find_replies(&job, error) : MPD_OUT_OF_MEMORY(error);
    mpd_jinja_output_destroy(&job.without_results);
    *count = job.count;
    return status;
}
