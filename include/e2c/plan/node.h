/* The node record that every provider returns. Later stages do not depend on the testbed. */
#pragma once

#include "e2c/base/value.h"

struct cluster_member;
struct endpoint;

struct node {
    char *name;     /* its inventory_hostname */
    char *address;  /* on the experiment network: IPv4 if it has one */
    char *address6; /* a global IPv6 address there, or NULL */
    char *device;   /* the interface with these addresses */
    bool has_root;  /* its agent runs as root */
    bool is_placeholder;
    bool name_is_pending;          /* a placeholder that the testbed will rename */
    struct endpoint *endpoint;     /* the address of its agent; nullptr for a placeholder */
    struct cluster_member *member; /* private to e2c/cluster/ */
};

NEVER_NULL struct node *node_create(const char *name);

/* The node must not be connected. */
void node_destroy(struct node *node);
DEFINE_SCOPED(node, node_destroy)

/* The codec of a node in state.json. */
NEVER_NULL struct value *node_to_value(const struct node *node);
[[nodiscard]] struct node *node_from_value(const struct value *map, struct error *err);
