/* The background processes of a sweep's services and of prepare, to detect that one has ended. */
#pragma once

#include "e2c/plan/plan.h"

/* Returns a map from each running, unpaused process to the step that started it: "services" or
 * "prepare". Returns NULL if a node does not reply. */
[[nodiscard]] struct value *processes_list_running(const struct plan *plan);

/* Whether every process of `step` in `before` is also in `after`. False if either is NULL. */
bool processes_are_intact(const struct value *before, const struct value *after, const char *step);
