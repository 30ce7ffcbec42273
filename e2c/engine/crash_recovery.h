/* Cleans up on the controller after a killed command. */
#pragma once

#include "e2c/engine/state.h"

/* Marks its run as interrupted, and removes its temporary files and any lease record whose nodes
 * were never requested. The caller must hold the scenario's lock. */
void crash_recovery_run(const struct state *state);
