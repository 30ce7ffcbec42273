/* The timed events of a launch. The controller sends each node its own actions and a start time on
 * that node's clock. From then on the agents need no controller, which only collects the times at
 * which the actions took effect and emits `link_changed`. */
#pragma once

#include "e2c/plan/plan.h"

struct timeline;

/* Undoes what an earlier launch left in force, and starts the plan's events. Returns once those at
 * 0 s are in force. Makes no request if there are no events. Borrows `plan`. */
[[nodiscard]] struct timeline *timeline_start(const struct plan *plan, struct error *err);

/* The start, on the controller's wall clock. */
double timeline_get_launch_time(const struct timeline *timeline);

/* Takes over the timeline that an earlier command started at `launch_time`. Emits only the events
 * that events.jsonl in `result_directory` lacks. */
[[nodiscard]] struct timeline *timeline_attach(const struct plan *plan, double launch_time,
                                               const char *result_directory, struct error *err);

/* Ends the timeline on the nodes, emits the remaining events and reports `event_missed`. Fails if a
 * node could not apply an event or be reached. The links keep their current shapes. */
[[nodiscard]] int timeline_stop(struct timeline *timeline, struct error *err);

/* Undoes the events and frees `timeline`, which must be stopped. After a signal, this and
 * timeline_stop() together wait at most 3 s for the nodes. */
[[nodiscard]] int timeline_close(struct timeline *timeline, struct error *err);

/* Ends and undoes a timeline whose controller was killed. Warns of the nodes that fail. */
void timeline_discard(const struct plan *plan);

/* Adds an error if launch must end before an event; it needs no agent. `duration_s` is how long a
 * launch without tasks lasts, or INFINITY if unknown. Nodes that are held may outlast the
 * walltime. */
void timeline_check_event_times(const struct plan *plan, double duration_s, bool is_held,
                                struct diagnostics *diagnostics);
