/* Tasks by node over time. With many nodes each row represents a service, and only failed or slow
 * nodes get their own row. */
#include "run.h"

#include "e2c/base/statistics.h"
#include "e2c/base/text.h"

#include <math.h>

enum {
    MAX_NODE_ROWS = 32,
    MAX_SERVICE_ROWS = 16,
    MAX_FAILED_ROWS = 8,
    MAX_SLOW_ROWS = 4,
    ROW_HEIGHT = 24,
    BAR_HEIGHT = 18,
    MAX_BARS = 4000, /* above this, overlapping bars are omitted */
};

/* Fraction of the time axis at which a node counts as slow. */
constexpr double min_lag_fraction = 0.03;

static const struct {
    const char *class, *name;
} status_styles[OUTCOME_STATUSES] = {
    [OUTCOME_SKIPPED] = {"", "skipped"},
    [OUTCOME_OK] = {"bar ok", "succeeded"},
    [OUTCOME_TOLERATED] = {"bar tolerated", "failed, but ignored or rescued"},
    [OUTCOME_UNFINISHED] = {"bar unfinished", "unfinished"},
    [OUTCOME_FAILED] = {"bar failed", "failed"},
};

struct timeline_row {
    struct label name;
    bool is_group;
    size_t node_count;
    double drawn_until[OUTCOME_STATUSES];
    struct buffer bars, marks;
};

struct timeline {
    const struct run_model *run;
    const struct time_axis *time_axis;
    struct timeline_row rows[MAX_NODE_ROWS];
    size_t row_count;
    struct timeline_row **node_rows, **group_rows; /* by node; NULL for none */
    double top;
    size_t job_lines;
};

struct outcome_summary summarize_outcomes(const struct outcome *outcomes, size_t count)
{
    struct outcome_summary summary = {
        .start = INFINITY, .end = -INFINITY, .first_failure = INFINITY};
    autofree double *ends = xcalloc(count + 1, sizeof *ends);
    autofree double *lengths = xcalloc(count + 1, sizeof *lengths);
    for (const struct outcome *outcome = outcomes; outcome < outcomes + count; outcome++) {
        summary.counts[outcome->status]++;
        if (outcome->status == OUTCOME_SKIPPED)
            continue;
        summary.start = fmin(summary.start, outcome->start);
        summary.end = fmax(summary.end, outcome->end);
        summary.job_end = fmax(summary.job_end, outcome->job_end);
        if (outcome->status == OUTCOME_FAILED)
            summary.first_failure = fmin(summary.first_failure, outcome->end);
        if (summary.executed_count == 0 || outcome->end - outcome->start > summary.longest) {
            summary.longest = outcome->end - outcome->start;
            summary.slowest_node = outcome->node;
        }
        ends[summary.executed_count] = outcome->end;
        lengths[summary.executed_count++] = outcome->end - outcome->start;
    }
    numbers_sort(ends, summary.executed_count);
    numbers_sort(lengths, summary.executed_count);
    summary.median_end = series_get_median(&(struct series){ends, summary.executed_count});
    summary.median_length = series_get_median(&(struct series){lengths, summary.executed_count});
    return summary;
}

struct label format_outcome_summary(const struct outcome_summary *summary)
{
    struct label label = {""};
    size_t total = summary->executed_count + summary->counts[OUTCOME_SKIPPED];
    for (size_t status = OUTCOME_STATUSES; status-- > 0;) {
        if (total == 1 && summary->counts[status])
            return label_printf("%s", status_styles[status].name);
        if (summary->counts[status])
            label = label_printf("%s%s%zu %s", label.text, *label.text ? "; " : "",
                                 summary->counts[status], status_styles[status].name);
    }
    return label;
}

static struct timeline_row *add_row(struct timeline *timeline, struct label name, bool is_group)
{
    struct timeline_row *row = &timeline->rows[timeline->row_count++];
    *row = (struct timeline_row){.name = name, .is_group = is_group};
    return row;
}

static void add_node_row(struct timeline *timeline, size_t node)
{
    timeline->node_rows[node] =
        add_row(timeline, label_printf("%s", timeline->run->nodes[node].name), false);
}

static void add_group_rows(struct timeline *timeline)
{
    const struct run_model *run = timeline->run;
    bool is_by_service = run->service_count <= MAX_SERVICE_ROWS;
    for (size_t i = 0; is_by_service && i < run->service_count; i++) {
        const struct run_service *service = &run->services[i];
        bool shares_layer = false;
        for (size_t k = 0; k < run->service_count; k++)
            shares_layer |= k != i && text_equal(run->services[k].layer.text, service->layer.text);
        add_row(timeline,
                shares_layer ? label_printf("%s.%s", service->layer.text, service->name.text)
                             : service->layer,
                true);
    }
    struct timeline_row *others = nullptr;
    for (size_t i = 0; i < run->node_count; i++) {
        size_t service = run->nodes[i].service;
        bool has_service_row = is_by_service && service != SIZE_MAX;
        if (!has_service_row && !others)
            others = add_row(timeline, label_printf(timeline->row_count ? "other" : "all"), true);
        timeline->group_rows[i] = has_service_row ? &timeline->rows[service] : others;
        timeline->group_rows[i]->node_count++;
    }
}

static void add_failed_rows(struct timeline *timeline)
{
    const struct run_model *run = timeline->run;
    size_t limit = timeline->row_count + MAX_FAILED_ROWS;
    for (size_t i = 0; i < run->outcome_count && timeline->row_count < limit; i++) {
        if (run->outcomes[i].status == OUTCOME_FAILED &&
            !timeline->node_rows[run->outcomes[i].node])
            add_node_row(timeline, run->outcomes[i].node);
    }
}

/* A node's lag is the time by which its tasks exceeded the median, counting only excesses above 25
 * %. */
static void add_slow_rows(struct timeline *timeline)
{
    const struct run_model *run = timeline->run;
    autofree double *lags = xcalloc(run->node_count, sizeof *lags);
    for (const struct run_task *task = run->tasks; task < run->tasks + run->task_count; task++) {
        const struct outcome *outcomes = run->outcomes + task->first_outcome;
        double median_length = summarize_outcomes(outcomes, task->outcome_count).median_length;
        for (size_t i = 0; i < task->outcome_count; i++) {
            double length = outcomes[i].end - outcomes[i].start;
            lags[outcomes[i].node] += length > 1.25 * median_length ? length - median_length : 0;
        }
    }
    double minimum = min_lag_fraction * (timeline->time_axis->end - timeline->time_axis->start);
    for (int round = 0; round < MAX_SLOW_ROWS; round++) {
        size_t slowest = 0;
        for (size_t i = 0; i < run->node_count; i++)
            slowest = lags[i] > lags[slowest] ? i : slowest;
        if (lags[slowest] > minimum && !timeline->node_rows[slowest])
            add_node_row(timeline, slowest);
        lags[slowest] = 0;
    }
}

static char *describe_bar(const struct timeline *timeline, const struct timeline_row *row,
                          const struct run_task *task, const struct outcome_summary *summary)
{
    struct label start = label_seconds(fmax(summary->start - timeline->time_axis->start, 0));
    if (summary->executed_count == 1)
        return xasprintf("%s\n%s: %s\n%s, from %s", task->name.text,
                         timeline->run->nodes[summary->slowest_node].name,
                         format_outcome_summary(summary).text, label_seconds(summary->longest).text,
                         start.text);
    return xasprintf("%s\n%s: %s\nmedian %s, from %s\nslowest %s, on %s", task->name.text,
                     row->name.text, format_outcome_summary(summary).text,
                     label_seconds(summary->median_length).text, start.text,
                     label_seconds(summary->longest).text,
                     timeline->run->nodes[summary->slowest_node].name);
}

/* The bar has the colour of the most frequent status, and a cross at the first failure. */
static void add_bar(struct timeline *timeline, struct timeline_row *row,
                    const struct run_task *task, const struct outcome_summary *summary)
{
    size_t common_status = OUTCOME_OK, worst_status = OUTCOME_OK;
    for (size_t status = OUTCOME_OK; status < OUTCOME_STATUSES; status++) {
        common_status =
            summary->counts[status] >= summary->counts[common_status] ? status : common_status;
        worst_status = summary->counts[status] ? status : worst_status;
    }
    bool is_crowded = timeline->run->task_count * timeline->row_count > MAX_BARS;
    double min_width = is_crowded ? 6 : 2;
    double top = timeline->top + (double)(row - timeline->rows) * ROW_HEIGHT + 3;
    struct box bar = {time_axis_get_x(timeline->time_axis, summary->start), top, 0,
                      top + BAR_HEIGHT};
    double end = time_axis_get_x(timeline->time_axis, summary->end);
    if (is_crowded && end < row->drawn_until[worst_status])
        return;
    bar.right =
        fmax(time_axis_get_x(timeline->time_axis, summary->median_end), bar.left + min_width);
    row->drawn_until[worst_status] = fmax(end, bar.right);

    autofree char *tooltip = describe_bar(timeline, row, task, summary);
    if (end > bar.right + 1)
        svg_add_rect(&row->bars, "bar tail", (struct box){bar.right, top + 5, end, bar.bottom - 5},
                     tooltip);
    svg_add_rect(&row->bars, status_styles[common_status].class, bar, tooltip);
    if (bar.right - bar.left > 50)
        svg_add_text(&row->marks,
                     common_status == OUTCOME_TOLERATED ? "small on-light-bar" : "small on-bar",
                     bar.left + 6, top + 13,
                     fit_text(task->name.text, (bar.right - bar.left - 20) / 0.9).text);
    if (worst_status == OUTCOME_FAILED)
        svg_add_cross(&row->marks, time_axis_get_x(timeline->time_axis, summary->first_failure),
                      top + BAR_HEIGHT / 2.0, tooltip);
}

/* A thin line below the bars, so that later tasks do not cover it. */
static void add_job_line(struct timeline *timeline, struct timeline_row *row,
                         const struct run_task *task, const struct outcome_summary *summary)
{
    double top = timeline->top + (double)(row - timeline->rows) * ROW_HEIGHT + 3 + BAR_HEIGHT;
    struct box line = {time_axis_get_x(timeline->time_axis, summary->start), top - 2,
                       time_axis_get_x(timeline->time_axis, summary->job_end), top + 2.5};
    autofree char *tooltip =
        xasprintf("%s\n%s: async job, running until %s", task->name.text, row->name.text,
                  label_seconds(summary->job_end - timeline->time_axis->start).text);
    if (line.right > line.left + 2 && timeline->job_lines++ < MAX_BARS)
        svg_add_rect(&row->marks, "bar job", line, tooltip);
}

static void add_task(struct timeline *timeline, const struct run_task *task,
                     struct outcome *selected)
{
    const struct outcome *outcomes = timeline->run->outcomes + task->first_outcome;
    for (struct timeline_row *row = timeline->rows; row < timeline->rows + timeline->row_count;
         row++) {
        struct timeline_row **rows = row->is_group ? timeline->group_rows : timeline->node_rows;
        size_t count = 0;
        for (size_t i = 0; i < task->outcome_count; i++) {
            if (rows[outcomes[i].node] == row)
                selected[count++] = outcomes[i];
        }
        struct outcome_summary summary =
            count ? summarize_outcomes(selected, count) : (struct outcome_summary){0};
        if (summary.executed_count > 0)
            add_bar(timeline, row, task, &summary);
        if (summary.job_end > 0)
            add_job_line(timeline, row, task, &summary);
    }
}

static struct legend create_legend(const struct timeline *timeline)
{
    const struct run_model *run = timeline->run;
    bool occurs[OUTCOME_STATUSES] = {0};
    bool has_jobs = false;
    for (size_t i = 0; i < run->outcome_count; i++) {
        occurs[run->outcomes[i].status] = true;
        has_jobs |= run->outcomes[i].job_end > 0;
    }
    struct legend legend = legend_create(PLOT_LEFT, PLOT_RIGHT, 42);
    for (size_t status = OUTCOME_OK; status < OUTCOME_STATUSES; status++) {
        if (occurs[status])
            legend_add(&legend, status == OUTCOME_FAILED ? KEY_CROSS : KEY_AREA,
                       status_styles[status].class, status_styles[status].name);
    }
    if (has_jobs)
        legend_add(&legend, KEY_AREA, "bar job", "async job");
    if (timeline->rows[0].is_group)
        legend_add(&legend, KEY_AREA, "bar tail", "from the median node's end to the last");
    time_axis_add_keys(timeline->time_axis, &legend);
    return legend;
}

static void draw_row(struct buffer *out, const struct timeline *timeline, struct timeline_row *row)
{
    double top = timeline->top + (double)(row - timeline->rows) * ROW_HEIGHT;
    struct label count =
        row->is_group ? label_printf(" ×%zu", row->node_count) : (struct label){""};
    struct label name =
        fit_name(row->is_group ? row->name.text : format_host_label(row->name.text).text,
                 PLOT_LEFT - 10 - measure_text(count.text));
    svg_add_line(out, "grid", (struct box){PLOT_LEFT, top, PLOT_RIGHT, top});
    html_printf(out, "<text class=\"row end\" x=\"%d\" y=\"%.1f\">%s%s</text>\n", PLOT_LEFT - 8,
                top + 16.5, name.text, count.text);
    buffer_printf(out, "%s%s", buffer_get_text(&row->bars), buffer_get_text(&row->marks));
    buffer_clear(&row->bars);
    buffer_clear(&row->marks);
}

void draw_timeline(struct buffer *out, const struct run_model *run,
                   const struct time_axis *time_axis)
{
    autofree struct timeline_row **rows_by_node =
        xcalloc(2 * run->node_count + 1, sizeof(struct timeline_row *));
    struct timeline timeline = {.run = run,
                                .time_axis = time_axis,
                                .node_rows = rows_by_node,
                                .group_rows = rows_by_node + run->node_count};
    if (run->node_count > MAX_NODE_ROWS) {
        add_group_rows(&timeline);
        add_failed_rows(&timeline);
        add_slow_rows(&timeline);
    } else {
        for (size_t i = 0; i < run->node_count; i++)
            add_node_row(&timeline, i);
    }
    struct legend legend = create_legend(&timeline);
    struct box plot = {PLOT_LEFT, legend.y + 16 + PHASE_STRIP_HEIGHT, PLOT_RIGHT, 0};
    timeline.top = plot.top + (time_axis->event_count ? 16 : 0);
    plot.bottom = timeline.top + (double)timeline.row_count * ROW_HEIGHT + 2;
    autofree struct outcome *selected = xcalloc(run->outcome_count + 1, sizeof *selected);
    for (size_t i = 0; i < run->task_count; i++)
        add_task(&timeline, &run->tasks[i], selected);

    svg_begin(out, "Tasks by node", SVG_WIDTH, plot.bottom + TIME_AXIS_HEIGHT, nullptr);
    svg_add_text(out, "title", PLOT_LEFT, 20, "Tasks by node");
    legend_finish(&legend, out);
    time_axis_draw_behind(out, time_axis, &plot);
    for (size_t i = 0; i < timeline.row_count; i++)
        draw_row(out, &timeline, &timeline.rows[i]);
    time_axis_draw_events(out, time_axis, &plot);
    svg_end(out);
}
