/* The node pool of a sweep: for each kind of node, the maximum that any point needs. */
#pragma once

#include "e2c/engine/state.h"

#include "e2c/engine/experiment.h"

/* Returns an experiment with only a scenario and its lease requests, which suffices to acquire
 * nodes. It has the nodes of the first of `layouts`, a list of settings, plus those that the others
 * need in addition. Returns NULL after adding errors to `diagnostics`. */
[[nodiscard]] struct experiment *pool_create(const struct experiment_options *options,
                                             const struct value *layouts,
                                             struct diagnostics *diagnostics);

/* Records in the lease records of `state` which nodes of `pool` the `point` uses: the first ones of
 * each kind. */
[[nodiscard]] int pool_assign_nodes(const struct experiment *pool, const struct experiment *point,
                                    struct state *state, struct error *err);
