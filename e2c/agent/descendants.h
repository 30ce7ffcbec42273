/* Terminates process trees. Each root must be a subreaper, so that orphans remain its
 * descendants. */
#pragma once

#include "e2c/base/memory.h"

#include <sys/types.h>

/* Sends SIGTERM to every descendant of `roots`, and SIGKILL to those left after `grace` seconds.
 * Returns once they have exited, or 1 s after SIGKILL. The roots are not signalled. */
void descendants_terminate(const pid_t *roots, size_t count, double grace);

/* Sets has_paused[i] if a descendant of roots[i] is stopped by a signal, such as SIGSTOP. */
void descendants_find_paused(const pid_t *roots, size_t count, bool *has_paused);

/* Reaps this process's exited children, and returns true if any child is left. */
bool has_remaining_children(void);
