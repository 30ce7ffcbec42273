/* Detects background work that completed in an earlier run on this node and has not completed in
 * the current one, whose results would then be read from the earlier run's files.
 *
 * Each tracked request has a file under "tracked" in the agent's directory, which its worker locks.
 * The review removes it, and creates a file under "completed" if the work succeeded. */
#pragma once

#include "program.h"

/* Returns a descriptor to hold until the work has ended, or -1 if `args` has no `completion_key` or
 * the file cannot be written. */
int completion_begin(const struct exec_request *args, double start);

/* Records the exit statuses of `program` and of the processes that it left behind. */
void completion_end(int fd, const struct program *program);

/* Whether work has been tracked since the last review. */
bool completion_has_entries(void);
