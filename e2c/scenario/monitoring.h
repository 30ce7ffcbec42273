#pragma once

#include "e2c/scenario/scenario.h"

/* Reads the `monitoring` section; call it after the services are read. `entry` is NULL if the file
 * lacks the key. If monitoring is enabled, the scenario's section gets period_s, modules (a bit
 * mask, see base/metrics.h) and by_role (monitor only services with the role `monitoring`). */
void monitoring_read(struct scenario *scenario, const struct pair *entry,
                     struct diagnostics *diagnostics);
