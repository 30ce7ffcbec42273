/* The module interface. The runner handles the task's keywords, and calls `run` once per node and
 * loop item, in its own fiber. */
#pragma once

#include "e2c/base/diagnostics.h"
#include "e2c/cluster/cluster.h"
#include "e2c/plan/node.h"
#include "e2c/template/template.h"

/* The type that an argument is converted to, as in Ansible. */
enum argument_type {
    ARGUMENT_TEXT,
    ARGUMENT_BOOL,
    ARGUMENT_INT,
    ARGUMENT_FLOAT,
    ARGUMENT_LIST, /* text is split at commas */
    ARGUMENT_MAP,
    ARGUMENT_ANY,
    ARGUMENT_CONDITION,  /* as written, for template_evaluate_condition() */
    ARGUMENT_EXPRESSION, /* as written: one expression without braces */
};

/* What an argument means beyond its type; roles.h resolves it. A module has at most one argument
 * of each kind, except for ROLE_SECRET. */
enum role_kind {
    ROLE_CONTROLLER_SOURCE,      /* a path that is read on the controller */
    ROLE_CONTROLLER_DESTINATION, /* a path that is written on the controller */
    ROLE_NODE_DESTINATION,       /* a path that is modified on the node where the task acts */
    ROLE_SECRET,
};

enum path_trait {
    PATH_IS_TEMPLATE = 1 << 0,    /* the file is rendered */
    PATH_IS_FIRST_WORD = 1 << 1,  /* of the argument, which is a command line */
    PATH_MAY_BE_PATTERN = 1 << 2, /* a glob */
    PATH_IS_PREFIX = 1 << 3,      /* the written path is derived from it at run time */
    /* The path is on the host that delegate_to names, and the task also acts on its own node. */
    PATH_FOLLOWS_DELEGATE = 1 << 4,
    PATH_HAS_STATE = 1 << 5, /* `state: absent` deletes it, and `state: directory` creates it */
};

/* Holds if `argument`, converted to its type, prints as `equals`, ignoring case. */
struct role_condition {
    const char *argument;
    const char *equals;
    bool holds_by_default; /* when `argument` is absent or null */
};

struct argument_role {
    enum role_kind kind;
    unsigned traits;                     /* of enum path_trait */
    const char *subdirectory;            /* of each search directory, for a source */
    struct role_condition conditions[2]; /* the role applies if all hold */
    const char *optional_with[2];        /* arguments with which a source need not exist */
};

struct argument {
    const char *name;
    enum argument_type type;
    bool required;
    const char *aliases;              /* separated by spaces, or NULL */
    const char *choices;              /* separated by spaces, or NULL */
    const struct argument_role *role; /* or NULL */
};

struct module_call {
    /* Rendered and converted, under their canonical names, without the null ones. */
    const struct value *args;
    struct node *host; /* the node that the task is for */
    struct node *node; /* where it acts: `host`, or the delegate_to node; connected */
    bool is_delegated;
    const char *user; /* become_user, or NULL for the agent's own */
    const struct template_scope *scope;
    struct task_run *task; /* private to the runner */
};

enum module_trait {
    MODULE_ON_CONTROLLER = 1 << 0, /* needs no agent, user or environment */
    /* in the free-form string, only its own options are key=value pairs */
    MODULE_COMMAND_LINE = 1 << 1,
    MODULE_DETACHES = 1 << 2,       /* can be left running on the node, as a job */
    MODULE_OVERLAPS = 1 << 3,       /* can be left running by the controller until the entry ends */
    MODULE_ANY_ARGUMENT = 1 << 4,   /* also accepts arguments that it does not list */
    MODULE_RUNS_ONCE = 1 << 5,      /* as if it had run_once */
    MODULE_COLLECTS = 1 << 6,       /* only reads, and so runs on a failed node in finalize */
    MODULE_SETS_VARIABLES = 1 << 7, /* its arguments define variables */
    MODULE_LOADS_VARIABLES = 1 << 8,   /* defines variables from files, which may hold templates */
    MODULE_GATHERS_FACTS = 1 << 9,     /* its facts describe the node, and hold no secret */
    MODULE_READS_JOB = 1 << 10,        /* reports the status and the output of an async job */
    MODULE_RERUNS_ON_RESUME = 1 << 11, /* its effect cannot be restored from a checkpoint */
    MODULE_INCLUDES_TASKS = 1 << 12,
    MODULE_IMPORTS_TASKS = 1 << 13,
    MODULE_PIPELINES = 1 << 14, /* has no effect before its first request: see pipeline.h */
};

struct variable_scope;

/* Each is listed in module_table.c. Other code reads `traits` and the arguments' roles, and never
 * compares a module's name. */
struct module {
    const char *name;
    const char *alias;      /* another name, or NULL */
    const char *collection; /* NULL for ansible.builtin */
    /* terminated by a NULL name; any other argument is an error */
    const struct argument *arguments;
    const char *free_form; /* the argument that a free-form string sets, or NULL */

    /* With MODULE_SETS_VARIABLES or MODULE_LOADS_VARIABLES: returns the result of `run` for the
     * rendered `args`, without a node. Static analyses call it. */
    struct value *(*define_variables)(const struct variable_scope *view, const struct value *args,
                                      struct error *err);

    /* Optional checks at planning time. `args` are under their canonical names, but not
     * rendered. */
    void (*check)(const struct value *args, struct source_location location,
                  struct diagnostics *diagnostics);

    /* Returns Ansible's result map; "changed" and "failed" default to false. An error becomes a
     * failed result with its message as "msg". */
    struct value *(*run)(const struct module_call *call, struct error *err);

    unsigned traits; /* of enum module_trait */
};

/* Whether `module`, which may be NULL, has any of `traits`. */
bool module_has_trait(const struct module *module, unsigned traits);

enum { TEMPLATE_SIZE_LIMIT = 64 << 20 };

/* Returns the options with which the template module reads its file; borrows from `args`. */
struct template_file_options template_module_get_options(const struct value *args);

/* Marks `rpc` as the only request of a module call, with no streamed input. In a pipelined loop it
 * is then sent before the earlier items have replied. */
struct rpc as_only_request(struct rpc rpc);

/* cluster_start_call() and cluster_call() on the task's node, as its user. */
struct call *module_start(const struct module_call *call, struct rpc rpc);
[[nodiscard]] int module_call_node(const struct module_call *call, struct rpc rpc,
                                   struct error *err);

/* Runs `request` with the task's environment and user, and writes its output to the task's files.
 * The result has rc, start, end, stdout, stderr and their _lines; a non-zero rc is not an error. */
[[nodiscard]] struct value *module_exec(const struct module_call *call,
                                        const struct exec_request *request, struct error *err);

/* Returns true if the workflow can read the result. If not, expensive fields may be omitted. */
bool module_result_is_read(const struct module_call *call);

/* Returns the path of the file or directory `name` on the controller, keeping a trailing slash. A
 * relative name is searched for as in Ansible, also in the subdirectory of the module's source
 * role. */
[[nodiscard]] char *module_find_source(const struct module_call *call, const char *name,
                                       struct error *err);
