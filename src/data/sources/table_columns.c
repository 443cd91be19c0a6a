#include "src/data/sources/table_columns.h"

#include "kernels/scalar.h"
#include "src/data/rows/cells.h"
#include "src/text/tokenizer.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

static void spell_number(double number, char *text, size_t bytes) {
    snprintf(text, bytes, "%.15g", number + 0.0); /* adding turns -0 into 0 */
}

static mpd_status read_column(json_t *json, mpd_table_column *column, mpd_error *error) {
    *column = (mpd_table_column){.json = json};
    if (json_unpack(json, "{s:s, s?o, s?F, s?F}", "name", &column->name, "labels", &column->labels, "mean",
                    &column->mean, "deviation", &column->deviation) != 0 ||
        (column->labels && json_array_size(column->labels) == 0))
        return MPD_FAIL(error, MPD_BAD_INPUT, "the model's record of its table's columns is damaged");
    column->indices = column->labels ? json_object() : NULL;
    for (size_t i = 0; i < json_array_size(column->labels); i++) {
        const json_t *label = json_array_get(column->labels, i);
        char number[32];
        spell_number(json_number_value(label), number, sizeof number);
        if (json_object_set_new(column->indices, json_is_string(label) ? json_string_value(label) : number,
                                json_integer((json_int_t)i)) != 0)
            return MPD_OUT_OF_MEMORY(error);
    }
    return MPD_OK;
}

mpd_status mpd_table_from_json(const json_t *json, mpd_table *table, mpd_error *error) {
    const size_t count = json_array_size(json_object_get(json, "inputs"));
    *table = (mpd_table){json_deep_copy(json), calloc(count + 1, sizeof *table->columns), (int64_t)count, 0};
    if (!table->json || !table->columns)
        return MPD_OUT_OF_MEMORY(error);
    for (size_t i = 0; i < count; i++) {
        MPD_TRY(read_column(json_array_get(json_object_get(table->json, "inputs"), i), &table->columns[i],
                            error));
        table->width += mpd_max((int64_t)json_array_size(table->columns[i].labels), 1);
    }
    return read_column(json_object_get(table->json, "target"), &table->columns[count], error);
}

void mpd_table_destroy(mpd_table *table) {
    for (int64_t i = 0; table->columns && i <= table->input_count; i++)
        json_decref(table->columns[i].indices);
    free(table->columns);
    json_decref(table->json);
    *table = (mpd_table){0};
}

float mpd_table_standardise(const mpd_table_column *column, double raw) {
    return isnan(raw) || column->deviation == 0 ? 0 : (float)((raw - column->mean) / column->deviation);
}

void mpd_table_expand(const mpd_table *table, const double *raw, float *inputs) {
    for (int64_t i = 0; i < table->input_count; i++) {
        const mpd_table_column *column = &table->columns[i];
        if (!column->labels)
            *inputs++ = mpd_table_standardise(column, raw[i]);
        for (size_t label = 0; label < json_array_size(column->labels); label++)
            *inputs++ = raw[i] == (double)label ? 1 : 0;
    }
}

static bool is_nested(const json_t *value) {
    return json_is_array(value) || json_is_object(value);
}

/* `name` has `used` bytes, and what lies below is named after them. False when memory runs out. */
static bool flatten(json_t *value, mpd_path *name, size_t used, json_t *flat) {
    if (!is_nested(value) || used > sizeof name->text / 2)
        return json_object_set_nocheck(flat, name->text, is_nested(value) ? json_null() : value) == 0;
    char *end = name->text + used;
    bool is_whole = true;
    for (size_t i = 0; i < json_array_size(value) && is_whole; i++)
        is_whole =
            flatten(json_array_get(value, i), name, used + (size_t)snprintf(end, 32, "[%zu]", i), flat);
    for (void *at = json_object_iter(value); at && is_whole; at = json_object_iter_next(value, at)) {
        const int added = snprintf(end, 1026, "%s%.1024s", used ? "." : "", json_object_iter_key(at));
        is_whole = flatten(json_object_iter_value(at), name, used + (size_t)added, flat);
    }
    return is_whole;
}

mpd_status mpd_table_next_row(mpd_rows *rows, mpd_file_row *row, mpd_error *error) {
    MPD_TRY(mpd_rows_next(rows, row, error));
    if (row->number == 0)
        return MPD_OK;
    MPD_TRY(mpd_row_parse(row, error));
    bool is_flat = true;
    for (void *at = json_object_iter(row->columns); at; at = json_object_iter_next(row->columns, at)) {
        const json_t *value = json_object_iter_value(at);
        const json_t *names =
            json_is_integer(value) ? mpd_rows_class_names(rows, json_object_iter_key(at)) : NULL;
        json_t *name = json_array_get(names, (size_t)json_integer_value(value));
        is_flat &= !is_nested(value);
        if (names)
            json_object_iter_set(row->columns, at, json_is_string(name) ? name : json_null());
    }
    if (is_flat)
        return MPD_OK;
    json_t *nested = row->columns;
    row->columns = json_object();
    const bool is_whole = row->columns && flatten(nested, &(mpd_path){""}, 0, row->columns);
    json_decref(nested);
    return is_whole ? MPD_OK : MPD_OUT_OF_MEMORY(error);
}

void mpd_table_read_cell(const json_t *value, mpd_decimal_mark mark, mpd_table_cell *cell) {
    if (json_is_number(value)) {
        cell->spelled = MPD_SPELLS_NUMBER;
        cell->number = json_number_value(value);
        cell->is_empty = cell->is_flag = false;
        spell_number(cell->number, cell->label, sizeof cell->label);
        return;
    }
    const char *text = json_is_string(value) ? json_string_value(value) : "";
    if (json_is_boolean(value))
        text = json_is_true(value) ? "true" : "false";
    cell->spelled = mpd_spelling_read(text, mark, &cell->number);
    const int64_t trimmed = (int64_t)mpd_spelling_trim(&text);
    const int64_t bytes = mpd_utf8_valid_bytes(text, mpd_min(trimmed, sizeof cell->label - 1));
    *(char *)mempcpy(cell->label, text, (size_t)bytes) = '\0';
    cell->is_flag = cell->spelled == MPD_SPELLS_NUMBER && strchr("tTfF", *text);
    /* Among labels, "None" is one like any other. */
    cell->is_empty = cell->spelled == MPD_SPELLS_NOTHING && !mpd_spelling_matches(text, "none");
}

json_t *mpd_table_find_label(const json_t *labels, const char *label) {
    return strlen(label) > 1 ? mpd_row_get(labels, label) : json_object_get(labels, label);
}

static mpd_status refuse_cell(const mpd_table_column *column, const mpd_table_cell *cell, const char *cause,
                              mpd_error *error) {
    return MPD_FAIL(error, MPD_BAD_INPUT, "the column \"%s\" holds \"%.80s\", which %s", column->name,
                    cell->label, cause);
}

static mpd_status read_number(const mpd_table_column *column, const mpd_table_cell *cell, double *raw,
                              mpd_error *error) {
    if (cell->spelled == MPD_SPELLS_TEXT)
        return refuse_cell(column, cell,
                           "is no number, as the others are; correct it, or leave the cell empty", error);
    if (cell->spelled == MPD_SPELLS_EITHER_NUMBER)
        return refuse_cell(
            column, cell,
            "is ambiguous: no other number shows whether that is a decimal mark or separates "
            "thousands. Save the file with commas between cells, decimal points, and no thousands "
            "separators",
            error);
    if (cell->spelled == MPD_SPELLS_NUMBER && fabs(cell->number) > FLT_MAX)
        return refuse_cell(column, cell, "is infinite or too large; correct it, or leave the cell empty",
                           error);
    *raw = cell->spelled == MPD_SPELLS_NUMBER ? cell->number : NAN;
    return MPD_OK;
}

mpd_status mpd_table_make_raw(const mpd_table *table, int64_t column, const mpd_table_cell *cell, double *raw,
                              mpd_error *error) {
    const mpd_table_column *own = &table->columns[column];
    const bool has_numbers = !own->labels || json_is_number(json_array_get(own->labels, 0));
    *raw = NAN;
    if (has_numbers)
        MPD_TRY(read_number(own, cell, raw, error));
    if (!own->labels || (has_numbers && isnan(*raw)))
        return MPD_OK;
    char number[32];
    if (has_numbers)
        spell_number(*raw, number, sizeof number);
    const json_t *index = mpd_table_find_label(own->indices, has_numbers ? number : cell->label);
    *raw = index ? (double)json_integer_value(index) : NAN;
    if (index || cell->is_empty || column < table->input_count)
        return MPD_OK;
    return MPD_FAIL(error, MPD_BAD_INPUT,
                    "the column \"%s\" holds \"%.80s\", which is none of the model's classes: %s", own->name,
                    cell->label, mpd_row_list_names(own->indices).text);
}
