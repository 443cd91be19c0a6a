#include "src/infer/predict.h"
#include "src/cli/cli.h"
#include "src/data/files/file_find.h"
#include "src/data/inputs.h"
#include "src/infer/recall.h"
#include "src/models/model.h"
#include "src/runtime/machine.h"

#include <signal.h>

enum { DTYPE, DEVICE, TEMPLATE, PROMPT, TOKENIZER, KEYS };

/* That the flags stand for. */
static const char *const keys[KEYS] = {"precision.dtype", "run.device", "data.template", "data.prompt",
                                       "data.tokenizer"};

typedef struct {
    const char *output, *values[KEYS];
    mpd_config config;
    mpd_path_list files;
    mpd_answers answers;
    mpd_prediction prediction;
} job;

/* Records are spelled out as they were in the model's training, unless a flag says otherwise. */
static mpd_status choose_settings(job *at, mpd_error *error) {
    MPD_TRY(mpd_recall_settings(at->prediction.source, &at->config, error));
    for (int i = 0; i < KEYS; i++)
        if (at->values[i])
            MPD_TRY(mpd_config_set(&at->config, keys[i], at->values[i], error));
    return MPD_OK;
}

static mpd_status check_text_flags(const job *at, bool reads_text, mpd_error *error) {
    for (int i = TEMPLATE; i < KEYS && !reads_text; i++)
        if (at->values[i])
            return MPD_FAIL(error, MPD_BAD_INPUT, "--%s applies only to a language model; remove it",
                            keys[i] + strlen("data."));
    return MPD_OK;
}

static mpd_status predict(job *at, const mpd_invocation *call, mpd_error *error) {
    mpd_prediction *prediction = &at->prediction;
    MPD_TRY(mpd_saved_model_open(call->words[0], call->comm, &call->notices, &prediction->source, error));
    const mpd_model_config *model = mpd_saved_model_sizes(prediction->source);
    const mpd_task *task = mpd_model_task(model);
    if (!task->decode && task != &mpd_language_modelling)
        return MPD_FAIL(
            error, MPD_BAD_INPUT, "%s draws images and answers no input; use `mpdist sample %s -o FILE.png`",
            mpd_saved_model_describe(prediction->source), mpd_path_for_shell(call->words[0]).text);
    MPD_TRY(check_text_flags(at, !task->decode, error));
    if (at->values[PROMPT] || at->values[TEMPLATE])
        prediction->dialog_option = at->values[PROMPT] ? "--prompt" : "--template";
    MPD_TRY(mpd_comm_agree(call->comm, "reading the settings", choose_settings(at, error), error));
    MPD_TRY(mpd_inputs_find(&(mpd_path_list){call->words + 1, call->word_count - 1},
                            mpd_family_of(model)->input == MPD_INPUT_IMAGE, call->comm, &call->notices,
                            &at->files, error));
    MPD_TRY(mpd_answers_open(at->output, &at->files, call->comm, &at->answers, error));
    MPD_TRY(mpd_machine_open(&at->config, call->comm, &call->notices, &prediction->device, error));
    bool has_news; /* from here on each rank tells of its own GPU's faults */
    MPD_TRY(mpd_machine_agree_on_paths(call->comm, prediction->device, &has_news, error));
    MPD_TRY(task->decode ? mpd_predict_batches(prediction, error) : mpd_predict_texts(prediction, error));
    return mpd_answers_finish(&at->answers, error);
}

static mpd_status run(mpd_invocation *call, mpd_error *error) {
    job at = {.values = {[DTYPE] = "fp32"}};
    at.prediction = (mpd_prediction){.config = &at.config,
                                     .files = &at.files,
                                     .tokens = 256,
                                     .comm = call->comm,
                                     .notices = &call->notices,
                                     .answers = &at.answers};
    const mpd_flag flags[] = {
        {"-o", .text = &at.output},
        {"--tokens", .count = &at.prediction.tokens, .high = 1e9},
        {"--dtype", .text = &at.values[DTYPE]},
        {"--device", .text = &at.values[DEVICE]},
        {"--template", .text = &at.values[TEMPLATE]},
        {"--prompt", .text = &at.values[PROMPT]},
        {"--tokenizer", .text = &at.values[TOKENIZER]},
    };
    MPD_TRY(mpd_arguments_parse(call, flags, MPD_COUNT_OF(flags), 2, INT32_MAX, error));
    signal(SIGPIPE, SIG_IGN); /* so that all ranks end together when the reader has had enough */
    const mpd_status status = predict(&at, call, error);
    mpd_machine_close(at.prediction.device);
    mpd_answers_close(&at.answers);
    mpd_files_free(&at.files);
    mpd_saved_model_close(at.prediction.source);
    mpd_config_destroy(&at.config);
    return status;
}

const mpd_command mpd_predict_command = {
    .name = "predict",
    .usage = "MODEL INPUT... [-o FILE] [OPTION...]",
    .summary = "Gives a model's answer to each input, as JSON lines",
    .help =
        "\nMODEL is a run's folder, one checkpoint or a Hugging Face folder. An INPUT is a file, a folder "
        "or\n"
        "a glob: images, arrays (.npy, IDX), tables, or for a language model text and records. Each line "
        "has\n"
        "`input`, and then `label` and `score`, or `values`, or `text`.\n\n"
        "  -o FILE            write them there, all or none\n"
        "  --dtype TYPE       to compute in (fp32)\n"
        "  --device DEVICE    auto, cpu or cuda\n\n"
        "For a language model, which always takes the likeliest token:\n"
        "  --tokens N         the most that it writes for each input (256)\n"
        "  --prompt PATTERN   how a record's fields make its prompt, as '{question}' (as in training)\n"
        "  --template NAME    the chat format: chatml, llama3, none or a .jinja file (as in training)\n"
        "  --tokenizer PATH   a tokenizer.json or its folder, where the model has none\n",
    .collective = true,
    .output_is_data = true,
    .run = run,
};
