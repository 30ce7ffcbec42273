/* The sections on a run's tasks and on those that failed. */
#include "run.h"

#include "e2c/base/text.h"

#include <math.h>
#include <sys/param.h>

enum {
    MAX_TASK_ROWS = 400,
    MAX_EXPANDED_TASK_ROWS = 12,
    MAX_EVENT_ROWS = 99,
    MAX_FAILED_ITEMS = 3
};

static void add_details(struct buffer *out, const struct value *result)
{
    const struct value *message = map_get(result, "msg");
    if (value_is_truthy(message) && value_get_text(message)) {
        buffer_add_text(out, "<p class=\"why\">");
        add_truncated(out, value_get_text(message));
        buffer_add_text(out, "</p>\n");
    }
    const char *const streams[][2] = {{"stdout", "standard output"}, {"stderr", "standard error"}};
    for (size_t i = 0; i < ARRAY_LEN(streams); i++) {
        const struct value *text = map_get(result, streams[i][0]);
        if (value_get_text(text))
            add_output(out, streams[i][1], text->string.text, text->string.length);
    }
}

static void add_failed_items(struct buffer *out, const struct value *items)
{
    size_t count = 0;
    LIST_EACH (item, items) {
        enum severity_level level = get_status_level(map_get_text(item, "status"));
        if (level < LEVEL_WARNING || count++ >= MAX_FAILED_ITEMS)
            continue;
        autofree char *name =
            map_get(item, "item") ? value_to_text(map_get(item, "item")) : nullptr;
        html_printf(out, "<p>Item <code>%s</code></p>\n", label_printf("%s", name ?: "").text);
        add_details(out, item);
    }
    if (count > MAX_FAILED_ITEMS)
        html_printf(out, "<p class=\"note\">%s failed.</p>\n",
                    label_count(count - MAX_FAILED_ITEMS, "more item").text);
}

static void add_failure(struct page *page, const struct run_model *run,
                        const struct failure *failure)
{
    struct buffer *out = &page->body;
    const struct run_task *task = &run->tasks[failure->task];
    const char *status = map_get_text(failure->event, "status");
    enum severity_level level = get_status_level(status);
    autofree char *nodes = text_fold_names(failure->nodes);
    html_printf(out,
                "<details class=\"failure %s\"%s><summary><span class=\"status %s\">%s</span> "
                "<b>%s</b> on %s</summary>\n<p class=\"note\">%s, %s, after %s",
                get_level_class(level), level == LEVEL_BAD ? " open" : "", get_level_class(level),
                status, task->name.text, label_printf("%s", nodes).text, task->step, task->location,
                label_seconds(map_get_float(failure->event, "seconds", 0)).text);
    if (map_get(failure->event, "rc"))
        html_printf(out, ", exit status %ld", (long)map_get_int(failure->event, "rc", 0));
    if (value_get_count(failure->nodes) > 1)
        html_printf(out, ". %zu nodes gave this reason; the output is from %s",
                    value_get_count(failure->nodes), map_get_text(failure->event, "node"));
    buffer_add_text(out, ".</p>\n");
    add_details(out, failure->event);
    add_failed_items(out, map_get(failure->event, "items"));
    buffer_add_text(out, "</details>\n");
}

void add_failures_section(struct page *page, const struct run_model *run)
{
    if (run->failure_count == 0)
        return;
    page_begin_section(page, "failures", "Failures");
    for (enum severity_level level = LEVEL_BAD; level >= LEVEL_WARNING; level--) {
        for (size_t i = 0; i < run->failure_count; i++) {
            if (get_status_level(map_get_text(run->failures[i].event, "status")) == level)
                add_failure(page, run, &run->failures[i]);
        }
    }
    if (run->failures_left_out > 0)
        page_add_note(page, "Left out: %s.",
                      label_count(run->failures_left_out, "more failure").text);
    page_add_note(page,
                  "Only the end of a long output is shown. The directory tasks/ has all of it.");
}

static void add_event_list(struct buffer *out, const struct time_axis *time_axis)
{
    if (time_axis->event_count == 0)
        return;
    size_t rows = MIN(time_axis->event_count, MAX_EVENT_ROWS);
    table_begin(out, (const char *[]){">Event", ">Time", "Change to the network", nullptr});
    for (size_t i = 0; i < rows; i++) {
        table_begin_row(out);
        table_add_number(out, label_printf("%zu", i + 1).text);
        table_add_number(out, label_seconds(time_axis->events[i].start - time_axis->start).text);
        table_add_text(out, time_axis->events[i].name.text);
    }
    table_end(out, time_axis->event_count - rows);
}

static void add_task_table(struct buffer *out, const struct run_model *run)
{
    size_t rows = MIN(run->task_count, MAX_TASK_ROWS);
    html_printf(out, "<details%s><summary>%s</summary>\n",
                rows <= MAX_EXPANDED_TASK_ROWS ? " open" : "",
                label_count(run->task_count, "task").text);
    table_begin(out,
                (const char *[]){"Step", "Task", "Outcome", ">Median", ">Slowest", "On", nullptr});
    for (const struct run_task *task = run->tasks; task < run->tasks + rows; task++) {
        struct outcome_summary summary =
            summarize_outcomes(run->outcomes + task->first_outcome, task->outcome_count);
        table_begin_row(out);
        table_add_text(out, task->step);
        table_add_text(out, task->name.text);
        html_printf(out, "<td class=\"%s\">%s", summary.counts[OUTCOME_FAILED] ? "alarm" : "",
                    format_outcome_summary(&summary).text);
        table_add_number(out,
                         label_seconds(summary.executed_count ? summary.median_length : NAN).text);
        table_add_number(out, label_seconds(summary.executed_count ? summary.longest : NAN).text);
        table_add_text(out, summary.executed_count ? run->nodes[summary.slowest_node].name : "");
    }
    table_end(out, run->task_count - rows);
    buffer_add_text(out, "</details>\n");
}

static void add_step_table(struct buffer *out, const struct run_model *run)
{
    const struct value *steps = map_get(run->document, "steps");
    size_t rows = MIN(value_get_count(steps), MAX_TASK_ROWS);
    html_printf(out, "<details%s><summary>%s</summary>\n", run->task_count ? "" : " open",
                label_count(value_get_count(steps), "step").text);
    table_begin(out, (const char *[]){"Step", "Status", "Began", ">Took", nullptr});
    for (size_t i = 0; i < rows; i++) {
        const struct value *step = list_get(steps, i);
        const char *status = map_get_text(step, "status");
        table_begin_row(out);
        table_add_text(out, format_step_label(step).text);
        table_add_status(out, text_equal(status, "running") ? "unfinished" : status);
        table_add_text(out, label_date(map_get_float(step, "started", 0)).text);
        table_add_number(out, label_seconds(map_get_float(step, "seconds", NAN)).text);
    }
    table_end(out, value_get_count(steps) - rows);
    buffer_add_text(out, "</details>\n");
}

void add_tasks_section(struct page *page, const struct run_model *run,
                       const struct time_axis *time_axis)
{
    page_begin_section(page, "tasks", "Timeline");
    if (run->outcome_count > 0)
        draw_timeline(&page->body, run, time_axis);
    else
        page_add_note(page, "No task ran.");
    add_event_list(&page->body, time_axis);
    if (run->outcome_count > 0)
        add_task_table(&page->body, run);
    add_step_table(&page->body, run);
}
