/* A scenario with its plugins, plan and workflow: everything that is known before reserving
 * nodes. */
#pragma once

#include "e2c/options/run_options.h"
#include "e2c/provider/provider.h"
#include "e2c/workflow/workflow.h"

struct experiment {
    struct scenario *scenario;
    char *artifacts_directory; /* absolute, or NULL */
    struct plugins *plugins;
    struct workflow *workflow;
    struct plan *plan; /* on placeholder nodes until experiment_bind() */
    struct node **placeholders;
    /* One per testbed of the scenario, whether or not e2c has a provider for it. */
    struct lease_request *requests;
    struct value *app_confs;     /* as in the options */
    struct diagnostics warnings; /* from planning; binding does not repeat them */
};

/* Loads the experiment and runs every check, adding all problems to `diagnostics`. Returns NULL if
 * any is an error. */
[[nodiscard]] struct experiment *experiment_load(const struct experiment_options *options,
                                                 struct diagnostics *diagnostics);
void experiment_destroy(struct experiment *experiment);
DEFINE_SCOPED(experiment, experiment_destroy)

/* Returns the lease request for the services on `testbed`. The caller frees its `indexes` and
 * `services`. */
struct lease_request experiment_build_lease_request(const struct experiment *experiment,
                                                    const struct testbed *testbed);

/* Replans on the real `nodes` (borrowed, in scenario order). Fails if the plugins assign other ids
 * than they did on placeholders. Does not contact the nodes. */
[[nodiscard]] int experiment_bind(struct experiment *experiment, struct node *const *nodes,
                                  struct error *err);

enum service_hook { HOOK_DEPLOY, HOOK_BEFORE_LAUNCH, HOOK_FINALIZE };

/* Runs `hook` of each service's plugin, in file order. The agents must be connected. Adds the
 * variables that plugins set to the map `vars`, for plugins_restore_vars(). */
[[nodiscard]] int experiment_run_services(struct experiment *experiment, enum service_hook hook,
                                          const char *result_directory, struct value *vars,
                                          struct error *err);

/* Returns the absolute paths of the scenario's files and of the plugin files that it uses. */
NEVER_NULL struct value *experiment_list_input_files(const struct experiment *experiment);

/* Removes the diagnostics of `list`, from index `first` on, for which `keep` returns false. */
void filter_diagnostics_from(struct diagnostics *list, size_t first,
                             bool (*keep)(const struct diagnostic *diagnostic, const void *context),
                             const void *context);

/* From now on experiment_load() passes each scenario to `filter` before it requests nodes. NULL
 * removes the filter. */
typedef void scenario_filter(struct scenario *scenario, struct diagnostics *diagnostics);
void experiment_set_scenario_filter(scenario_filter *filter);
