/* The offsets between the nodes' clocks and the controller's. */
#pragma once

#include "e2c/cluster/node_set.h"

/* Start from {0}, which means that nothing was measured. All times are in seconds. */
struct node_clock {
    bool is_measured;
    /* The node reads the controller's own clocks: `monotonic_offset_s`, `wall_offset_s` and
     * `uncertainty_s` are exactly 0. */
    bool is_shared;
    double monotonic_offset_s; /* the node's CLOCK_MONOTONIC minus the controller's clock_now() */
    double wall_offset_s;      /* the node's wall clock minus the controller's */
    /* Added to a reading of the node's CLOCK_BOOTTIME, gives the controller's clock_wall(). */
    double boot_offset_s;
    double uncertainty_s; /* bounds the error of each offset */
    /* Equal for agents that share a kernel and a PID namespace. Interned; nullptr if unknown. */
    const char *machine_id;
};

/* Measures the offsets with at most 8 round trips, and updates `clock` if the result is more
 * precise or shows that a clock has moved. Returns 1 if it updated `clock`, 0 if not, or -1.
 * `simulated_root` is the agent's directory of simulated kernel files in tests, or nullptr. */
[[nodiscard]] int cluster_measure_clock(const struct node *node, const char *simulated_root,
                                        struct node_clock *clock, struct error *err);

/* The same for each selected node. `clocks` is indexed like the set's array. */
[[nodiscard]] int cluster_measure_clocks(struct node_set nodes, struct node_clock *clocks,
                                         struct error *err);
