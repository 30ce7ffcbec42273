/* The agent's main loop, which routes frames between controllers and workers. */
#pragma once

#include "e2c/base/error.h"

/* Serves the peers already added and those accepted from `listener`; if that is -1, exits when the
 * peers have disconnected. `walltime` is in seconds, or 0 for none. Cleans up before exiting. */
[[noreturn]] void daemon_run(int listener, double walltime);

/* Runs daemon_run() in a child. If the child is killed, as by the OOM killer, this process cleans
 * up. */
[[noreturn]] void daemon_run_guarded(int listener, double walltime);

/* Removes the shaping, terminates this process's descendants and removes the agent's directory. */
void daemon_remove_stale_state(void);
