/* Applies base/access_policy.h to tasks. */
#pragma once

#include "play.h"

/* Checks a task that acts on the controller or runs through Ansible; `target` is the host where it
 * acts. The request describes the task as written, so that one decision covers all its nodes and
 * items. */
[[nodiscard]] int task_check_access(const struct task *task, const struct variable_scope *view,
                                    const struct host *target, struct error *err);

[[nodiscard]] int check_controller_facts_access(struct error *err);

/* Submits each statically known access to the policy, regardless of `when`. */
void workflow_analyze_access(const struct workflow *workflow, const struct plan *plan,
                             const struct value *app_confs);
