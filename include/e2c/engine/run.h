/* The commands that modify a deployment. Each holds the scenario's lock, emits its failures as
 * events and returns the exit status. A return value of -1 means that `err` is set and nothing was
 * started. */
#pragma once

#include "e2c/engine/experiment.h"
#include "e2c/network/network.h"

/* Sets the checks that validity_is_allowed() accepts. Called by each run and by
 * load_and_validate_experiment(). */
void run_apply_allowed_checks(const struct run_options *options, const struct scenario *scenario);

/* Runs the checks that `deploy` makes before reserving, and reports only if they fail. */
[[nodiscard]] int run_check(const struct run_options *options, struct error *err);

[[nodiscard]] int run_deploy(const struct run_options *options, struct error *err);
[[nodiscard]] int run_layers_services(const struct run_options *options, struct error *err);

/* Resumes an interrupted `deploy` with its original options. */
[[nodiscard]] int run_resume(const struct run_options *user_options, struct error *err);

/* Requests `seconds` more walltime from each testbed. Takes no lock, so it may run concurrently
 * with another command. */
[[nodiscard]] int run_extend(const char *scenario_directory, uint64_t seconds, struct error *err);

/* These take the artifacts directory, the provider and the stubs from the live deployment. */
enum network_action { NETWORK_APPLY, NETWORK_CHECK, NETWORK_REMOVE };
[[nodiscard]] int run_network(const struct run_options *options, enum network_action action,
                              struct error *err);
[[nodiscard]] int run_workflow(const struct run_options *options, enum phase phase,
                               bool then_finalize, struct error *err);
[[nodiscard]] int run_finalize(const struct run_options *options, struct error *err);

/* Reads none of the scenario's files. With `force`, discards the leases that it cannot release. */
[[nodiscard]] int run_destroy(const struct run_options *options, struct error *err);
