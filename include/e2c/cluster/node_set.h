/* Calls to a set of nodes, all made concurrently. After a failure, `err` is that of the first node
 * in the set that failed, and starts with its name. The other nodes are not affected. */
#pragma once

#include "e2c/plan/plan.h"

struct rpc;

/* A borrowed array of nodes, or a part of it. */
struct node_set {
    struct node *const *nodes;
    size_t node_count;
    const struct index_set *selection; /* indexes into `nodes`; nullptr selects all */
};

/* `selection` may be nullptr. */
static inline struct node_set plan_get_node_set(const struct plan *plan,
                                                const struct index_set *selection)
{
    return (struct node_set){plan->nodes, plan->node_count, selection};
}

/* In both callbacks, `index` is the node's in the set's array. */
typedef int node_function(struct node *node, size_t index, void *context, struct error *err);
typedef struct call *node_call_starter(const struct node *node, size_t index, void *context);

/* Runs `function` for each selected node in a fiber of its own, and waits for all of them. */
[[nodiscard]] int cluster_run_on_each(struct node_set nodes, node_function *function, void *context,
                                      struct error *err);

/* Starts one call for each selected node, and then waits for every reply. It needs no fibers, so a
 * large set costs little memory. `start_call` returns the result of cluster_start_call(). Any
 * failure but an interrupt has STATUS_TESTBED. */
[[nodiscard]] int cluster_call_each(struct node_set nodes, node_call_starter *start_call,
                                    void *context, struct error *err);

/* As cluster_call_each(), with the same request for all. `rpc.reply` must be nullptr. */
[[nodiscard]] int cluster_call_all(struct node_set nodes, struct rpc rpc, struct error *err);

/* Ends the requests that have `tag`, or all for nullptr, with their jobs and background processes.
 * Skips the nodes that are not connected. Adds the number of ended requests to `*stopped_count`,
 * which may be nullptr, also on failure. */
[[nodiscard]] int cluster_stop_requests(struct node_set nodes, const char *tag,
                                        size_t *stopped_count, struct error *err);
