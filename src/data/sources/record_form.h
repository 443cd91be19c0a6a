/* Which columns of a record are learned from: those that the settings name, or else those of a known form. */
#ifndef MPD_RECORD_FORM_H
#define MPD_RECORD_FORM_H

#include "src/base/files.h"
#include "src/config/config.h"

typedef struct {
    const mpd_data_config *settings;
    /* For a run that was begun when only JSON was read, and only "text", "messages" and "prompt" with
     * "response" were known. It keeps its samples. */
    bool is_legacy;
    bool is_for_tokenize; /* every record is a text, and --text stands for data.text */
} mpd_record_rules;

typedef enum { MPD_RECORD_TEXT, MPD_RECORD_PAIR, MPD_RECORD_CONVERSATION } mpd_record_kind;

/* Its strings are constants, or the settings'. */
typedef struct {
    mpd_record_kind kind;
    bool is_known;                        /* otherwise it is a guess, by which to word the failure */
    const char *text, *prompt, *response; /* with places */
    const char *input;                    /* Alpaca's column that follows the prompt; or NULL */
    const char *messages;                 /* a column */
} mpd_record_form;

/* `record` may also be the names of a file's columns. */
mpd_record_form mpd_record_recognise(const mpd_record_rules *rules, const json_t *record);

/* The columns that a record of this form may need, as an object's keys. NULL when memory runs out. */
json_t *mpd_record_columns(const mpd_record_rules *rules, const mpd_record_form *form);

/* Whether it is more than a prompt and a response, so that it needs a chat format. */
bool mpd_record_has_turns(const mpd_record_rules *rules, const mpd_record_form *form, const json_t *record);

/* For a person: "the prompt is {instruction} and the response {output}". */
mpd_path mpd_record_describe(const mpd_record_rules *rules, const mpd_record_form *form,
                             const json_t *record);

/* The first of data.text, data.prompt, data.response, data.messages and data.system that is set, or NULL. */
const char *mpd_record_key_set(const mpd_data_config *settings);

/* Refuses keys that exclude each other. */
mpd_status mpd_record_check_keys(const mpd_data_config *settings, mpd_error *error);

/* Folds those of the settings that a legacy run lacked into `hash`, unless they have their defaults. */
uint64_t mpd_record_hash_keys(const mpd_data_config *settings, uint64_t hash);

#endif
