/* Stops a session's work early enough to save its results before the reservation expires. */
#pragma once

#include "e2c/engine/steps.h"

/* When the finalize margin begins, fails the session, sets `is_out_of_time` and interrupts the
 * running step. A command that only `collects` results is not interrupted if it starts within the
 * margin. */
void walltime_watch(struct session *session, bool collects);
void walltime_unwatch(struct session *session);

/* Returns the seconds until the nearest margin begins, or NO_DEADLINE. */
double walltime_get_seconds_left(const struct deployment *deployment);

/* Adds a diagnostic if --duration would extend into the margin. */
void walltime_check_duration(const struct scenario *scenario, const struct run_options *options,
                             struct diagnostics *diagnostics);

/* The same check for held nodes, against their remaining time. */
void walltime_warn_of_duration(const struct session *session);
