/* Checks the controller's open file limit against the number of remote nodes. */
#pragma once

#include "e2c/scenario/scenario.h"

/* Fails if the nodes cannot all be connected, and warns if busy tasks could exhaust the limit.
 * Disposable nodes are checked by their provider. */
[[nodiscard]] int open_files_check(const struct scenario *scenario, struct error *err);
