/* Landlock rulesets. The controller's makes the kernel deny what a bug in the access policy might
 * allow. A narrower one confines the programs that the scenario runs on this machine. */
#pragma once

#include "consent.h"
#include "workspace.h"

struct landlock_policy {
    const struct workspace *space;
    const struct consent *consent;
    const struct value *system_directories;
    const struct value *home_directories;
    struct value *private_paths; /* in the system directories; NULL until they are scanned */
};

void landlock_policy_clear(struct landlock_policy *policy);

/* Fails if the kernel has no Landlock. */
[[nodiscard]] int landlock_check_support(struct error *err);

/* Irreversibly restricts this process and its children to the workspace, the system directories and
 * the paths that the user allowed. It also prevents mounts, so local nodes must already be
 * running. */
[[nodiscard]] int landlock_restrict_controller(struct landlock_policy *policy, struct error *err);

/* The access policy's spawn callback; `context` is a struct landlock_policy. Calls `spawn` in a
 * thread that has the ruleset for programs, so that the child process inherits it. */
[[nodiscard]] int landlock_spawn(void *context, enum access_kind kind, void (*spawn)(void *),
                                 void *argument, struct error *err);
