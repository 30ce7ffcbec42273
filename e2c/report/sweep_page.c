/* The report of a sweep. */
#include "links.h"
#include "pages.h"
#include "sweep.h"

#include "e2c/base/collections.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/report/report.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

enum { MAX_POINT_ROWS = 500, MAX_FAILURE_ROWS = 100, MAX_RESULT_COLUMNS = 6 };

struct label format_point_label(const struct sweep_model *model, const struct sweep_point *point,
                                const char *except)
{
    autobuffer struct buffer text = {0};
    LIST_EACH (name, model->varied) {
        const struct value *value = map_get(point->values, value_get_text(name));
        if (!value || text_equal(value_get_text(name), except))
            continue;
        buffer_printf(&text, "%s%s = ", text.length ? ", " : "", value_get_text(name));
        value_print(&text, value);
    }
    return label_printf("%s", buffer_get_text(&text));
}

/* Prints the mean to the decimal position of the second significant digit of the interval. */
struct label format_mean_label(const struct value *item)
{
    double mean = map_get_float(item, "mean", NAN),
           half_width = map_get_float(item, "high", NAN) - mean;
    if (!(half_width > 0))
        return half_width == 0 ? label_printf("%.6g ± 0", mean) : label_number(mean);
    int decimals = (int)fmax(1 - floor(log10(half_width)), 0);
    if (decimals > 8 || fabs(mean) >= 1e12 || half_width >= 1e12)
        return label_printf("%.6g ± %.2g", mean, half_width);
    return label_printf("%.*f ± %.*f", decimals, mean, decimals, half_width);
}

const struct value *find_point_item(const struct value *items, const struct sweep_point *point)
{
    autovalue struct value *number = value_int(point->number);
    const struct pair *pair = map_find(items, number);
    return pair ? pair->value : nullptr;
}

static struct sweep_point *find_point(const struct sweep_model *model, const struct value *entry)
{
    int64_t number = map_get_int(entry, "point", 0);
    return number >= 1 && (size_t)number <= model->point_count ? &model->points[number - 1]
                                                               : nullptr;
}

static void count_run(struct sweep_point *point, const struct value *run)
{
    const char *status = map_get_text(run, "status");
    if (text_equal(status, "failed") && point->failed++ == 0) {
        point->error = map_get_text(run, "error");
        point->directory = map_get_text(run, "folder");
    } else if (text_equal(status, "ok")) {
        point->succeeded++;
        point->directory = point->directory ?: map_get_text(run, "folder");
    } else if (!text_equal(status, "failed")) {
        point->unfinished++;
    }
}

static void read_points(struct sweep_model *model)
{
    const struct value *sweep = model->results->sweep;
    LIST_EACH (point, map_get(sweep, "points")) {
        struct sweep_point read = {(int64_t)model->point_count + 1, map_get(point, "values")};
        *APPEND(model->points, model->point_count) = read;
    }
    LIST_EACH (run, map_get(sweep, "runs")) {
        if (find_point(model, run))
            count_run(find_point(model, run), run);
    }
    LIST_EACH (name, model->results->parameters) {
        bool varies = model->point_count == 1;
        for (size_t i = 1; i < model->point_count && !varies; i++) {
            const struct value *first = map_get(model->points[0].values, value_get_text(name));
            const struct value *other = map_get(model->points[i].values, value_get_text(name));
            varies = first && other && !value_equal(first, other);
        }
        if (varies)
            list_add(model->varied, value_ref(name));
    }
}

static void set_verdict(struct page *page, const struct sweep_model *model)
{
    const struct value *sweep = model->results->sweep;
    size_t succeeded = 0, failed = 0, runs = 0;
    for (size_t i = 0; i < model->point_count; i++) {
        succeeded += model->points[i].succeeded;
        failed += model->points[i].failed;
        runs += model->points[i].succeeded + model->points[i].failed + model->points[i].unfinished;
    }
    const char *status = map_get_text(sweep, "status");
    if (text_equal(status, "running") || text_equal(status, "interrupted") ||
        succeeded + failed < runs) {
        page_set_verdict(page, LEVEL_WARNING,
                         label_printf("%s after %zu of %s",
                                      text_equal(status, "running") ? "Unfinished" : "Interrupted",
                                      succeeded + failed, label_count(runs, "run").text)
                             .text);
        if (failed > 0)
            page_explain(page, "%s failed.", label_count(failed, "run").text);
    } else if (failed > 0 || !text_equal(status, "ok")) {
        page_set_verdict(
            page, LEVEL_BAD,
            label_printf("%zu of %s failed", failed, label_count(runs, "run").text).text);
    } else {
        page_set_verdict(page, LEVEL_GOOD,
                         runs == 1 ? "Succeeded"
                                   : label_printf("All %zu runs succeeded", runs).text);
    }
    if (value_get_count(map_get(map_get(sweep, "options"), "stubs")) > 0)
        mark_as_stubbed(page, map_get(map_get(sweep, "options"), "stubs"));
    page_add_fact(page, "Points", label_printf("%zu", model->point_count).text, nullptr);
    page_add_fact(page, "Runs", label_printf("%zu", runs).text,
                  label_printf("%ld for each point", (long)map_get_int(sweep, "repeats", 1)).text);
    if (map_get(sweep, "ended"))
        page_add_fact(
            page, "Duration",
            label_seconds(map_get_float(sweep, "ended", 0) - map_get_float(sweep, "started", 0))
                .text,
            nullptr);
}

static void describe_best_point(struct page *page, const struct sweep_model *model)
{
    const struct value *objective = map_get(model->results->sweep, "objective");
    const struct sweep_point *point = find_point(model, model->best);
    if (!point) {
        if (map_get_text(objective, "result"))
            page_explain(page, "No point is best: none gave a number for %s.",
                         map_get_text(objective, "result"));
        return;
    }
    bool has_interval = map_get(model->best, "low") != nullptr;
    html_printf(
        &page->explanation, "<p id=\"best\">The %s %s is at <b>%s</b> (point %ld): %s%s.</p>\n",
        text_equal(map_get_text(objective, "goal"), "minimize") ? "lowest" : "highest",
        format_result_label(model->best).text, format_point_label(model, point, nullptr).text,
        (long)point->number, format_mean_label(model->best).text,
        has_interval ? " at 95 % confidence" : ", from one run and so with no interval");
    const struct value *close = map_get(model->best, "close");
    autofree char *overlapping = text_join(close, ", ");
    if (value_get_count(close) > 0)
        page_explain(page, "It is not clearly ahead of point%s %s: the intervals overlap.",
                     value_get_count(close) > 1 ? "s" : "", label_printf("%s", overlapping).text);
    autofree char *caveats = results_describe_caveats(model->best);
    if (caveats)
        page_explain(page, "Note that %s.", caveats);
    page_add_fact(page, label_printf("Best %s", format_result_label(model->best).text).text,
                  format_mean_label(model->best).text,
                  format_point_label(model, point, nullptr).text);
}

/* Only a plain relative path is followed or linked to. */
static bool is_plain_directory(const char *directory)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyz0123456789-/";
    return directory && *directory && *directory != '/' && !directory[strspn(directory, allowed)];
}

/* A run may succeed with mismatched links, and its point is then plotted at the wrong x. */
static void add_mismatch_warnings(struct page *page, const struct sweep_model *model)
{
    LIST_EACH (run, map_get(model->results->sweep, "runs")) {
        const struct sweep_point *point = find_point(model, run);
        if (!point || !text_equal(map_get_text(run, "status"), "ok") ||
            !is_plain_directory(map_get_text(run, "folder")))
            continue;
        autofree char *name = path_join(map_get_text(run, "folder"), "network-validate.yaml");
        autovalue struct value *validation = page_read_document(page, name, VALIDATION_FORMAT_READ);
        if (text_equal(map_get_text(validation, "verdict"), "mismatch"))
            page_warn(page, "Link mismatch at point %ld (%s): the network was not as specified.",
                      (long)point->number, format_point_label(model, point, nullptr).text);
    }
}

static void add_run_diagnostics(struct page *page, const struct value *sweep)
{
    autovalue struct value *lists =
        LIST(results_fold_violations(sweep), results_fold_warnings(page->directory, sweep));
    LIST_EACH (diagnostics, lists) {
        LIST_EACH (diagnostic, diagnostics) {
            autofree char *text = results_format_diagnostic(diagnostic);
            page_warn(page, "%s", text);
        }
    }
}

/* Returns a map from each result's label, the objective first, to a map of its items by point. */
static struct value *group_results(const struct value *summary, const struct value *best)
{
    struct value *groups = value_map();
    if (best)
        map_set(groups, format_result_label(best).text, value_map());
    LIST_EACH (item, summary) {
        struct label label = format_result_label(item);
        map_put(map_ensure_map(groups, label.text), value_int(map_get_int(item, "point", 0)),
                value_ref(item));
    }
    return groups;
}

static bool has_numbers(const struct value *items)
{
    MAP_EACH (item, items) {
        if (map_get(item->value, "mean"))
            return true;
    }
    return false;
}

static void add_charts_section(struct page *page, const struct sweep_model *model,
                               const struct value *groups)
{
    page_begin_section(page, "results", "Results");
    size_t charts = 0, left_out = 0;
    MAP_EACH (group, groups)
        charts += has_numbers(group->value) ? value_get_count(model->varied) : 0;
    if (charts == 0 || model->point_count == 0) {
        page_add_note(page,
                      "There is nothing to plot. A task gives a result by printing `E2C_RESULT "
                      "name=number`.");
        return;
    }
    page_add_note(
        page,
        map_get_int(model->results->sweep, "repeats", 1) > 1
            ? "A large dot is the mean of a point's runs, and a small one a single run. Bars are "
              "95 %% confidence intervals by Student's t."
            : "Each point ran once, so there are no confidence intervals. `repeats` gives them.");
    buffer_add_text(&page->body, "<div class=\"gallery\">\n");
    MAP_EACH (group, groups) {
        LIST_EACH (parameter, has_numbers(group->value) ? model->varied : nullptr) {
            if (page_is_full(page))
                left_out++;
            else
                draw_sweep_chart(&page->body, model, value_get_text(group->key), group->value,
                                 value_get_text(parameter), charts == 1);
        }
    }
    buffer_add_text(&page->body, "</div>\n");
    if (left_out > 0)
        page_add_note(page, "Left out to keep this page small: %s.",
                      label_count(left_out, "chart").text);
}

static void add_point_cell(struct page *page, const struct sweep_point *point)
{
    autofree char *directory = is_plain_directory(point->directory)
                                   ? path_join(page->directory, point->directory)
                                   : nullptr;
    autofree char *report = directory ? report_get_path(directory) : nullptr;
    if (report)
        html_printf(&page->body, "<td><a href=\"./%s/%s\">%ld</a>", point->directory,
                    path_get_basename(report), (long)point->number);
    else
        html_printf(&page->body, "<td>%ld", (long)point->number);
}

static void add_failed_points_section(struct page *page, const struct sweep_model *model)
{
    struct buffer *out = &page->body;
    size_t count = 0;
    for (const struct sweep_point *point = model->points;
         point && point < model->points + model->point_count; point++) {
        if (point->failed == 0 || count++ >= MAX_FAILURE_ROWS)
            continue;
        if (count == 1) {
            page_begin_section(page, "failures", "Failed points");
            table_begin(out, (const char *[]){"Point", "Parameters", ">Failed runs", "First error",
                                              nullptr});
        }
        table_begin_row(out);
        add_point_cell(page, point);
        table_add_text(out, format_point_label(model, point, nullptr).text);
        table_add_number(
            out, label_printf("%zu of %zu", point->failed, point->failed + point->succeeded).text);
        table_add_text(out, point->error);
    }
    if (count > 0)
        table_end(out, count - MIN(count, MAX_FAILURE_ROWS));
}

static void add_point_row(struct page *page, const struct sweep_model *model,
                          const struct sweep_point *point, const struct value *groups)
{
    struct buffer *out = &page->body;
    bool is_best = point->number == map_get_int(model->best, "point", 0);
    buffer_add_text(out, is_best ? "\n<tr class=\"chosen\">" : "\n<tr>");
    add_point_cell(page, point);
    LIST_EACH (name, model->results->parameters) {
        const struct value *value = map_get(point->values, value_get_text(name));
        autofree char *text = value ? value_to_text(value) : nullptr;
        table_add_number(out, label_printf("%s", text ?: "").text);
    }
    for (size_t i = 0; i < MIN(value_get_count(groups), MAX_RESULT_COLUMNS); i++) {
        const struct value *item = find_point_item(groups->map.pairs[i].value, point);
        autofree char *texts = text_join(map_get(item, "texts"), ", ");
        table_add_number(out, *texts && !map_get(item, "mean") ? label_printf("%s", texts).text
                                                               : format_mean_label(item).text);
    }
    table_add_number(out, label_printf("%zu", point->succeeded).text);
    table_add_status(out, point->failed ? "failed" : point->unfinished ? "unfinished" : "ok");
    buffer_add_text(out, is_best ? " best" : "");
}

static void add_points_section(struct page *page, const struct sweep_model *model,
                               const struct value *groups)
{
    autovalue struct value *names = LIST(value_string("Point"));
    LIST_EACH (name, model->results->parameters)
        list_add(names, value_printf(">%s", value_get_text(name)));
    for (size_t i = 0; i < MIN(value_get_count(groups), MAX_RESULT_COLUMNS); i++)
        list_add(names, value_printf(">%s", value_get_text(groups->map.pairs[i].key)));
    list_add(names, value_string(">Successful runs"));
    list_add(names, value_string("Status"));
    autofree const char **headings = xcalloc(value_get_count(names) + 1, sizeof *headings);
    for (size_t i = 0; i < value_get_count(names); i++)
        headings[i] = value_get_text(list_get(names, i));

    page_begin_section(page, "points", "Points");
    table_begin(&page->body, headings);
    size_t rows = MIN(model->point_count, MAX_POINT_ROWS);
    for (size_t i = 0; i < rows; i++)
        add_point_row(page, model, &model->points[i], groups);
    table_end(&page->body, model->point_count - rows);
    page_add_note(page, "summary.csv has every mean and interval, and results.csv every value.");
}

int make_sweep_page(struct page *page, struct error *err)
{
    scoped(results) struct results *results = results_read(page->directory, err);
    if (!results)
        return -1;
    autovalue struct value *summary = results_summarise(results);
    autovalue struct value *best = results_find_best(results, summary);
    autovalue struct value *groups = group_results(summary, best);
    autovalue struct value *varied = value_list();
    struct sweep_model model = {.results = results, .varied = varied, .best = best};
    read_points(&model);

    set_page_title(page, results->sweep);
    set_verdict(page, &model);
    describe_best_point(page, &model);
    add_run_diagnostics(page, results->sweep);
    autovalue struct value *exclusions = results_describe_exclusions(summary);
    LIST_EACH (text, exclusions)
        page_warn(page, "%s", value_get_text(text));
    add_mismatch_warnings(page, &model);
    add_charts_section(page, &model, groups);
    add_failed_points_section(page, &model);
    add_points_section(page, &model, groups);
    add_provenance_section(page, results->sweep);
    free(model.points);
    return 0;
}
