/* The network step: shapes a plan's links on its nodes, and validates them. All functions need the
 * plan's agents to be connected. */
#pragma once

#include "e2c/plan/plan.h"
#include "e2c/validity/validation.h"

/* Applies the shaping of `plan`, rolling it back on failure; measures it; and writes
 * network-validate.yaml and the equivalent tc commands to `result_directory`. Makes no request if
 * the plan shapes nothing and `was_shaped` is false. A mismatch is reported as a violation, not as
 * a failure. */
[[nodiscard]] int network_apply(const struct plan *plan, enum validation validation,
                                bool was_shaped, const char *result_directory, struct error *err);

/* Measures the current shaping without changing it. Reports like network_apply(). */
[[nodiscard]] int network_validate(const struct plan *plan, enum validation validation,
                                   const char *result_directory, struct error *err);

/* Reads the shaping back, and reports a violation if it differs from the plan's. Fails if the
 * plan's events could not be applied. `was_shaped` is as for network_apply(). Here and in
 * network_watch_stop(), the differences are added to network-validate.yaml. */
[[nodiscard]] int network_check_before_launch(const struct plan *plan, bool was_shaped,
                                              const char *result_directory, struct error *err);

[[nodiscard]] int network_remove(const struct plan *plan, struct error *err);

/* Returns the kernels' current shaping as a map for --json, and appends its text form to `text`. */
[[nodiscard]] struct value *network_show(const struct plan *plan, struct buffer *text,
                                         struct error *err);

/* Warns as soon as an emulator dies, while the caller runs launch. With `is_resumed`, the
 * emulators' load counts from when this launch first began. Borrows `plan` and `result_directory`.
 */
struct network_watch;
[[nodiscard]] struct network_watch *network_watch_start(const struct plan *plan, bool is_resumed,
                                                        const char *result_directory,
                                                        struct error *err);

/* Frees `watch`, and reports the violations: altered links and an overloaded emulator. Fails if an
 * emulator died. */
[[nodiscard]] int network_watch_stop(struct network_watch *watch, struct error *err);
