/* The per-user index under $XDG_STATE_HOME/e2c, independent of any scenario:
 *
 *   deployments/DIGEST        a symlink to each scenario directory that holds nodes
 *   reservations/DIGEST.json  a copy of its state, if the nodes can outlive that directory
 *   leases/ID/                a lease's own files
 *
 * The paths are NULL for a user without a home directory. */
#pragma once

#include "e2c/base/value.h"

/* Records the scenario's `state`, or removes its entries if that is NULL. A deployment works
 * without its entries, so a failure is only reported. */
void user_index_update(const char *scenario_directory, const struct value *state, bool keeps_copy);

char *user_index_get_copy_path(const char *scenario_directory);
char *user_index_get_lease_directory(const char *id);

/* Returns the scenario directories that have a link or a copy. They may no longer exist. */
NEVER_NULL struct value *user_index_list_scenarios(void);
