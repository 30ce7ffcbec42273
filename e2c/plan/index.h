/* The index that selectors search: every id, group and node name, in lower case. */
#pragma once

#include "e2c/plan/plan.h"

enum name_kind { NAME_ID = 1, NAME_GROUP = 2, NAME_NODE = 4 };

struct index_entry {
    char *text;
    unsigned kinds;
    size_t role; /* for an id */
    struct index_set nodes;
};

struct plan_index {
    struct index_entry *names; /* "all", the ids, the other groups, then the nodes */
    size_t name_count;
    struct value *name_indexes;   /* maps a name to its index in `names` */
    struct value *node_indexes;   /* maps a node's exact name to its index */
    struct index_set *node_roles; /* the roles of each node */
    struct index_set unnamed;     /* the nodes whose names are pending */
    /* Maps "layer.service." to one of its nodes; see plan_mark_unresolved(). */
    struct value *unresolved;
    bool has_spaced_names; /* if so, a space cannot separate a selector's terms */
    /* The number of placeholder roles (monitoring_service, provenance_service) after the plan's
     * roles. */
    size_t placeholder_role_count;
};

/* Converts to lower case for all of Unicode, as Python does for E2Clab's ids. */
NEVER_NULL char *name_to_lower(const char *text);

const struct index_entry *index_find(const struct plan_index *index, const char *lower);

/* Returns the `_self` map of a node that has no role. */
NEVER_NULL struct value *create_address_record(const struct node *node, int port);

void links_resolve(struct plan *plan, struct diagnostics *diagnostics);
