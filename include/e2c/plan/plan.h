/* The assignment of roles to nodes, and the shaping of the links between them. */
#pragma once

#include "e2c/plan/node.h"
#include "e2c/scenario/scenario.h"

/* Indexes into the plan's nodes or roles. */
struct index_set {
    size_t *items;
    size_t count;
};

void index_set_sort(struct index_set *set);
bool index_set_has(const struct index_set *ascending, size_t index);
void index_set_clear(struct index_set *set);
#define autoset [[gnu::cleanup(index_set_clear)]]

/* One registration of one node. */
struct role {
    char *id; /* cloud.compss.1.master.1 */
    size_t node;
    const struct service *service;
    struct value *self; /* `_self`, which depends_on also exports */
};

/* A rule over sets of nodes. It covers every ordered pair of distinct nodes from `src` to `dst`,
 * and also from `dst` to `src` if the rule is symmetric. Both sets are sorted. */
struct link_rule {
    struct index_set src;
    struct index_set dst;
    const struct network_rule *rule;
};

struct link_event {
    struct link_rule link;
    const struct network_event *event;
};

struct plan {
    const struct scenario *scenario;
    struct node **nodes; /* borrowed; in file order */
    size_t node_count;
    struct role *roles; /* in registration order */
    size_t role_count;
    struct value *groups; /* maps a group name to a list of node names */

    /* A pair's shape is the scenario's defaults, merged with each rule that covers the pair, in
     * order. */
    struct link_rule *links;
    size_t link_count;
    struct link_event *events;
    size_t event_count;

    struct plan_index *index; /* private */
};

/* To build a plan, call plan_create(), then plan_register() for each service, then plan_finish().
 * `nodes` has one item for each node of `scenario`; the array is copied. */
NEVER_NULL struct plan *plan_create(const struct scenario *scenario, struct node *const *nodes);
void plan_destroy(struct plan *plan);
DEFINE_SCOPED(plan, plan_destroy)

struct registration {
    const struct service *service;
    struct index_set nodes;
    const char *sub_service;    /* or NULL */
    int port;                   /* for `url`; 0 for none */
    const struct value *extras; /* a list with a map for each node; it may be shorter, or NULL */
};

/* Fails without changing `plan` if the ids are already registered. */
[[nodiscard]] int plan_register(struct plan *plan, const struct registration *registration,
                                struct error *err);

/* Marks `service`, whose ids are unknown after an error. Selectors that may refer to it then count
 * as matching, so that the other selectors can still be checked. */
void plan_mark_unresolved(struct plan *plan, const struct service *service);

/* Builds the groups, then the links. */
void plan_finish(struct plan *plan, struct diagnostics *diagnostics);

/* Returns the prefix of the ids of `service`, such as "cloud.compss.1". */
NEVER_NULL char *plan_format_service_id(const struct service *service);

/* Stores in `*node` the index of the node with exactly this `name`. Returns false if there is
 * none. */
bool plan_find_node(const struct plan *plan, const char *name, size_t *node);

/* Returns the roles of `node` in registration order. Borrowed. */
const struct index_set *plan_get_node_roles(const struct plan *plan, size_t node);

/* Returns the ids of the registration that starts at role `first`, as "edge.default.1.[1-4]", and
 * stores their `count`. */
NEVER_NULL char *plan_fold_ids(const struct plan *plan, size_t first, size_t *count);

NEVER_NULL struct value *plan_list_node_names(const struct plan *plan,
                                              const struct index_set *nodes);

/* Stores the `nodes` that the host pattern `selector` matches, in Ansible's order. An empty match
 * is not an error. While node names are pending, a term that can only be a host name matches all
 * those nodes. */
[[nodiscard]] int plan_select_nodes(const struct plan *plan, const char *selector,
                                    struct index_set *nodes, struct error *err);

/* Stores the `roles` whose ids match `selector`, in registration order. */
[[nodiscard]] int plan_select_roles(const struct plan *plan, const char *selector,
                                    struct index_set *roles, struct error *err);

/* Fills `err` for a `selector` that matched nothing, with the closest id or group as the hint.
 * Returns -1. */
int plan_report_no_match(const struct plan *plan, const char *selector,
                         struct source_location location, struct error *err);

/* Adds a warning for each term of `selector` that matches nothing while others match, and a note
 * for each term that depends on pending host names. Returns whether any term is pending. */
bool plan_check_selector(const struct plan *plan, const char *selector,
                         struct source_location location, struct diagnostics *diagnostics);

/* Returns a list with the `_self` map of each of `nodes`, for a workflow entry with `selector`. */
NEVER_NULL struct value *plan_create_self_records(const struct plan *plan, const char *selector,
                                                  const struct index_set *nodes);

/* Fills `shapes`, one per node, with the shaping of packets from `src` to that node. No field is
 * set for an unshaped pair. */
void plan_get_source_shapes(const struct plan *plan, size_t src, struct shape *shapes);

/* The shape of one pair of distinct nodes, and the sorted `peers` toward which `src` has a shape.
 * Together they enumerate the shaped pairs at a cost independent of the unshaped ones. */
struct shape plan_get_pair_shape(const struct plan *plan, size_t src, size_t dst);
void plan_get_shaped_peers(const struct plan *plan, size_t src, struct index_set *peers);

/* Returns the number of ordered pairs that `link` covers. */
size_t plan_count_link_pairs(const struct link_rule *link);

/* Returns the content of layers_services-validate.yaml. */
NEVER_NULL struct value *plan_list_addresses_by_layer(const struct plan *plan);
