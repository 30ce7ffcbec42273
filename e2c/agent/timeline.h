/* The node's timeline: a process, e2c-timeline, that applies each action at its time. It runs
 * outside the node's `cpus` and `memory` limits, and depends on no connection. */
#pragma once

#include <stddef.h>

/* In the daemon, before it forks a worker. Aborts if the memory cannot be mapped. */
void timeline_map_shared_state(void);

/* Ends the timeline's process, if there is one. The effects of its actions remain. */
void timeline_end_process(void);

/* How many of the plan's events precede or are the last action that took effect. */
size_t timeline_get_applied_event_count(void);
