/* Slurm support for commands that run inside a job without a lease. */
#pragma once

#include "e2c/base/value.h"

/* Returns the command line that runs the NULL-terminated `argv` on `node` of `job`, as an
 * overlapping job step called `name`. Standard input and output pass through unchanged. */
NEVER_NULL struct value *slurm_build_node_command(const char *job, const char *node,
                                                  const char *name, const char *const *argv);
