/* Which files a model needs, whether the cache has them, and which ranks download them. */
#include "src/hub/hf_cache.h"

#include "src/base/json_file.h"
#include "src/base/signals.h"
#include "src/base/text_file.h"
#include "src/checkpoint/run_files.h"
#include "src/config/paths.h"
#include "src/hub/download.h"
#include "src/hub/hf.h"
#include "src/hub/tokenizer_files.h"

#include <stdlib.h>

#define INDEX_FILE MPD_HF_WEIGHTS_FILE ".index.json"
#define TOKENIZER_FILE "tokenizer.json"
#define SETTINGS_FILE "tokenizer_config.json"

/* They come before the vocabulary, so that a snapshot which has that has these too. */
static const char *const companions[] = {SETTINGS_FILE,         "special_tokens_map.json",
                                         "added_tokens.json",   "generation_config.json",
                                         "chat_template.jinja", "additional_chat_templates/tool_use.jinja"};

/* The variable's value with `below` after it, or `usual` if it is not set. */
static mpd_path folder_from(const char *variable, const char *below, mpd_path usual) {
    const char *value = getenv(variable), *home = getenv("HOME");
    if (!value || !*value)
        return usual;
    const bool is_in_home = *value == '~' && home;
    mpd_path path;
    if (snprintf(path.text, sizeof path.text, "%s%s%s", is_in_home ? home : "", value + is_in_home, below) >=
        PATH_MAX)
        path.text[0] = '\0';
    return path;
}

static mpd_status locate(mpd_download *at, mpd_error *error) {
    const mpd_path usual = folder_from("HOME", "/.cache/huggingface", (mpd_path){"~/.cache/huggingface"});
    at->home = folder_from("HF_HOME", "", folder_from("XDG_CACHE_HOME", "/huggingface", usual));
    const mpd_path cache = folder_from(
        "HF_HUB_CACHE", "", folder_from("HUGGINGFACE_HUB_CACHE", "", mpd_path_join(at->home.text, "hub")));
    const size_t owner = strcspn(at->name, "/");
    char name[NAME_MAX + 1];
    /* The hub forbids two dashes in a name, as they part the owner from it here. */
    if (strstr(at->name, "--") || strstr(at->name, "..") ||
        snprintf(name, sizeof name, "models--%.*s%s%s", (int)owner, at->name, at->name[owner] ? "--" : "",
                 at->name + owner + (at->name[owner] != '\0')) > NAME_MAX)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is not a folder, nor a name that the hub allows", at->name);
    at->folder = mpd_path_join(cache.text, name);
    at->locks = mpd_path_join(mpd_path_join(cache.text, ".locks").text, name);
    return *at->home.text && *cache.text && *at->locks.text
               ? MPD_OK
               : MPD_FAIL(error, MPD_BAD_INPUT, "the path of the Hugging Face cache is too long");
}

/* Leaves the commit empty if the cache has none. */
static mpd_status read_commit(mpd_download *at, mpd_error *error) {
    const mpd_path reference = mpd_path_join(at->folder.text, "refs/main");
    char *text = NULL;
    int64_t bytes = 0;
    if (!mpd_path_exists(reference.text))
        return MPD_OK;
    MPD_TRY(mpd_text_file_read(reference.text, sizeof at->commit - 1, &text, &bytes, error));
    snprintf(at->commit, sizeof at->commit, "%.*s", (int)strcspn(text, " \t\n"), text);
    free(text);
    if (*at->commit && !mpd_path_is_plain_name(at->commit))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s holds \"%s\", which is not the name of a snapshot",
                        reference.text, at->commit);
    return MPD_OK;
}

static bool has(const mpd_download *at, const char *file) {
    return *at->commit && mpd_folder_has(mpd_download_folder(at, "snapshots").text, file);
}

static bool is_absent(const mpd_download *at, const char *file) {
    return mpd_folder_has(mpd_download_folder(at, ".no_exist").text, file);
}

static bool has_tokenizer(const mpd_download *at) {
    return *at->commit && mpd_folder_has_tokenizer(mpd_download_folder(at, "snapshots").text);
}

/* The name of a shard comes from the server, and goes into a URL and a path. */
static bool is_shard_name(const char *name) {
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    return name && *name && *name != '.' && !name[strspn(name, allowed)] && strlen(name) <= NAME_MAX;
}

/* Finds whether a shard is missing, and downloads those that are if it `may`. */
static mpd_status complete_shards(mpd_download *at, bool may, bool *is_whole, mpd_error *error) {
    json_t *index = NULL, *value = NULL;
    MPD_TRY(mpd_json_read(mpd_download_folder(at, "snapshots").text, INDEX_FILE, &index, error));
    mpd_status status = MPD_OK;
    const char *tensor = NULL;
    *is_whole = true;
    json_object_foreach(json_object_get(index, "weight_map"), tensor, value) {
        const char *name = json_string_value(value);
        if (status == MPD_OK && !is_shard_name(name))
            status = MPD_FAIL(error, MPD_BAD_INPUT,
                              "%s: " INDEX_FILE " puts %s in \"%s\", which is not a file of this folder",
                              at->name, tensor, name ? name : "");
        if (status == MPD_OK && may)
            status = mpd_download_file(at, name, error);
        if (status == MPD_OK && may && !has(at, name))
            status = MPD_FAIL(error, MPD_BAD_INPUT, "%s lacks %s, which its index lists", at->name, name);
        *is_whole = *is_whole && status == MPD_OK && has(at, name);
    }
    json_decref(index);
    return status;
}

/* Other programs fill the cache too, and may have taken only some of a model's files. */
typedef enum { LACKS_FILES, MAY_LACK_FILES, WHOLE } completeness;

static mpd_status inspect(mpd_download *at, mpd_fetch wanted, completeness *found, mpd_error *error) {
    /* An adapter's weights are the last of its files to arrive. */
    const bool is_adapter = has(at, MPD_PEFT_CONFIG_FILE) && !has(at, MPD_HF_CONFIG_FILE);
    *found =
        is_adapter && wanted != MPD_FETCH_TOKENIZER && has(at, MPD_PEFT_WEIGHTS_FILE) ? WHOLE : LACKS_FILES;
    if (wanted == MPD_FETCH_TOKENIZER ? !has_tokenizer(at) : !has(at, MPD_HF_CONFIG_FILE))
        return MPD_OK;
    bool has_weights = wanted != MPD_FETCH_MODEL || has(at, MPD_HF_WEIGHTS_FILE);
    if (!has_weights && has(at, INDEX_FILE))
        MPD_TRY(complete_shards(at, false, &has_weights, error));
    if (!has_weights)
        return MPD_OK;
    json_t *config = NULL;
    MPD_TRY(mpd_json_read(mpd_download_folder(at, "snapshots").text, MPD_HF_CONFIG_FILE, &config, error));
    const bool reads_text = wanted == MPD_FETCH_TOKENIZER || json_object_get(config, "vocab_size");
    const bool is_timm = json_object_get(config, "pretrained_cfg");
    json_decref(config);
    const bool knows_settings = has(at, SETTINGS_FILE) || is_absent(at, SETTINGS_FILE);
    const bool knows_tokenizer = has_tokenizer(at) ? knows_settings : is_absent(at, "merges.txt");
    const bool knows_processor =
        is_timm || has(at, MPD_HF_PROCESSOR_FILE) || is_absent(at, MPD_HF_PROCESSOR_FILE);
    *found = (reads_text ? wanted == MPD_FETCH_CONFIG || knows_tokenizer : knows_processor) ? WHOLE
                                                                                            : MAY_LACK_FILES;
    return MPD_OK;
}

static mpd_status download_tokenizer(mpd_download *at, mpd_error *error) {
    for (int i = 0; i < MPD_COUNT_OF(companions); i++)
        MPD_TRY(mpd_download_file(at, companions[i], error));
    MPD_TRY(mpd_download_file(at, TOKENIZER_FILE, error));
    if (has(at, TOKENIZER_FILE))
        return MPD_OK;
    MPD_TRY(mpd_download_file(at, "vocab.json", error));
    return mpd_download_file(at, "merges.txt", error);
}

static mpd_status download_weights(mpd_download *at, mpd_error *error) {
    MPD_TRY(mpd_download_file(at, MPD_HF_WEIGHTS_FILE, error));
    if (has(at, MPD_HF_WEIGHTS_FILE))
        return MPD_OK;
    MPD_TRY(mpd_download_file(at, INDEX_FILE, error));
    bool is_whole = false, has_pickle = false;
    if (has(at, INDEX_FILE))
        return complete_shards(at, true, &is_whole, error);
    MPD_TRY(mpd_download_exists(at, "pytorch_model.bin", &has_pickle, error));
    if (!has_pickle)
        MPD_TRY(mpd_download_exists(at, "pytorch_model.bin.index.json", &has_pickle, error));
    return MPD_FAIL(error, MPD_BAD_INPUT, "%s has no " MPD_HF_WEIGHTS_FILE "%s", at->name,
                    has_pickle ? ", only pytorch_model.bin, which takes Python to read; load the model with "
                                 "transformers, and save_pretrained writes a folder that mpdist reads"
                               : ", nor an index of its shards");
}

/* Adapters are small, and their tensors say which layers have them, so all is fetched whatever is wanted. */
static mpd_status download_adapter(mpd_download *at, mpd_error *error) {
    MPD_TRY(mpd_download_file(at, MPD_PEFT_CONFIG_FILE, error));
    if (!has(at, MPD_PEFT_CONFIG_FILE))
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "%s has no " MPD_HF_CONFIG_FILE ", so it is not a model of transformers or timm",
                        at->name);
    MPD_TRY(download_tokenizer(at, error));
    MPD_TRY(mpd_download_file(at, MPD_PEFT_WEIGHTS_FILE, error));
    if (!has(at, MPD_PEFT_WEIGHTS_FILE))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s has no " MPD_PEFT_WEIGHTS_FILE, at->name);
    return mpd_download_name_main(at, error);
}

/* Refuses a model that is not supported before anything large is fetched. */
static mpd_status download_config(mpd_download *at, bool *reads_text, mpd_error *error) {
    MPD_TRY(mpd_download_file(at, MPD_HF_PROCESSOR_FILE, error));
    mpd_hf_model model = {0};
    const mpd_status status =
        mpd_hf_read_config(mpd_download_folder(at, "snapshots").text, NULL, &model, error);
    *reads_text = model.config.model.vocab > 0;
    mpd_hf_model_destroy(&model);
    return status;
}

static mpd_status download(mpd_download *at, mpd_fetch wanted, mpd_error *error) {
    MPD_TRY(mpd_download_open(at, error));
    /* A tokenizer's class depends on it too. A repository with only a tokenizer has none. */
    mpd_status status = mpd_download_file(at, MPD_HF_CONFIG_FILE, error);
    if (status == MPD_BAD_INPUT && !at->is_unanswered && wanted == MPD_FETCH_TOKENIZER)
        status = mpd_download_file(at, SETTINGS_FILE, error);
    MPD_TRY(status);
    if (wanted != MPD_FETCH_TOKENIZER && !has(at, MPD_HF_CONFIG_FILE))
        return download_adapter(at, error);
    bool reads_text = true;
    if (wanted != MPD_FETCH_TOKENIZER)
        MPD_TRY(download_config(at, &reads_text, error));
    if (wanted != MPD_FETCH_CONFIG && reads_text)
        MPD_TRY(download_tokenizer(at, error));
    if (wanted == MPD_FETCH_TOKENIZER && !has_tokenizer(at))
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s has neither tokenizer.json nor vocab.json with merges.txt",
                        at->name);
    if (wanted == MPD_FETCH_MODEL)
        MPD_TRY(download_weights(at, error));
    return mpd_download_name_main(at, error);
}

/* What rank 0 has found, which the others must match. */
typedef struct {
    char commit[MPD_HEADER_BYTES];
    completeness found;
} choice;

/* The rank that `leads` fills `chosen`. */
static mpd_status provide(mpd_download *at, mpd_fetch wanted, bool leads, choice *chosen, mpd_error *error) {
    MPD_TRY(locate(at, error));
    memcpy(at->commit, chosen->commit, sizeof at->commit);
    if (leads)
        MPD_TRY(read_commit(at, error));
    choice cached;
    memcpy(cached.commit, at->commit, sizeof cached.commit);
    MPD_TRY(inspect(at, wanted, &cached.found, error));
    if (cached.found >= chosen->found ||
        (cached.found == MAY_LACK_FILES && leads && mpd_download_is_forbidden())) {
        *chosen = cached;
        return MPD_OK;
    }
    if (mpd_download_is_forbidden())
        return MPD_FAIL(
            error, MPD_BAD_INPUT,
            "%s is not a folder, nor whole in the Hugging Face cache (%s), and HF_HUB_OFFLINE forbids "
            "downloading it; unset that, or run `hf download %s`",
            at->name, at->folder.text, at->name);
    memcpy(at->commit, chosen->commit, sizeof at->commit);
    const mpd_status status = download(at, wanted, error);
    if (status != MPD_OK && leads && cached.found == MAY_LACK_FILES &&
        (at->is_unanswered || !at->has_answered) && !mpd_stop_is_requested()) {
        mpd_notice(at->notices,
                   "the hub does not say whether %s has more files than the cache holds; using those",
                   at->name);
        memcpy(at->commit, cached.commit, sizeof at->commit);
        *chosen = cached;
        return MPD_OK;
    }
    MPD_TRY(status);
    memcpy(chosen->commit, at->commit, sizeof chosen->commit);
    return inspect(at, wanted, &chosen->found, error);
}

/* Rank 0 goes first, then one rank of each other host, then the rest. Each finds nothing left to do unless
 * its cache is another than those before it had. */
mpd_status mpd_hf_fetch(const char *name, mpd_fetch wanted, mpd_comm *comm, const mpd_notices *notices,
                        mpd_path *folder, mpd_error *error) {
    const mpd_topology *place = comm ? mpd_comm_topology(comm) : &(mpd_topology){0};
    const int own_turn = place->rank == 0 ? 0 : place->local_rank == 0 ? 1 : 2;
    choice chosen = {.found = WHOLE};
    for (int turn = 0; turn < 3; turn++) {
        mpd_status status = MPD_OK;
        if (turn == own_turn) {
            mpd_download at = {.name = name, .comm = comm, .notices = notices};
            status = provide(&at, wanted, turn == 0, &chosen, error);
            *folder = mpd_download_folder(&at, "snapshots");
            mpd_download_close(&at);
        }
        MPD_TRY(comm ? mpd_comm_agree(comm, "downloading a model", status, error) : status);
        if (comm && turn == 0)
            MPD_TRY(mpd_comm_broadcast(comm, "downloading a model", 0, &chosen, sizeof chosen, error));
    }
    return MPD_OK;
}

mpd_status mpd_hf_fetch_tokenizer(const char *path, mpd_comm *comm, const mpd_notices *notices,
                                  mpd_path *folder, mpd_error *error) {
    bool is_name = mpd_path_is_hub_name(".", path);
    if (comm)
        MPD_TRY(mpd_comm_broadcast(comm, "opening a tokenizer", 0, &is_name, sizeof is_name, error));
    snprintf(folder->text, sizeof folder->text, "%s", path);
    return is_name ? mpd_hf_fetch(path, MPD_FETCH_TOKENIZER, comm, notices, folder, error) : MPD_OK;
}
