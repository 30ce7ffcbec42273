/* workflow.yaml: its entries and tasks, checked against a plan and run on its nodes. */
#pragma once

#include "e2c/plan/plan.h"

enum phase { PHASE_PREPARE, PHASE_LAUNCH, PHASE_FINALIZE, PHASE_COUNT };

const char *phase_get_name(enum phase phase);

struct workflow;

/* Loads the workflow and runs the checks that need no plan: keys, modules, arguments and template
 * syntax. It may be run only if `diagnostics` has no error. `artifacts_directory` may be NULL when
 * planning. */
NEVER_NULL struct workflow *workflow_load(const struct scenario *scenario,
                                          const char *artifacts_directory,
                                          struct diagnostics *diagnostics);
void workflow_destroy(struct workflow *workflow);

/* Checks selectors, depends_on, and undefined variables. `app_confs` lists the configurations that
 * will run, and may be NULL. */
void workflow_check(const struct workflow *workflow, const struct plan *plan,
                    const struct value *app_confs, struct diagnostics *diagnostics);

/* Returns a list with a map for each task, in execution order: phase, hosts, nodes (names), name,
 * module, place and via_ansible. With `render`, each also has commands, a map from node name to the
 * task as it would run there. No lookup is run. */
NEVER_NULL struct value *workflow_describe(const struct workflow *workflow, const struct plan *plan,
                                           const char *app_conf, bool render);

/* Returns a map whose keys are the variables that the workflow may read. With `searches_files`, if
 * the workflow reads templates or variables from files, its two directories are searched too; it
 * then returns NULL if the workflow was loaded without the artifacts. */
struct value *workflow_list_referenced_variables(const struct workflow *workflow,
                                                 bool searches_files);

/* The outcomes of a phase's tasks, in a private file. Running the phase again with the same file
 * resumes it: finished tasks return their stored outcome, and commands that were running are
 * reattached on their nodes. */
struct checkpoint_log;

/* Creates the file if it does not exist. */
[[nodiscard]] struct checkpoint_log *checkpoint_log_open(const char *path, struct error *err);
void checkpoint_log_close(struct checkpoint_log *checkpoint_log);
DEFINE_SCOPED(checkpoint_log, checkpoint_log_close)

struct phase_run {
    enum phase phase;
    const char *result_directory; /* absolute, and exists; the configuration's own, if any */
    const char *app_conf;         /* or NULL */
    int repeat;                   /* counts from 0 */
    /* The next task's number, which persists across phases and commands. Output goes to
     * result_directory/tasks/NNN-PHASE-NAME/NODE.stdout and NODE.stderr. */
    int64_t *next_task;
    /* A command prefix: followed by a node's name, "--" and a command, it runs that command on the
     * node and passes through its input, output and exit status. Ansible uses it to reach the
     * nodes. */
    const char *const *exec_prefix;
    struct checkpoint_log *checkpoint_log; /* or NULL */
    /* Optional: a map whose keys become the settings and built-in variables that were read. */
    struct value *globals_read;
    /* Optional: set to true if a task that acts on a node fails, or is skipped after a failure. */
    bool *has_incomplete_work;
};

/* Runs one phase on `plan`, whose agents must be connected. Each failed task is emitted as an event
 * before this returns; `err` is only a summary. After a failure in finalize, the tasks that only
 * collect still run. */
[[nodiscard]] int workflow_run_phase(const struct workflow *workflow, const struct plan *plan,
                                     const struct phase_run *run, struct error *err);

enum job_review_time { REVIEW_BEFORE_LAUNCH, REVIEW_AFTER_LAUNCH, REVIEW_BEFORE_FINALIZE };

struct job_review_options {
    enum job_review_time time;
    bool launch_may_notice; /* before launch: defers the jobs of prepare */
    bool waits;             /* before finalize: waits for async jobs instead of listing them */
    bool follows_finalize;  /* an earlier finalize may have killed jobs, which is no failure */
};

/* Reports a violation for each async job or plugin process that failed unnoticed. */
[[nodiscard]] int workflow_review_jobs(const struct plan *plan, struct job_review_options options,
                                       struct error *err);

/* Returns true if launch may contain an async_status task. */
bool workflow_launch_may_notice_jobs(const struct workflow *workflow);

/* Excludes the finished jobs from later reviews, when their work is redone. `phase` and
 * `result_directory` filter them, unless NULL. */
[[nodiscard]] int workflow_dismiss_jobs(const struct plan *plan, const char *phase,
                                        const char *result_directory, struct error *err);

/* Stops the work that was detached during prepare, on the nodes where it includes an async job. */
[[nodiscard]] int workflow_end_prepared_jobs(const struct plan *plan, struct error *err);

/* Stops the work that was detached during launch. */
[[nodiscard]] int workflow_end_launched_work(const struct plan *plan, struct error *err);
