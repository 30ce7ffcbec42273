/* A play is one entry in one phase, in a real run or a dry run: its nodes and their variables. */
#pragma once

#include "e2c/cluster/membership.h"
#include "e2c/loop/loop.h"
#include "model.h"

enum { MAX_INCLUDE_DEPTH = 64 };

/* A node's state in a play. Every node of the plan has one, for hostvars and delegate_to. */
struct host {
    struct node *node;
    size_t index;
    struct value *name;

    /* Maps of variables, from the lowest precedence to the highest. */
    struct value *plan_variables; /* _self and depends_on */
    struct value *facts;          /* with their "ansible_" prefix */
    struct value *from_files;
    struct value *included;
    struct value *set; /* set_fact and register */

    enum { FACTS_UNKNOWN, FACTS_REQUESTED, FACTS_KNOWN } facts_state;
    struct condition facts_arrived;

    struct value *notified; /* keys: the indexes of the notified handlers */
    bool should_run_handlers;
    bool failed;
    struct source_location
        failure; /* the failed task; no file if it only inherits an earlier failure */
    bool unreachable;
    bool ended;
    int rescues;  /* number of enclosing blocks that have a rescue */
    int cleanups; /* number with a rescue or an always still to run */
};

struct host_set {
    struct host **items;
    size_t count;
};

void host_set_add(struct host_set *set, struct host *host);
void host_set_clear(struct host_set *set);
#define autohosts [[gnu::cleanup(host_set_clear)]]
NEVER_NULL struct value *host_set_list_names(const struct host_set *set);

struct play {
    const struct workflow *workflow;
    const struct entry *entry;
    const struct plan *plan; /* NULL while only constants are known */
    struct phase_run run;
    bool is_dry_run; /* a dry run: nothing may be run on or requested from a node */
    bool ended;

    struct host *hosts; /* one for each node, then localhost */
    size_t host_count;
    struct host_set members;
    struct host_set batch; /* the members in the current `serial` batch */
    struct value *host_indexes;

    struct value *globals;
    struct value *magic;
    struct value *plan_variables; /* the depends_on variables common to all members */
    struct value *group_names;    /* node name to list; NULL until used */
    struct value *files;          /* cache: path to variables, for the files this task has read */
    struct value *done_jobs;      /* id to result, for async tasks that left no job on a node */
    struct value *secret_jobs;    /* the ids of those started under no_log, as keys */
    struct background_task *background;
    struct value *visits; /* visit count per node and task, for the checkpoint log */
    struct value *ids;    /* node name to the id in its results; NULL until used */
    bool are_all_facts_requested;
    bool has_unknown_names; /* in a dry run: a task may have defined any variable */
    bool lacks_dependency;  /* a dependency was reported as invalid */
};

/* One level of task nesting: a task, or an enclosing block, include or the entry. */
struct task_frame {
    const struct task_frame *outer;
    const struct value *keywords; /* those that tasks inherit */
    struct source_location location;

    /* For a running include_tasks: its vars, and each host's loop variables by host index. */
    const struct value *parameters;
    struct value *const *loop_variables;
};

/* If `run` has no result directory, the play is a dry run. */
NEVER_NULL struct play *play_create(const struct workflow *workflow, const struct entry *entry,
                                    const struct phase_run *run);
void play_destroy(struct play *play);
DEFINE_SCOPED(play, play_destroy)

/* Selects the entry's nodes, and sets their `_self` and depends_on variables. */
void play_select_hosts(struct play *play, const struct plan *plan, struct diagnostics *diagnostics);

/* Reports that `task` failed or was skipped after a failure; see `has_incomplete_work`. */
void play_mark_incomplete(const struct play *play, const struct task *task);

/* Updates play_hosts and the related magic variables. */
void play_update_host_variables(struct play *play);

struct host *play_find_host(const struct play *play, const char *name);
struct host *play_get_localhost(const struct play *play);
struct task_frame play_make_frame(const struct play *play);

/* Return the frame of a block or task, and that for the tasks inside an include. */
struct task_frame make_task_frame(const struct task *task, const struct task_frame *outer);
struct task_frame make_body_frame(const struct task *task, const struct task_frame *task_frame);

/* Returns the innermost value of keyword `name` (borrowed). */
const struct value *frame_get_keyword(const struct task_frame *frame, const char *name);

/* Returns true if `frame` is tagged `never`. */
bool frame_is_disabled(const struct task_frame *frame);

/* depends.c */

void play_add_dependencies(struct play *play, struct diagnostics *diagnostics);

/* variables.c */

/* The variables visible to templates at one point of a play. It must not be moved after
 * initialization. */
struct variable_scope {
    struct template_scope scope;
    struct play *play;
    struct host *host;              /* NULL: only values common to all nodes are known */
    const struct task_frame *frame; /* NULL: the host's own variables, as in hostvars */
    const struct value *locals;     /* loop variables, and what the task has defined so far */
    int nesting;                    /* depth of hostvars indirection */
};

void scope_init(struct variable_scope *view, struct play *play, struct host *host,
                const struct task_frame *frame);

/* Returns a placeholder for a value that is known only at run time; using it is an error. */
NEVER_NULL struct value *make_unknown_value(void);

/* Returns the unrendered value that a file or a task assigned to `name` (borrowed). */
const struct value *scope_get_stored_variable(const struct variable_scope *view, const char *name);

/* Returns a map whose keys are the visible variable names. */
NEVER_NULL struct value *scope_list_variables(const struct variable_scope *view);

/* Returns true if every node has the variable `name` without any task. */
bool is_magic_variable(const struct play *play, const char *name);

/* settings.c */

/* Returns `value` rendered and converted to `type`; `name` is used in messages. */
[[nodiscard]] struct value *scope_render_as(const struct variable_scope *view, const char *name,
                                            const struct value *value, enum argument_type type,
                                            struct error *err);

/* Evaluate the inherited `keyword`. `*out` is unchanged if nothing sets it. */
[[nodiscard]] int scope_evaluate_keyword(const struct variable_scope *view, const char *keyword,
                                         enum argument_type type, struct value **out,
                                         struct error *err);
[[nodiscard]] int scope_evaluate_flag(const struct variable_scope *view, const char *keyword,
                                      bool *out, struct error *err);
[[nodiscard]] int scope_evaluate_number(const struct variable_scope *view, const char *keyword,
                                        double *out, struct error *err);

/* Evaluates every `when`, outermost first. Returns 1 if all hold, 0 if not, or -1. */
[[nodiscard]] int scope_evaluate_when(const struct variable_scope *view, struct error *err);

/* Renders `value` as a string, leaving the expressions that cannot be rendered as written. */
NEVER_NULL char *scope_render_partially(const struct variable_scope *view,
                                        const struct value *value);

/* Sets `*size` to the number of nodes that `serial` puts in batch `batch_index`, which counts from
 * 0. */
[[nodiscard]] int play_get_batch_size(struct play *play, size_t batch_index, size_t *size,
                                      struct error *err);

/* Adds the index of each handler that `notify` names, as a key of `indexes`. */
[[nodiscard]] int scope_find_handlers(const struct variable_scope *view, struct value *indexes,
                                      struct error *err);

/* sources.c */

/* Returns the directories in which relative names are searched for, in order. */
NEVER_NULL struct value *scope_list_search_directories(const struct variable_scope *view);

/* Returns the path of `name`; fails with ENOENT if it is not found. `subdirectory` may be NULL. */
[[nodiscard]] char *scope_find_source(const struct variable_scope *view, const char *name,
                                      const char *subdirectory, struct error *err);

/* Returns the unrendered map of variables in the YAML or JSON file `path`. */
[[nodiscard]] struct value *variables_file_read(struct play *play, const char *path,
                                                struct error *err);

/* Adds the variables of the entry's vars_files to `into`. */
[[nodiscard]] int scope_read_vars_files(const struct variable_scope *view, struct value *into,
                                        struct error *err);

/* includes.c */

/* Returns the path of the file that the include or import `task` names. */
[[nodiscard]] char *include_find(const struct task *task, const struct variable_scope *view,
                                 struct error *err);

/* Reads the tasks in `path`. They may be run only if `diagnostics` has no error. */
void include_read(const struct workflow *workflow, const char *path, struct task_list *tasks,
                  struct diagnostics *diagnostics);

/* Loads the body of each include and import whose path is the same on every node. */
void entry_resolve_includes(const struct workflow *workflow, struct entry *entry,
                            struct diagnostics *diagnostics);

/* loops.c */

/* Returns the loop items of `task`, as a list. */
[[nodiscard]] struct value *
loop_evaluate_items(const struct task *task, const struct variable_scope *view, struct error *err);

/* Evaluates member `name` of the task's loop_evaluate_control; `*out` is unchanged if it is absent.
 */
[[nodiscard]] int loop_evaluate_control(const struct task *task, const struct variable_scope *view,
                                        const char *name, enum argument_type type,
                                        struct value **out, struct error *err);

/* Returns the variables that iteration `index` of the loop defines. */
[[nodiscard]] struct value *loop_make_variables(const struct task *task,
                                                const struct variable_scope *view,
                                                const struct value *items, size_t index,
                                                struct error *err);

/* Returns placeholders for those variables, for when the items are unknown. */
NEVER_NULL struct value *loop_make_unknown_variables(const struct task *task,
                                                     const struct variable_scope *view);

/* facts.c */

/* Requests the facts of `node`, and returns them as a map of variables. `user` may be NULL. */
[[nodiscard]] struct value *facts_request(const struct node *node, const char *user,
                                          struct error *err);

/* Gathers the facts of `host`, unless they are cached. */
[[nodiscard]] int facts_gather(struct host *host, struct error *err);

/* Gathers the facts of all members concurrently; a failure is reported when that node's facts are
 * used. */
void facts_gather_all(struct play *play);

/* Returns true if gathering facts may define the variable `name`. */
bool is_fact_name(const char *name);

/* Ensures that `host` has an agent connection, starting the controller's own agent on first use.
 * Fails with STATUS_TESTBED if there is none. */
[[nodiscard]] int host_connect(struct host *host, struct error *err);
