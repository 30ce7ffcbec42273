/* SCENARIO/.e2c/lock, held by the one command that may modify a deployment. The kernel releases it
 * however that command ends. */
#pragma once

#include "e2c/base/value.h"

/* Takes the lock and returns its descriptor. Fails with STATUS_USAGE if another process holds
 * it. */
[[nodiscard]] int lock_acquire(const char *scenario_directory, const struct value *command_line,
                               struct error *err);

/* Returns a map with the holder's pid and argv, if known, or NULL if the lock is free. */
struct value *lock_get_holder(const char *scenario_directory);
