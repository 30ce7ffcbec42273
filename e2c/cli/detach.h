/* --detach: continues the command in a new session, so that it survives a logout. */
#pragma once

#include "command.h"

#define FLAG_DETACH {"detach", 0, nullptr, "continue in the background, also after logging out"}

/* Calls `command`. With --detach, runs it in a child and returns once the run has started, or with
 * the child's exit status if it ends earlier, so that errors still reach the terminal. */
[[nodiscard]] int run_detachable(const struct invocation *invocation,
                                 int (*command)(const struct invocation *invocation,
                                                struct error *err),
                                 struct error *err);
