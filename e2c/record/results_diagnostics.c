/* The violations and warnings of a sweep's runs, each listed once. */
#include "table.h"

#include "e2c/base/collections.h"
#include "e2c/base/files.h"
#include "e2c/base/similar_text.h"
#include "e2c/base/text.h"
#include "e2c/record/options.h"
#include "e2c/record/results.h"

#include <sys/stat.h>

/* Messages that differ only in their numbers, such as a measured delay, are one diagnostic. */
static char *create_fold_key(const struct value *diagnostic)
{
    autofree char *message_key = similar_text_make_key(map_get_text(diagnostic, "message") ?: "");
    return xasprintf("%s %d %s", map_get_text(diagnostic, "check") ?: "",
                     map_get_bool(diagnostic, "allowed", false), message_key);
}

static void add_diagnostic(struct value *folded, const struct value *diagnostic,
                           const char *run_directory)
{
    autofree char *key = create_fold_key(diagnostic);
    if (!map_get(folded, key))
        map_set(folded, key,
                MAP({"check", value_string(map_get_text(diagnostic, "check"))},
                    {"message", value_string(map_get_text(diagnostic, "message") ?: "")},
                    {"allowed", value_ref(map_get(diagnostic, "allowed"))},
                    {"runs", value_list()}));
    struct value *runs = map_get(map_get(folded, key), "runs");
    if (!text_equal(value_get_text(list_get(runs, value_get_count(runs) - 1)), run_directory))
        list_add(runs, value_string(run_directory));
}

static struct value *list_map_values(const struct value *map)
{
    struct value *list = value_list();
    MAP_EACH (each, map)
        list_add(list, value_ref(each->value));
    return list;
}

struct value *results_fold_violations(const struct value *sweep)
{
    autovalue struct value *folded = value_map();
    LIST_EACH (run, map_get(sweep, "runs")) {
        LIST_EACH (violation, map_get(run, "violations"))
            add_diagnostic(folded, violation, map_get_text(run, "folder") ?: "");
    }
    return list_map_values(folded);
}

/* The sweep may be untrusted, so only a regular file inside it is read. */
static struct value *read_warnings(const char *sweep_directory, const char *run_directory)
{
    autofree char *name = path_join(run_directory, "events.jsonl");
    autofree char *path = resolve_recorded_path(sweep_directory, name);
    autoerror struct error ignored = {0};
    struct stat status;
    return path && stat(path, &status) == 0 && S_ISREG(status.st_mode)
               ? events_read_matching(path, "level", "warning", &ignored)
               : nullptr;
}

struct value *results_fold_warnings(const char *directory, const struct value *sweep)
{
    autovalue struct value *folded = value_map();
    LIST_EACH (run, map_get(sweep, "runs")) {
        const char *run_directory = map_get_text(run, "folder");
        if (!run_directory || !text_is_one_of(map_get_text(run, "status"),
                                              (const char *const[]){"ok", "failed", nullptr}))
            continue;
        autovalue struct value *events = read_warnings(directory, run_directory);
        LIST_EACH (event, events) {
            if (map_get(event, "check")) /* an allowed violation */
                continue;
            autovalue struct value *warning = MAP({"message", value_ref(map_get(event, "text"))});
            add_diagnostic(folded, warning, run_directory);
        }
    }
    return list_map_values(folded);
}

char *results_format_diagnostic(const struct value *diagnostic)
{
    const struct value *runs = map_get(diagnostic, "runs");
    struct buffer text = {0};
    if (map_get(diagnostic, "check"))
        buffer_printf(&text, "%sviolation %s",
                      map_get_bool(diagnostic, "allowed", false) ? "allowed " : "",
                      map_get_text(diagnostic, "check"));
    else
        buffer_add_text(&text, "warning");
    buffer_printf(&text, " in %s", value_get_text(list_get(runs, 0)));
    if (value_get_count(runs) > 1)
        buffer_printf(&text, " and %zu more run%s", value_get_count(runs) - 1,
                      value_get_count(runs) > 2 ? "s" : "");
    buffer_printf(&text, ": %s", map_get_text(diagnostic, "message"));
    return buffer_steal(&text);
}

struct value *results_describe_exclusions(const struct value *summary)
{
    autovalue struct value *points_by_name = value_map();
    LIST_EACH (item, summary) {
        if (map_get(item, "incomplete_runs"))
            map_put(map_ensure_map(points_by_name, map_get_text(item, "name")),
                    value_int(map_get_int(item, "point", 0)),
                    value_int(map_get_int(item, "point", 0)));
    }
    struct value *texts = value_list();
    MAP_EACH (each, points_by_name) {
        autovalue struct value *points = list_map_values(each->value);
        autofree char *numbers = text_join(points, ", ");
        list_add(texts,
                 value_printf(
                     "'%s' lacks a sample in a run of point%s %.200s; such runs enter no mean",
                     value_get_text(each->key), value_get_count(points) > 1 ? "s" : "", numbers));
    }
    return texts;
}
