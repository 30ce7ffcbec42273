#include "e2c/network/config.h"

#include "e2c/base/digest.h"
#include "e2c/base/text.h"

#include <sys/param.h>
#include <sys/socket.h>

struct node_ranges {
    struct node_range *items;
    size_t count;
};

struct compiled_rule {
    struct node_ranges src, dst;
    struct node_ranges both; /* their union, if the rule is symmetric */
    bool is_symmetric;
    bool constrains;
    struct value *shape; /* NULL for `heal` */
};

void sort_and_deduplicate(struct index_set *set)
{
    size_t distinct_count = 0;
    index_set_sort(set);
    for (size_t i = 0; i < set->count; i++) {
        if (!distinct_count || set->items[i] != set->items[distinct_count - 1])
            set->items[distinct_count++] = set->items[i];
    }
    set->count = distinct_count;
}

struct index_set list_all_nodes(const struct plan *plan)
{
    struct index_set nodes = {0};
    for (size_t i = 0; i < plan->node_count; i++)
        *APPEND(nodes.items, nodes.count) = i;
    return nodes;
}

char *fold_node_names(const struct plan *plan, const struct index_set *nodes)
{
    autovalue struct value *names = plan_list_node_names(plan, nodes);
    return text_fold_names(names);
}

/* Ranges */

static struct node_ranges create_ranges(const struct index_set *ascending)
{
    struct node_ranges ranges = {0};
    for (size_t i = 0; i < ascending->count; i++) {
        size_t node = ascending->items[i];
        if (i == 0 || node != ascending->items[i - 1] + 1)
            APPEND(ranges.items, ranges.count)->first = node;
        ranges.items[ranges.count - 1].last = node;
    }
    return ranges;
}

static void add_ranges(struct node_ranges *ranges, const struct node_range *items, size_t count)
{
    for (size_t i = 0; i < count; i++)
        *APPEND(ranges->items, ranges->count) = items[i];
}

static int compare_ranges(const void *left, const void *right)
{
    const struct node_range *a = left, *b = right;
    return (a->first > b->first) - (a->first < b->first);
}

/* Sorts the ranges, and joins those that overlap or touch. */
static void merge_ranges(struct node_ranges *ranges)
{
    if (ranges->count < 2)
        return;
    qsort(ranges->items, ranges->count, sizeof *ranges->items, compare_ranges);
    struct node_range *last = ranges->items;
    for (size_t i = 1; i < ranges->count; i++) {
        if (ranges->items[i].first <= last->last + 1)
            last->last = MAX(last->last, ranges->items[i].last);
        else
            *++last = ranges->items[i];
    }
    ranges->count = (size_t)(last - ranges->items) + 1;
}

static int compare_node_to_range(const void *key, const void *item)
{
    size_t node = *(const size_t *)key;
    const struct node_range *range = item;
    return (node > range->last) - (node < range->first);
}

static bool ranges_contain(const struct node_ranges *ranges, size_t node)
{
    return ranges->count && bsearch(&node, ranges->items, ranges->count, sizeof *ranges->items,
                                    compare_node_to_range);
}

/* Compilation */

struct compiler {
    struct network_config *config;
    bool *is_source, *is_end; /* by node */
};

static void mark_direction(struct compiler *compiler, const struct index_set *from,
                           const struct index_set *to)
{
    bool has_source = false;
    for (size_t i = 0; i < from->count; i++) {
        size_t node = from->items[i];
        if (to->count > 1 || (to->count == 1 && to->items[0] != node))
            compiler->is_source[node] = compiler->is_end[node] = has_source = true;
    }
    for (size_t i = 0; has_source && i < to->count; i++)
        compiler->is_end[to->items[i]] = true;
}

static void add_to_lists(struct index_set *lists_by_node, const struct index_set *nodes,
                         size_t index)
{
    for (size_t i = 0; i < nodes->count; i++) {
        struct index_set *list = &lists_by_node[nodes->items[i]];
        if (!list->count || list->items[list->count - 1] != index)
            *APPEND(list->items, list->count) = index;
    }
}

/* Adds `index` to the list of each node that sends over `link`. `shape` is NULL for `heal`. */
static void compile_rule(struct compiler *compiler, const struct link_rule *link,
                         const struct shape *shape, struct index_set *lists_by_node, size_t index)
{
    struct network_config *config = compiler->config;
    struct compiled_rule rule = {.src = create_ranges(&link->src),
                                 .dst = create_ranges(&link->dst),
                                 .is_symmetric = link->rule->symmetric,
                                 .constrains = shape && shape_constrains(shape),
                                 .shape = shape ? shape_to_value(shape) : nullptr};
    config->compensates |= shape && shape->compensate;
    add_to_lists(lists_by_node, &link->src, index);
    if (rule.constrains)
        mark_direction(compiler, &link->src, &link->dst);
    if (rule.is_symmetric) {
        add_ranges(&rule.both, rule.src.items, rule.src.count);
        add_ranges(&rule.both, rule.dst.items, rule.dst.count);
        merge_ranges(&rule.both);
        add_to_lists(lists_by_node, &link->dst, index);
        if (rule.constrains)
            mark_direction(compiler, &link->dst, &link->src);
    }
    *APPEND(config->rules, config->rule_count) = rule;
}

static const struct shape *get_event_shape(const struct network_event *event)
{
    static const struct shape cut = {.set_fields = SHAPE_LOSS, .loss_percent = 100};
    if (event->action == LINK_HEAL)
        return nullptr;
    return event->action == LINK_CUT ? &cut : &event->rule.shape;
}

static void compile_rules(struct compiler *compiler)
{
    struct network_config *config = compiler->config;
    const struct plan *plan = config->plan;
    struct network_rule defaults = {.shape = plan->scenario->network_defaults};
    autoset struct index_set all =
        defaults.shape.set_fields ? list_all_nodes(plan) : (struct index_set){0};
    compile_rule(compiler, &(struct link_rule){all, all, &defaults}, &defaults.shape,
                 config->rules_by_node, 0);
    for (size_t i = 0; i < plan->link_count; i++)
        compile_rule(compiler, &plan->links[i], &plan->links[i].rule->shape, config->rules_by_node,
                     1 + i);
    for (size_t i = 0; i < plan->event_count; i++)
        compile_rule(compiler, &plan->events[i].link, get_event_shape(plan->events[i].event),
                     config->events_by_node, i);
}

/* Ignores a node's second address of the same family. */
static void add_address(struct network_config *config, size_t node, const char *text)
{
    struct ip_address address = ip_address_parse(text);
    struct address_ranges *ranges = &config->addresses[address.family == AF_INET6];
    struct address_range *last = ranges->count ? &ranges->items[ranges->count - 1] : nullptr;
    if (!address.family ||
        (last && (last->last == node || address_range_extend(last, node, &address))))
        return;
    *APPEND(ranges->items, ranges->count) = (struct address_range){node, node, address};
}

static void print_ranges(struct buffer *out, const struct node_ranges *ranges)
{
    for (size_t i = 0; i < ranges->count; i++)
        buffer_printf(out, "%zu-%zu,", ranges->items[i].first, ranges->items[i].last);
    buffer_add_char(out, ' ');
}

static char *compute_digest(const struct network_config *config)
{
    const struct plan *plan = config->plan;
    autobuffer struct buffer content = {0};
    buffer_printf(&content, "%zu %zu %zu\n", plan->node_count, plan->link_count, plan->event_count);
    for (size_t i = 0; i < config->rule_count; i++) {
        const struct compiled_rule *rule = &config->rules[i];
        print_ranges(&content, &rule->src);
        print_ranges(&content, &rule->dst);
        if (rule->shape)
            value_print(&content, rule->shape);
        buffer_printf(&content, " %d\n", rule->is_symmetric);
    }
    for (size_t i = 0; i < plan->event_count; i++)
        buffer_add(&content, &plan->events[i].event->at_us, sizeof(uint64_t));
    for (size_t family = 0; family < ARRAY_LEN(config->addresses); family++) {
        for (size_t i = 0; i < config->addresses[family].count; i++)
            address_range_encode(&content, &config->addresses[family].items[i]);
    }
    return compute_sha256(content.data, content.length);
}

struct network_config network_config_create(const struct plan *plan)
{
    size_t capacity = plan->node_count + 1;
    struct network_config config = {plan,
                                    .events_by_node = xcalloc(capacity, sizeof(struct index_set)),
                                    .rules_by_node = xcalloc(capacity, sizeof(struct index_set))};
    autofree bool *is_source = xcalloc(capacity, sizeof *is_source);
    autofree bool *is_end = xcalloc(capacity, sizeof *is_end);
    compile_rules(&(struct compiler){&config, is_source, is_end});
    for (size_t node = 0; node < plan->node_count; node++) {
        if (is_source[node])
            *APPEND(config.sources.items, config.sources.count) = node;
        else
            index_set_clear(&config.events_by_node[node]);
        if (is_end[node])
            *APPEND(config.ends.items, config.ends.count) = node;
        add_address(&config, node, plan->nodes[node]->address);
        add_address(&config, node, plan->nodes[node]->address6);
    }
    config.digest = config.sources.count ? compute_digest(&config) : nullptr;
    return config;
}

void network_config_clear(struct network_config *config)
{
    for (size_t i = 0; i < config->rule_count; i++) {
        free(config->rules[i].src.items);
        free(config->rules[i].dst.items);
        free(config->rules[i].both.items);
        value_unref(config->rules[i].shape);
    }
    for (size_t node = 0; node < config->plan->node_count; node++) {
        index_set_clear(&config->rules_by_node[node]);
        index_set_clear(&config->events_by_node[node]);
    }
    for (size_t family = 0; family < ARRAY_LEN(config->addresses); family++)
        free(config->addresses[family].items);
    free(config->rules);
    free(config->rules_by_node);
    free(config->events_by_node);
    free(config->digest);
    index_set_clear(&config->sources);
    index_set_clear(&config->ends);
}

/* One node's part */

static struct link_update get_update(const struct compiled_rule *rule, size_t node)
{
    const struct node_ranges *peers = &rule->dst;
    if (rule->is_symmetric && ranges_contain(&rule->dst, node))
        peers = ranges_contain(&rule->src, node) ? &rule->both : &rule->src;
    return (struct link_update){
        .peers = peers->items, .peers_count = peers->count, .shape = rule->shape};
}

static const struct compiled_rule *get_event_rule(const struct network_config *config,
                                                  size_t event_index)
{
    return &config->rules[1 + config->plan->link_count + event_index];
}

struct link_update network_config_get_update(const struct network_config *config, size_t node,
                                             size_t event_index)
{
    return get_update(get_event_rule(config, event_index), node);
}

/* Encodes the parts of `ranges` that cover `peers`. */
static void encode_addresses(struct buffer *out, const struct address_ranges *ranges,
                             const struct node_range *peers)
{
    size_t low = 0, high = ranges->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (ranges->items[middle].last < peers->first)
            low = middle + 1;
        else
            high = middle;
    }
    for (size_t i = low; i < ranges->count && ranges->items[i].first <= peers->last; i++) {
        const struct address_range *range = &ranges->items[i];
        size_t first = MAX(range->first, peers->first);
        address_range_encode(out, &(struct address_range){first, MIN(range->last, peers->last),
                                                          address_range_get(range, first),
                                                          range->is_decimal});
    }
}

/* Returns the rule's update for `node`, and adds the peers that it constrains to `peers`. */
static struct link_update collect_peers(const struct compiled_rule *rule, size_t node,
                                        struct node_ranges *peers)
{
    struct link_update update = get_update(rule, node);
    if (rule->constrains)
        add_ranges(peers, update.peers, update.peers_count);
    return update;
}

struct node_network network_config_get_node(const struct network_config *config, size_t node)
{
    const struct index_set *rule_indexes = &config->rules_by_node[node];
    const struct index_set *event_indexes = &config->events_by_node[node];
    struct link_update *rules = xcalloc(rule_indexes->count + 1, sizeof *rules);
    struct link_event_update *events = xcalloc(event_indexes->count + 1, sizeof *events);
    struct node_ranges peers = {0};
    for (size_t i = 0; i < rule_indexes->count; i++)
        rules[i] = collect_peers(&config->rules[rule_indexes->items[i]], node, &peers);
    for (size_t i = 0; i < event_indexes->count; i++) {
        size_t index = event_indexes->items[i];
        events[i].at_us = config->plan->events[index].event->at_us;
        events[i].update = collect_peers(get_event_rule(config, index), node, &peers);
    }
    merge_ranges(&peers);

    struct buffer addresses = {0};
    for (size_t i = 0; i < peers.count; i++) {
        for (size_t family = 0; family < ARRAY_LEN(config->addresses); family++)
            encode_addresses(&addresses, &config->addresses[family], &peers.items[i]);
    }
    struct node_network network = {.digest = config->digest,
                                   .self = node,
                                   .plan_node_count = config->plan->node_count,
                                   .peers_count = peers.count,
                                   .addresses.length = addresses.length,
                                   .rules_count = rule_indexes->count,
                                   .events_count = event_indexes->count};
    network.peers = MESSAGE_OWN(&network, peers.items);
    network.addresses.data = MESSAGE_OWN(&network, buffer_steal(&addresses));
    network.rules = MESSAGE_OWN(&network, rules);
    network.events = MESSAGE_OWN(&network, events);
    return network;
}
