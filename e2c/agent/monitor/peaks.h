/* The peak memory of exited tasks, which only the worker that reaps a task can read. It reaches the
 * sampler through a page that all of the agent's processes share. */
#pragma once

/* Maps the shared page. Call in the daemon, before it forks. */
void peaks_share(void);

void peaks_record(long kibibytes);

/* Returns the highest peak since the last call, in bytes. */
double peaks_read_and_reset(void);
