/* Resolves the roles that modules declare for their arguments. */
#pragma once

#include "play.h"

enum role_state { ROLE_INACTIVE, ROLE_UNDECIDED, ROLE_ACTIVE };

/* The argument of `module` whose role is of `kind`, or NULL. `module` may be NULL. */
const struct argument *module_find_role(const struct module *module, enum role_kind kind);

/* Evaluates the conditions of the role of `kind` on `args`, whose templates are rendered in `view`.
 * ROLE_UNDECIDED if a value is only known at run time, or is a template while `view` is NULL. */
enum role_state module_evaluate_role(const struct module *module, enum role_kind kind,
                                     const struct value *args, const struct variable_scope *view);

/* Whether a task with `args` may save results, and so runs on a failed node in finalize. */
bool module_may_collect(const struct module *module, const struct value *args);

/* Whether the module renders a file of the controller, which may then refer to any variable. */
bool module_renders_file(const struct module *module);

/* Replaces each secret argument in `args` with SECRET_MASK, and registers its value. */
void module_mask_secrets(const struct module *module, struct value *args);

/* The host on which the task of `view->frame` acts; NULL if that is only known at run time. */
const struct host *view_predict_target(const struct variable_scope *view);

/* A file on the controller that a task will read or write. */
struct task_path {
    enum role_state state;
    const struct argument_role *role; /* NULL if the module has no such role */
    struct source_location location;  /* of the argument */
    char *name; /* rendered; NULL unless ROLE_ACTIVE and known before the run */
};

/* `kind` is ROLE_CONTROLLER_SOURCE or ROLE_CONTROLLER_DESTINATION. */
struct task_path task_resolve_path(const struct task *task, enum role_kind kind,
                                   const struct variable_scope *view);
void task_path_clear(struct task_path *path);
#define autotaskpath [[gnu::cleanup(task_path_clear)]]

/* Whether the task is certain to fail if `source`, which has a name, does not exist. */
bool task_requires_source(const struct task *task, const struct task_path *source,
                          const struct variable_scope *view);
