/* Compares the environment of the experiment: the e2c version, lookups, and node hardware and
 * software. */
#include "diff.h"

#include "e2c/base/json.h"
#include "e2c/base/text.h"

#include <string.h>

static struct value *describe_controller(const struct side *side)
{
    const struct value *record = side->provenance->record;
    return MAP({"version", value_ref(map_get(side->summary, "e2c_version"))},
               {"seed", value_ref(map_get(record, "seed"))},
               {"git", value_ref(map_get(record, "git"))});
}

static struct value *describe_lookups(const struct side *side)
{
    struct value *lookups = value_map();
    LIST_EACH (each, map_get(side->provenance->record, "lookups")) {
        autobuffer struct buffer call = {0};
        buffer_printf(&call, "%s ", map_get_text(each, "lookup") ?: "?");
        if (map_get(each, "terms"))
            value_print_json(&call, map_get(each, "terms"), (struct json_style){0});
        map_set(lookups, call.data, value_ref(map_get(each, "values")));
    }
    return lookups;
}

/* Compares only the keys that both sides recorded. */
static void compare_common_keys(struct value *changes, const char *section_name,
                                const struct value *a, const struct value *b)
{
    autovalue struct value *before = value_map();
    autovalue struct value *after = value_map();
    MAP_EACH (each, a) {
        const struct pair *other = map_find(b, each->key);
        if (!other)
            continue;
        map_put(before, value_ref(each->key), value_ref(each->value));
        map_put(after, value_ref(each->key), value_ref(other->value));
    }
    changes_add_by_key(changes, section_name, before, after);
}

/* Returns a map keyed by node label. */
[[nodiscard]] static struct value *describe_nodes(const struct side *side, struct error *err)
{
    autovalue struct value *recorded = provenance_read_nodes(side->provenance, err);
    if (!recorded)
        return nullptr;
    struct value *nodes = value_map();
    LIST_EACH (node, map_get(map_get(list_get(side->runs, 0), "run"), "nodes")) {
        const char *name = map_get_text(node, "name") ?: "?";
        struct value *description = MAP({"testbed", value_ref(map_get(node, "testbed"))});
        map_update(description, map_get(recorded, name));
        map_set(nodes, value_get_text(list_get(map_get(node, "ids"), 0)) ?: name, description);
    }
    return nodes;
}

static struct value *compare_node(const struct value *a, const struct value *b)
{
    static const char *const parts[] = {"testbed",      "hardware", "kernel",
                                        "distribution", "offloads", "packages"};
    struct value *differences = value_list();
    for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
        autovalue struct value *before = MAP({parts[i], value_ref(map_get(a, parts[i]))});
        autovalue struct value *after = MAP({parts[i], value_ref(map_get(b, parts[i]))});
        compare_common_keys(differences, "", before, after);
    }
    return differences;
}

/* Nodes with identical changes are reported once. */
static void compare_nodes(struct value *changes, const struct value *a, const struct value *b)
{
    autovalue struct value *groups = value_list();
    MAP_EACH (node, a) {
        const struct value *other = map_get(b, value_get_text(node->key));
        struct value *group = nullptr;
        LIST_EACH (each, other ? groups : nullptr) {
            if (value_equal(map_get(each, "a"), node->value) &&
                value_equal(map_get(each, "b"), other))
                group = each;
        }
        if (group)
            list_add(map_get(group, "labels"), value_ref(node->key));
        else if (other)
            list_add(groups, MAP({"a", value_ref(node->value)}, {"b", value_ref(other)},
                                 {"labels", LIST(value_ref(node->key))}));
    }
    LIST_EACH (group, groups) {
        const struct value *labels = map_get(group, "labels");
        autofree char *section_name = value_get_count(labels) == value_get_count(a)
                                          ? xstrdup("all nodes")
                                          : text_fold_names(labels);
        autovalue struct value *differences =
            compare_node(map_get(group, "a"), map_get(group, "b"));
        LIST_EACH (each, differences)
            change_add(changes, section_name, map_get_text(each, "key"), map_get(each, "a"),
                       map_get(each, "b"));
    }
}

/* There may be thousands of package changes, so they come last, the most relevant first. */
static void add_node_changes(struct value *changes, const struct value *node_changes,
                             const struct side *reference)
{
    static const char prefix[] = "packages.";
    autovalue struct value *words = packages_read_scenario_words(reference);
    autovalue struct value *by_relevance = LIST(value_list(), value_list(), value_list());
    LIST_EACH (change, node_changes) {
        const char *key = map_get_text(change, "key");
        if (!text_starts_with(key, prefix)) {
            list_add(changes, value_ref(change));
            continue;
        }
        enum package_relevance relevance = package_get_relevance(key + strlen(prefix), words);
        map_set(change, "minor", relevance == PACKAGE_MINOR ? value_bool(true) : nullptr);
        list_add(list_get(by_relevance, relevance), value_ref(change));
    }
    LIST_EACH (group, by_relevance) {
        LIST_EACH (change, group)
            list_add(changes, value_ref(change));
    }
}

int compare_environments(const struct side *a, const struct side *b, struct value *changes,
                         struct error *err)
{
    autovalue struct value *controller_a = describe_controller(a);
    autovalue struct value *controller_b = describe_controller(b);
    compare_common_keys(changes, "e2c", controller_a, controller_b);
    autovalue struct value *lookups_a = describe_lookups(a);
    autovalue struct value *lookups_b = describe_lookups(b);
    compare_common_keys(changes, "lookup", lookups_a, lookups_b);
    autovalue struct value *nodes_a = describe_nodes(a, err);
    autovalue struct value *nodes_b = nodes_a ? describe_nodes(b, err) : nullptr;
    if (!nodes_b)
        return error_status(err, STATUS_USAGE);
    autovalue struct value *node_changes = value_list();
    compare_nodes(node_changes, nodes_a, nodes_b);
    add_node_changes(changes, node_changes, a);
    return 0;
}
