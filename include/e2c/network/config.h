/* A plan's links, compiled once into the form that agents take. A node receives only the rules and
 * events that apply to what it sends, and only the addresses of its own peers. */
#pragma once

#include "e2c/cluster/node_set.h"
#include "e2c/netem/address.h"
#include "e2c/protocol/operations.h"

struct network_config {
    const struct plan *plan;
    char *digest;             /* NULL when there are no sources */
    struct index_set sources; /* the nodes that shape a link at any time */
    struct index_set ends;    /* the sources and their shaped peers */
    bool compensates;
    struct index_set *events_by_node; /* ascending indexes of the plan's events, for each source */

    /* Private. */
    struct compiled_rule *rules; /* the defaults, the plan's links, then its events */
    size_t rule_count;
    struct index_set *rules_by_node; /* without the events */
    struct address_ranges {
        struct address_range *items;
        size_t count;
    } addresses[2]; /* IPv4, IPv6 */
};

/* Its cost is linear in the sizes of the rules' and events' node sets. Borrows `plan`. */
struct network_config network_config_create(const struct plan *plan);
void network_config_clear(struct network_config *config);
#define autoconfig [[gnu::cleanup(network_config_clear)]]

/* The message borrows from `config`, and must be cleared. */
struct node_network network_config_get_node(const struct network_config *config, size_t node);

/* What the plan's event does to the links of `node`, one of its senders. Borrows from `config`. */
struct link_update network_config_get_update(const struct network_config *config, size_t node,
                                             size_t event_index);

struct index_set list_all_nodes(const struct plan *plan);
void sort_and_deduplicate(struct index_set *set);

/* Returns the names of `nodes` as a compact host list. */
NEVER_NULL char *fold_node_names(const struct plan *plan, const struct index_set *nodes);
