/* The steps that make up `deploy` and the step commands. */
#pragma once

#include "e2c/engine/session.h"

/* Loads the experiment, and runs all checks that are possible before reserving. Emits `diagnostics`
 * only on failure. */
[[nodiscard]] struct experiment *load_and_validate_experiment(const struct run_options *options,
                                                              struct diagnostics *diagnostics,
                                                              struct error *err);

/* Executes one whole run, from acquiring the nodes to collecting measurements. */
void session_run(struct session *session);

/* After the last run, releases the leases that the options select. */
void session_release(struct session *session);

/* Releases the leases that cannot outlive the command, when no run record is open. */
void release_unrecorded(struct state *state);

/* Stores in the state all that later commands need, so that it is written with the lease. */
void session_describe_deployment(const struct session *session);

/* Returns true if `plan` has a link rule, a default or a timed event. */
bool plan_has_shaping(const struct plan *plan);

/* Each step reports its own failure and returns -1. After an interrupt, only release starts. */
[[nodiscard]] int step_nodes(struct session *session);
[[nodiscard]] int step_services(struct session *session);
[[nodiscard]] int step_network(struct session *session, enum network_action action);
[[nodiscard]] int step_prepare(struct session *session);
[[nodiscard]] int step_check_services(struct session *session);
[[nodiscard]] int step_launch(struct session *session);   /* checks the services first */
[[nodiscard]] int step_finalize(struct session *session); /* reviews the async jobs first */
[[nodiscard]] int step_finalize_services(struct session *session);

/* Saves the testbeds' own measurements. */
[[nodiscard]] int step_collect(struct session *session);

/* Stops the processes that an earlier launch left running, before the next launch. */
[[nodiscard]] int step_cleanup(struct session *session);

/* The same between two repeats; also stops the async jobs of prepare. */
[[nodiscard]] int step_next_repeat(struct session *session);

/* The same between two configurations; fails if a violation has made the run invalid. */
[[nodiscard]] int step_next_configuration(struct session *session);

/* Releases the leases that cannot outlive the command, and the requested ones unless they may hold
 * unsaved results. */
int step_release(struct session *session);
