/* A sweep's results.csv and summary.csv. They are derived from the runs' own tables, so they do not
 * depend on the execution order. */
#include "sweep.h"

#include "e2c/base/blocking.h"
#include "e2c/base/clock.h"
#include "e2c/base/csv.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/record/results.h"

#include <string.h>

/* Writing them takes at most a twentieth of the sweep's time. */
constexpr double rest_per_second_of_writing = 20;
constexpr double unnoticed_s = 0.05;

int tables_read_run(const struct sweep *sweep, struct sweep_run *run, struct error *err)
{
    autofree char *directory = path_join(sweep->directory, run->directory);
    scoped(results) struct results *results = results_read(directory, err);
    if (!results)
        return -1;
    value_unref(run->violations);
    run->violations = STEAL(results->violations);
    if (results_have_disallowed_violation(run->violations))
        run->status = RUN_FAILED;
    LIST_EACH (row, results->rows) {
        map_set(row, "point", value_int(run->point));
        if (run->status == RUN_FAILED)
            map_set(row, "status", value_string("failed"));
    }
    value_unref(run->rows);
    run->rows = STEAL(results->rows);
    return 0;
}

static int compare_runs(const void *left, const void *right)
{
    const struct sweep_run *a = left, *b = right;
    return (int)(a->point - b->point ?: a->repeat - b->repeat);
}

/* The rows of the finished runs, ordered by point and repeat. */
static struct value *collect_rows(const struct sweep_state *state)
{
    autofree struct sweep_run *runs = xcalloc(state->run_count, sizeof *runs);
    memcpy(runs, state->runs, state->run_count * sizeof *runs);
    qsort(runs, state->run_count, sizeof *runs, compare_runs);
    struct value *rows = value_list();
    for (size_t i = 0; i < state->run_count; i++) {
        LIST_EACH (row, runs[i].rows)
            list_add(rows, value_ref(row));
    }
    return rows;
}

/* Each row gives its point, that point's parameters, and then its own `columns`. */
[[nodiscard]] static int write_table(const struct sweep *sweep, const char *name,
                                     const char *const *columns, const struct value *rows,
                                     struct error *err)
{
    autobuffer struct buffer text = {0};
    autovalue struct value *header = LIST(value_string("point"));
    MAP_EACH (entry, sweep->design->targets)
        list_add(header, value_ref(entry->key));
    for (const char *const *column = columns; *column; column++)
        list_add(header, value_string(*column));
    csv_add_row(&text, header);
    LIST_EACH (row, rows) {
        autovalue struct value *cells = LIST(value_ref(map_get(row, "point")));
        MAP_EACH (entry, list_get(sweep->design->points, (size_t)map_get_int(row, "point", 0) - 1))
            list_add(cells, value_ref(entry->value));
        for (const char *const *column = columns; *column; column++)
            list_add(cells, value_ref(map_get(row, *column)) ?: value_null());
        csv_add_row(&text, cells);
    }
    autofree char *path = path_join(sweep->directory, name);
    return blocking_replace_file(path, text.data, text.length, err);
}

int tables_write(struct sweep *sweep, bool is_last, struct error *err)
{
    static const char *const summary_columns[] = {"configuration", "name", "runs", "mean",
                                                  "deviation",     "low",  "high", nullptr};
    double start = clock_now();
    if (!is_last && start < sweep->tables_due)
        return 0;
    autovalue struct value *rows = collect_rows(sweep->state);
    autovalue struct value *document = sweep_state_to_value(sweep->state);
    struct results results = {.sweep = document, .rows = rows};
    autovalue struct value *summary = results_summarise(&results);
    value_unref(sweep->state->best);
    sweep->state->best = results_find_best(&results, summary);
    if (write_table(sweep, "results.csv", results_columns, rows, err) < 0 ||
        write_table(sweep, "summary.csv", summary_columns, summary, err) < 0)
        return -1;
    autovalue struct value *exclusions = results_describe_exclusions(is_last ? summary : nullptr);
    LIST_EACH (text, exclusions)
        event_warning("%s", value_get_text(text));
    double spent = clock_now() - start;
    sweep->tables_due = spent < unnoticed_s ? 0 : clock_now() + spent * rest_per_second_of_writing;
    return 0;
}
