#include "src/data/sources/table_survey.h"

#include "src/base/signals.h"
#include "src/data/rows/cells.h"
#include "src/data/sources/table_columns.h"

#include <fnmatch.h>
#include <stdlib.h>

enum { MOST_LABELS = 256, MOST_CLASSES = 10000, FEW_LABELS = 20, ROWS_BETWEEN_CHECKS = 4096 };

typedef struct {
    int64_t numbers, flags, texts; /* cells; flags are among the numbers */
    json_t *labels;                /* the different ones, up to just beyond the limit, each with its number */
} tally;

typedef struct {
    const mpd_table_survey *request;
    json_t *places; /* of the tallies, by their columns' names, in the order of their first appearance */
    tally *tallies;
    json_t *class_names; /* of a ClassLabel */
    const tally *target; /* once its name has been seen */
} survey;

/* In the first row of all, names that differ in letter case are different columns. */
static mpd_status find_tally(survey *found, const char *name, bool is_first, tally **own, mpd_error *error) {
    const json_t *place = is_first ? NULL : mpd_row_get(found->places, name);
    const size_t count = json_object_size(found->places);
    *own = &found->tallies[place ? (size_t)json_integer_value(place) : count];
    if (place)
        return MPD_OK;
    if (count == MPD_MAX_FIELDS)
        return MPD_FAIL(error, MPD_BAD_INPUT, "the table is over the limit of %d columns", MPD_MAX_FIELDS);
    (*own)->labels = json_object();
    return (*own)->labels && json_object_set_new(found->places, name, json_integer((json_int_t)count)) == 0
               ? MPD_OK
               : MPD_OUT_OF_MEMORY(error);
}

static bool count_cell(tally *own, const mpd_table_cell *cell, size_t most) {
    const bool is_number = cell->spelled == MPD_SPELLS_NUMBER || cell->spelled == MPD_SPELLS_EITHER_NUMBER;
    own->numbers += is_number;
    own->flags += cell->is_flag;
    own->texts += cell->spelled == MPD_SPELLS_TEXT;
    if (cell->is_empty || json_object_size(own->labels) > most ||
        (is_number && !cell->is_flag ? json_object_get : mpd_table_find_label)(own->labels, cell->label))
        return true;
    json_t *value = is_number && isfinite(cell->number) ? json_real(cell->number) : json_null();
    return json_object_set_new(own->labels, cell->label, value) == 0;
}

static mpd_status count_row(survey *found, const mpd_file_row *row, mpd_decimal_mark mark, mpd_error *error) {
    const bool is_first = json_object_size(found->places) == 0;
    for (void *at = json_object_iter(row->columns); at; at = json_object_iter_next(row->columns, at)) {
        tally *own;
        mpd_table_cell cell;
        MPD_TRY(find_tally(found, json_object_iter_key(at), is_first, &own, error));
        mpd_table_read_cell(json_object_iter_value(at), mark, &cell);
        if (!count_cell(own, &cell, own == found->target ? MOST_CLASSES : MOST_LABELS))
            return MPD_OUT_OF_MEMORY(error);
    }
    const json_t *place = found->target ? NULL : mpd_row_get(found->places, found->request->target);
    found->target = place ? &found->tallies[json_integer_value(place)] : found->target;
    return MPD_OK;
}

static mpd_status refuse_target(const survey *found, const char *path, const json_t *names,
                                mpd_error *error) {
    return MPD_FAIL(error, MPD_BAD_INPUT, "%s has no column \"%s\" for data.target (its columns: %s)", path,
                    found->request->target, mpd_row_list_names(names).text);
}

static mpd_status count_rows(survey *found, mpd_rows *rows, mpd_file_row *row, mpd_error *error) {
    if (!found->class_names)
        found->class_names = json_incref(mpd_rows_class_names(rows, found->request->target));
    for (;; mpd_row_free(row)) {
        MPD_TRY(mpd_table_next_row(rows, row, error));
        if (row->number == 0)
            return MPD_OK;
        MPD_TRY(count_row(found, row, rows->header.mark, error));
        if (rows->count % ROWS_BETWEEN_CHECKS != 0)
            continue;
        if (!found->target)
            return refuse_target(found, rows->path, found->places, error);
        mpd_comm_keep_alive(found->request->comm);
        MPD_TRY(mpd_stop_check(error));
    }
}

static int compare_labels(const void *a, const void *b) {
    const json_t *one = *(json_t *const *)a, *other = *(json_t *const *)b;
    if (json_is_string(one))
        return strcmp(json_string_value(one), json_string_value(other));
    return (json_number_value(one) > json_number_value(other)) -
           (json_number_value(one) < json_number_value(other));
}

static json_t *make_label(void *entry, bool as_number) {
    const double number = json_number_value(json_object_iter_value(entry));
    if (!as_number)
        return json_string(json_object_iter_key(entry));
    return number == floor(number) && fabs(number) < 1e15 ? json_integer((json_int_t)number)
                                                          : json_real(number);
}

/* In order, and each once. NULL when memory runs out. */
static json_t *sort_labels(const tally *own, bool as_numbers) {
    json_t **items = (json_t **)calloc(json_object_size(own->labels) + 1, sizeof(json_t *)),
           *labels = json_array();
    size_t count = 0;
    bool failed = !items;
    for (void *at = json_object_iter(own->labels); at && !failed; at = json_object_iter_next(own->labels, at))
        if (!as_numbers || json_is_number(json_object_iter_value(at)))
            failed = !(items[count++] = make_label(at, as_numbers));
    if (!failed)
        qsort((void *)items, count, sizeof(json_t *), compare_labels);
    for (size_t i = 0; i < count && !failed; i++)
        failed = (i == 0 || !json_equal(items[i - 1], items[i])) && json_array_append(labels, items[i]) != 0;
    for (size_t i = 0; i < count; i++)
        json_decref(items[i]);
    free((void *)items);
    if (failed)
        json_decref(labels);
    return failed ? NULL : labels;
}

/* A few words among many numbers are slips, which are named when the rows are read. */
static bool holds_numbers(const tally *own) {
    return own->numbers > own->texts && (own->texts <= 2 || 10 * own->texts <= own->numbers);
}

/* In a sorted table they would give the answer away. */
static bool is_row_number(const char *name) {
    return strcmp(name, "__index_level_0__") == 0 || strcmp(name, "Unnamed: 0") == 0;
}

/* As "id", "Customer ID", "user_id" and "PassengerId". */
static bool names_identifiers(const char *name) {
    return fnmatch("?(*[-_. ])@(id|index)", name, FNM_EXTMATCH | FNM_CASEFOLD) == 0 ||
           fnmatch("*[[:lower:]]I[dD]", name, 0) == 0;
}

bool mpd_table_column_matches(const char *pattern, const char *name) {
    return mpd_spelling_matches(pattern, name) || fnmatch(pattern, name, FNM_CASEFOLD) == 0;
}

static mpd_status check_ignored(const survey *found, mpd_error *error) {
    const mpd_pattern_list *ignored = found->request->ignored;
    for (int i = 0; i < ignored->count; i++) {
        void *at = json_object_iter(found->places);
        while (at && !mpd_table_column_matches(ignored->items[i], json_object_iter_key(at)))
            at = json_object_iter_next(found->places, at);
        if (!at)
            return MPD_FAIL(error, MPD_BAD_INPUT, "data.ignore: \"%s\" matches no column (the columns: %s)",
                            ignored->items[i], mpd_row_list_names(found->places).text);
    }
    return MPD_OK;
}

static mpd_status add_input(const survey *found, const char *name, const tally *own, json_t *inputs,
                            mpd_error *error) {
    const int64_t labels = (int64_t)json_object_size(own->labels), cells = own->numbers + own->texts;
    const bool has_too_many = labels > MOST_LABELS || (labels > FEW_LABELS && 2 * labels > cells);
    for (int i = 0; i < found->request->ignored->count; i++)
        if (mpd_table_column_matches(found->request->ignored->items[i], name))
            return MPD_OK;
    const char *cause = NULL;
    if (is_row_number(name))
        cause = "it holds the row numbers of pandas";
    else if (has_too_many && names_identifiers(name))
        cause = "it holds identifiers, which say nothing about other rows; to use it, rename it";
    else if (!holds_numbers(own) && (cells == 0 || has_too_many))
        cause = cells == 0 ? "it is empty" : "it holds text with too many different values to be labels";
    if (cause) {
        mpd_notice(found->request->notices, "warning: the column \"%s\" is left out: %s", name, cause);
        return MPD_OK;
    }
    json_t *column = holds_numbers(own)
                         ? json_pack("{s:s}", "name", name)
                         : json_pack("{s:s, s:o}", "name", name, "labels", sort_labels(own, false));
    return json_array_append_new(inputs, column) == 0 ? MPD_OK : MPD_OUT_OF_MEMORY(error);
}

static mpd_status add_target(const survey *found, const char *name, json_t *table, mpd_error *error) {
    const tally *own = found->target;
    const size_t count = json_object_size(own->labels);
    const bool has_numbers = holds_numbers(own) && own->flags == 0 && !found->class_names;
    const bool has_classes = found->request->wants_classes || !has_numbers;
    if (own->numbers + own->texts == 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "the column \"%s\" (data.target) is empty", name);
    if (has_classes && !found->class_names && (count > MOST_CLASSES || count < 2))
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "the column \"%s\" (data.target) has %s; a classifier takes 2 to %d", name,
                        count < 2 ? "only one class" : "too many classes", MOST_CLASSES);
    if (!has_classes && count <= FEW_LABELS && 2 * (int64_t)count <= own->numbers)
        mpd_notice(
            found->request->notices,
            "note: \"%s\" has only %zu different numbers; if they are classes, set model.loss: cross_entropy",
            name, count);
    json_t *column = json_pack("{s:s}", "name", name);
    if (json_object_set_new(table, "target", column) != 0 ||
        (has_classes && json_object_set_new(column, "labels",
                                            found->class_names ? json_incref(found->class_names)
                                                               : sort_labels(own, has_numbers)) != 0))
        return MPD_OUT_OF_MEMORY(error);
    return MPD_OK;
}

static mpd_status decide(survey *found, json_t *table, mpd_error *error) {
    const mpd_path_list *files = found->request->files;
    for (int i = 0; i < files->count; i++) {
        mpd_rows rows;
        mpd_file_row row = {0};
        mpd_status status = mpd_rows_open(files->items[i], found->request->target, &rows, error);
        if (status == MPD_OK)
            status = count_rows(found, &rows, &row, error);
        mpd_row_free(&row);
        mpd_rows_close(&rows);
        MPD_TRY(status);
    }
    if (json_object_size(found->places) == 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s has no rows", files->items[0]);
    if (!found->target)
        return refuse_target(found, files->items[0], found->places, error);
    MPD_TRY(check_ignored(found, error));
    json_t *inputs = json_object_get(table, "inputs");
    for (void *at = json_object_iter(found->places); at; at = json_object_iter_next(found->places, at)) {
        const tally *own = &found->tallies[json_integer_value(json_object_iter_value(at))];
        MPD_TRY(own == found->target ? add_target(found, json_object_iter_key(at), table, error)
                                     : add_input(found, json_object_iter_key(at), own, inputs, error));
    }
    if (json_array_size(inputs) == 0)
        return MPD_FAIL(
            error, MPD_BAD_INPUT,
            "%s has no column of numbers, or of a few labels, to predict \"%s\" from (its columns: %s)",
            files->items[0], found->request->target, mpd_row_list_names(found->places).text);
    return MPD_OK;
}

mpd_status mpd_table_survey_run(const mpd_table_survey *request, json_t **table, mpd_error *error) {
    survey found = {request, json_object(), calloc(MPD_MAX_FIELDS + 1, sizeof(tally)), NULL, NULL};
    *table = json_pack("{s:[]}", "inputs");
    const mpd_status status =
        found.places && found.tallies && *table ? decide(&found, *table, error) : MPD_OUT_OF_MEMORY(error);
    for (size_t i = 0; found.tallies && i <= json_object_size(found.places); i++)
        json_decref(found.tallies[i].labels);
    free(found.tallies);
    json_decref(found.places);
    json_decref(found.class_names);
    return status;
}
