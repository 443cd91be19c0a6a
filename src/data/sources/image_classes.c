/* An image's class is the folder that it lies in. Under a folder that the user named, that is the one on the
 * first level, however deep the image lies below it. */
#include "src/base/json_file.h"
#include "src/base/wording.h"
#include "src/data/files/file_find.h"
#include "src/data/sources/image_list.h"

#include <stdlib.h>

typedef struct {
    char text[NAME_MAX + 1];
    bool is_below_root;
    int root; /* among the user's names; -1 for a file that is named itself, or by a glob */
} class_folder;

/* What follows the root in the path, or NULL. */
static const char *below(const char *root, const char *path) {
    const size_t length = strlen(root);
    if (strncmp(root, path, length) != 0 || path[length] != '/')
        return NULL;
    return path + length + strspn(path + length, "/");
}

static void name_parent(const char *path, class_folder *folder) {
    const char *slash = strrchr(path, '/'), *end = slash ? slash : path;
    while (end > path && end[-1] == '/')
        end--;
    const char *start = end;
    while (start > path && start[-1] != '/')
        start--;
    snprintf(folder->text, sizeof folder->text, "%.*s", (int)(end - start), start);
}

/* `folder` holds the last image's, whose root is the likeliest. */
static void find_folder(const mpd_path_list *roots, const char *path, class_folder *folder) {
    const int likeliest = folder->root < 0 ? 0 : folder->root;
    const char *rest = NULL;
    for (int i = 0; i < roots->count && !rest; i++) {
        folder->root = (likeliest + i) % roots->count;
        rest = below(roots->items[folder->root], path);
    }
    folder->root = rest ? folder->root : -1;
    folder->is_below_root = rest && strchr(rest, '/');
    if (folder->is_below_root)
        snprintf(folder->text, sizeof folder->text, "%.*s", (int)strcspn(rest, "/"), rest);
    else
        name_parent(path, folder);
}

static mpd_status refuse_loose_images(const mpd_path_list *roots, const mpd_image_list *list,
                                      mpd_error *error) {
    class_folder folder = {.root = -1};
    for (int64_t i = 0; i < list->count; i++) {
        const int root = folder.root;
        const bool was_below_root = folder.is_below_root;
        find_folder(roots, list->items[i].path, &folder);
        if (root >= 0 && folder.root == root && folder.is_below_root != was_below_root)
            return MPD_FAIL(error, MPD_BAD_INPUT,
                            "%s lies beside the classes' folders; move it into one of them, or away",
                            list->items[folder.is_below_root ? i - 1 : i].path);
    }
    return MPD_OK;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* `names` is sorted. */
static int32_t find_name(const mpd_path_list *names, const char *name) {
    char *const *found = (char *const *)bsearch((const void *)&name, (const void *)names->items,
                                                (size_t)names->count, sizeof(char *), compare_names);
    return found ? (int32_t)(found - names->items) : -1;
}

static mpd_status collect_names(const mpd_path_list *roots, const mpd_image_list *list, mpd_path_list *names,
                                mpd_error *error) {
    class_folder folder = {.root = -1};
    for (int64_t i = 0; i < list->count; i++) {
        find_folder(roots, list->items[i].path, &folder);
        if (names->count == 0 || strcmp(names->items[names->count - 1], folder.text) != 0)
            MPD_TRY(mpd_files_append(names, folder.text, error));
    }
    if (names->count == 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "there are no images");
    qsort((void *)names->items, (size_t)names->count, sizeof(char *), compare_names);
    int kept = 1;
    for (int i = 1; i < names->count; i++) {
        if (strcmp(names->items[i], names->items[kept - 1]) == 0)
            free(names->items[i]);
        else
            names->items[kept++] = names->items[i];
    }
    names->count = kept;
    return MPD_OK;
}

static mpd_status check_names(const mpd_dataset_request *request, const mpd_image_list *list,
                              const mpd_path_list *names, mpd_error *error) {
    const int64_t outputs = request->wanted->output_width;
    if (names->count == 1 && !request->history->classes)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "all images, such as %s, are of the one class '%s'; name a folder that holds one "
                        "folder for each class",
                        list->items[0].path, names->items[0]);
    if (outputs != 0 && names->count > outputs && !request->history->may_replace_head)
        return MPD_FAIL(
            error, MPD_BAD_INPUT, "there are %d classes' folders, '%s' to '%s', but model.outputs is %lld%s",
            names->count, names->items[0], names->items[names->count - 1], (long long)outputs,
            request->history->classes ? ", and a run's head cannot grow; fine-tune it with model.from" : "");
    static const char *const splits[] = {"test", "val", "valid", "validation"};
    for (int i = 0; i < MPD_COUNT_OF(splits); i++)
        if (find_name(names, "train") >= 0 && find_name(names, splits[i]) >= 0)
            return MPD_FAIL(error, MPD_BAD_INPUT,
                            "the folders 'train' and '%s' would be classes; name the first in data.train and "
                            "the second in data.valid",
                            splits[i]);
    return MPD_OK;
}

/* An output for a class that the saved model lacks: one without a name, or else that of a class which the
 * folders lack. The folders are no more than the outputs, so there is one. */
static mpd_status add_class(const mpd_dataset_request *request, const mpd_path_list *folders, int folder,
                            mpd_path_list *names, int *next_output, mpd_error *error) {
    if (names->count < request->wanted->output_width)
        return mpd_files_append(names, folders->items[folder], error);
    while (*next_output < names->count - 1 && find_name(folders, names->items[*next_output]) >= 0)
        ++*next_output;
    char *name = strdup(folders->items[folder]);
    if (!name)
        return MPD_OUT_OF_MEMORY(error);
    free(names->items[*next_output]);
    names->items[*next_output] = name;
    return MPD_OK;
}

static mpd_status add_new_classes(const mpd_dataset_request *request, const mpd_path_list *folders,
                                  const bool *is_known, mpd_path_list *names, mpd_error *error) {
    int added = 0, first = 0, next_output = 0;
    for (int i = 0; i < folders->count; i++) {
        if (is_known[i])
            continue;
        if (request->history->use == MPD_MODEL_EVALUATES)
            return MPD_FAIL(error, MPD_BAD_INPUT, "the model has no class '%s'; it has %d, from '%s' to '%s'",
                            folders->items[i], names->count, names->items[0], names->items[names->count - 1]);
        first = added++ ? first : i;
        MPD_TRY(add_class(request, folders, i, names, &next_output, error));
    }
    if (added > 0)
        mpd_notice(
            request->notices,
            "note: the model does not know %d of the classes, such as '%s'; they take the outputs that "
            "the others leave free",
            added, folders->items[first]);
    return MPD_OK;
}

/* A name that is not UTF-8 is saved with question marks. */
static int32_t find_saved_name(const mpd_path_list *folders, const char *saved) {
    int32_t found = find_name(folders, saved);
    for (int32_t i = 0; found < 0 && strchr(saved, '?') && i < folders->count; i++) {
        json_t *spelled = mpd_json_text(folders->items[i]);
        found = spelled && strcmp(json_string_value(spelled), saved) == 0 ? i : -1;
        json_decref(spelled);
    }
    return found;
}

/* Lists the saved model's names in its order, and marks their folders. Without `keeps_all`, only those with
 * one. */
static mpd_status list_saved_names(const mpd_dataset_request *request, const mpd_path_list *folders,
                                   bool keeps_all, bool *is_known, mpd_path_list *names, mpd_error *error) {
    const json_t *saved = request->history->classes;
    mpd_files_free(names);
    memset(is_known, 0, (size_t)folders->count * sizeof *is_known);
    for (int64_t i = 0; i < mpd_min((int64_t)json_array_size(saved), request->wanted->output_width); i++) {
        const json_t *item = json_array_get(saved, (size_t)i);
        const char *name = json_is_string(item) ? json_string_value(item) : "";
        const int32_t folder = find_saved_name(folders, name);
        const bool is_first = folder >= 0 && !is_known[folder]; /* ImageNet has two classes called crane */
        if (is_first)
            is_known[folder] = true;
        if (is_first || keeps_all)
            MPD_TRY(mpd_files_append(names, is_first ? folders->items[folder] : name, error));
    }
    return MPD_OK;
}

/* The head stays if it knows every folder, or cannot be replaced. That of a model trained here grows, if it
 * knows some. Otherwise the new head has just the folders' classes: a published model may share a name by
 * chance. */
static mpd_status match_saved_names(const mpd_dataset_request *request, const mpd_path_list *folders,
                                    bool *is_known, mpd_path_list *names, int64_t *outputs,
                                    mpd_error *error) {
    MPD_TRY(list_saved_names(request, folders, true, is_known, names, error));
    if (!request->history->may_replace_head || !memchr(is_known, false, (size_t)folders->count))
        return add_new_classes(request, folders, is_known, names, error);
    if (folders->count == 1)
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "all images are of the one class '%s', which the model does not know; name a folder "
                        "that holds one folder for each class",
                        folders->items[0]);
    if (!request->history->state || !memchr(is_known, true, (size_t)folders->count))
        MPD_TRY(list_saved_names(request, folders, false, is_known, names, error));
    for (int i = 0; i < folders->count; i++)
        MPD_TRY(is_known[i] ? MPD_OK : mpd_files_append(names, folders->items[i], error));
    *outputs = names->count;
    return MPD_OK;
}

static mpd_status name_classes(const mpd_dataset_request *request, const mpd_path_list *roots,
                               const mpd_image_list *list, mpd_path_list *names, int64_t *outputs,
                               mpd_error *error) {
    const bool is_saved = json_array_size(request->history->classes) > 0 && *outputs > 0;
    mpd_path_list own = {0}, *folders = is_saved ? &own : names;
    mpd_status status = collect_names(roots, list, folders, error);
    if (status == MPD_OK)
        status = check_names(request, list, folders, error);
    if (status == MPD_OK && is_saved) {
        bool *is_known = calloc((size_t)own.count + 1, sizeof *is_known);
        status = is_known ? match_saved_names(request, &own, is_known, names, outputs, error)
                          : MPD_OUT_OF_MEMORY(error);
        free(is_known);
    } else {
        *outputs = mpd_dataset_outputs(request, names->count);
    }
    mpd_files_free(&own);
    return status;
}

/* A model whose classes have no names answers with their numbers. */
static mpd_status number_classes(int64_t count, mpd_path_list *names, mpd_error *error) {
    for (int64_t i = 0; i < count; i++) {
        char number[24];
        snprintf(number, sizeof number, "%lld", (long long)i);
        MPD_TRY(mpd_files_append(names, number, error));
    }
    return MPD_OK;
}

/* Names the outputs of a model that is evaluated, and has no names. A published model's are in the order of
 * its folders' names, as ImageNet's are, which tells their numbers only if every folder is there. */
static mpd_status name_unnamed_classes(const mpd_dataset_request *request, const mpd_path_list *roots,
                                       const mpd_image_list *list, int64_t outputs, mpd_path_list *names,
                                       mpd_error *error) {
    MPD_TRY(collect_names(roots, list, names, error));
    const char *last = names->items[names->count - 1];
    if (!request->history->state && names->count == outputs && last[strspn(last, "0123456789")])
        return MPD_OK;
    mpd_files_free(names);
    return number_classes(outputs, names, error);
}

mpd_status mpd_image_list_label(const mpd_dataset_request *request, mpd_image_list *list,
                                mpd_path_list *names, int64_t *outputs, mpd_error *error) {
    const bool train = request->split == MPD_SPLIT_TRAIN;
    const mpd_path_list *roots = train ? &request->config->data.train : &request->config->data.valid;
    const bool is_alone = !train && request->config->data.train.count == 0;
    const mpd_path_list *known = train || is_alone ? names : request->train_class_names;
    MPD_TRY(refuse_loose_images(roots, list, error));
    const bool is_unnamed = request->history->use == MPD_MODEL_EVALUATES && !request->history->classes &&
                            (is_alone || !request->history->state);
    if (is_unnamed && (train || is_alone))
        MPD_TRY(name_unnamed_classes(request, roots, list, *outputs, names, error));
    else if (train || is_alone)
        MPD_TRY(name_classes(request, roots, list, names, outputs, error));
    if (known->count == 0)
        return MPD_FAIL(
            error, MPD_BAD_INPUT,
            "the classes of %s go by name, but those of data.train by number; give both in one form",
            roots->items[0]);
    class_folder folder = {.root = -1};
    int32_t label = 0; /* a class's images lie together, and its number is often the next */
    for (mpd_listed_image *image = list->items; image < list->items + list->count; image++) {
        find_folder(roots, image->path, &folder);
        for (int tried = 0; strcmp(known->items[label], folder.text) != 0; label = (label + 1) % known->count)
            if (++tried == known->count)
                return MPD_FAIL(error, MPD_BAD_INPUT,
                                "%s is of class '%s', which is not among %s's %d, '%s' to '%s'", image->path,
                                folder.text, is_alone || is_unnamed ? "the model" : "data.train",
                                known->count, known->items[0], known->items[known->count - 1]);
        image->label = label;
    }
    return MPD_OK;
}
