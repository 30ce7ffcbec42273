/* Runs a scenario's `monitoring` for one session and its result directory. All three functions do
 * nothing if it is disabled, and none can fail a run. */
#pragma once

struct session;

/* Call once the agents are connected. Resumes the sampling that earlier commands started in the
 * same directory. */
void monitoring_start(struct session *session);

/* Call when the run is over, before the agent connections are closed. Stops the samplers, unless
 * the run can be resumed. */
void monitoring_stop(struct session *session);

/* Call at the end of every session. Leaves the samplers running for a later command. */
void monitoring_leave(struct session *session);
