/* The resources section: selects the charts of a monitored run, and lists what was not measured. */
#include "chart.h"

#include "e2c/base/text.h"

#include <math.h>
#include <string.h>

enum { MAX_CHARTED_INSTANCES = 4, MAX_NODE_ROWS = 64, MAX_ABSENCE_ROWS = 40 };

/* The charts that are expanded by default. A panel's metrics share a chart if their lines fit.
 * Otherwise the first `leading` metrics get one chart each, and the others are collapsed with the
 * metrics of no panel. */
static const struct panel {
    const char *title;
    size_t leading;
    struct {
        const char *metric, *key;
    } parts[3];
} panels[] = {
    {"CPU use of the processes", 1, {{"process.cpu", ""}}},
    {"Memory of the processes",
     1,
     {{"process.rss", "resident"},
      {"process.rss_peak", "peak so far"},
      {"process.shared", "shared"}}},
    {"CPU use of the node",
     1,
     {{"cpu.busy", "busy"}, {"cpu.system", "system"}, {"cpu.iowait", "I/O wait"}}},
    {"Memory use of the node", 1, {{"memory.used", "used"}, {"memory.shm", "/dev/shm"}}},
    {"Network traffic", 2, {{"network.sent", "sent"}, {"network.received", "received"}}},
    {"InfiniBand traffic", 2, {{"infiniband.sent", "sent"}, {"infiniband.received", "received"}}},
    {"Disk traffic", 2, {{"disk.written", "written"}, {"disk.read", "read"}}},
    {"Lustre traffic", 2, {{"lustre.written", "written"}, {"lustre.read", "read"}}},
    {"GPU use", 1, {{"gpu.busy", ""}}},
    {"GPU memory", 1, {{"gpu.memory", ""}}},
    {"Power", 1, {{"power.draw", ""}}},
};

struct chart_list {
    struct page *page;
    const struct samples *samples;
    const struct time_axis *time_axis;
    size_t node_count;
    bool *is_shown;         /* by metric */
    struct value *idle;     /* labels of the metrics that were always zero */
    struct value *left_out; /* labels of the charts omitted because of the page size */
};

/* Network rates are in bits, as the links' rates are. */
static struct display_unit get_metric_unit(const struct metric_series *metric)
{
    if (text_equal(metric->module, "network") && text_equal(metric->unit, "bytes/s")) {
        struct display_unit unit = unit_find("bit/s");
        unit.factor = 8;
        return unit;
    }
    if (text_starts_with(metric->name, "cpu."))
        return unit_find("% of all cores");
    if (text_equal(metric->name, "process.cpu"))
        return unit_find("% of one core");
    return unit_find(text_equal(metric->unit, "1/s")     ? "per second"
                     : text_equal(metric->unit, "count") ? ""
                                                         : metric->unit);
}

static bool is_per_core(const struct metric_series *metric)
{
    return text_starts_with(metric->name, "core.");
}

/* Returns the set of instances with a non-zero value on some node. Idle cores and GPUs are included
 * if another is busy; other idle devices are not. */
static struct value *list_active_instances(const struct metric_series *metric)
{
    struct value *active = value_map();
    for (size_t i = 0; i < metric->signal_count; i++) {
        if (metric->signals[i].high != 0 || metric->signals[i].low != 0)
            map_set(active, metric->signals[i].instance, value_null());
    }
    if (value_get_count(active) > 0 && (is_per_core(metric) || text_equal(metric->module, "gpu"))) {
        for (size_t i = 0; i < metric->signal_count; i++)
            map_set(active, metric->signals[i].instance, value_null());
    }
    return active;
}

static struct label format_line_name(const struct chart_list *chart_list,
                                     const struct metric_series *metric,
                                     const struct sample_series *signal, const char *key,
                                     bool names_instance)
{
    const char *instance =
        names_instance && !text_equal(signal->instance, "all") ? signal->instance : "";
    bool is_number = *instance && !instance[strspn(instance, "0123456789")];
    const char *kind = is_per_core(metric)                  ? "core "
                       : text_equal(metric->module, "gpu")  ? "GPU "
                       : text_equal(metric->module, "numa") ? "NUMA "
                                                            : "";
    struct label node = format_host_label(signal->node);
    bool names_node = chart_list->node_count > 1 || (!*instance && !*key);
    struct label full_name =
        label_printf("%s%s%s%s %s", names_node ? node.text : "", *instance ? " " : "",
                     is_number ? kind : "", instance, key);
    autofree char *trimmed = text_trim(full_name.text);
    return label_printf("%s", trimmed);
}

/* `only` selects one instance, or is NULL for all. */
static void add_lines(const struct chart_list *chart_list, struct chart *chart,
                      const struct metric_series *metric, const char *key, const char *only)
{
    autovalue struct value *active = list_active_instances(metric);
    for (size_t i = 0; i < metric->signal_count; i++) {
        const struct sample_series *signal = &metric->signals[i];
        if (only ? !text_equal(signal->instance, only) : !map_get(active, signal->instance))
            continue;
        *APPEND(chart->lines, chart->line_count) =
            (struct chart_line){signal, format_line_name(chart_list, metric, signal, key, !only)};
        if (!only && value_get_count(active) > 1)
            chart->population = is_per_core(metric) ? "cores" : "sources";
    }
}

/* Frees the chart's lines. */
static void add_chart(struct chart_list *chart_list, struct chart *chart)
{
    if (page_is_full(chart_list->page))
        list_add(chart_list->left_out, value_string(chart->title.text));
    else if (chart->line_count > 0)
        chart_draw(&chart_list->page->body, chart, chart_list->samples, chart_list->time_axis);
    free(chart->lines);
}

static void add_instance_chart(struct chart_list *chart_list, const struct metric_series *metric,
                               const char *only)
{
    bool is_named = only && *only && !text_equal(only, "all");
    struct chart chart = {
        label_printf("%s%s%s", metric->label, is_named ? ", " : "", is_named ? only : ""),
        get_metric_unit(metric), "nodes"};
    add_lines(chart_list, &chart, metric, "", only);
    add_chart(chart_list, &chart);
}

/* A band over different devices would be meaningless, so a few devices get one chart each. */
static void add_metric_charts(struct chart_list *chart_list, const struct metric_series *metric)
{
    chart_list->is_shown[metric - chart_list->samples->metrics] = true;
    autovalue struct value *active = list_active_instances(metric);
    if (metric->signal_count > 0 && value_get_count(active) == 0) {
        list_add(chart_list->idle, value_string(metric->label));
    } else if (chart_list->node_count * value_get_count(active) > SERIES_COLOURS &&
               !is_per_core(metric) && value_get_count(active) <= MAX_CHARTED_INSTANCES) {
        MAP_EACH (instance, active)
            add_instance_chart(chart_list, metric, value_get_text(instance->key));
    } else if (metric->signal_count > 0) {
        add_instance_chart(chart_list, metric, nullptr);
    }
}

static const struct metric_series *find_metric(const struct samples *samples, const char *name)
{
    for (size_t i = 0; i < samples->metric_count; i++) {
        if (text_equal(samples->metrics[i].name, name))
            return &samples->metrics[i];
    }
    return nullptr;
}

static void add_panel_charts(struct chart_list *chart_list, const struct panel *panel)
{
    const struct metric_series *metrics[ARRAY_LEN(panel->parts)] = {0};
    struct chart chart = {.title = label_printf("%s", panel->title)};
    size_t before[ARRAY_LEN(panel->parts) + 1] = {0};
    for (size_t i = 0; i < ARRAY_LEN(metrics); i++) {
        if ((metrics[i] = find_metric(chart_list->samples, panel->parts[i].metric))) {
            chart.unit = get_metric_unit(metrics[i]);
            add_lines(chart_list, &chart, metrics[i], panel->parts[i].key, nullptr);
        }
        before[i + 1] = chart.line_count;
    }
    bool fits = chart.line_count <= (chart_list->node_count == 1 ? SERIES_COLOURS : 4);
    if (fits)
        add_chart(chart_list, &chart);
    else
        free(chart.lines);
    for (size_t i = 0; i < ARRAY_LEN(metrics); i++) {
        if (metrics[i] && fits)
            chart_list->is_shown[metrics[i] - chart_list->samples->metrics] =
                before[i + 1] > before[i];
        else if (metrics[i] && i < panel->leading)
            add_metric_charts(chart_list, metrics[i]);
    }
}

static void add_remaining_charts(struct chart_list *chart_list, const char *module)
{
    struct buffer *out = &chart_list->page->body;
    size_t before = out->length;
    html_printf(out, "<details class=\"more\"><summary>More: %s</summary>\n", module);
    size_t empty = out->length;
    for (size_t i = 0; i < chart_list->samples->metric_count; i++) {
        if (!chart_list->is_shown[i] && text_equal(chart_list->samples->metrics[i].module, module))
            add_metric_charts(chart_list, &chart_list->samples->metrics[i]);
    }
    if (out->length == empty)
        buffer_resize(out, before);
    else
        buffer_add_text(out, "</details>\n");
}

static void add_name_list(struct page *page, const char *heading, const struct value *names)
{
    autofree char *text = text_join(names, "; ");
    if (*text)
        page_add_note(page, "%s: %s.", heading, text);
}

static void add_charts(struct page *page, const struct value *description,
                       const struct time_axis *time_axis)
{
    scoped(samples) struct samples *samples = samples_read(page, description, time_axis);
    autofree bool *is_shown = xcalloc(samples->metric_count + 1, sizeof *is_shown);
    autovalue struct value *idle = value_list();
    autovalue struct value *left_out = value_list();
    struct chart_list chart_list = {
        page,     samples, time_axis, value_get_count(map_get(description, "nodes")),
        is_shown, idle,    left_out};
    double period = map_get_float(description, "period_s", 1);
    size_t signal_count = 0;
    for (size_t i = 0; i < samples->metric_count; i++)
        signal_count += samples->metrics[i].signal_count;
    if (signal_count == 0)
        page_add_note(page, "No sample was taken.");
    else if (samples->bucket_seconds > period)
        page_add_note(
            page,
            "Sampled every %s. A line is the mean over %s, and the shade behind it reaches "
            "the lowest and the highest sample.",
            label_seconds(period).text, label_seconds(samples->bucket_seconds).text);
    else
        page_add_note(page, "Sampled every %s.", label_seconds(period).text);
    for (size_t i = 0; i < ARRAY_LEN(panels); i++)
        add_panel_charts(&chart_list, &panels[i]);
    for (size_t i = 0; i < samples->metric_count; i++) {
        if (!is_shown[i])
            add_remaining_charts(&chart_list, samples->metrics[i].module);
    }
    add_name_list(page, "Measured, and zero throughout", idle);
    add_name_list(page, "Left out to keep this page small, and found in monitoring-data/",
                  left_out);
}

static void add_absences(struct page *page, const struct value *nodes)
{
    autovalue struct value *groups = value_map();
    MAP_EACH (node, nodes) {
        MAP_EACH (module, map_get(node->value, "absent")) {
            autofree char *key = xasprintf("%s\n%s", value_get_text(module->key),
                                           value_get_text(module->value) ?: "");
            if (!map_get(groups, key))
                map_set(groups, key,
                        LIST(value_ref(module->key), value_ref(module->value), value_list()));
            list_add(list_get(map_get(groups, key), 2), value_ref(node->key));
        }
    }
    if (value_get_count(groups) == 0)
        return;
    struct buffer *out = &page->body;
    buffer_add_text(out, "<h3 id=\"absent\">Absent, and so not measured</h3>\n");
    table_begin(out, (const char *[]){"Module", "Why", "Nodes", nullptr});
    size_t rows = 0;
    MAP_EACH (group, groups) {
        if (rows == MAX_ABSENCE_ROWS)
            break;
        const struct value *names = list_get(group->value, 2);
        autofree char *folded = text_fold_names(names);
        table_begin_row(out);
        table_add_text(out, value_get_text(list_get(group->value, 0)));
        table_add_text(out, value_get_text(list_get(group->value, 1)));
        table_add_text(out, value_get_count(names) > 1 &&
                                    value_get_count(names) == value_get_count(nodes)
                                ? "all"
                                : folded);
        rows++;
    }
    table_end(out, value_get_count(groups) - rows);
}

static struct label describe_clock(const struct value *node)
{
    if (!map_get(node, "clock_offset_s"))
        return label_number(NAN);
    return label_printf("%+.3f ± %.3f ms", map_get_float(node, "clock_offset_s", 0) * 1e3,
                        map_get_float(node, "clock_uncertainty_s", 0) * 1e3);
}

static void add_node_table(struct page *page, const struct value *nodes)
{
    struct buffer *out = &page->body;
    struct display_unit bytes = unit_find("bytes");
    buffer_add_text(out, "<details><summary>Monitored nodes and their clocks</summary>\n");
    page_add_note(
        page,
        "An offset is the node's clock minus the controller's. The charts are corrected for it.");
    table_begin(out,
                (const char *[]){"Node", "Host", ">Cores", ">Memory", ">Clock offset", nullptr});
    size_t rows = 0;
    MAP_EACH (node, nodes) {
        if (rows == MAX_NODE_ROWS)
            break;
        table_begin_row(out);
        table_add_text(out, value_get_text(node->key));
        table_add_text(out, map_get_text(node->value, "hostname"));
        table_add_number(out, label_number(map_get_float(node->value, "cores", NAN)).text);
        table_add_number(
            out, label_quantity(map_get_float(node->value, "memory_bytes", NAN), &bytes).text);
        table_add_number(out, describe_clock(node->value).text);
        rows++;
    }
    table_end(out, value_get_count(nodes) - rows);
    buffer_add_text(out, "</details>\n");
}

/* A deployment has already emitted these warnings as events, possibly prefixed with the node
 * name. */
static void add_node_warning(struct page *page, const char *node, const char *text)
{
    autofree char *prefixed = xasprintf("%s: %s", node, text);
    if (!map_get(page->warnings, text) && !map_get(page->warnings, prefixed))
        page_warn(page, "%s", strstr(text, node) ? text : prefixed);
}

void add_resources_section(struct page *page, const struct value *description,
                           const struct time_axis *time_axis)
{
    const struct value *nodes = map_get(description, "nodes");
    autovalue struct value *reported = value_map();
    LIST_EACH (warning, map_get(description, "warnings")) {
        add_node_warning(page, map_get_text(warning, "node") ?: "",
                         map_get_text(warning, "text") ?: "");
        if (text_equal(map_get_text(warning, "kind"), "node"))
            map_set(reported, map_get_text(warning, "node") ?: "", value_null());
    }
    MAP_EACH (node, nodes) {
        if (!map_find(reported, node->key) && map_get_text(node->value, "error"))
            page_warn(page, "Samples of %s are missing: %s", value_get_text(node->key),
                      map_get_text(node->value, "error"));
    }
    page_begin_section(page, "resources", "Resources");
    add_charts(page, description, time_axis);
    add_absences(page, nodes);
    add_node_table(page, nodes);
}
