/* The definition of struct deployment, for the commands that modify it. */
#pragma once

#include "e2c/engine/state.h"

#include "e2c/engine/deployment.h"

struct deployment {
    int lock; /* -1 after deployment_attach() */
    struct state *state;
    struct experiment *experiment; /* NULL until it is loaded */
};

/* Takes the scenario's lock and reads its state, which may have no leases; the state of a copied
 * directory is ignored. Marks a run whose command was killed as interrupted. */
[[nodiscard]] struct deployment *deployment_lock(const char *scenario_directory,
                                                 const struct value *command_line,
                                                 struct error *err);

/* Loads the scenario's current files and binds them to the held nodes. Emits `diagnostics` only on
 * failure. `app_confs` may be NULL. */
[[nodiscard]] int deployment_load(struct deployment *deployment, const struct value *app_confs,
                                  struct diagnostics *diagnostics, struct error *err);

typedef bool diagnostic_predicate(const struct diagnostic *diagnostic, const void *context);
void remove_diagnostics(struct diagnostics *diagnostics, diagnostic_predicate *should_remove,
                        const void *context);

/* Emits `diagnostics`, and fails with STATUS_USAGE. */
int reject_scenario(const struct diagnostics *diagnostics, struct error *err);
