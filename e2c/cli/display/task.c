#include "task.h"

#include "e2c/base/clock.h"
#include "e2c/base/files.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>

enum {
    RESULTS_WIDTH = 17,
    MAX_LINE_BYTES = 16384, /* output with no newline is cut into lines of this size */
    LAST_OUTPUT_BYTES = 300,
    TAIL_LINES = 10,
    MAX_PRINTED_FAILURES = 5,
};

struct task_view *task_view_create(const struct value *start)
{
    struct task_view *task = xmalloc(sizeof *task);
    *task = (struct task_view){.start = value_ref(start),
                               .results = value_map(),
                               .calls = value_map(),
                               .unreported = value_list(),
                               .partial_lines = value_map(),
                               .started = clock_now()};
    LIST_EACH (node, map_get(start, "nodes")) {
        int width = (int)strlen(value_get_text(node) ?: "");
        task->label_width = width > task->label_width ? width : task->label_width;
    }
    return task;
}

void task_view_destroy(struct task_view *task)
{
    if (!task)
        return;
    value_unref(task->start);
    value_unref(task->results);
    value_unref(task->calls);
    value_unref(task->unreported);
    value_unref(task->partial_lines);
    buffer_clear(&task->last_output);
    free(task);
}

static const char *task_view_get_name(const struct task_view *task)
{
    return map_get_text(task->start, "name") ?: map_get_text(task->start, "module") ?: "task";
}

/* The display does not distinguish "changed" from "ok", and an interrupt is not a task failure. */
static const char *get_display_status(const struct value *result)
{
    const char *status = map_get_text(result, "status");
    if (!result)
        return "unfinished";
    if (text_equal(status, "failed") &&
        text_equal(map_get_text(result, "error_kind"), "interrupted"))
        return "interrupted";
    return text_equal(status, "changed") ? "ok" : status;
}

static bool is_failure(const struct value *result)
{
    const char *status = get_display_status(result);
    return text_equal(status, "failed") || text_equal(status, "unreachable");
}

void task_view_record_result(struct task_view *task, const struct value *result)
{
    map_set(task->results, map_get_text(result, "node") ?: "", value_ref(result));
    if (!is_failure(result))
        return;
    if (value_get_count(task->unreported) == 0)
        task->unreported_since = clock_now();
    list_add(task->unreported, value_ref(result));
}

bool task_view_has_failed(const struct task_view *task)
{
    MAP_EACH (result, task->results) {
        if (is_failure(result->value))
            return true;
    }
    return false;
}

struct value *task_view_list_pending_nodes(const struct task_view *task)
{
    struct value *pending = value_list();
    LIST_EACH (node, map_get(task->start, "nodes")) {
        if (!map_find(task->results, node))
            list_add(pending, value_ref(node));
    }
    return pending;
}

void task_view_flush_calls(struct task_view *task, const struct screen *screen,
                           struct buffer *lines)
{
    if (value_get_count(task->calls) == 0)
        return;
    autovalue struct value *calls = task->calls;
    task->calls = value_map();
    MAP_EACH (call, calls) {
        autofree char *nodes = text_fold_names(call->value);
        autofree char *margin = xasprintf("    %-*s > ", task->label_width, nodes);
        screen_add_block(screen, lines, margin, call->key->string.text, call->key->string.length);
    }
}

static void remember_last_line(struct task_view *task, const char *node, const struct value *text)
{
    const char *start = text->string.text;
    const char *end = start + text->string.length;
    while (end > start && (end[-1] == '\n' || end[-1] == '\r'))
        end--;
    const char *line = end;
    while (line > start && line[-1] != '\n' && line[-1] != '\r')
        line--;
    if (line == end)
        return;
    buffer_clear(&task->last_output);
    buffer_printf(&task->last_output, "%s: %.*s", node,
                  end - line > LAST_OUTPUT_BYTES ? LAST_OUTPUT_BYTES : (int)(end - line), line);
}

/* `key` is a key of `partial_lines`. */
static void add_labelled(const struct task_view *task, const char *key, const char *text,
                         size_t length, const struct screen *screen, struct buffer *lines)
{
    const char *bar = screen->has_symbols ? "│" : "|";
    autofree char *margin = xasprintf("    %-*s %s ", task->label_width, strchr(key, ' ') + 1,
                                      text_starts_with(key, "stderr") ? "!" : bar);
    screen_add_block(screen, lines, margin, text, length);
}

void task_view_record_output(struct task_view *task, const struct value *output,
                             const struct screen *screen, struct buffer *lines)
{
    const char *node = map_get_text(output, "node") ?: "";
    const struct value *text = map_get(output, "text");
    if (!value_is(text, VALUE_STRING))
        return;
    if (!lines) {
        remember_last_line(task, node, text);
        return;
    }
    task_view_flush_calls(task, screen, lines);
    autofree char *key = xasprintf("%s %s", map_get_text(output, "stream") ?: "stdout", node);
    const struct value *partial = map_get(task->partial_lines, key);
    autobuffer struct buffer combined = {0};
    if (partial)
        buffer_add(&combined, partial->string.text, partial->string.length);
    buffer_add(&combined, text->string.text, text->string.length);
    const char *newline = memrchr(buffer_get_text(&combined), '\n', combined.length);
    size_t complete_length = newline ? (size_t)(newline - combined.data) + 1 : 0;
    if (combined.length - complete_length > MAX_LINE_BYTES)
        complete_length = combined.length;
    add_labelled(task, key, buffer_get_text(&combined), complete_length, screen, lines);
    map_set(task->partial_lines, key,
            value_bytes(buffer_get_text(&combined) + complete_length,
                        combined.length - complete_length));
}

void task_view_flush_output(struct task_view *task, const struct screen *screen,
                            struct buffer *lines)
{
    MAP_EACH (entry, task->partial_lines)
        add_labelled(task, value_get_text(entry->key), entry->value->string.text,
                     entry->value->string.length, screen, lines);
    value_unref(task->partial_lines);
    task->partial_lines = value_map();
}

/* Adds `member` to the list that `groups` has under `key`, which may be any bytes. */
static void add_to_group(struct value *groups, const struct buffer *key, const struct value *member)
{
    autovalue struct value *name = value_bytes(buffer_get_text(key), key->length);
    if (!map_find(groups, name))
        map_put(groups, value_ref(name), value_list());
    list_add(map_find(groups, name)->value, value_ref(member));
}

static void add_debug_value(struct buffer *text, const struct value *result)
{
    const struct value *debug_value = map_get(result, "show");
    if (value_is(debug_value, VALUE_STRING))
        value_print(text, debug_value);
    else if (debug_value)
        value_print_json(text, debug_value,
                         (struct json_style){.indent = value_is(debug_value, VALUE_MAP) * 2});
    if (debug_value && (text->length == 0 || text->data[text->length - 1] != '\n'))
        buffer_add_char(text, '\n');
    LIST_EACH (item, map_get(result, "items"))
        add_debug_value(text, item);
}

static void add_debug_output(const struct task_view *task, const struct screen *screen,
                             struct buffer *lines)
{
    autovalue struct value *groups = value_map();
    LIST_EACH (node, map_get(task->start, "nodes")) {
        autobuffer struct buffer text = {0};
        add_debug_value(&text, map_get(task->results, value_get_text(node) ?: ""));
        if (text.length > 0)
            add_to_group(groups, &text, node);
    }
    MAP_EACH (group, groups) {
        autofree char *nodes = text_fold_names(group->value);
        autofree char *margin = xasprintf("    %s%s: ", screen->has_symbols ? "  " : "", nodes);
        screen_add_block(screen, lines, margin, group->key->string.text, group->key->string.length);
    }
}

/* From best to worst. */
static const struct status_style {
    const char *status;
    const char *label;
    enum text_style style;
} outcomes[] = {
    {"skipped", "skipped", STYLE_FAINT},
    {"ok", "ok", STYLE_SUCCESS},
    {"ignored", "failed (ignored)", STYLE_WARNING},
    {"rescued", "failed (rescued)", STYLE_WARNING},
    {"unfinished", "unfinished", STYLE_WARNING},
    {"interrupted", "interrupted", STYLE_WARNING},
    {"failed", "failed", STYLE_ERROR},
    {"unreachable", "unreachable", STYLE_ERROR},
};

static struct value *list_nodes_with_status(const struct task_view *task,
                                            const struct status_style *outcome)
{
    struct value *nodes = value_list();
    LIST_EACH (node, map_get(task->start, "nodes")) {
        const struct pair *result = map_find(task->results, node);
        if (text_equal(get_display_status(result ? result->value : nullptr), outcome->status))
            list_add(nodes, value_ref(node));
    }
    return nodes;
}

void task_view_add_name(const struct task_view *task, size_t column, const char *time,
                        const struct screen *screen, struct buffer *lines)
{
    int gap = column < RESULTS_WIDTH ? RESULTS_WIDTH - (int)column + 2 : 2;
    screen_add(screen, lines, STYLE_PLAIN, "%*s%s", gap, "", task_view_get_name(task));
    if (time)
        screen_add(screen, lines, STYLE_FAINT, "  (%s)", time);
}

void task_view_add_summary(const struct task_view *task, double seconds,
                           const struct screen *screen, struct buffer *lines)
{
    autobuffer struct buffer folded = {0};
    enum text_style worst_style = STYLE_FAINT;
    size_t column = 0;
    for (const struct status_style *item = outcomes; item < outcomes + ARRAY_LEN(outcomes);
         item++) {
        autovalue struct value *nodes = list_nodes_with_status(task, item);
        if (value_get_count(nodes) == 0)
            continue;
        autofree char *names = text_fold_names(nodes);
        const char *separator = folded.length > 0 ? ", " : "";
        column += strlen(separator) + strlen(names) + 1 + strlen(item->label);
        buffer_add_text(&folded, separator);
        screen_add(screen, &folded, item->style, "%s %s", names, item->label);
        worst_style = item->style;
    }
    screen_add_mark(screen, lines, worst_style);
    buffer_add_text(lines, buffer_get_text(&folded));
    autofree char *time = seconds >= 0.1 ? format_seconds(seconds) : nullptr;
    task_view_add_name(task, column, time, screen, lines);
    buffer_add_char(lines, '\n');
    add_debug_output(task, screen, lines);
}

static void add_tail(const struct value *result, const char *stream, const struct screen *screen,
                     struct buffer *lines)
{
    const struct value *text = map_get(result, stream);
    if (!value_is(text, VALUE_STRING))
        return;
    const char *end = text->string.text + text->string.length;
    while (end > text->string.text && end[-1] == '\n')
        end--;
    const char *start = end;
    for (int count = 0; start > text->string.text; start--) {
        if (start[-1] == '\n' && ++count == TAIL_LINES)
            break;
    }
    autofree char *margin = xasprintf("    %s %s ", stream, screen->has_symbols ? "│" : "|");
    screen_add_block(screen, lines, margin, start, (size_t)(end - start));
}

/* For a loop, returns the first failed item, which is more specific than the aggregate result. */
static const struct value *find_cause(const struct value *result)
{
    LIST_EACH (item, map_get(result, "items")) {
        if (is_failure(item))
            return item;
    }
    return result;
}

/* Appends the part of a failure report that follows the node names. */
static void add_cause(const struct value *result, const struct screen *screen, struct buffer *lines)
{
    const struct value *cause = find_cause(result);
    if (cause != result && map_get(cause, "item")) {
        autofree char *item = value_to_text(map_get(cause, "item"));
        screen_add(screen, lines, STYLE_PLAIN, " for item %.200s", item);
    }
    int64_t rc = map_get_int(cause, "rc", 0);
    if (rc != 0)
        buffer_printf(lines, " with exit code %" PRId64, rc);
    if (rc < 0 && rc > -NSIG && sigabbrev_np((int)-rc))
        buffer_printf(lines, " (SIG%s)", sigabbrev_np((int)-rc));
    buffer_add_char(lines, '\n');
    autofree char *message = map_get(cause, "msg") ? value_to_text(map_get(cause, "msg")) : nullptr;
    bool repeats_exit_code = rc != 0 && text_equal(map_get_text(cause, "error_kind"),
                                                   error_kind_get_name(ERROR_EXIT_STATUS));
    if (message && !repeats_exit_code)
        screen_add_block(screen, lines, "    ", message, strlen(message));
    add_tail(cause, "stdout", screen, lines);
    add_tail(cause, "stderr", screen, lines);
}

static void add_failure(const struct task_view *task, const struct value *results,
                        const char *result_directory, const struct screen *screen,
                        struct buffer *lines)
{
    autovalue struct value *names = value_list();
    LIST_EACH (result, results)
        list_add(names, value_string(map_get_text(result, "node") ?: ""));
    autofree char *nodes = text_fold_names(names);
    const struct value *first = list_get(results, 0);
    bool is_unreachable = text_equal(map_get_text(first, "status"), "unreachable");
    screen_add(screen, lines, STYLE_BOLD, "%s: ", map_get_text(task->start, "place") ?: "e2c");
    screen_add(screen, lines, STYLE_ERROR, "error: ");
    screen_add(screen, lines, STYLE_PLAIN, "task '%s' %s %s", task_view_get_name(task),
               is_unreachable ? "could not reach" : "failed on", nodes);
    add_cause(first, screen, lines);

    const char *file = map_get_text(first, "stderr_file") ?: map_get_text(first, "stdout_file");
    if (!file)
        return;
    autofree char *path = path_join(result_directory ?: "", file);
    autofree char *directory = path_get_parent(path);
    screen_add(screen, lines, STYLE_FAINT, "    all output is in %s", directory);
    buffer_add_char(lines, '\n');
}

void task_view_add_failures(struct task_view *task, const char *result_directory,
                            const struct screen *screen, struct buffer *lines)
{
    autovalue struct value *results = task->unreported;
    task->unreported = value_list();
    autovalue struct value *groups = value_map();
    LIST_EACH (result, results) {
        autobuffer struct buffer cause = {0};
        buffer_add_text(&cause, map_get_text(result, "status"));
        add_cause(result, screen, &cause);
        add_to_group(groups, &cause, result);
    }
    size_t printed_count = 0;
    size_t omitted_count = 0;
    MAP_EACH (group, groups) {
        if (printed_count++ < MAX_PRINTED_FAILURES)
            add_failure(task, group->value, result_directory, screen, lines);
        else
            omitted_count += value_get_count(group->value);
    }
    if (omitted_count > 0)
        buffer_printf(lines, "    and %zu more; workflow-validate.out has them all\n",
                      omitted_count);
}
