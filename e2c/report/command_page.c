/* The report of `e2c monitor`. */
#include "chart.h"
#include "pages.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/record/document.h"

#include <math.h>

enum { SUMMARY_FORMAT_READ = 1, MAX_NODE_ROWS = 64 };

/* The per-node values of summary.json. A column that no node has is omitted. */
static const struct {
    const char *key, *heading, *unit;
} totals[] = {
    {"cpu_s", ">CPU time", "seconds"},
    {"peak_rss_bytes", ">Peak resident", "bytes"},
    {"peak_virtual_bytes", ">Peak virtual", "bytes"},
    {"min_available_bytes", ">Minimum available", "bytes"},
    {"network_sent_bytes", ">Sent", "bytes"},
    {"network_received_bytes", ">Received", "bytes"},
    {"disk_read_bytes", ">Disk read", "bytes"},
    {"disk_written_bytes", ">Disk written", "bytes"},
    {"infiniband_sent_bytes", ">InfiniBand sent", "bytes"},
    {"infiniband_received_bytes", ">InfiniBand received", "bytes"},
    {"lustre_read_bytes", ">Lustre read", "bytes"},
    {"lustre_written_bytes", ">Lustre written", "bytes"},
    {"energy_j", ">Energy", "joules"},
    {"gpu_energy_j", ">GPU energy", "joules"},
    {"peak_gpu_memory_bytes", ">Peak GPU memory", "bytes"},
};

static void set_verdict(struct page *page, const struct value *summary)
{
    const char *status = map_get_text(summary, "status");
    if (text_equal(status, "ok")) {
        page_set_verdict(page, LEVEL_GOOD,
                         value_get_count(map_get(summary, "command")) ? "Succeeded"
                                                                      : "Monitored until the end");
    } else if (text_equal(status, "running")) {
        page_set_verdict(page, LEVEL_WARNING, "Unfinished");
        page_explain(page, "e2c was killed, or was still running when this report was made. "
                           "So there are samples, but no totals.");
    } else if (text_equal(status, "killed")) {
        const struct value *signal = map_get(summary, "signal");
        autofree char *name = signal ? value_to_text(signal) : nullptr;
        page_set_verdict(page, LEVEL_BAD,
                         name ? label_printf("Killed by signal %s", name).text : "Killed");
        if (!name)
            page_explain(page, "e2c was killed, and the command with it.");
    } else {
        page_set_verdict(page, LEVEL_BAD,
                         label_printf("Failed with exit status %ld",
                                      (long)map_get_int(summary, "exit_status", 1))
                             .text);
    }
}

static void add_facts(struct page *page, const struct value *summary, double elapsed, size_t nodes)
{
    struct display_unit bytes = unit_find("bytes");
    double cpu = map_get_float(summary, "cpu_s", NAN);
    bool is_complete = map_get(summary, "ended");
    page_add_fact(page, "Elapsed", label_seconds(elapsed).text, is_complete ? nullptr : "at least");
    if (is_complete && !isnan(cpu))
        page_add_fact(page, "CPU time", label_seconds(cpu).text,
                      elapsed > 0 ? label_printf("%.2f cores busy", cpu / elapsed).text : nullptr);
    if (is_complete && map_get(summary, "peak_rss_bytes"))
        page_add_fact(page, "Peak resident memory",
                      label_quantity(map_get_float(summary, "peak_rss_bytes", NAN), &bytes).text,
                      nodes > 1 ? "on one node" : nullptr);
    page_add_fact(page, "Nodes", label_printf("%zu", nodes).text, nullptr);
}

static void add_totals_section(struct page *page, const struct value *nodes)
{
    const char *headings[ARRAY_LEN(totals) + 2] = {"Node"};
    size_t visible_columns[ARRAY_LEN(totals)], count = 0, rows = 0;
    for (size_t i = 0; i < ARRAY_LEN(totals); i++) {
        bool is_known = false;
        MAP_EACH (node, nodes)
            is_known |= map_get(node->value, totals[i].key) != nullptr;
        if (is_known) {
            visible_columns[count++] = i;
            headings[count] = totals[i].heading;
        }
    }
    if (count == 0)
        return;
    page_begin_section(page, "totals", "Totals");
    table_begin(&page->body, headings);
    MAP_EACH (node, nodes) {
        if (rows == MAX_NODE_ROWS)
            break;
        table_begin_row(&page->body);
        table_add_text(&page->body, value_get_text(node->key));
        for (size_t i = 0; i < count; i++) {
            struct display_unit unit = unit_find(totals[visible_columns[i]].unit);
            double figure = map_get_float(node->value, totals[visible_columns[i]].key, NAN);
            table_add_number(&page->body,
                             isnan(figure) ? "absent" : label_quantity(figure, &unit).text);
        }
        rows++;
    }
    table_end(&page->body, value_get_count(nodes) - rows);
    page_add_note(page,
                  "CPU time and the peaks of resident and virtual memory are the command's. The "
                  "rest is the whole node's, without loopback traffic.");
}

static void set_command_title(struct page *page, const struct value *summary)
{
    const struct value *words = map_get(summary, "command");
    autofree char *line = format_command_line(words);
    page->title =
        label_printf("%s", path_get_basename(value_get_text(list_get(words, 0)) ?: "Nodes"));
    html_printf(&page->subtitle, "%s", label_date(map_get_float(summary, "started", 0)).text);
    if (map_get_text(summary, "job"))
        html_printf(&page->subtitle, " · %s job %s", map_get_text(summary, "scheduler"),
                    map_get_text(summary, "job"));
    if (!*line)
        return;
    buffer_add_text(&page->subtitle, " · <code>");
    add_truncated(&page->subtitle, line);
    buffer_add_text(&page->subtitle, "</code>");
}

int make_command_page(struct page *page, struct error *err)
{
    autofree char *path = path_join(page->directory, "summary.json");
    autovalue struct value *summary = document_read(path, SUMMARY_FORMAT_READ, err);
    if (!summary)
        return -1;
    if (!map_get_text(summary, "status") || !map_get(summary, "started"))
        return error_set(err, "%s is not the summary of a monitored command", path);
    autovalue struct value *monitoring =
        page_read_document(page, MONITORING_DESCRIPTION, MONITORING_FORMAT_READ);
    double start = map_get_float(summary, "started", 0);
    double end = map_get(summary, "ended") ? map_get_float(summary, "ended", 0)
                                           : samples_get_last_time(page, monitoring);
    struct time_axis time_axis = {start, fmax(end, start + 0.001), "the start"};

    set_command_title(page, summary);
    set_verdict(page, summary);
    /* An incomplete summary's values are up to 30 s older than the samples. */
    bool is_complete = map_get(summary, "ended");
    double elapsed = map_get_float(summary, "elapsed_s", fmax(end - start, 0));
    add_facts(page, summary, is_complete ? elapsed : fmax(elapsed, end - start),
              value_get_count(map_get(monitoring ?: summary, "nodes")));
    if (monitoring)
        add_resources_section(page, monitoring, &time_axis);
    if (is_complete)
        add_totals_section(page, map_get(summary, "nodes"));
    return 0;
}
