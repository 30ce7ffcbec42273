#include "missing_nodes.h"

#include "e2c/base/collections.h"
#include "e2c/base/text.h"

#include <inttypes.h>
#include <sys/param.h>

/* The node counts for one result in one run. */
struct node_counts {
    int64_t reporting;
    int64_t silent;
};

static char *format_result_key(const struct value *group)
{
    const struct value *row = map_get(group, "row");
    return xasprintf("%s/%s", map_get_text(row, "configuration"), map_get_text(row, "name"));
}

/* Maps POINT/REPEAT to the run's `silent_nodes`. */
static struct value *index_silent_nodes(const struct value *sweep_runs)
{
    struct value *index = value_map();
    LIST_EACH (run, sweep_runs) {
        autofree char *key = xasprintf("%" PRId64 "/%" PRId64, map_get_int(run, "point", 0),
                                       map_get_int(run, "repeat", 0));
        map_set(index, key, value_ref(map_get(run, "silent_nodes")));
    }
    return index;
}

static struct node_counts count_nodes(const struct value *group, const struct pair *run,
                                      const struct value *silent_nodes)
{
    autofree char *result_key = format_result_key(group);
    autofree char *run_key = xasprintf(
        "%" PRId64 "/%s", map_get_int(map_get(group, "row"), "point", 0), value_get_text(run->key));
    int64_t silent_count = map_get_int(map_get(silent_nodes, run_key), result_key, 0);
    return (struct node_counts){(int64_t)value_get_count(run->value),
                                MIN(MAX(silent_count, 0), INT32_MAX)};
}

static void raise_maximum(struct value *map, const char *key, int64_t count)
{
    map_set(map, key, value_int(MAX(map_get_int(map, key, 0), count)));
}

/* A result's `evidence` has the set "reporting_counts", the flag "has_no_silent_node", and for each
 * node total the maximum reporting count. */
static void add_evidence(struct value *evidence, struct node_counts counts)
{
    autofree char *total = xasprintf("%" PRId64, counts.reporting + counts.silent);
    raise_maximum(evidence, total, counts.reporting);
    map_put(map_ensure_map(evidence, "reporting_counts"), value_int(counts.reporting),
            value_null());
    if (counts.silent == 0)
        map_set(evidence, "has_no_silent_node", value_bool(true));
}

/* A node without a value is expected, as with followers or servers, unless another run shows
 * otherwise. */
static bool is_silence_unexpected(const struct value *evidence, struct node_counts counts)
{
    autofree char *total = xasprintf("%" PRId64, counts.reporting + counts.silent);
    return map_get_int(evidence, total, 0) > counts.reporting ||
           (counts.silent > 0 && map_get(evidence, "has_no_silent_node") &&
            value_get_count(map_get(evidence, "reporting_counts")) > 1);
}

void missing_nodes_mark_runs(struct value *groups, const struct value *sweep_runs)
{
    autovalue struct value *silent_nodes = index_silent_nodes(sweep_runs);
    autovalue struct value *evidence = value_map();
    MAP_EACH (group, groups) {
        autofree char *key = format_result_key(group->value);
        MAP_EACH (run, map_get(group->value, "nodes")) {
            struct node_counts counts = count_nodes(group->value, run, silent_nodes);
            add_evidence(map_ensure_map(evidence, key), counts);
            raise_maximum(group->value, "max_reporting", counts.reporting);
        }
    }
    MAP_EACH (group, groups) {
        autofree char *key = format_result_key(group->value);
        MAP_EACH (run, map_get(group->value, "nodes")) {
            struct node_counts counts = count_nodes(group->value, run, silent_nodes);
            if (counts.reporting < map_get_int(group->value, "max_reporting", 0) ||
                is_silence_unexpected(map_get(evidence, key), counts))
                map_put(map_ensure_map(group->value, "incomplete_runs"), value_ref(run->key),
                        value_null());
        }
    }
}
