/* abort_on_failure: the per-node runs of one task, which are all cancelled when one fails. */
#pragma once

#include "run.h"

struct abort_group;

NEVER_NULL struct abort_group *abort_group_create(void);
void abort_group_destroy(struct abort_group *group);
DEFINE_SCOPED(abort_group, abort_group_destroy)

/* Calls task_execute(), cancelling it if another run of `group` fails. `group` may be NULL. */
void abort_group_execute(struct abort_group *group, struct task_run *run);

/* If `run` was the first to fail, cancels the others. `group` may be NULL. */
void abort_group_handle_result(struct abort_group *group, const struct task_run *run);
