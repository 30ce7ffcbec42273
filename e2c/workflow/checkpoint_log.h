/* A checkpoint log is an append-only map, in a file that a kill may truncate at any offset. */
#pragma once

#include "e2c/workflow/workflow.h"

/* Returns the value that an earlier command stored under `key` (borrowed), or NULL. */
const struct value *checkpoint_log_get(const struct checkpoint_log *checkpoint_log,
                                       const char *key);

/* Appends `value`, which must be plain data, and takes ownership of it. After a failed write, the
 * log can no longer be opened. */
void checkpoint_log_put(struct checkpoint_log *checkpoint_log, const char *key,
                        struct value *value);

/* Returns a random id that is the same for every command that opens the file. */
const char *checkpoint_log_get_id(const struct checkpoint_log *checkpoint_log);
