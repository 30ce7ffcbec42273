/* Static analysis of the variables that a workflow may read. */
#include "roles.h"
#include "walk.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/template/template.h"

#include <ctype.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_FILE_BYTES = 4 << 20, MAX_DIRECTORY_DEPTH = 12 };

struct reference_scan {
    struct value *names; /* as keys */
    bool is_indirect;    /* the current string may name variables in quotes or as fields */
    bool reads_files;
};

static void add_words(struct value *names, const char *text, const char *end)
{
    while (text < end) {
        const char *start = text;
        while (text < end && (isalnum((unsigned char)*text) || *text == '_'))
            text++;
        if (text > start)
            map_put(names, value_bytes(start, (size_t)(text - start)), value_null());
        else
            text++;
    }
}

static void record_use(const struct template_use *use, void *context)
{
    struct reference_scan *scan = context;
    if (use->variable)
        map_set(scan->names, use->variable, value_null());
    scan->is_indirect |= text_equal(use->variable, "hostvars") ||
                         text_equal(use->variable, "vars") ||
                         (use->lookup && text_ends_with(use->lookup, "vars"));
    scan->reads_files |= use->lookup && text_ends_with(use->lookup, "template");
}

/* For keywords. A module's arguments declare their types. */
static bool is_expression_key(const char *key)
{
    static const char *const keys[] = {"when", "until", "failed_when", "changed_when", nullptr};
    return key && text_is_one_of(key, keys);
}

static void scan_value(struct reference_scan *scan, const struct value *value, bool is_expression)
{
    LIST_EACH (item, value)
        scan_value(scan, item, is_expression);
    MAP_EACH (entry, value) {
        scan_value(scan, entry->key, false);
        scan_value(scan, entry->value, is_expression_key(value_get_text(entry->key)));
    }
    const char *text = value_get_text(value);
    if (!text || !*text || (!is_expression && !has_template(value)))
        return;
    autoerror struct error ignored = {0};
    scan->is_indirect = false;
    (void)template_check(value, !has_template(value), record_use, scan, &ignored);
    if (scan->is_indirect)
        add_words(scan->names, text, text + strlen(text));
}

static bool scan_task(const struct task_visit *visit, void *context)
{
    struct reference_scan *scan = context;
    const struct task *task = visit->task;
    const struct value *parts[] = {task->keywords, task->args, task->more_args, task->free_form};
    for (size_t i = 0; i < ARRAY_LEN(parts); i++)
        scan_value(scan, parts[i], false);
    MAP_EACH (entry, task->module ? task->args : nullptr) {
        if (argument_is_expression(argument_find(task->module, value_get_text(entry->key))))
            scan_value(scan, entry->value, true);
    }
    if (text_equal(task->loop_lookup, "vars"))
        scan_value(scan, map_get(task->keywords, "loop"), true);
    scan->reads_files |= task_has_unknown_body(task) || module_renders_file(task->module) ||
                         text_equal(task->loop_lookup, "template");
    return true;
}

/* The words between each `open` and the `close` that follows it. */
static void add_enclosed(struct value *names, const char *text, const char *open, const char *close)
{
    for (const char *cursor = text; (cursor = strstr(cursor, open));) {
        cursor += strlen(open);
        const char *end = strstr(cursor, close) ?: cursor + strlen(cursor);
        add_words(names, cursor, end);
        cursor = end;
    }
}

static void scan_file(struct value *names, const char *path)
{
    static const char *const marks[][2] = {{"{{", "}}"},     {"{%", "%}"},   {"when:", ":"},
                                           {"until:", "\n"}, {"that:", ":"}, {"var:", "\n"}};
    autobuffer struct buffer text = {0};
    autoerror struct error ignored = {0};
    if (file_read(path, MAX_FILE_BYTES, &text, &ignored) < 0)
        return;
    for (size_t i = 0; i < ARRAY_LEN(marks); i++)
        add_enclosed(names, buffer_get_text(&text), marks[i][0], marks[i][1]);
}

static bool contains_file(const char *directory, const char *name)
{
    autofree char *path = path_join(directory, name);
    return path_exists(path);
}

/* The files that a task reads are known only at run time, so all of them are scanned. */
static void scan_directory(struct value *names, const char *directory, int depth)
{
    if (depth > MAX_DIRECTORY_DEPTH || (depth > 0 && (contains_file(directory, "events.jsonl") ||
                                                      contains_file(directory, "sweep.json"))))
        return;
    autoerror struct error ignored = {0};
    autovalue struct value *entries = directory_list(directory, &ignored);
    LIST_EACH (entry, entries) {
        autofree char *path = path_join(directory, value_get_text(entry));
        struct stat status;
        if (text_is_one_of(value_get_text(entry), (const char *[]){".git", ".e2c", nullptr}) ||
            stat(path, &status) < 0)
            continue;
        if (S_ISDIR(status.st_mode))
            scan_directory(names, path, depth + 1);
        else if (S_ISREG(status.st_mode) && status.st_size <= MAX_FILE_BYTES)
            scan_file(names, path);
    }
}

struct value *workflow_list_referenced_variables(const struct workflow *workflow,
                                                 bool searches_files)
{
    autovalue struct value *names = value_map();
    struct reference_scan scan = {.names = names};
    const struct task_walker walker = {scan_task, .visits_disabled = true};
    scan_value(&scan, workflow->scenario->workflow_env, false);
    for (size_t i = 0; i < workflow->entry_count; i++) {
        const struct entry *entry = &workflow->entries[i];
        scan_value(&scan, entry->keywords, false);
        scan.reads_files |= map_get(entry->keywords, "vars_files") != nullptr;
        for (int phase = 0; phase < PHASE_COUNT; phase++)
            task_walk_list(&walker, &entry->phases[phase], nullptr, &scan);
        task_walk_list(&walker, &entry->handlers, nullptr, &scan);
    }
    if (!scan.reads_files || !searches_files)
        return STEAL(names);
    if (!workflow->artifacts_directory)
        return nullptr;
    scan_directory(names, workflow->scenario->directory, 0);
    scan_directory(names, workflow->artifacts_directory, 0);
    return STEAL(names);
}
