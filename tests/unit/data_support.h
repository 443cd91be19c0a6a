/* What the tests of src/data share: files to read, and settings to open them with. */
#ifndef MPD_TEST_DATA_SUPPORT_H
#define MPD_TEST_DATA_SUPPORT_H

#include "kernels/kernels.h"
#include "src/base/files.h"
#include "src/data/data.h"
#include "src/models/model.h"
#include "tests/harness.h"

#include <stdlib.h>

#define GPT "model: {type: gpt2, layers: 1, width: 8, heads: 1, context: 4}"
#define GPT_VOCAB(size) "model: {type: gpt2, layers: 1, width: 8, heads: 1, context: 4, vocab: " #size "}"

static mpd_error error;
static mpd_data_history history; /* of the model that the next opening is for */
static mpd_batch_spec spec;      /* of the last opening */
static char noticed[16384];      /* the notices of the last opening */

static inline const char *text_file(const char *name, const char *text) {
    return test_file(name, text, (int64_t)strlen(text));
}

static inline const char *npy_file(const char *name, const char *type, const char *shape,
                                   const void *elements, size_t bytes) {
    char content[128 + 4096] = "\x93NUMPY\1\0\x76";
    snprintf(content + 10, 118, "{'descr': '%s', 'fortran_order': False, 'shape': %-60s", type, shape);
    memcpy(content + 128, elements, bytes);
    return test_file(name, content, 128 + (int64_t)bytes);
}

static inline void make_folder(const char *name) {
    char *path = mpd_format("%s/%s", test_folder(), name);
    REQUIRE_OK(mpd_folder_make(path, &error), &error);
    free(path);
}

static inline void take_notice(void *context, const char *line) {
    (void)context;
    snprintf(noticed + strlen(noticed), sizeof noticed - strlen(noticed), "%s\n", line);
}

/* `sections` is YAML, and `data_keys` the inside of its data section. */
static inline mpd_status try_open(const char *sections, const char *data_keys, mpd_data **data) {
    setenv("XDG_CACHE_HOME", test_folder(), 1);
    char *yaml =
        mpd_format("%s\ntrain: {steps: 1, batch: 3}\noptimizer: {lr: 1}\ndata: {%s}\n", sections, data_keys);
    const char *path = text_file("run.yaml", yaml);
    free(yaml);
    mpd_config config;
    mpd_comm *comm;
    const mpd_notices notices = {.write = take_notice};
    noticed[0] = '\0';
    REQUIRE_OK(mpd_config_load(path, NULL, 0, &config, &error), &error);
    REQUIRE_OK(mpd_comm_start(&notices, &comm, &error), &error);
    const mpd_data_shape wanted = mpd_model_data_shape(&config.model);
    const mpd_status status = mpd_data_open(&config, &wanted, &history, comm, &notices, data, &error);
    if (status == MPD_OK)
        spec = mpd_task_batch_spec(mpd_model_task(&config.model), mpd_data_get_shape(*data));
    mpd_comm_finish(comm);
    mpd_config_destroy(&config);
    return status;
}

static inline mpd_data *open_data(const char *sections, const char *data_keys) {
    mpd_data *data;
    REQUIRE_OK(try_open(sections, data_keys, &data), &error);
    return data;
}

static inline mpd_status read_into(mpd_data *data, mpd_split split, int64_t sample, int64_t length,
                                   void *inputs, void *targets, mpd_error *cause) {
    return mpd_data_read(data, split, sample,
                         &(mpd_row){&spec, {1, 0, {length}, .fields = {inputs, targets}}}, cause);
}

static inline mpd_status read_position_into(mpd_data *data, int64_t position, int64_t length, void *inputs,
                                            void *targets, mpd_error *cause) {
    return mpd_data_read_position(data, position,
                                  &(mpd_row){&spec, {1, 0, {length}, .fields = {inputs, targets}}}, cause);
}

#define ASSERT_REFUSED(sections, data_keys, text)                                                            \
    do {                                                                                                     \
        mpd_data *refused;                                                                                   \
        ASSERT_FAILS(try_open(sections, data_keys, &refused), &error, MPD_BAD_INPUT, text);                  \
        mpd_data_close(refused);                                                                             \
    } while (0)

/* The training stream of byte tokens, as far as whole windows of 4 reach. */
static inline bool stream_is(const char *data_keys, const char *expected) {
    mpd_data *data = open_data(GPT, data_keys);
    char text[256] = "";
    const int64_t samples = mpd_min(mpd_data_count(data, MPD_SPLIT_TRAIN), 60);
    for (int64_t sample = 0; sample < samples; sample++) {
        int32_t inputs[4], targets[4];
        REQUIRE_OK(read_into(data, MPD_SPLIT_TRAIN, sample, 4, inputs, targets, &error), &error);
        text[4 * sample] = (char)(inputs[0] ? inputs[0] : '$');
        for (int i = 0; i < 4; i++)
            text[4 * sample + i + 1] = (char)(targets[i] ? targets[i] : '$');
    }
    mpd_data_close(data);
    if (strcmp(text, expected) != 0)
        fprintf(stderr, "the stream is \"%s\"\n", text);
    return strcmp(text, expected) == 0;
}

#endif
