/* One plugin file, and the internal functions that find it, check its parameters and implement its
 * API. */
#pragma once

#include "sandbox.h"

#include "e2c/plugin/plugins.h"

struct plugin {
    char *name;
    const char *file; /* interned */
    bool is_builtin;
    struct buffer source;
    struct sandbox *sandbox; /* NULL if it could not be loaded */
    struct value *params;    /* the plugin's parameter declarations */
    struct value *vars;      /* maps each name declared for set_vars to its help text */
};

/* search.c */

/* Returns the path of the first `name` + `suffix` in the search directories, or NULL. */
char *plugin_find_file(const char *scenario_directory, const char *name, const char *suffix);

/* builtin.c */

struct builtin {
    const char *name;
    const char *source;
};

extern const struct builtin builtins[]; /* ends with a NULL name */
const char *builtin_get_source(const char *name);
const char *builtin_get_library(const char *name); /* from services/lib, or NULL */

/* params.c */

/* Returns where the source of `plugin` first assigns `name`; Lua records no locations for table
 * members. */
struct source_location plugin_get_location(const struct plugin *plugin, const char *name);

bool params_check_declarations(const struct plugin *plugin, struct diagnostics *diagnostics);

/* Returns `service.params`: each declared key, converted to its type or defaulted. Returns NULL
 * after adding errors to `diagnostics`. */
[[nodiscard]] struct value *params_read(const struct plugin *plugin, const struct service *service,
                                        struct diagnostics *diagnostics);

/* api.c */

/* The context of the methods during one call of a hook. */
struct service_call {
    struct plan *plan;
    const struct service *service;
    struct diagnostics *diagnostics; /* in assign only */
    bool has_param_error;
    const char *artifacts_directory; /* may be NULL in assign */

    /* In hooks other than assign; see struct plugin_stage. */
    request_batch_sender *send_batch;
    rdma_checker *check_rdma;
    const char *result_directory;
    struct value *vars;
    const char *hook;
    int unnamed_process_count; /* count of the unnamed processes spawned so far */
};

extern const struct sandbox_method service_methods[];

/* Returns the data members of Lua's `service` object. */
NEVER_NULL struct value *service_create_fields(const struct plan *plan,
                                               const struct service *service,
                                               const struct value *params);

/* The default `assign`: registers all of the service's nodes. */
[[nodiscard]] int service_register_all(const struct service_call *call, struct error *err);

/* Returns the Lua representation of `node`. */
NEVER_NULL struct value *service_describe_host(const struct node *node);

/* Checks the keys of the optional table `options` against the NULL-terminated `known`. */
[[nodiscard]] int service_check_options(const char *method, const struct value *options,
                                        const char *const *known, struct error *err);

/* Converts `hosts`, one of the service's hosts or a list of them, to `nodes`. */
[[nodiscard]] int service_read_hosts(const struct service_call *call, const char *method,
                                     const struct value *hosts, struct index_set *nodes,
                                     struct error *err);

/* Like service_read_hosts(), for a method that contacts the nodes. Fails in assign. */
[[nodiscard]] int service_read_deployed_hosts(const struct service_call *call, const char *method,
                                              const struct value *hosts, struct index_set *nodes,
                                              struct error *err);

struct index_set service_get_nodes(const struct service *service);

/* Returns whether `text` has only letters, digits, "_", "-" and ".". */
bool service_is_word(const char *text);

/* Adds the map `fields` to `_self` in each role of `node`. With `only_missing`, existing keys are
 * unchanged. */
void service_add_fields(struct plan *plan, size_t node, const struct value *fields,
                        bool only_missing);

/* api_processes.c */

sandbox_function service_run, service_spawn, service_wait_for_port;

/* Stops the processes that the service spawned, and saves their output. */
[[nodiscard]] int service_collect_spawned(const struct service_call *call, struct error *err);

/* api_files.c */

sandbox_function service_put, service_get, service_save, service_get_facts, service_check_trace;

/* Returns RESULT/services/ID/NAME. A slash in `name` does not create a subdirectory. */
NEVER_NULL char *service_get_result_path(const struct service_call *call, const char *name);

/* rdma.c */

sandbox_function service_check_rdma, service_expect_rdma;

/* Sets `rdma` in each map of the list `facts`. */
[[nodiscard]] int service_add_rdma_facts(const struct service_call *call,
                                         const struct index_set *nodes, struct value *facts,
                                         struct error *err);
