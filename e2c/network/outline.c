#include "outline.h"

enum { MAX_LISTED = 200 };

static bool have_the_same_rules(const struct plan *plan, size_t a, size_t b)
{
    for (size_t i = 0; i < plan->link_count; i++) {
        const struct link_rule *link = &plan->links[i];
        if (index_set_has(&link->src, a) != index_set_has(&link->src, b) ||
            index_set_has(&link->dst, a) != index_set_has(&link->dst, b))
            return false;
    }
    return true;
}

/* Consecutive nodes of one service that match the same rules have the same shaping. */
struct node_run {
    size_t service, first, count;
};

static struct node_run *find_node_runs(const struct plan *plan, size_t *count)
{
    struct node_run *runs = nullptr;
    for (size_t i = 0; i < plan->scenario->service_count; i++) {
        const struct service *service = &plan->scenario->services[i];
        for (size_t n = 0; n < service->quantity; n++) {
            size_t node = service->first_node + n;
            if (n > 0 && have_the_same_rules(plan, node - 1, node))
                runs[*count - 1].count++;
            else
                *APPEND(runs, *count) = (struct node_run){i, node, 1};
        }
    }
    return runs;
}

struct value *network_summarize_links(const struct plan *plan)
{
    size_t count = 0;
    autofree struct node_run *runs = find_node_runs(plan, &count);
    autofree struct shape *shapes = xcalloc(plan->node_count + 1, sizeof *shapes);
    autovalue struct value *seen = value_map();
    struct value *summary = value_list();
    for (size_t from = 0; from < count; from++) {
        size_t src = runs[from].first;
        plan_get_source_shapes(plan, src, shapes);
        for (size_t to = 0; to < count && value_get_count(summary) < MAX_LISTED; to++) {
            size_t dst = runs[to].first + runs[to].count - 1;
            if (dst == src || !shape_constrains(&shapes[dst]))
                continue;
            autofree char *description = shape_describe(&shapes[dst]);
            autofree char *key =
                xasprintf("%zu %zu %s", runs[from].service, runs[to].service, description);
            if (!map_get(seen, key))
                list_add(summary, MAP({"src", value_string(plan->nodes[src]->name)},
                                      {"dst", value_string(plan->nodes[dst]->name)},
                                      {"asked", value_string(description)}));
            map_set(seen, key, value_null());
        }
    }
    return summary;
}
