#include "src/data/files/file_find.h"
#include "src/base/files.h"
#include "src/base/signals.h"
#include "src/data/files/format_idx.h"

#include <dirent.h>
#include <errno.h>
#include <glob.h>
#include <search.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

enum { MAX_FILES = 1 << 22, MAX_DEPTH = 32 };

void mpd_files_free(mpd_path_list *files) {
    for (int i = 0; i < files->count; i++)
        free(files->items[i]);
    free((void *)files->items);
    *files = (mpd_path_list){0};
}

mpd_status mpd_files_append(mpd_path_list *files, const char *path, mpd_error *error) {
    if (files->count == MAX_FILES)
        return MPD_FAIL(error, MPD_BAD_INPUT, "over %d files, at %s; join them into fewer", MAX_FILES, path);
    if ((files->count & (files->count - 1)) == 0) {
        const size_t capacity = (size_t)mpd_max(1, 2 * (int64_t)files->count);
        char **grown = (char **)realloc((void *)files->items, capacity * sizeof *grown);
        if (!grown)
            return MPD_OUT_OF_MEMORY(error);
        files->items = grown;
    }
    files->items[files->count] = strdup(path);
    return files->items[files->count++] ? MPD_OK : MPD_OUT_OF_MEMORY(error);
}

/* MNIST's format goes by the same ending as Megatron's index. */
static bool is_index(const char *path) {
    if (!mpd_path_ends_with(path, ".idx"))
        return false;
    mpd_file_info file;
    mpd_error unused;
    return mpd_file_inspect(path, &file, &unused) != MPD_OK || !mpd_idx_has_magic(file.head, file.head_bytes);
}

/* A Megatron pair counts once, whether one of its files is named or both. */
static mpd_status add_file(mpd_path_list *files, const char *path, mpd_error *error) {
    if (!is_index(path))
        return mpd_files_append(files, path, error);
    char *tokens = mpd_path_with_ending(path, ".idx", ".bin");
    if (!tokens)
        return MPD_OUT_OF_MEMORY(error);
    mpd_status status = MPD_OK;
    if (!mpd_path_exists(tokens))
        status = MPD_FAIL(error, MPD_BAD_INPUT, "%s is an index, but %s is missing", path, tokens);
    else if (files->count == 0 || strcmp(files->items[files->count - 1], tokens) != 0)
        status = mpd_files_append(files, tokens, error);
    free(tokens);
    return status;
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

static int compare_entries(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

/* The search for one name's files. */
typedef struct {
    mpd_path_list *files;
    bool revisits;
    void *entered; /* a tsearch tree of visits */
} search;

/* A folder, and for a glob the length of the pattern that is left to match in it. */
typedef struct {
    uint64_t device, inode, pattern_bytes;
} visit;

static int compare_visits(const void *a, const void *b) {
    return memcmp(a, b, sizeof(visit));
}

/* Sets *made to NULL if the folder was entered before. */
static mpd_status enter(search *at, const char *folder, size_t pattern_bytes, int depth, visit **made,
                        mpd_error *error) {
    struct stat info;
    *made = NULL;
    MPD_TRY(mpd_stop_check(error));
    if (depth == MAX_DEPTH)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s lies over the limit of %d folders deep", folder, MAX_DEPTH);
    if (stat(folder, &info) != 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "cannot list %s: %s", folder, strerror(errno));
    const visit wanted = {info.st_dev, info.st_ino, pattern_bytes};
    if (tfind(&wanted, &at->entered, compare_visits))
        return MPD_OK;
    visit *kept = malloc(sizeof *kept);
    if (kept && tsearch(memcpy(kept, &wanted, sizeof wanted), &at->entered, compare_visits)) {
        *made = kept;
        return MPD_OK;
    }
    free(kept);
    return MPD_OUT_OF_MEMORY(error);
}

static void leave(search *at, visit *made) {
    if (!made || !at->revisits)
        return;
    tdelete(made, &at->entered, compare_visits);
    free(made);
}

/* A run that writes below its own data must not find its logs there when it resumes. */
static bool is_run_folder(const search *at, const char *path) {
    return !at->revisits && mpd_path_exists(mpd_path_join(path, ".lock").text) &&
           mpd_path_exists(mpd_path_join(path, "config.yaml").text);
}

static mpd_status add_tree(search *at, const char *path, int depth, mpd_error *error) {
    if (!mpd_path_is_folder(path))
        return add_file(at->files, path, error);
    visit *made;
    MPD_TRY(enter(at, path, 0, depth, &made, error));
    if (!made || (depth > 0 && is_run_folder(at, path)))
        return MPD_OK;
    struct dirent **entries;
    const int count = scandir(path, &entries, is_visible, compare_entries);
    if (count < 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "cannot list %s: %s", path, strerror(errno));
    mpd_status status = MPD_OK;
    for (int i = 0; i < count; i++) {
        char *child = mpd_format("%s/%s", path, entries[i]->d_name);
        if (status == MPD_OK)
            status = child ? add_tree(at, child, depth + 1, error) : MPD_OUT_OF_MEMORY(error);
        free(child);
        free(entries[i]);
    }
    free((void *)entries);
    leave(at, made);
    return status;
}

/* The glob that matches this path alone, and then `rest`. NULL when memory runs out. */
static char *pattern_below(const char *folder, const char *rest) {
    char *pattern = malloc(2 * strlen(folder) + strlen(rest) + 1), *end = pattern;
    for (; pattern && *folder; folder++) {
        if (strchr("\\*?[]{}~", *folder))
            *end++ = '\\';
        *end++ = *folder;
    }
    if (pattern)
        memcpy(end, rest, strlen(rest) + 1);
    return pattern;
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Appends what a glob without a double star matches, in byte order. Frees the pattern, which may be NULL. */
static mpd_status expand(char *pattern, mpd_path_list *matches, mpd_error *error) {
    glob_t found = {0};
    mpd_status status = MPD_OK;
    if (!pattern || glob(pattern, GLOB_NOSORT | GLOB_BRACE | GLOB_TILDE, NULL, &found) == GLOB_NOSPACE)
        status = MPD_OUT_OF_MEMORY(error);
    else if (found.gl_pathc > 0)
        qsort((void *)found.gl_pathv, found.gl_pathc, sizeof(char *), compare_paths);
    for (size_t i = 0; status == MPD_OK && i < found.gl_pathc; i++)
        status = mpd_files_append(matches, found.gl_pathv[i], error);
    globfree(&found);
    free(pattern);
    return status;
}

static mpd_status match(search *at, const char *pattern, int depth, mpd_path_list *matches, mpd_error *error);

/* Matches `rest` in the folder and in all below it. The folder ends in a slash, or is empty. */
static mpd_status match_below(search *at, const char *folder, const char *rest, int depth,
                              mpd_path_list *matches, mpd_error *error) {
    visit *made;
    MPD_TRY(enter(at, *folder ? folder : ".", strlen(rest) + 1, depth, &made, error));
    if (!made || (depth > 0 && is_run_folder(at, folder)))
        return MPD_OK;
    mpd_path_list below = {0};
    char *here = pattern_below(folder, rest);
    mpd_status status = here ? match(at, here, depth, matches, error) : MPD_OUT_OF_MEMORY(error);
    if (status == MPD_OK)
        status = expand(pattern_below(folder, "*/"), &below, error);
    for (int i = 0; i < below.count && status == MPD_OK; i++)
        if (mpd_path_is_folder(below.items[i]))
            status = match_below(at, below.items[i], rest, depth + 1, matches, error);
    mpd_files_free(&below);
    free(here);
    leave(at, made);
    return status;
}

/* glob() lacks the double star, so the folders that it stands for are walked here. */
static mpd_status match(search *at, const char *pattern, int depth, mpd_path_list *matches,
                        mpd_error *error) {
    const char *stars = strstr(pattern, "**/");
    if (!stars)
        return expand(strdup(pattern), matches, error);
    if (stars == pattern)
        return match_below(at, "", stars + 3, depth, matches, error);
    mpd_path_list roots = {0};
    mpd_status status = expand(
        mpd_format("%.*s%s", (int)(stars - pattern), pattern, stars[-1] == '/' ? "" : "*/"), &roots, error);
    for (int i = 0; i < roots.count && status == MPD_OK; i++)
        if (mpd_path_is_folder(roots.items[i]))
            status = match_below(at, roots.items[i], stars + 3, depth, matches, error);
    mpd_files_free(&roots);
    return status;
}

/* Whether a wildcard led to a run's folder, or to a file in one. */
static bool is_runs_own(const search *at, const char *pattern, const char *match) {
    const char *slash = strrchr(match, '/');
    mpd_path parent;
    snprintf(parent.text, sizeof parent.text, "%.*s", slash ? (int)(slash - match) + 1 : 0, match);
    return is_run_folder(at, match) ||
           (strncmp(pattern, parent.text, strlen(parent.text)) != 0 && is_run_folder(at, parent.text));
}

static mpd_status add_matches(search *at, const char *pattern, mpd_error *error) {
    mpd_path_list matches = {0};
    mpd_status status = match(at, pattern, 0, &matches, error);
    if (status == MPD_OK && matches.count == 0)
        status = MPD_FAIL(error, MPD_BAD_INPUT, "no file matches %s", pattern);
    if (status == MPD_OK)
        qsort((void *)matches.items, (size_t)matches.count, sizeof(char *), compare_paths);
    /* A double star finds a folder's files by itself, and they must not count twice. */
    const bool enters_folders = !strstr(pattern, "**/");
    for (int i = 0; i < matches.count && status == MPD_OK; i++)
        if ((enters_folders || !mpd_path_is_folder(matches.items[i])) &&
            !is_runs_own(at, pattern, matches.items[i]))
            status = add_tree(at, matches.items[i], 0, error);
    mpd_files_free(&matches);
    return status;
}

static mpd_status add_name(search *at, const char *name, mpd_error *error) {
    struct stat info;
    if (stat(name, &info) == 0)
        return add_tree(at, name, 0, error);
    const int cause = errno;
    if (strpbrk(name, "*?[{\\"))
        return add_matches(at, name, error);
    char *index = mpd_format("%s.idx", name); /* Megatron names a pair by its prefix */
    if (!index)
        return MPD_OUT_OF_MEMORY(error);
    const mpd_status status =
        mpd_path_exists(index) ? add_file(at->files, index, error)
                               : MPD_FAIL(error, MPD_BAD_INPUT, "cannot open %s: %s", name, strerror(cause));
    free(index);
    return status;
}

/* Gives the files from `first` on their item. The list grows as that of the paths does. */
static mpd_status mark_item(mpd_found_files *found, int first, int item, mpd_error *error) {
    size_t capacity = 1;
    while (capacity < (size_t)found->paths.count)
        capacity *= 2;
    int *items = realloc(found->items, capacity * sizeof *items);
    if (!items)
        return MPD_OUT_OF_MEMORY(error);
    found->items = items;
    for (int i = first; i < found->paths.count; i++)
        items[i] = item;
    return MPD_OK;
}

mpd_status mpd_files_find(const mpd_path_list *names, bool revisits, mpd_found_files *found,
                          mpd_error *error) {
    for (int i = 0; i < names->count; i++) {
        const int before = found->paths.count;
        search at = {.files = &found->paths, .revisits = revisits};
        const mpd_status status = add_name(&at, names->items[i], error);
        tdestroy(at.entered, free);
        MPD_TRY(status);
        if (found->paths.count == before && !mpd_path_ends_with(names->items[i], ".idx"))
            return MPD_FAIL(error, MPD_BAD_INPUT, "%s holds no files", names->items[i]);
        MPD_TRY(mark_item(found, before, i, error));
    }
    return MPD_OK;
}
