/* The table of one run's results. */
#include "pages.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/record/results.h"

#include <math.h>
#include <sys/param.h>
#include <sys/stat.h>

enum { MAX_ROWS = 200, MAX_TABLE_BYTES = 16 << 20 };

/* A single value is shown with all its digits. */
static struct label format_result_value(const struct value *item, const char *key)
{
    double figure = map_get_float(item, key, NAN);
    return map_get_int(item, "rows", 0) == 1 && !isnan(figure) ? label_printf("%.15g", figure)
                                                               : label_number(figure);
}

static void add_summary(struct buffer *out, const struct value *summary)
{
    size_t rows = MIN(value_get_count(summary), MAX_ROWS);
    table_begin(out, (const char *[]){"Result", ">Mean", ">Minimum", ">Maximum", ">Deviation",
                                      ">Values", nullptr});
    for (size_t i = 0; i < rows; i++) {
        const struct value *item = list_get(summary, i);
        table_begin_row(out);
        table_add_text(out, format_result_label(item).text);
        if (map_get(item, "mean")) {
            const char *const keys[] = {"mean", "min", "max", "row_deviation", "rows"};
            for (size_t k = 0; k < ARRAY_LEN(keys); k++)
                table_add_number(out, format_result_value(item, keys[k]).text);
        }
        if (!map_get(item, "texts"))
            continue;
        autofree char *texts = text_join(map_get(item, "texts"), ", ");
        buffer_add_text(out, "<td colspan=\"5\">");
        if (map_get(item, "incomplete_runs"))
            buffer_add_text(out, "no mean, as some values are not numbers: ");
        add_truncated(out, texts);
    }
    table_end(out, value_get_count(summary) - rows);
}

static void add_rows(struct buffer *out, const struct value *rows)
{
    size_t visible_count = MIN(value_get_count(rows), MAX_ROWS);
    html_printf(out, "<details><summary>%s of the table</summary>\n",
                label_count(value_get_count(rows), "row").text);
    table_begin(out, (const char *[]){"Node", "Task", "Status", "Result", ">Value", nullptr});
    for (size_t i = 0; i < visible_count; i++) {
        const struct value *row = list_get(rows, i);
        autofree char *value = value_to_text(map_get(row, "value"));
        table_begin_row(out);
        table_add_text(out, map_get_text(row, "node"));
        table_add_text(out, map_get_text(row, "task"));
        table_add_status(out, map_get_text(row, "status"));
        table_add_text(out, format_result_label(row).text);
        table_add_number(out, label_printf("%s", value).text);
    }
    table_end(out, value_get_count(rows) - visible_count);
    buffer_add_text(out, "</details>\n");
}

struct label format_result_label(const struct value *item)
{
    const char *name = map_get_text(item, "name") ?: "",
               *configuration = map_get_text(item, "configuration");
    return configuration && *configuration ? label_printf("%s (%s)", name, configuration)
                                           : label_printf("%s", name);
}

void add_results_section(struct page *page, const struct value *run)
{
    const char *name = map_get(run, "results_file") ? RESULTS_OTHER_NAME : "results.csv";
    autofree char *path = path_join(page->directory, name);
    struct stat status;
    if (stat(path, &status) < 0)
        return;
    if (status.st_size > MAX_TABLE_BYTES) {
        page_begin_section(page, "results", "Results");
        page_add_note(page, "%s has %ld MiB, which is too much to summarise here.", name,
                      (long)(status.st_size >> 20));
        return;
    }
    autoerror struct error err = {0};
    scoped(results) struct results *results = results_read(page->directory, &err);
    if (!results)
        page_warn_unreadable(page, name, &err);
    if (!results || value_get_count(results->rows) == 0)
        return;
    autovalue struct value *summary = results_summarise(results);
    size_t failed = 0;
    LIST_EACH (row, results->rows)
        failed += text_equal(map_get_text(row, "status"), "failed");
    page_begin_section(page, "results", "Results");
    if (value_get_count(summary) > 0)
        add_summary(&page->body, summary);
    if (failed > 0)
        page_add_note(page, "%s gave %s, which no figure includes.",
                      results_have_disallowed_violation(results->violations) ? "This invalid run"
                                                                             : "Failed tasks",
                      label_count(failed, "value").text);
    add_rows(&page->body, results->rows);
}
