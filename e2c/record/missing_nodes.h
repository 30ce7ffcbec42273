/* Finds the runs whose mean for a result would lack a node's value. docs/sweeps.md gives the
 * rule. */
#pragma once

#include "e2c/base/value.h"

/* Adds each such run to the "incomplete_runs" of its group. `groups` is as in results_summary.c.
 * `sweep_runs` is `runs` of sweep.json, or NULL. */
void missing_nodes_mark_runs(struct value *groups, const struct value *sweep_runs);
