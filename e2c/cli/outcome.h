/* `deploy --json`: the runs' statuses and results, for programs that drive e2c. */
#pragma once

#include "e2c/base/error.h"

struct deploy_outcome;

/* Subscribes to events, and starts collecting runs and errors. */
NEVER_NULL struct deploy_outcome *outcome_start_collecting(void);

/* Prints the JSON and frees `outcome`. `status` is the command's result, an exit status or -1;
 * returns the same kind of value. */
[[nodiscard]] int outcome_print(struct deploy_outcome *outcome, int status, struct error *err);
