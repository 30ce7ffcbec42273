/* Service plugins: Lua files that assign roles to a service's nodes, and may set them up. */
#pragma once

#include "e2c/plan/plan.h"
#include "e2c/plugin/rdma.h"
#include "e2c/plugin/request_batch.h"

struct plugins;

/* Finds and loads each service's plugin, and checks the service's keys against the plugin's
 * `params`. The result borrows `scenario`. */
NEVER_NULL struct plugins *plugins_load(const struct scenario *scenario,
                                        struct diagnostics *diagnostics);
void plugins_destroy(struct plugins *plugins);

/* Registers every service's roles in the new `plan`, using fresh Lua states. Returns false if any
 * service's roles are missing; the reason is in `diagnostics`, from this or an earlier call. If
 * `artifacts_directory` is NULL, plugins check none of its files. */
bool plugins_assign(struct plugins *plugins, struct plan *plan, const char *artifacts_directory,
                    struct diagnostics *diagnostics);

/* The arguments of the hooks that operate on nodes. */
struct plugin_stage {
    struct plan *plan; /* the plan of the last plugins_assign() */
    const char *artifacts_directory;
    const char *result_directory;
    struct value *vars; /* maps a node name to its set_vars values; the hooks add to it */
    rdma_checker *check_rdma;
    request_batch_sender *send_batch;
};

/* Each runs its hook for the services in file order. The first two stop at the first failure;
 * plugins_finalize() continues with the other services, and also stops spawned processes and saves
 * their output. */
[[nodiscard]] int plugins_deploy(struct plugins *plugins, const struct plugin_stage *stage,
                                 struct error *err);
[[nodiscard]] int plugins_before_launch(struct plugins *plugins, const struct plugin_stage *stage,
                                        struct error *err);
[[nodiscard]] int plugins_finalize(struct plugins *plugins, const struct plugin_stage *stage,
                                   struct error *err);

/* Returns whether any loaded plugin defines `member`. */
bool plugins_have_member(const struct plugins *plugins, const char *member);

/* Applies the `vars` stored by an earlier command, which may be NULL, to `plan`. */
void plugins_restore_vars(struct plan *plan, const struct value *vars);

/* Returns the absolute paths of the loaded plugin files, excluding built-in plugins. */
NEVER_NULL struct value *plugins_list_files(const struct plugins *plugins);

/* Returns the directory in which `services add` installs plugins. */
[[nodiscard]] char *plugins_get_user_directory(struct error *err);

/* Returns a list with a map for each available plugin, in search order: name, origin (scenario,
 * path, installed, built-in), [file], and hidden if an earlier plugin has the same name.
 * `scenario_directory` may be NULL. */
NEVER_NULL struct value *plugins_list(const char *scenario_directory);

/* Loads the plugin file at `path` and adds its problems to `diagnostics`. */
void plugin_file_check(const char *path, struct diagnostics *diagnostics);

/* Returns the data that `services show` prints for the plugin `name`: name, origin, [file], source,
 * summary (its first comment), params, vars and hooks. Returns NULL after adding errors to
 * `diagnostics`. */
[[nodiscard]] struct value *plugin_describe(const char *scenario_directory, const char *name,
                                            struct diagnostics *diagnostics);

/* Returns whether the plugin `name` declares the service key `key`, or may read it from
 * `metadata`. */
bool plugin_reads_key(const char *scenario_directory, const char *name, const char *key);

/* Returns the API's type annotations for the Lua language server. */
const char *plugin_get_annotations(void);

/* The hint for errors about Python plugins. */
extern const char plugin_porting_hint[];
