/* Finds keys by name, and guesses at misspelt ones. */
#include "src/config/keys.h"

enum { COMPARED_BYTES = 64 };

const mpd_key *mpd_key_find(const char *name) {
    for (int i = 0; i < mpd_key_count; i++)
        if (strcmp(mpd_keys[i].name, name) == 0)
            return &mpd_keys[i];
    return NULL;
}

const mpd_key *mpd_key_find_section(const char *name) {
    const size_t length = strlen(name);
    for (int i = 0; i < mpd_key_count; i++)
        if (strncmp(mpd_keys[i].name, name, length) == 0 && mpd_keys[i].name[length] == '.')
            return &mpd_keys[i];
    return NULL;
}

/* Insertions, deletions, changes and swaps of neighbours. Case is ignored. */
static int64_t edit_distance(const char *a, size_t a_bytes, const char *b, size_t b_bytes) {
    const int64_t rows = mpd_min((int64_t)a_bytes, COMPARED_BYTES);
    const int64_t columns = mpd_min((int64_t)b_bytes, COMPARED_BYTES);
    int64_t cost[COMPARED_BYTES + 1][COMPARED_BYTES + 1] = {{0}};
    for (int64_t i = 0; i <= rows; i++)
        for (int64_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            const bool differ = (a[i - 1] | 0x20) != (b[j - 1] | 0x20);
            cost[i][j] = mpd_min(cost[i - 1][j - 1] + differ, mpd_min(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = mpd_min(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    return cost[rows][columns];
}

/* What other trainers call our keys, where spelling would not lead to them. */
static const mpd_key *find_by_foreign_name(const char *leaf) {
    static const char *const names[][2] = {
        {"learning_rate", "optimizer.lr"},   {"grad_clip", "optimizer.clip"},
        {"max_grad_norm", "optimizer.clip"}, {"min_lr", "schedule.final_lr"},
        {"block_size", "model.context"},     {"seq_len", "model.context"},
        {"n_embd", "model.width"},           {"hidden_size", "model.width"},
        {"d_model", "model.width"},          {"max_iters", "train.steps"},
        {"output_dir", "run.dir"},           {"out_dir", "run.dir"}};
    for (int i = 0; i < MPD_COUNT_OF(names); i++)
        if (strcmp(names[i][0], leaf) == 0)
            return mpd_key_find(names[i][1]);
    return NULL;
}

static const char *leaf_of(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

/* The key's own name counts for most, so that a key in the wrong section is found. */
static int64_t unlikeness(const char *name, const mpd_key *key) {
    const char *leaf = leaf_of(name), *known = leaf_of(key->name);
    int64_t edits = edit_distance(leaf, strlen(leaf), known, strlen(known));
    if (strlen(known) >= 4 && strstr(leaf, known)) /* batch_size, num_layers */
        edits = mpd_min(edits, 2);
    const int64_t section_edits =
        edit_distance(name, (size_t)(leaf - name), key->name, (size_t)(known - key->name));
    return 2 * edits + mpd_min(section_edits, 3);
}

const mpd_key *mpd_key_nearest(const char *name) {
    const mpd_key *nearest = find_by_foreign_name(leaf_of(name));
    if (nearest)
        return nearest;
    nearest = mpd_keys;
    for (int i = 1; i < mpd_key_count; i++)
        if (unlikeness(name, &mpd_keys[i]) < unlikeness(name, nearest))
            nearest = &mpd_keys[i];
    return nearest;
}

static int64_t section_unlikeness(const char *name, const mpd_key *key) {
    const size_t length = (size_t)mpd_key_section_length(key);
    if (strncmp(name, key->name, (size_t)mpd_min((int64_t)length, 4)) == 0) /* optim, evaluation */
        return 0;
    return edit_distance(name, strlen(name), key->name, length);
}

const mpd_key *mpd_key_nearest_section(const char *name) {
    const mpd_key *nearest = mpd_keys;
    for (int i = 1; i < mpd_key_count; i++)
        if (section_unlikeness(name, &mpd_keys[i]) < section_unlikeness(name, nearest))
            nearest = &mpd_keys[i];
    return nearest;
}

const char *mpd_key_word(const char *name, int64_t value) {
    const mpd_word *word = mpd_key_find(name)->words;
    while (word->name && word->value != value)
        word++;
    return word->name;
}
