/* Disposable nodes end with the command that made them. When output may be left on them, they are
 * retained instead: their files stay and their tasks are stopped, for `finalize` or `resume`. */
#pragma once

#include "e2c/engine/session.h"

/* Makes an interrupt retain the nodes immediately, since a second signal terminates e2c. */
void retention_watch(struct session *session);
void retention_unwatch(struct session *session);

/* Retains the nodes and stops their tasks if the session has unsaved results. */
void retention_apply(struct session *session);

/* Returns true if a run with these `steps` and `violations` had a successful, valid launch,
 * followed by a failed finalize. */
bool retention_has_failed_fetch(const struct value *steps, const struct value *violations);

/* Fails with STATUS_USAGE if retained nodes hold the output of a successful launch, which
 * finalize has not fetched. */
[[nodiscard]] int retention_check_replaceable(const struct state *state, struct error *err);

/* Fails with STATUS_USAGE if a launch would lack the processes that prepare started. */
[[nodiscard]] int retention_check_launchable(const struct state *state, struct error *err);
