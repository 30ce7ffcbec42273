/* The status of deployments, read without the lock and without contacting a node; only a testbed is
 * queried, for its reservation. docs/results.md describes the maps. */
#pragma once

#include "e2c/base/value.h"

enum { STATUS_FORMAT = 1 };

[[nodiscard]] struct value *status_describe_scenario(const char *scenario_directory,
                                                     struct error *err);

/* Returns the directories of this user's scenarios that have a deployment. */
NEVER_NULL struct value *status_list_scenarios(void);

/* Returns true if a command that modifies the scenario's deployment is running. */
bool status_is_busy(const char *scenario_directory);
