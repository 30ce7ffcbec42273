/* From a plan's rules to each node's links, and from the nodes' reports to `link_changed`. */
#include "../../e2c/timeline/event_log.h"
#include "e2c/base/event.h"
#include "e2c/base/seed.h"
#include "e2c/base/text.h"
#include "e2c/netem/links.h"

#include <criterion/criterion.h>

constexpr size_t MAX_RULES = 64;

/* A plan whose nodes have the addresses of local nodes. */
struct fixture {
    struct scenario scenario;
    struct plan plan;
    struct network_event sources[MAX_RULES];
    size_t source_count;
};

static struct fixture *create_fixture(size_t node_count)
{
    struct fixture *fixture = xcalloc(1, sizeof *fixture);
    fixture->plan =
        (struct plan){&fixture->scenario, xcalloc(node_count, sizeof(struct node *)), node_count};
    for (size_t i = 0; i < node_count; i++) {
        autofree char *name = xasprintf("node%zu", i);
        struct node *node = fixture->plan.nodes[i] = node_create(name);
        node->address = xasprintf("10.42.%zu.%zu", i / 250, i % 250 + 1);
        node->address6 = xasprintf("fd42:e2c::%zu:%zu", i / 250, i % 250 + 1);
    }
    return fixture;
}

static void destroy_fixture(struct fixture *fixture)
{
    struct plan *plan = &fixture->plan;
    for (size_t i = 0; i < plan->link_count + plan->event_count; i++) {
        struct link_rule *link =
            i < plan->link_count ? &plan->links[i] : &plan->events[i - plan->link_count].link;
        index_set_clear(&link->src);
        index_set_clear(&link->dst);
    }
    for (size_t i = 0; i < plan->node_count; i++)
        node_destroy(plan->nodes[i]);
    free(plan->nodes);
    free(plan->links);
    free(plan->events);
    free(fixture);
}
DEFINE_SCOPED(fixture, destroy_fixture)

static struct index_set create_span(size_t first, size_t last)
{
    struct index_set nodes = {0};
    for (size_t node = first; node <= last; node++)
        *APPEND(nodes.items, nodes.count) = node;
    return nodes;
}

/* Both take ownership of the sets. */
static void add_rule(struct fixture *fixture, struct index_set src, struct index_set dst,
                     struct network_rule rule)
{
    struct network_event *source = &fixture->sources[fixture->source_count++];
    source->rule = rule;
    *APPEND(fixture->plan.links, fixture->plan.link_count) =
        (struct link_rule){src, dst, &source->rule};
}

static void add_event(struct fixture *fixture, struct index_set src, struct index_set dst,
                      struct network_event event)
{
    struct network_event *source = &fixture->sources[fixture->source_count++];
    *source = event;
    *APPEND(fixture->plan.events, fixture->plan.event_count) =
        (struct link_event){{src, dst, &source->rule}, source};
}

static struct links expand_links(const struct fixture *fixture, size_t node)
{
    autoconfig struct network_config config = network_config_create(&fixture->plan);
    automessage struct node_network network = network_config_get_node(&config, node);
    return links_expand(&network);
}

static void expect_addresses(const struct link *link, const struct node *peer)
{
    struct ip_address ipv4 = ip_address_parse(peer->address),
                      ipv6 = ip_address_parse(peer->address6);
    cr_assert(ip_address_equal(&link->addresses[0], &ipv4), "%s", peer->address);
    cr_assert(ipv6.family ? ip_address_equal(&link->addresses[1], &ipv6)
                          : !link->addresses[1].family,
              "%s", peer->name);
}

Test(network_config, gives_a_node_only_the_address_ranges_of_its_peers)
{
    scoped(fixture) struct fixture *fixture = create_fixture(10000);
    add_rule(fixture, create_span(0, 8999), create_span(9007, 9899),
             (struct network_rule){.symmetric = true, .shape = {SHAPE_DELAY, .delay_us = 5}});
    add_event(fixture, create_span(9900, 9999), create_span(0, 9999),
              (struct network_event){.action = LINK_CUT});
    autoconfig struct network_config config = network_config_create(&fixture->plan);
    automessage struct node_network network = network_config_get_node(&config, 17);
    cr_expect_eq(network.addresses.length, 4 * (13 + 25), "four rows of 250 addresses");
    cr_expect_eq(network.events_count, 0);

    autolinks struct links links = links_expand(&network);
    cr_assert_eq(links.count, 893);
    for (size_t i = 0; i < links.count; i++)
        expect_addresses(&links.items[i], fixture->plan.nodes[9007 + i]);
}

Test(network_config, reproduces_irregular_addresses)
{
    static const char *const suffixes[] = {"1",  "8",  "9",  "a",  "b",    "11",   "18",
                                           "19", "20", "21", "1f", "20",   "9999", "0",
                                           "a",  "11", "12", "",   "ffff", "0",    nullptr};
    scoped(fixture) struct fixture *fixture = create_fixture(ARRAY_LEN(suffixes));
    for (size_t i = 0; i < ARRAY_LEN(suffixes); i++) {
        free(fixture->plan.nodes[i]->address6);
        fixture->plan.nodes[i]->address6 =
            suffixes[i] ? xasprintf("fd00::%s", suffixes[i]) : nullptr;
    }
    for (size_t first = 1; first < ARRAY_LEN(suffixes); first++)
        add_rule(fixture, create_span(first - 1, first - 1),
                 create_span(first, ARRAY_LEN(suffixes) - 1),
                 (struct network_rule){.shape = {SHAPE_DELAY, .delay_us = 5}});
    for (size_t node = 0; node + 1 < ARRAY_LEN(suffixes); node++) {
        autolinks struct links links = expand_links(fixture, node);
        cr_assert_eq(links.count, ARRAY_LEN(suffixes) - 1 - node);
        for (size_t i = 0; i < links.count; i++)
            expect_addresses(&links.items[i], fixture->plan.nodes[links.items[i].peer]);
    }
}

static size_t draw_index(uint64_t *seed, size_t limit)
{
    return (size_t)(seed_next_uniform(seed) * (double)limit);
}

static struct index_set draw_nodes(uint64_t *seed, size_t node_count)
{
    struct index_set nodes = {0};
    for (size_t node = 0; node < node_count; node++) {
        if (draw_index(seed, 3) == 0 || (node + 1 == node_count && !nodes.count))
            *APPEND(nodes.items, nodes.count) = node;
    }
    return nodes;
}

static struct network_rule draw_rule(uint64_t *seed)
{
    const struct shape shapes[] = {{SHAPE_DELAY, .delay_us = draw_index(seed, 3)},
                                   {SHAPE_RATE, .rate_bps = 1000 * draw_index(seed, 3)},
                                   {SHAPE_LOSS, .loss_percent = (double)draw_index(seed, 2)}};
    return (struct network_rule){.symmetric = draw_index(seed, 2),
                                 .shape = shapes[draw_index(seed, 3)]};
}

static bool covers_pair(const struct link_rule *link, size_t src, size_t dst)
{
    return (index_set_has(&link->src, src) && index_set_has(&link->dst, dst)) ||
           (link->rule->symmetric && index_set_has(&link->dst, src) &&
            index_set_has(&link->src, dst));
}

/* The reference: the shape of one pair after the first `event_count` events. */
static struct shape compute_shape(const struct plan *plan, size_t src, size_t dst,
                                  size_t event_count)
{
    struct shape base = plan_get_pair_shape(plan, src, dst), shape = base;
    for (const struct link_event *event = plan->events; event < plan->events + event_count;
         event++) {
        if (!covers_pair(&event->link, src, dst))
            continue;
        if (event->event->action == LINK_HEAL)
            shape = base;
        else if (event->event->action == LINK_CUT)
            shape_merge(&shape, &(struct shape){SHAPE_LOSS, .loss_percent = 100});
        else
            shape_merge(&shape, &event->link.rule->shape);
    }
    return shape;
}

static void expect_reference_shapes(const struct plan *plan, size_t src, const struct links *links,
                                    size_t event_count)
{
    for (size_t dst = 0, index = 0; dst < plan->node_count; dst++) {
        struct shape expected = compute_shape(plan, src, dst, event_count);
        if (index < links->count && links->items[index].peer == dst)
            cr_assert(src != dst && shape_equal(&links->items[index++].shape, &expected));
        else
            cr_assert(src == dst || !shape_constrains(&expected));
    }
}

Test(network_config, agrees_with_the_pairwise_definition_after_every_event)
{
    constexpr size_t NODE_COUNT = 9;
    for (uint64_t round = 0, seed = 1; round < 60; round++) {
        scoped(fixture) struct fixture *fixture = create_fixture(NODE_COUNT);
        if (round % 4 == 0)
            fixture->scenario.network_defaults = draw_rule(&seed).shape;
        for (size_t count = draw_index(&seed, 4); count > 0; count--)
            add_rule(fixture, draw_nodes(&seed, NODE_COUNT), draw_nodes(&seed, NODE_COUNT),
                     draw_rule(&seed));
        for (size_t count = draw_index(&seed, 8); count > 0; count--)
            add_event(
                fixture, draw_nodes(&seed, NODE_COUNT), draw_nodes(&seed, NODE_COUNT),
                (struct network_event){.rule = draw_rule(&seed), .action = draw_index(&seed, 3)});
        autoconfig struct network_config config = network_config_create(&fixture->plan);
        for (size_t node = 0; node < NODE_COUNT; node++) {
            autolinks struct links links = expand_links(fixture, node);
            cr_assert(!links.count || index_set_has(&config.sources, node));
            expect_reference_shapes(&fixture->plan, node, &links, 0);
            for (size_t index = 0; index < fixture->plan.event_count; index++) {
                struct link_indexes changed = {0};
                struct link_update update = network_config_get_update(&config, node, index);
                if (index_set_has(&config.events_by_node[node], index))
                    links_update(&links, &update, &changed);
                free(changed.items);
                expect_reference_shapes(&fixture->plan, node, &links, index + 1);
            }
        }
    }
}

Test(links, have_the_needs_of_later_events_from_the_start)
{
    scoped(fixture) struct fixture *fixture = create_fixture(4);
    add_rule(fixture, create_span(0, 0), create_span(1, 3),
             (struct network_rule){.shape = {SHAPE_DELAY, .delay_us = 5}});
    add_rule(fixture, create_span(0, 0), create_span(2, 3),
             (struct network_rule){.shape = {SHAPE_DELAY}});
    add_event(fixture, create_span(0, 0), create_span(2, 2),
              (struct network_event){.rule.shape = {SHAPE_RATE, .rate_bps = 1000}});
    autolinks struct links links = expand_links(fixture, 0);
    cr_assert_eq(links.count, 2, "the link to node 3 is never constrained");
    cr_expect_eq(links.items[0].needs, 0);
    cr_expect_eq(links.items[1].needs, NEEDS_RATE | NEEDS_SPLIT);
    cr_expect_not(shape_constrains(&links.items[1].shape));
    cr_expect_null(links.netem_limitation);
}

Test(links, stop_sharing_when_their_rates_differ)
{
    scoped(fixture) struct fixture *fixture = create_fixture(5);
    add_rule(fixture, create_span(0, 0), create_span(1, 4),
             (struct network_rule){.shape = {SHAPE_RATE, .rate_bps = 7}});
    add_rule(fixture, create_span(0, 0), create_span(2, 3),
             (struct network_rule){.shape = {SHAPE_RATE_SCOPE, .rate_group = 1}});
    add_event(fixture, create_span(0, 0), create_span(3, 3),
              (struct network_event){.rule.shape = {SHAPE_RATE, .rate_bps = 9}});
    autolinks struct links links = expand_links(fixture, 0);
    cr_expect(links.items[2].leader == 1 && links.items[2].sharers == 2);
    cr_expect_not_null(links.netem_limitation);

    autoconfig struct network_config config = network_config_create(&fixture->plan);
    struct link_update update = network_config_get_update(&config, 0, 0);
    struct link_indexes changed = {0};
    cr_expect(links_update(&links, &update, &changed));
    cr_expect(links.items[2].leader == 2 && links.items[1].sharers == 1);
    for (size_t i = 0; i < changed.count; i++)
        cr_expect(changed.items[i] == 1 || changed.items[i] == 2);
    free(changed.items);
}

static void collect_event(const char *kind, const struct value *event, void *events)
{
    if (text_equal(kind, "link_changed"))
        list_add(events, value_ref(event));
}

static void report_times(struct event_log *log, size_t node, const double *applied_s, size_t count)
{
    event_log_add_status(log, node,
                         &(struct timeline_status){.start_wall_time = 100 * (double)node,
                                                   .applied_s = applied_s,
                                                   .applied_s_count = count});
}

Test(event_log, emits_an_event_once_all_its_nodes_have_applied_it)
{
    scoped(fixture) struct fixture *fixture = create_fixture(3);
    for (uint64_t second = 1; second <= 4; second++)
        add_event(fixture, create_span(1, second == 3 ? 1 : 2), create_span(0, 0),
                  (struct network_event){.at_us = second * 1000000, .action = LINK_CUT});
    autoconfig struct network_config config = network_config_create(&fixture->plan);
    struct event_log log = event_log_create(&config);
    log.recorded_count = 1;
    autovalue struct value *events = value_list();
    event_subscribe(collect_event, events);

    report_times(&log, 1, (double[]){1.5, 2, 3, 4, 5}, 5);
    event_log_emit(&log, 10, false);
    cr_expect_eq(value_get_count(events), 0);
    report_times(&log, 2, (double[]){1, 2.125}, 2);
    event_log_emit(&log, 10, true);

    cr_assert_eq(value_get_count(events), 2, "the first was recorded, and node 2 lacks the last");
    cr_expect_eq(map_get_float(list_get(events, 0), "applied_s", 0), 2.125);
    cr_expect_eq(map_get_float(map_get(list_get(events, 0), "node_times"), "node1", 0), 102);
    cr_expect_eq(map_get_float(map_get(list_get(events, 0), "node_times"), "node2", 0), 202.125);
    cr_expect_eq(value_get_count(map_get(list_get(events, 1), "node_times")), 1);
    cr_expect(log.late_count == 1 && log.max_lateness_s == 0.5);
    cr_expect(log.missed_count == 1 && log.first_missed_index == 3);
    event_unsubscribe(collect_event, events);
    event_log_clear(&log);
}

Test(event_log, counts_an_event_applied_after_the_end_of_launch_as_missed)
{
    scoped(fixture) struct fixture *fixture = create_fixture(2);
    for (uint64_t second = 1; second <= 2; second++)
        add_event(fixture, create_span(1, 1), create_span(0, 0),
                  (struct network_event){.at_us = second * 1000000, .action = LINK_CUT});
    autoconfig struct network_config config = network_config_create(&fixture->plan);
    struct event_log log = event_log_create(&config);
    report_times(&log, 1, (double[]){1, 2}, 2);
    event_log_emit(&log, 0.9, true);
    cr_expect(log.missed_count == 1 && log.first_missed_index == 1);
    event_log_clear(&log);
}
