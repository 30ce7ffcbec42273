/* The final output of `e2c monitor`: summary.json and its text form. */
#include "../table.h"
#include "monitor.h"

#include "e2c/base/clock.h"
#include "e2c/base/collections.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"

#include <string.h>
#include <unistd.h>

enum { SUMMARY_FORMAT = 1 };

static struct value *round_to_milliseconds(double seconds)
{
    return isnan(seconds) ? nullptr : value_float(round(seconds * 1e3) / 1e3);
}

static double add_values(double sum, double figure)
{
    return isnan(figure) ? sum : fmax(sum, 0) + figure;
}

/* Reduces `key` over all `nodes` with `join`; NAN if no node has it. */
static double reduce_over_nodes(const struct value *nodes, const char *key,
                                double (*join)(double, double))
{
    double result = NAN;
    MAP_EACH (entry, nodes)
        result = join(result, map_get_float(entry->value, key, NAN));
    return result;
}

/* The kernel's accounting of exited processes is exact. The sampler's also covers running
 * processes, and sums over processes. Both can only underestimate. */
static void merge_outcome(struct value *nodes, const char *local_name,
                          const struct command_outcome *outcome)
{
    struct value *node = map_ensure_map(nodes, local_name);
    double user = fmax(map_get_float(node, "user_s", 0), outcome->user_s);
    double system = fmax(map_get_float(node, "system_s", 0), outcome->system_s);
    double peak = fmax(map_get_float(node, "peak_rss_bytes", 0), outcome->peak_rss_bytes);
    map_set(node, "cpu_s", round_to_milliseconds(user + system));
    map_set(node, "user_s", round_to_milliseconds(user));
    map_set(node, "system_s", round_to_milliseconds(system));
    map_set(node, "peak_rss_bytes", value_int((int64_t)peak));
    /* The kernel keeps no virtual peak for an exited process, but the resident peak is a lower
     * bound. */
    if (map_get_float(node, "peak_virtual_bytes", INFINITY) < peak)
        map_set(node, "peak_virtual_bytes", value_int((int64_t)peak));
}

static const char *get_status_name(const struct command_outcome *outcome)
{
    if (outcome->ended == 0)
        return "running";
    return outcome->exit_status < 0 ? "killed" : outcome->exit_status > 0 ? "failed" : "ok";
}

struct value *summary_create(const struct monitor_job *job, const struct command_outcome *outcome,
                             const struct monitor *monitor)
{
    static const char *const times[] = {"cpu_s", "user_s", "system_s"};
    static const char *const peaks[] = {"peak_rss_bytes", "peak_virtual_bytes",
                                        "peak_shared_bytes"};
    struct value *nodes = monitor ? monitor_get_totals(monitor) : value_map();
    bool has_ended = outcome->ended > 0;
    bool has_status = has_ended && value_get_count(job->command) > 0 &&
                      (outcome->exit_status >= 0 || outcome->signal);
    if (has_status)
        merge_outcome(nodes, job->hosts.nodes[0]->name, outcome);
    int status = outcome->signal ? STATUS_INTERRUPTED + outcome->signal : outcome->exit_status;
    struct value *summary = MAP(
        {"format", value_int(SUMMARY_FORMAT)}, {"status", value_string(get_status_name(outcome))},
        {"command", value_ref(job->command)},
        {"exit_status", has_status ? value_int(status) : nullptr},
        {"signal", outcome->signal ? value_int(outcome->signal) : nullptr},
        {"started", round_to_milliseconds(outcome->started)},
        {"ended", has_ended ? round_to_milliseconds(outcome->ended) : nullptr},
        {"elapsed_s",
         round_to_milliseconds(has_ended ? outcome->elapsed_s : clock_wall() - outcome->started)},
        {"period_s", value_float(job->settings.period_s)},
        {"scheduler", value_string(job->hosts.scheduler)}, {"job", value_string(job->hosts.job)});
    for (size_t i = 0; i < ARRAY_LEN(times); i++)
        map_set(summary, times[i],
                round_to_milliseconds(reduce_over_nodes(nodes, times[i], add_values)));
    for (size_t i = 0; i < ARRAY_LEN(peaks); i++) {
        double peak = reduce_over_nodes(nodes, peaks[i], fmax);
        map_set(summary, peaks[i], isnan(peak) ? nullptr : value_int((int64_t)peak));
    }
    map_set(summary, "nodes", nodes);
    return summary;
}

static void add_line(struct buffer *out, const char *label, const struct value *parts)
{
    autofree char *text = text_join(parts, ", ");
    if (!*text)
        return;
    buffer_printf(out, "  %-12s", label);
    text_add_printable(out, text, strlen(text));
    buffer_add_char(out, '\n');
}

static void add_exit_line(struct buffer *out, const struct value *summary)
{
    autofree char *elapsed = format_seconds(map_get_float(summary, "elapsed_s", 0));
    int signal = (int)map_get_int(summary, "signal", 0);
    buffer_add_text(out, "e2c monitor: ");
    if (value_get_count(map_get(summary, "command")) == 0)
        buffer_printf(out, "watched for %s", elapsed);
    else if (signal)
        buffer_printf(out, "ended by signal %d (%s) after %s", signal, strsignal(signal), elapsed);
    else if (!map_get(summary, "exit_status"))
        buffer_printf(out, "killed after %s", elapsed);
    else
        buffer_printf(out, "exit status %d after %s", (int)map_get_int(summary, "exit_status", 0),
                      elapsed);
    size_t count = value_get_count(map_get(summary, "nodes"));
    if (count > 1)
        buffer_printf(out, ", on %zu nodes (memory is per node, the rest is summed)", count);
    buffer_add_char(out, '\n');
}

static void add_cpu(struct buffer *out, const struct value *summary)
{
    double seconds = map_get_float(summary, "cpu_s", NAN);
    if (isnan(seconds))
        return;
    double elapsed = map_get_float(summary, "elapsed_s", 0);
    autovalue struct value *parts = LIST(
        value_printf("%.2f s (%.2f user + %.2f system)", seconds,
                     map_get_float(summary, "user_s", 0), map_get_float(summary, "system_s", 0)),
        elapsed >= 0.1 ? value_printf("%.2f cores on average", seconds / elapsed) : nullptr);
    add_line(out, "CPU", parts);
}

/* The first line is about the command; the rest are about its nodes. */
static const struct summary_line {
    const char *label;
    struct summary_field {
        const char *key;
        double (*join)(double, double);
        const char *suffix;
    } parts[3];
} lines[] = {
    {"peak memory",
     {{"peak_rss_bytes", fmax, "resident"},
      {"peak_virtual_bytes", fmax, "virtual"},
      {"peak_shared_bytes", fmax, "shared"}}},
    {"memory left", {{"min_available_bytes", fmin, "at the least"}}},
    {"network",
     {{"network_received_bytes", add_values, "received"},
      {"network_sent_bytes", add_values, "sent"},
      {"loopback_bytes", add_values, "over loopback"}}},
    {"disks",
     {{"disk_read_bytes", add_values, "read"}, {"disk_written_bytes", add_values, "written"}}},
    {"InfiniBand",
     {{"infiniband_received_bytes", add_values, "received"},
      {"infiniband_sent_bytes", add_values, "sent"}}},
    {"Lustre",
     {{"lustre_read_bytes", add_values, "read"}, {"lustre_written_bytes", add_values, "written"}}},
    {"GPU memory", {{"peak_gpu_memory_bytes", fmax, "at the most"}}},
    {"energy",
     {{"energy_j", add_values, "in processors and memory"},
      {"gpu_energy_j", add_values, "in GPUs"}}},
};

static void add_figures(struct buffer *out, const struct summary_line *line,
                        const struct value *nodes)
{
    autovalue struct value *parts = value_list();
    for (size_t i = 0; i < ARRAY_LEN(line->parts) && line->parts[i].key; i++) {
        const struct summary_field *part = &line->parts[i];
        double figure = reduce_over_nodes(nodes, part->key, part->join);
        if (isnan(figure))
            continue;
        autofree char *amount =
            text_ends_with(part->key, "_j") ? xasprintf("%.1f J", figure) : format_memory(figure);
        list_add(parts, value_printf("%s %s", amount, part->suffix));
    }
    add_line(out, line->label, parts);
}

/* Appends the modules that no node has, and the nodes that were lost. */
static void add_missing_sources(struct buffer *out, const struct value *nodes)
{
    autovalue struct value *absent = value_list();
    for (const char *const *module = module_names; *module; module++) {
        size_t absent_count = 0;
        size_t node_count = 0;
        MAP_EACH (entry, nodes) {
            node_count += map_get(entry->value, "absent") != nullptr;
            absent_count += map_get(map_get(entry->value, "absent"), *module) != nullptr;
        }
        list_add(absent,
                 absent_count > 0 && absent_count == node_count ? value_string(*module) : nullptr);
    }
    add_line(out, "absent", absent);
    autovalue struct value *lost = value_list();
    MAP_EACH (entry, nodes)
        list_add(lost, map_get(entry->value, "error") ? value_ref(entry->key) : nullptr);
    autofree char *names = text_fold_names(lost);
    autovalue struct value *folded = LIST(value_string(names));
    add_line(out, "incomplete", folded);
}

void summary_print(const struct value *summary, const struct value *nodes, const char *path)
{
    autobuffer struct buffer out = {0};
    add_exit_line(&out, summary);
    add_cpu(&out, summary);
    add_figures(&out, &lines[0], map_get(summary, "nodes"));
    autobuffer struct buffer machine_lines = {0};
    for (size_t i = 1; i < ARRAY_LEN(lines); i++)
        add_figures(&machine_lines, &lines[i], map_get(summary, "nodes"));
    add_missing_sources(&machine_lines, nodes);
    if (machine_lines.length > 0)
        buffer_printf(&out, "Meanwhile, on the whole %s:\n%s",
                      value_get_count(nodes) > 1 ? "of the nodes" : "machine", machine_lines.data);
    buffer_add_text(&out, "See ");
    text_add_printable(&out, path, strlen(path));
    buffer_add_char(&out, '\n');
    (void)write_all(STDERR_FILENO, out.data, out.length);
}

static struct value *format_figure(double figure, const char *unit)
{
    if (text_starts_with(unit, "bytes")) {
        autofree char *amount = format_memory(figure);
        return value_printf("%s%s", amount, unit + strlen("bytes"));
    }
    if (text_equal(unit, "count"))
        return value_printf("%.0f", figure);
    return value_printf("%.1f %s", figure, text_equal(unit, "1/s") ? "a second" : unit);
}

void summary_print_sample(const struct monitor *monitor)
{
    autovalue struct value *rows = monitor_get_last_rows(monitor);
    autovalue struct value *table =
        LIST(value_strings((const char *[]){"NODE", "METRIC", "INSTANCE", "VALUE", nullptr}));
    LIST_EACH (row, rows) {
        const struct metric_description *metric =
            &metric_descriptions[value_as_int(list_get(row, 1), 0)];
        list_add(table, LIST(value_ref(list_get(row, 0)), value_string(metric->name),
                             value_ref(list_get(row, 2)),
                             format_figure(value_as_float(list_get(row, 3), 0), metric->unit)));
    }
    autovalue struct value *nodes = monitor_get_nodes(monitor);
    MAP_EACH (node, nodes) {
        MAP_EACH (entry, map_get(node->value, "absent"))
            list_add(table, LIST(value_ref(node->key), value_ref(entry->key), value_string(""),
                                 value_printf("absent: %s", value_get_text(entry->value) ?: "")));
    }
    table_print(table, 0);
}
