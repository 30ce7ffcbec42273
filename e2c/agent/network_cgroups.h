/* The cgroups that keep the emulator and the timeline outside a node's `cpus` and `memory` limits.
 */
#pragma once

#include "operation.h"

/* In the daemon. `fd` is a group's cgroup.procs, opened outside the node, and must stay open. */
void emulator_cgroups_add(int fd);

/* As request_fork_service(), and moves the new process into those cgroups. If the kernel refuses,
 * the process stays throttled, which its lateness then shows. */
[[nodiscard]] int fork_unlimited_service(struct request *request, struct error *err);
