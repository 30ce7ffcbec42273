/* Means, confidence intervals and the best point. */
#include "e2c/record/results.h"

#include "missing_nodes.h"

#include "e2c/base/collections.h"
#include "e2c/base/statistics.h"
#include "e2c/base/text.h"

#include <inttypes.h>

constexpr double confidence = 0.95;

/* A group has its first row, its numbers by repeat, its texts as keys, and for each repeat the set
 * of nodes that reported. The keys of "incomplete_runs" are the repeats that give no sample. */
static void add_to_group(struct value *groups, const struct value *row)
{
    autofree char *key = xasprintf("%" PRId64 "/%s/%s", map_get_int(row, "point", 0),
                                   map_get_text(row, "configuration"), map_get_text(row, "name"));
    struct value *group = map_ensure_map(groups, key);
    if (!map_get(group, "row"))
        map_set(group, "row", value_ref(row));
    const struct value *value = map_get(row, "value");
    autofree char *repeat = xasprintf("%" PRId64, map_get_int(row, "repeat", 0));
    map_set(map_ensure_map(map_ensure_map(group, "nodes"), repeat), map_get_text(row, "node") ?: "",
            value_null());
    if (value_get_text(value)) {
        map_put(map_ensure_map(group, "texts"), value_ref(value), value_null());
        map_set(map_ensure_map(group, "incomplete_runs"), repeat, value_null());
    } else {
        list_add(map_ensure_list(map_ensure_map(group, "runs"), repeat), value_ref(value));
    }
}

static void add_statistics(struct value *item, const struct value *group)
{
    autovalue struct value *all = value_list();
    autovalue struct value *means = value_list();
    MAP_EACH (run, map_get(group, "runs")) {
        if (map_find(map_get(group, "incomplete_runs"), run->key)) {
            map_set(item, "incomplete_runs",
                    value_int(map_get_int(item, "incomplete_runs", 0) + 1));
            continue;
        }
        autoseries struct series run_values = series_from_list(run->value, 0);
        list_add(means, value_float(series_get_mean(&run_values)));
        LIST_EACH (number, run->value)
            list_add(all, value_ref(number));
    }
    autoseries struct series rows = series_from_list(all, 0);
    autoseries struct series samples = series_from_list(means, 0);
    map_set(item, "runs", value_int((int64_t)samples.count));
    map_set(item, "rows", value_int((int64_t)rows.count));
    if (samples.count == 0)
        return;
    map_set(item, "samples", value_ref(means));
    map_set(item, "mean", value_float(series_get_mean(&samples)));
    map_set(item, "min", value_float(rows.items[0]));
    map_set(item, "max", value_float(rows.items[rows.count - 1]));
    if (samples.count > 1) {
        struct interval interval = series_get_mean_interval(&samples, confidence);
        map_set(item, "deviation", value_float(series_get_deviation(&samples)));
        map_set(item, "low", value_float(interval.low));
        map_set(item, "high", value_float(interval.high));
    }
    if (rows.count > 1)
        map_set(item, "row_deviation", value_float(series_get_deviation(&rows)));
}

static struct value *describe_group(const struct results *results, const struct value *group)
{
    const struct value *row = map_get(group, "row");
    const struct value *point =
        list_get(map_get(results->sweep, "points"), (size_t)map_get_int(row, "point", 0) - 1);
    struct value *item = MAP({"point", value_ref(map_get(row, "point"))},
                             {"parameters", value_ref(map_get(point, "values"))},
                             {"configuration", value_ref(map_get(row, "configuration"))},
                             {"name", value_ref(map_get(row, "name"))});
    add_statistics(item, group);
    MAP_EACH (text, map_get(group, "texts"))
        list_add(map_ensure_list(item, "texts"), value_ref(text->key));
    return item;
}

struct value *results_summarise(const struct results *results)
{
    autovalue struct value *groups = value_map();
    LIST_EACH (row, results->rows) {
        if (!text_equal(map_get_text(row, "status"), "failed"))
            add_to_group(groups, row);
    }
    struct value *summary = value_list();
    missing_nodes_mark_runs(groups, map_get(results->sweep, "runs"));
    MAP_EACH (group, groups)
        list_add(summary, describe_group(results, group->value));
    return summary;
}

struct candidates {
    struct value *complete; /* every executed run gave a number */
    struct value *incomplete;
};

/* A run that fails or gives no number is rarely average, so the mean of the others would be
 * biased. */
static struct candidates find_candidates(const struct results *results, const struct value *summary)
{
    const struct value *objective = map_get(results->sweep, "objective");
    const char *configuration = map_get_text(objective, "configuration");
    autovalue struct value *run_counts = value_map();
    LIST_EACH (run, map_get(results->sweep, "runs")) {
        autofree char *point = xasprintf("%" PRId64, map_get_int(run, "point", 0));
        if (text_is_one_of(map_get_text(run, "status"),
                           (const char *const[]){"ok", "failed", nullptr}))
            map_set(run_counts, point, value_int(map_get_int(run_counts, point, 0) + 1));
    }
    struct candidates eligible = {value_list(), value_list()};
    LIST_EACH (item, summary) {
        autofree char *point = xasprintf("%" PRId64, map_get_int(item, "point", 0));
        bool is_short = map_get_int(item, "runs", 0) < map_get_int(run_counts, point, 0);
        if (map_get(item, "mean") && map_get(item, "point") &&
            text_equal(map_get_text(item, "name"), map_get_text(objective, "result")) &&
            (!configuration || text_equal(map_get_text(item, "configuration"), configuration)))
            list_add(is_short ? eligible.incomplete : eligible.complete, value_ref(item));
    }
    return eligible;
}

char *results_describe_caveats(const struct value *best)
{
    const struct value *points = map_get(best, "passed_over");
    autofree char *listed = text_join(points, ", ");
    if (map_get_bool(best, "incomplete", false))
        return xstrdup("every point has a run that failed or lacks a sample, and the means are "
                       "those of the remaining samples");
    if (value_get_count(points) == 0)
        return nullptr;
    return xasprintf(
        value_get_count(points) > 1
            ? "points %s have better means, but also runs that failed or lack a sample"
            : "point %s has a better mean, but also a run that failed or lacks a sample",
        listed);
}

static bool intervals_overlap(const struct value *a, const struct value *b)
{
    double mean_a = map_get_float(a, "mean", 0), mean_b = map_get_float(b, "mean", 0);
    return map_get_float(a, "low", mean_a) <= map_get_float(b, "high", mean_b) &&
           map_get_float(b, "low", mean_b) <= map_get_float(a, "high", mean_a);
}

struct value *results_find_best(const struct results *results, const struct value *summary)
{
    const char *goal = map_get_text(map_get(results->sweep, "objective"), "goal");
    double sign = text_equal(goal, "minimize") ? -1 : 1;
    struct candidates candidates = find_candidates(results, summary);
    autovalue struct value *complete = candidates.complete;
    autovalue struct value *incomplete = candidates.incomplete;
    const struct value *eligible = value_get_count(complete) > 0 ? complete : incomplete;
    const struct value *best = nullptr;
    LIST_EACH (item, eligible) {
        if (!best || sign * map_get_float(item, "mean", 0) > sign * map_get_float(best, "mean", 0))
            best = item;
    }
    if (!best)
        return nullptr;
    struct value *close = value_list();
    LIST_EACH (item, eligible) {
        if (map_get_int(item, "point", 0) != map_get_int(best, "point", 0) &&
            intervals_overlap(item, best))
            list_add(close, value_ref(map_get(item, "point")));
    }
    struct value *passed_over = value_list();
    LIST_EACH (item, incomplete) {
        if (sign * map_get_float(item, "mean", 0) > sign * map_get_float(best, "mean", 0))
            list_add(passed_over, value_ref(map_get(item, "point")));
    }
    struct value *described = value_copy(best);
    map_set(described, "passed_over", passed_over);
    map_set(described, "incomplete", value_bool(eligible == incomplete));
    map_set(described, "close", close);
    return described;
}
