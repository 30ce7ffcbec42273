/* The `violations` of run.json. Each has `steps`, the steps whose outcome it invalidates, and is
 * removed when all of those have been started again. `run` is the content of run.json. */
#pragma once

#include "e2c/base/value.h"

/* Adds a `violation` event. Returns false if that changed nothing. */
bool violations_add(struct value *run, const struct value *event);

void violations_restart_step(struct value *run, const char *step, const char *app_conf);

/* Sets `allowed` in each violation from the currently allowed checks. */
void violations_update_allowed(struct value *run);

/* Returns whether a disallowed violation applies to the deployment, and thus to any launch on
 * it. */
bool violations_block_launch(const struct value *run);
