/* Resolves network rules to sets of nodes, and computes the shape of each pair. */
#include "index.h"

#include "e2c/base/text.h"

static bool resolve_rule_selector(const struct plan *plan, const struct network_rule *rule,
                                  const struct value *selector, struct index_set *nodes,
                                  struct diagnostics *diagnostics)
{
    autoerror struct error err = {0};
    autodiagnostics struct diagnostics unwanted = {0};
    const char *text = value_get_text(selector);
    if (plan_select_nodes(plan, text, nodes, &err) < 0 ||
        (nodes->count == 0 && !rule->optional &&
         plan_report_no_match(plan, text, selector->location, &err) < 0)) {
        error_locate(&err, selector->location);
        diagnose_error(diagnostics, &err);
        return false;
    }
    index_set_sort(nodes);
    return !plan_check_selector(plan, text, selector->location,
                                rule->optional ? &unwanted : diagnostics) &&
           nodes->count > 0;
}

static size_t count_shared(const struct link_rule *link)
{
    size_t shared = 0;
    for (size_t i = 0; i < link->src.count; i++)
        shared += index_set_has(&link->dst, link->src.items[i]);
    return shared;
}

size_t plan_count_link_pairs(const struct link_rule *link)
{
    size_t shared = count_shared(link);
    size_t one_way_count = link->src.count * link->dst.count - shared;
    return link->rule->symmetric ? 2 * one_way_count - (shared * shared - shared) : one_way_count;
}

/* Returns false if `rule` covers no pair, or if its selectors cannot be resolved yet. */
static bool resolve_rule(const struct plan *plan, const struct network_rule *rule,
                         struct link_rule *link, struct diagnostics *diagnostics)
{
    *link = (struct link_rule){.rule = rule};
    bool has_ends = resolve_rule_selector(plan, rule, rule->src, &link->src, diagnostics);
    has_ends &= resolve_rule_selector(plan, rule, rule->dst, &link->dst, diagnostics);
    if (has_ends && plan_count_link_pairs(link) > 0)
        return true;
    if (has_ends && !rule->optional)
        diagnose(diagnostics, SEVERITY_WARNING, rule->location,
                 "'src' and 'dst' are the same single node, whose traffic to itself is not shaped");
    index_set_clear(&link->src);
    index_set_clear(&link->dst);
    return false;
}

/* E2Clab reset a node's shaping before each rule that had the node as a source. */
static void diagnose_merged_rules(const struct plan *plan, struct diagnostics *diagnostics)
{
    autofree const struct link_rule **latest = xcalloc(plan->node_count + 1, sizeof *latest);
    for (size_t i = 0; i < plan->link_count; i++) {
        const struct link_rule *link = &plan->links[i];
        const struct link_rule *previous = nullptr;
        autoset struct index_set repeated = {0};
        for (int back = 0; back <= link->rule->symmetric; back++) {
            const struct index_set *sources = back ? &link->dst : &link->src;
            for (size_t k = 0; k < sources->count; k++) {
                size_t node = sources->items[k];
                if (latest[node] && latest[node] != link) {
                    previous = previous ? previous : latest[node];
                    *APPEND(repeated.items, repeated.count) = node;
                }
                latest[node] = link;
            }
        }
        if (!previous)
            continue;
        autovalue struct value *names = plan_list_node_names(plan, &repeated);
        autofree char *folded = text_fold_names(names);
        diagnose(diagnostics, SEVERITY_NOTE, link->rule->location,
                 "this rule and the one on line %d both shape what leaves %.200s: e2c merges them, "
                 "where E2Clab kept only the last, so results may differ",
                 previous->rule->location.line, folded);
    }
}

static void diagnose_defaults(const struct plan *plan, struct diagnostics *diagnostics)
{
    const struct scenario *scenario = plan->scenario;
    if (!scenario->network_defaults.set_fields || plan->node_count < 2)
        return;
    diagnose(diagnostics, SEVERITY_NOTE, scenario->network_defaults_location,
             "these defaults shape every pair of nodes and fill in what rules leave out; some "
             "versions of E2Clab ignored them, so results may differ");
    diagnose_hint(diagnostics, "--ignore-network-defaults leaves them out");
}

void links_resolve(struct plan *plan, struct diagnostics *diagnostics)
{
    const struct scenario *scenario = plan->scenario;
    struct link_rule link;
    for (size_t i = 0; i < scenario->rule_count; i++) {
        if (resolve_rule(plan, &scenario->rules[i], &link, diagnostics))
            *APPEND(plan->links, plan->link_count) = link;
    }
    for (size_t i = 0; i < scenario->event_count; i++) {
        if (resolve_rule(plan, &scenario->events[i].rule, &link, diagnostics))
            *APPEND(plan->events, plan->event_count) =
                (struct link_event){link, &scenario->events[i]};
    }
    diagnose_merged_rules(plan, diagnostics);
    diagnose_defaults(plan, diagnostics);
}

static void merge_toward(const struct index_set *peers, const struct shape *shape,
                         struct shape *shapes)
{
    for (size_t i = 0; i < peers->count; i++)
        shape_merge(&shapes[peers->items[i]], shape);
}

void plan_get_source_shapes(const struct plan *plan, size_t src, struct shape *shapes)
{
    for (size_t i = 0; i < plan->node_count; i++)
        shapes[i] = plan->scenario->network_defaults;
    for (size_t i = 0; i < plan->link_count; i++) {
        const struct link_rule *link = &plan->links[i];
        if (index_set_has(&link->src, src))
            merge_toward(&link->dst, &link->rule->shape, shapes);
        if (link->rule->symmetric && index_set_has(&link->dst, src))
            merge_toward(&link->src, &link->rule->shape, shapes);
    }
    shapes[src] = (struct shape){0};
}

struct shape plan_get_pair_shape(const struct plan *plan, size_t src, size_t dst)
{
    struct shape shape = plan->scenario->network_defaults;
    for (size_t i = 0; i < plan->link_count; i++) {
        const struct link_rule *link = &plan->links[i];
        if ((index_set_has(&link->src, src) && index_set_has(&link->dst, dst)) ||
            (link->rule->symmetric && index_set_has(&link->dst, src) &&
             index_set_has(&link->src, dst)))
            shape_merge(&shape, &link->rule->shape);
    }
    return shape;
}

static void add_all(struct index_set *set, const struct index_set *added)
{
    for (size_t i = 0; i < added->count; i++)
        *APPEND(set->items, set->count) = added->items[i];
}

void plan_get_shaped_peers(const struct plan *plan, size_t src, struct index_set *peers)
{
    autoset struct index_set candidates = {0};
    bool has_defaults = plan->scenario->network_defaults.set_fields;
    for (size_t i = 0; has_defaults && i < plan->node_count; i++)
        *APPEND(candidates.items, candidates.count) = i;
    for (size_t i = 0; !has_defaults && i < plan->link_count; i++) {
        const struct link_rule *link = &plan->links[i];
        if (link->rule->shape.set_fields && index_set_has(&link->src, src))
            add_all(&candidates, &link->dst);
        if (link->rule->shape.set_fields && link->rule->symmetric && index_set_has(&link->dst, src))
            add_all(&candidates, &link->src);
    }
    index_set_sort(&candidates);
    *peers = (struct index_set){0};
    for (size_t i = 0; i < candidates.count; i++) {
        if (candidates.items[i] != src &&
            (i == 0 || candidates.items[i] != candidates.items[i - 1]))
            *APPEND(peers->items, peers->count) = candidates.items[i];
    }
}
