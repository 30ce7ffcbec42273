/* Reads results.csv. */
#include "e2c/record/results.h"

#include "e2c/base/csv.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"
#include "e2c/record/document.h"
#include "e2c/record/record.h"

#include <inttypes.h>

enum { MAX_TABLE_BYTES = 1 << 30 };

const char *const results_columns[] = {"node",   "id",     "configuration", "repeat", "task",
                                       "sample", "status", "name",          "value",  nullptr};

bool results_directory_is_sweep(const char *directory)
{
    autofree char *path = path_join(directory, "sweep.json");
    return path_exists(path);
}

[[nodiscard]] static struct value *read_description(const char *directory, struct error *err)
{
    autofree char *path = path_join(directory, "sweep.json");
    autovalue struct value *description =
        path_exists(path) ? document_read(path, SWEEP_FORMAT, err) : result_read(directory, err);
    int64_t format = map_get_int(description, "results_format", 1);
    if (format <= RESULTS_FORMAT)
        return STEAL(description);
    error_set(err, "%s/results.csv has format %" PRId64 ", and this e2c reads up to format %d",
              directory, format, RESULTS_FORMAT);
    error_hint(err, "use the newer e2c that wrote it");
    return nullptr;
}

/* These columns are strings, even if an editor has unquoted them. */
static struct value *convert_cell(const char *column, const struct value *cell)
{
    static const char *const texts[] = {"node",   "id",   "configuration", "task",
                                        "status", "name", nullptr};
    autofree char *text =
        text_is_one_of(column, texts) && !value_get_text(cell) ? value_to_text(cell) : nullptr;
    return text ? value_string(text) : value_ref(cell);
}

[[nodiscard]] static int add_rows(struct results *results, const struct value *table,
                                  struct error *err)
{
    const struct value *header = list_get(table, 0);
    for (const char *const *column = results_columns; *column; column++) {
        if (!list_has_text(header, *column))
            return error_set(err, "it has no column '%s'", *column);
    }
    for (size_t i = 1; i < value_get_count(table); i++) {
        const struct value *cells = list_get(table, i);
        if (value_get_count(cells) != value_get_count(header))
            return error_set(err, "row %zu has %zu cells, and the first has %zu", i + 1,
                             value_get_count(cells), value_get_count(header));
        struct value *row = value_map();
        for (size_t k = 0; k < value_get_count(cells); k++) {
            const struct value *column = list_get(header, k);
            map_put(row, value_ref(column),
                    convert_cell(value_get_text(column) ?: "", list_get(cells, k)));
        }
        list_add(results->rows, row);
    }
    return 0;
}

/* In a run that predates results tables, a results.csv can only have been saved by a task. */
[[nodiscard]] static int read_rows(struct results *results, const char *path, bool is_certain,
                                   struct error *err)
{
    autobuffer struct buffer text = {0};
    if (file_read(path, MAX_TABLE_BYTES, &text, err) < 0)
        return -1;
    if (!is_certain && !text_starts_with(buffer_get_text(&text), "node,id,configuration,"))
        return 0;
    autovalue struct value *table = csv_parse(buffer_get_text(&text), text.length, err);
    if (!table || add_rows(results, table, err) < 0)
        return error_wrap(err, "cannot read %s", path);
    return 0;
}

bool results_have_disallowed_violation(const struct value *violations)
{
    autofree char *checks = violations_join_checks(violations, false);
    return checks != nullptr;
}

struct results *results_read(const char *directory, struct error *err)
{
    autovalue struct value *description = read_description(directory, err);
    if (!description)
        return nullptr;
    scoped(results) struct results *results = xmalloc(sizeof *results);
    *results = (struct results){
        .sweep = results_directory_is_sweep(directory) ? value_ref(description) : nullptr,
        .parameters = value_list(),
        .rows = value_list()};
    LIST_EACH (parameter, map_get(results->sweep, "parameters"))
        list_add(results->parameters, value_string(map_get_text(parameter, "name") ?: ""));
    autofree char *path = path_join(
        directory, map_get(description, "results_file") ? RESULTS_OTHER_NAME : "results.csv");
    bool is_certain = results->sweep || map_get(description, "results_format");
    if (path_exists(path) && read_rows(results, path, is_certain, err) < 0)
        return nullptr;
    results->violations = results->sweep ? nullptr : value_ref(map_get(description, "violations"));
    autovalue struct value *failed = value_string("failed");
    LIST_EACH (row,
               results_have_disallowed_violation(results->violations) ? results->rows : nullptr)
        map_set(row, "status", value_ref(failed));
    return STEAL(results);
}

void results_destroy(struct results *results)
{
    if (!results)
        return;
    value_unref(results->sweep);
    value_unref(results->parameters);
    value_unref(results->rows);
    value_unref(results->violations);
    free(results);
}

bool results_convert_parameter(const struct value *value, double *number, const char **unit)
{
    const char *text = value_get_text(value);
    autovalue struct value *parsed = text ? parse_decimal(text) : value_ref(value);
    autoerror struct error other = {0};
    uint64_t integer = 0;
    *unit = "";
    if (value_is(parsed, VALUE_INT) || value_is(parsed, VALUE_FLOAT)) {
        *number = value_as_float(parsed, 0);
    } else if (text && parse_delay(text, &integer, &other) == 0) {
        *number = (double)integer / 1e6;
        *unit = "s";
    } else if (text && parse_rate(text, &integer, &other) == 0) {
        *number = (double)integer;
        *unit = "bit/s";
    } else if (text && text_ends_with(text, "%") && parse_percent(text, number, &other) == 0) {
        *unit = "%";
    } else if (text && parse_size(text, &integer, &other) == 0) {
        *number = (double)integer;
        *unit = "B";
    } else {
        return false;
    }
    return true;
}
