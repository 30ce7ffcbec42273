/* What the parts of the cluster layer share. */
#pragma once

#include "agent.h"

#include "e2c/cluster/node_set.h"

struct cluster_member {
    struct agent *agent; /* nullptr while the connection is being opened */
};

/* The node's connection, or nullptr if it is not connected. */
static inline struct agent *member_get_agent(const struct node *node)
{
    return node->member ? node->member->agent : nullptr;
}

/* Bounds the stack memory of work in which no node waits for another. */
constexpr size_t MAX_FIBER_COUNT = 1024;

/* As cluster_run_on_each(), on at most `max_fiber_count` nodes at a time. */
[[nodiscard]] int node_set_run_limited(struct node_set nodes, size_t max_fiber_count,
                                       node_function *function, void *context, struct error *err);
