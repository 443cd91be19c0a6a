/* The files that travel with a model so that text can be given to it. Nothing here is collective. */
#ifndef MPD_TOKENIZER_FILES_H
#define MPD_TOKENIZER_FILES_H

#include "src/text/chat.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

bool mpd_folder_has_tokenizer(const char *folder);

/* Copies a tokenizer's files, chat template and generation config into the folder `to`,
 * which it makes. `from` is their folder, or the tokenizer's JSON file in it. */
mpd_status mpd_tokenizer_files_copy(const char *from, const char *to, mpd_error *error);

/* The same for a model that is trained in a chat format: the copy gets the template, the added tokens, and
 * the end of a turn among its end tokens. `from` may be NULL, for bytes; `to` is then made only if needed. */
mpd_status mpd_tokenizer_files_copy_for_chat(const char *from, const char *to,
                                             const mpd_chat_options *options, mpd_error *error);

/* Where such a copy has another template or more tokens, it keeps the files as they were in this folder,
 * which is empty for bytes. A run that goes on reads those, so that its data keeps its fingerprints. */
#define MPD_GIVEN_TOKENIZER_FOLDER "given"

/* Writes a tokenizer whose token n is the byte n, for transformers. */
mpd_status mpd_tokenizer_files_for_bytes(const char *folder, mpd_error *error);

/* Makes the tokenizer in `folder` load in transformers beside a model of any family, and sets the ids of its
 * special tokens in the model's `config`. Refuses one with ids that are not below `vocab`; `origin` is where
 * it came from. Without a tokenizer, the ids are set to null. */
mpd_status mpd_tokenizer_files_complete(const char *folder, const char *origin, int64_t vocab, json_t *config,
                                        mpd_error *error);

#endif
