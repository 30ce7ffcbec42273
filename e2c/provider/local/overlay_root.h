/* The part of overlay_root.c that the vm provider uses. */
#pragma once

#include "../supervisor.h"

/* Moves this process into a new mount namespace whose root contains only the files visible to
 * confined nodes and the directory `modules`. Other processes of this user can read it as
 * /proc/PID/root. */
[[nodiscard]] int overlay_root_enter_confined(const struct supervisor *supervisor,
                                              const char *modules, struct error *err);
