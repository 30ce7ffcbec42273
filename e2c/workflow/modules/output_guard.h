/* Applies e2c/outputs to the modules that write files on the controller. */
#pragma once

#include "../module.h"

#include "e2c/outputs/saved_files.h"
#include "e2c/protocol/tree.h"

/* Borrows from `call` and `source`. */
struct file_origin module_get_file_origin(const struct module_call *call, const char *source);

/* Returns `path` resolved, and redirected if it is reserved. */
NEVER_NULL char *output_guard_choose_path(const struct file_origin *origin, const char *path);

/* Returns the guard for a pull; borrows `origin`. */
struct tree_guard output_guard_for_tree(struct file_origin *origin);

/* Runs `copy` or `template`. On the controller, `dest` is guarded as that of `fetch` is. */
typedef struct value *module_function(const struct module_call *call, struct error *err);
[[nodiscard]] struct value *output_guard_run(const struct module_call *call, module_function *run,
                                             struct error *err);

/* Fails if the task acts on the controller, and writing `path` would change one of e2c's records.
 * `path` may be NULL. */
[[nodiscard]] int output_guard_check_write(const struct module_call *call, const char *path,
                                           struct error *err);

/* Likewise for the task's ROLE_NODE_DESTINATION argument, which may also be deleted. */
[[nodiscard]] int output_guard_check_arguments(const struct module_call *call, struct error *err);
