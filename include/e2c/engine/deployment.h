/* A scenario's live nodes, and the state that persists between commands. */
#pragma once

#include "e2c/engine/experiment.h"

struct deployment;

/* Opens the live deployment of `scenario_directory` without locking it, for read-only commands that
 * may run concurrently with another. Connects to no agent. Fails with STATUS_USAGE if there is no
 * deployment. */
[[nodiscard]] struct deployment *deployment_attach(const char *scenario_directory,
                                                   struct error *err);

/* Returns the plan, bound to the real nodes (borrowed). */
const struct plan *deployment_get_plan(const struct deployment *deployment);

/* Connects to the agents of `nodes`, or of all nodes if it is NULL. */
[[nodiscard]] int deployment_connect(struct deployment *deployment, const struct index_set *nodes,
                                     struct error *err);

/* Closes the agent connections and frees `deployment`. Does not release the nodes. */
void deployment_close(struct deployment *deployment);
DEFINE_SCOPED(deployment, deployment_close)
