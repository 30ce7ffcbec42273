/* Acquires, reuses and releases the nodes that an experiment requests. */
#pragma once

#include "e2c/engine/state.h"

#include "e2c/engine/experiment.h"

/* Fails if a live reservation does not match `experiment`, since it would have to be released, or
 * if retention_check_replaceable() fails. */
[[nodiscard]] int leases_check_reusable(const struct state *state,
                                        const struct experiment *experiment,
                                        const struct value *stubs, struct error *err);

/* Releases the leases that are stale or do not match `experiment`. With `fresh`, releases all
 * except the matching reservations. */
[[nodiscard]] int leases_drop_unusable(struct state *state, const struct experiment *experiment,
                                       const struct value *stubs, bool fresh, struct error *err);

/* Acquires a lease for each testbed that has none, and connects to the agents of the others. After
 * a failure, releases the new leases, except a reservation whose set-up alone failed. `keep` lets
 * disposable nodes outlive the command; `fresh` reinstalls the reservations that were already
 * held. */
[[nodiscard]] int leases_acquire(struct state *state, const struct experiment *experiment,
                                 bool keep, bool fresh, struct error *err);

/* Returns the lease record that has the nodes of `request`, ready or not, or NULL. */
struct lease_record *leases_find(const struct state *state, const struct lease_request *request);

/* Binds `experiment` to the held nodes. Fails with STATUS_USAGE if it requests different ones. */
[[nodiscard]] int leases_bind(const struct state *state, struct experiment *experiment,
                              struct error *err);

/* Returns true if a testbed's settings have changed since its nodes were acquired. */
bool leases_are_outdated(const struct state *state, const struct experiment *experiment);

/* Returns a map of the keys of `service` that determine which kind of node it gets. */
NEVER_NULL struct value *leases_get_requirements(const struct service *service);

/* Returns a digest of the assignment of ids to nodes. */
NEVER_NULL char *leases_digest_roles(const struct plan *plan);

/* Releases the lease, ignoring interrupts. On failure, it stays in `state`. */
[[nodiscard]] int lease_release(struct state *state, struct lease_record *lease_record,
                                struct error *err);

/* Prints which nodes are still held, as far as the testbeds confirm it, and how to release them. */
void leases_report_held_nodes(const struct state *state);
