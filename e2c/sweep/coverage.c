#include "coverage.h"

#include "e2c/base/collections.h"
#include "e2c/base/text.h"

/* `coverage` maps a task's number to the set of nodes that have "executed" it, and under "reported"
 * to a set of nodes for each CONFIGURATION/NAME. */
static struct value *get_task_entry(struct value *coverage, const struct value *event)
{
    autofree char *task = value_to_text(map_get(event, "task"));
    return map_ensure_map(coverage, task);
}

void coverage_add_event(struct value *coverage, const char *kind, const struct value *event)
{
    const char *node = map_get_text(event, "node") ?: "";
    if (text_equal(kind, "task_result") && !text_equal(map_get_text(event, "status"), "skipped"))
        map_set(map_ensure_map(get_task_entry(coverage, event), "executed"), node, value_null());
    if (!text_equal(kind, "task_values"))
        return;
    autovalue struct value *names = value_map();
    LIST_EACH (sample, map_get(event, "samples")) {
        if (!text_equal(map_get_text(sample, "status"), "failed"))
            map_update(names, map_get(sample, "values"));
    }
    struct value *reported = map_ensure_map(get_task_entry(coverage, event), "reported");
    MAP_EACH (name, names) {
        autofree char *key =
            xasprintf("%s/%s", map_get_text(event, "app_conf") ?: "", value_get_text(name->key));
        map_set(map_ensure_map(reported, key), node, value_null());
    }
}

void coverage_record(const struct value *coverage, struct sweep_run *run)
{
    MAP_EACH (task, coverage) {
        MAP_EACH (result, map_get(task->value, "reported")) {
            const char *key = value_get_text(result->key);
            int64_t silent_count = map_get_int(run->silent_nodes, key, 0);
            MAP_EACH (node, map_get(task->value, "executed"))
                silent_count += !map_find(result->value, node->key);
            if (silent_count == 0)
                continue;
            run->silent_nodes = run->silent_nodes ?: value_map();
            map_set(run->silent_nodes, key, value_int(silent_count));
        }
    }
}
