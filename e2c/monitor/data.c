/* The files of monitoring-data/. */
#include "sample_stream.h"

#include "e2c/base/csv.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/record/document.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MONITORING_FORMAT = 1, MAX_FILE_STEM_LENGTH = 200 };

static const char header[] = "time,node,metric,instance,value\n";

static void warn_of_loss(struct monitor *monitor, const struct error *err)
{
    if (!monitor->has_write_failed)
        event_warning("%s; samples are being lost", err->message);
    monitor->has_write_failed = true;
}

int data_load(struct monitor *monitor, struct error *err)
{
    autofree char *path = path_join(monitor->directory, "monitoring.json");
    autovalue struct value *saved = path_exists(path) ? json_file_read(path, err) : value_map();
    if (!saved)
        return -1;
    if (map_get_int(saved, "format", MONITORING_FORMAT) != MONITORING_FORMAT)
        return error_set(err, "%s was written by another version of e2c", path);
    const struct value *warnings = map_get(saved, "warnings");
    const struct value *nodes = map_get(saved, "nodes");
    monitor->warnings = value_is(warnings, VALUE_LIST) ? value_ref(warnings) : value_list();
    monitor->saved_nodes = value_is(nodes, VALUE_MAP) ? value_ref(nodes) : value_map();
    /* With other settings, the nodes need other samplers. */
    autovalue struct value *modules = modules_to_names(monitor->settings.modules);
    bool is_same = map_get_float(saved, "period_s", 0) == monitor->settings.period_s &&
                   map_get(saved, "modules") && value_equal(map_get(saved, "modules"), modules);
    monitor->spool =
        xstrdup(is_same ? map_get_text(saved, "spool") : nullptr) ?: text_random_hex(16);
    return 0;
}

static char *choose_file_name(struct monitor *monitor, const char *node)
{
    autofree char *stem = xstrndup(node, strnlen(node, MAX_FILE_STEM_LENGTH));
    for (char *cursor = stem; *cursor; cursor++) {
        if (!isalnum((unsigned char)*cursor) && (cursor == stem || !strchr(".-", *cursor)))
            *cursor = '_';
    }
    char *name = xasprintf("%s.csv", stem);
    for (int number = 2; map_get(monitor->file_names, name); number++) {
        free(name);
        name = xasprintf("%s-%d.csv", stem, number);
    }
    map_set(monitor->file_names, name, value_bool(true));
    return name;
}

void data_register_stream(struct sample_stream *stream)
{
    const struct value *saved_entry = map_get(stream->monitor->saved_nodes, stream->node->name);
    stream->entry = value_is(saved_entry, VALUE_MAP) ? value_copy(saved_entry) : value_map();
    autofree char *file = choose_file_name(stream->monitor, stream->node->name);
    map_set(stream->entry, "file", value_string(file));
    const struct value *cursor = map_get(saved_entry, "cursor");
    stream->cursor =
        (struct spool_cursor){map_get_int(cursor, "position", 0), map_get_int(cursor, "bytes", 0),
                              map_get_float(cursor, "time", 0)};
    stream->saved_position = stream->cursor.position;
}

struct value *monitor_get_nodes(const struct monitor *monitor)
{
    struct value *nodes = value_copy(monitor->saved_nodes);
    for (size_t i = 0; i < monitor->stream_count; i++) {
        const struct sample_stream *stream = monitor->streams[i];
        if (stream->is_duplicate)
            continue;
        struct value *entry = value_copy(stream->entry);
        if (monitor->settings.is_persistent)
            map_set(entry, "cursor",
                    MAP({"position", value_int(stream->cursor.position)},
                        {"bytes", value_int(stream->cursor.bytes)},
                        {"time", value_float(stream->cursor.time)}));
        map_set(nodes, stream->node->name, entry);
    }
    return nodes;
}

static struct value *describe_metrics(unsigned modules)
{
    struct value *metrics = value_map();
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
        const struct metric_description *description = &metric_descriptions[metric];
        if (modules & MODULE_BIT(description->module))
            map_set(metrics, description->name,
                    MAP({"label", value_string(description->label)},
                        {"unit", value_string(description->unit)},
                        {"module", value_string(module_names[description->module])}));
    }
    return metrics;
}

void data_save(struct monitor *monitor)
{
    const struct monitor_settings *settings = &monitor->settings;
    autovalue struct value *content =
        MAP({"format", value_int(MONITORING_FORMAT)}, {"period_s", value_float(settings->period_s)},
            {"modules", modules_to_names(settings->modules)},
            {"spool", settings->is_persistent ? value_string(monitor->spool) : nullptr},
            {"nodes", monitor_get_nodes(monitor)}, {"warnings", value_ref(monitor->warnings)},
            {"metrics", describe_metrics(settings->modules)});
    autofree char *path = path_join(monitor->directory, "monitoring.json");
    autoerror struct error err = {0};
    monitor->is_unsaved = false;
    if (document_write(path, content, false, &err) < 0) {
        warn_of_loss(monitor, &err);
        return;
    }
    for (size_t i = 0; i < monitor->stream_count; i++)
        monitor->streams[i]->saved_position = monitor->streams[i]->cursor.position;
}

void data_save_soon(struct monitor *monitor)
{
    monitor->is_unsaved = true;
    condition_wake(&monitor->change);
}

/* Returns the offset after the last complete line. */
static off_t find_last_line_end(int file, off_t size)
{
    char last = 0;
    while (size > 0 && pread(file, &last, 1, size - 1) == 1 && last != '\n')
        size--;
    return size;
}

int data_open(struct sample_stream *stream, bool is_resumed, struct error *err)
{
    autofree char *path =
        path_join(stream->monitor->directory, map_get_text(stream->entry, "file"));
    if (stream->file < 0)
        stream->file = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    off_t size = stream->file < 0 ? -1 : lseek(stream->file, 0, SEEK_END);
    struct spool_cursor *cursor = &stream->cursor;
    if (!is_resumed)
        cursor->position = stream->saved_position = 0;
    if (!is_resumed || cursor->bytes > size)
        cursor->bytes = find_last_line_end(stream->file, size);
    if (size < 0 || (cursor->bytes < size && ftruncate(stream->file, cursor->bytes) < 0) ||
        (cursor->bytes == 0 && write_all(stream->file, header, strlen(header)) < 0))
        return error_errno(err, "cannot write %s", path);
    cursor->bytes = cursor->bytes ?: (off_t)strlen(header);
    data_save_soon(stream->monitor);
    return 0;
}

const struct metric_description *get_row_metric(const struct value *rows, size_t index)
{
    int64_t metric = value_as_int(list_get(rows, index), -1);
    bool is_row = metric >= 0 && metric < METRIC_COUNT &&
                  value_get_text(list_get(rows, index + 1)) &&
                  isfinite(value_as_float(list_get(rows, index + 2), NAN));
    return is_row ? &metric_descriptions[metric] : nullptr;
}

/* Cores and GPUs are identified by number. A cell stays on one line, so that a truncated file is
 * easy to repair. */
static void add_cell(struct buffer *out, const char *text)
{
    if (text[strspn(text, "0123456789")] == '\0' && strlen(text) < 10) {
        buffer_add_text(out, text);
        return;
    }
    autobuffer struct buffer printable = {0};
    text_add_printable(&printable, text, strlen(text));
    for (char *cursor = printable.data; (cursor = strchr(cursor, '\n'));)
        *cursor = ' ';
    autovalue struct value *cells = LIST(value_from_buffer(&printable));
    csv_add_row(out, cells);
    buffer_resize(out, out->length - 1);
}

static void add_figure(struct buffer *out, double figure)
{
    buffer_printf(out, fabs(figure) >= 1e4 ? "%.0f" : "%.6g", round(figure * 100) / 100);
}

void data_append(struct sample_stream *stream, double time, const struct value *rows)
{
    /* Rows stay in order when a clock is corrected. */
    time = fmax(round(time * 1e3), round(stream->cursor.time * 1e3) + 1) / 1e3;
    autobuffer struct buffer start = {0};
    autobuffer struct buffer lines = {0};
    buffer_printf(&start, "%.3f,", time);
    add_cell(&start, stream->node->name);
    const struct metric_description *metric = nullptr;
    for (size_t index = 0; (metric = get_row_metric(rows, index)); index += 3) {
        buffer_printf(&lines, "%s,%s,", start.data, metric->name);
        add_cell(&lines, value_get_text(list_get(rows, index + 1)));
        buffer_add_char(&lines, ',');
        add_figure(&lines, value_as_float(list_get(rows, index + 2), 0));
        buffer_add_char(&lines, '\n');
    }
    if (write_all(stream->file, lines.data, lines.length) == 0) {
        stream->cursor.bytes += (off_t)lines.length;
        stream->cursor.time = time;
        return;
    }
    autoerror struct error err = {0};
    error_errno(&err, "cannot write to %s", stream->monitor->directory);
    warn_of_loss(stream->monitor, &err);
    map_set(stream->entry, "error", value_printf("samples were lost: %s", err.message));
    if (ftruncate(stream->file, stream->cursor.bytes) < 0)
        event_debug("%s: its samples end in an incomplete line", stream->node->name);
}
