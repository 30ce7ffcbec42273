/* `e2c trace replay FILE`, which mpirun starts once for each rank. */
#pragma once

#include "command.h"

/* Executes the replayer for the launcher's MPI. Returns only on failure. */
[[nodiscard]] int trace_replay(const struct invocation *invocation, struct error *err);
