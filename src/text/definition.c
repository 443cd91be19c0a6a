/* Reading a tokenizer's files, and changing a copy of them. */
#include "src/base/json_file.h"
#include "src/base/text_file.h"
#include "src/text/internal.h"

#include <stdlib.h>

#define MAIN_FILE "tokenizer.json"
#define SETTINGS_FILE "tokenizer_config.json"

/* No token of the byte-level alphabet holds a blank. */
static char *trim_blanks(char *line) {
    size_t length = strlen(line);
    while (length > 0 && strchr(" \t", line[length - 1]))
        line[--length] = '\0';
    return line + strspn(line, " \t");
}

static mpd_status read_merges(const char *folder, json_t *list, mpd_error *error) {
    const mpd_path path = mpd_path_join(folder, "merges.txt");
    char *text = NULL;
    int64_t bytes = 0, number = 1;
    mpd_status status = mpd_text_file_read(path.text, MPD_TEXT_LIMIT_BYTES, &text, &bytes, error);
    if (status == MPD_OK && bytes == 0)
        status = MPD_FAIL(error, MPD_BAD_INPUT, "%s is empty; copy or download it again", path.text);
    for (char *rest = text; rest && status == MPD_OK; number++) {
        const char *line = trim_blanks(strsep(&rest, "\n"));
        if (*line == '\0' ||
            (json_array_size(list) == 0 && strncmp(line, "#version", strlen("#version")) == 0))
            continue;
        const bool is_utf8 = mpd_utf8_valid_bytes(line, (int64_t)strlen(line)) == (int64_t)strlen(line);
        if (!is_utf8 || !strchr(line, ' ') || strchr(line, ' ') != strrchr(line, ' '))
            status =
                MPD_FAIL(error, MPD_BAD_INPUT, "%s:%lld: the line is not %s", path.text, (long long)number,
                         is_utf8 ? "two tokens with one space between them" : "UTF-8 text");
        else if (json_array_append_new(list, json_string(line)) != 0)
            status = MPD_OUT_OF_MEMORY(error);
    }
    free(text);
    return status;
}

/* The tokenizer.json that vocab.json and merges.txt stand for. */
static mpd_status read_pair(mpd_definition *found, mpd_error *error) {
    json_t *ids = NULL;
    found->name = "vocab.json";
    MPD_TRY(mpd_json_read(found->folder.text, found->name, &ids, error));
    if (!ids && mpd_path_exists(mpd_path_join(found->folder.text, "tokenizer.model").text))
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s has SentencePiece's tokenizer.model but no tokenizer.json; load it with "
                        "transformers' AutoTokenizer, and save_pretrained writes one",
                        found->folder.text);
    if (!ids)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s has neither tokenizer.json nor vocab.json with merges.txt",
                        found->folder.text);
    json_t *end = json_object_get(ids, "<|endoftext|>");
    json_t *added = end ? json_pack("[{s:s, s:O}]", "content", "<|endoftext|>", "id", end) : json_array();
    found->is_pair = true;
    found->main =
        json_pack("{s:{s:o, s:[]}, s:o, s:{s:s, s:b}}", "model", "vocab", ids, "merges", "added_tokens",
                  added, "pre_tokenizer", "type", "ByteLevel", "add_prefix_space", false);
    if (!found->main)
        return MPD_OUT_OF_MEMORY(error);
    return read_merges(found->folder.text, json_object_get(json_object_get(found->main, "model"), "merges"),
                       error);
}

static mpd_status read_files(const char *path, mpd_definition *found, mpd_error *error) {
    if (!mpd_path_exists(path))
        return MPD_FAIL(error, MPD_BAD_INPUT, "the tokenizer %s does not exist", path);
    snprintf(found->folder.text, sizeof found->folder.text, "%s", path);
    found->name = MAIN_FILE;
    if (!mpd_path_is_folder(path)) {
        const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
        snprintf(found->folder.text, sizeof found->folder.text, "%.*s", slash ? (int)(slash - path) : 1,
                 slash ? path : ".");
        if (strcmp(name, "vocab.json") != 0 && strcmp(name, "merges.txt") != 0)
            found->name = name;
    }
    const char *folder = found->folder.text;
    /* A file of another name is not what its neighbours describe. */
    if (strcmp(found->name, MAIN_FILE) == 0) {
        MPD_TRY(mpd_json_read(folder, SETTINGS_FILE, &found->settings, error));
        MPD_TRY(mpd_json_read(folder, "special_tokens_map.json", &found->special, error));
        MPD_TRY(mpd_json_read(folder, "generation_config.json", &found->generation, error));
        MPD_TRY(mpd_json_read(folder, "added_tokens.json", &found->added, error));
        MPD_TRY(mpd_json_read(folder, "config.json", &found->model, error));
    }
    MPD_TRY(mpd_json_read(folder, found->name, &found->main, error));
    return found->main ? MPD_OK : read_pair(found, error);
}

mpd_status mpd_definition_read(const char *path, mpd_definition *definition, mpd_error *error) {
    MPD_TRY(read_files(path, definition, error));
    const mpd_status status = mpd_class_apply(definition, error);
    if (status != MPD_OK)
        mpd_error_prefix(error, "%s/%s: ", definition->folder.text, definition->name);
    return status;
}

void mpd_definition_destroy(mpd_definition *definition) {
    json_t *const all[] = {definition->main,  definition->settings,   definition->special,
                           definition->added, definition->generation, definition->model,
                           definition->roles};
    for (int i = 0; i < MPD_COUNT_OF(all); i++)
        json_decref(all[i]);
}

/* The settings list the added tokens a second time, by id, and a class with stages of its own reads only
 * those. */
static bool list_added_in_settings(mpd_definition *found) {
    json_t *described = json_object();
    bool failed = json_object_set_new(found->settings, "added_tokens_decoder", described) != 0;
    const json_t *list = json_object_get(found->main, "added_tokens");
    for (size_t i = 0; i < json_array_size(list) && !failed; i++) {
        char id[32];
        json_t *token = json_copy(json_array_get(list, i));
        snprintf(id, sizeof id, "%lld", json_integer_value(json_object_get(token, "id")));
        json_object_del(token, "id");
        failed = json_object_set_new(described, id, token) != 0;
    }
    return !failed;
}

/* Writes the settings, which then say all that the smaller files and the class's defaults did. */
static mpd_status write_definition(mpd_definition *found, const char *class, const char *folder,
                                   mpd_error *error) {
    found->settings = found->settings ? found->settings : json_object();
    if (json_object_set_new(found->settings, "tokenizer_class", json_string(class)) != 0 ||
        json_object_update(found->settings, found->roles) != 0 || !list_added_in_settings(found))
        return MPD_OUT_OF_MEMORY(error);
    if (found->is_changed && !found->is_pair)
        MPD_TRY(mpd_json_write(folder, MAIN_FILE, json_incref(found->main), error));
    return mpd_json_write(folder, SETTINGS_FILE, json_incref(found->settings), error);
}

mpd_status mpd_tokenizer_save_added(const mpd_tokenizer *tokenizer, const char *folder, mpd_error *error) {
    if (json_array_size(tokenizer->new_tokens) == 0)
        return MPD_OK;
    mpd_definition found = {0};
    mpd_status status = mpd_definition_read(folder, &found, error);
    if (status == MPD_OK)
        status = mpd_class_add_tokens(&found, tokenizer->new_tokens, error);
    if (status == MPD_OK)
        status = write_definition(&found, mpd_class_choose(&found, NULL), folder, error);
    mpd_definition_destroy(&found);
    return status;
}

static mpd_status keep_class(const char *from, const char *to, const char *model_type, mpd_definition *found,
                             mpd_error *error) {
    snprintf(found->folder.text, sizeof found->folder.text, "%s", from);
    found->is_pair = !mpd_path_exists(mpd_path_join(from, MAIN_FILE).text);
    MPD_TRY(mpd_json_read(from, SETTINGS_FILE, &found->settings, error));
    MPD_TRY(mpd_json_read(from, "config.json", &found->model, error));
    const char *there = model_type ? model_type : "";
    if (strcmp(mpd_class_choose(found, NULL), mpd_class_choose(found, there)) == 0)
        return MPD_OK;
    mpd_definition_destroy(found);
    *found = (mpd_definition){0};
    const mpd_status status = mpd_definition_read(from, found, error);
    if (status != MPD_OK) /* one that is not supported gave no ids here, and stays as it is */
        return status == MPD_BAD_INPUT ? MPD_OK : status;
    if (!found->is_changed && !mpd_json_get(found->settings, "tokenizer_class"))
        return MPD_OK;
    return write_definition(found, found->is_pair ? mpd_class_choose(found, NULL) : MPD_GENERIC_CLASS, to,
                            error);
}

mpd_status mpd_tokenizer_keep_class(const char *from, const char *to, const char *model_type,
                                    mpd_error *error) {
    mpd_definition found = {0};
    const mpd_status status = keep_class(from, to, model_type, &found, error);
    mpd_definition_destroy(&found);
    return status;
}
