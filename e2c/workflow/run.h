/* The run-time state of tasks. */
#pragma once

#include "play.h"

/* The execution of one task on all of its nodes. */
struct task_execution {
    struct play *play;
    const struct task *task;
    const struct task_frame *frame;
    int64_t number;
    char *name;
    char *directory_name;  /* under tasks/ */
    size_t retained_bytes; /* output retained for registered results */
    bool aborts;           /* abort_on_failure */
};

struct result_parser;

/* One output stream of one node: its file, and its last bytes. */
struct output_file {
    int fd;
    char *path; /* NULL until there is output */
    struct buffer tail;
    struct buffer withheld; /* it may be the start of a secret */
};

struct output {
    const char *result_directory; /* NULL writes no file */
    const char *directory_name;
    const char *node;
    int64_t task; /* for task_output events; negative emits none */
    bool replaces;
    bool is_saved_elsewhere; /* displayed, but not written to a file */
    struct output_file streams[2];
    struct result_parser *result_parser; /* may be NULL; destroyed with the output */
};

/* The execution of one task on one node. */
struct task_run {
    struct task_execution *execution;
    struct host *host;
    struct variable_scope var_scope;
    struct value *locals;
    struct output output;
    bool is_secret;

    char *key;        /* key in the checkpoint log, or NULL if it is not logged */
    int64_t calls;    /* module calls so far */
    int64_t commands; /* commands that the current call has started */

    /* State of the current module call. */
    struct host *target;
    struct host *facts_owner; /* with delegate_facts, else NULL */
    int64_t failed_attempts;  /* failed `until` attempts, or 0 */
    struct value *environment;
    double job_limit_s; /* above 0 when the command is to be left running */
    size_t retained_bytes;
    const char *error_kind; /* of the error that make_error_result() last converted, or NULL */
    struct value *show;     /* the value to display */

    /* The outcome. The variables that the task defines are applied once all hosts have finished. */
    struct value *result;
    struct value *defined;
    struct value *item_reports;
    struct value *includes; /* for each item: its variables, and its path unless skipped */
    bool ignores_errors;
    bool is_unreachable;
    struct error stop; /* set if the whole phase must end */
};

/* strategy.c */

/* Runs the entry's tasks for the phase. A node's failure is not an error; it is recorded in its
 * host. */
[[nodiscard]] int play_run(struct play *play, struct error *err);

/* task_execution.c */

/* Runs `task` on `hosts` and updates them. For an include, appends each host's list to `includes`,
 * in the same order. */
[[nodiscard]] int task_run_on_hosts(struct play *play, const struct task *task,
                                    const struct task_frame *frame, const struct host_set *hosts,
                                    struct value *includes, struct error *err);

/* Reports that `task` could not start because of `cause`, and fails `hosts`. */
void task_fail_on_hosts(struct play *play, const struct task *task, const struct task_frame *frame,
                        const struct host_set *hosts, const struct error *cause);

/* execute.c */

/* Executes the task's loop, conditions and retries, and sets the outcome in `run`. */
void task_execute(struct task_run *run);

/* Returns a failed result for `err`, and records an interrupt or a lost node in `run`. */
NEVER_NULL struct value *make_error_result(struct task_run *run, const struct error *err);

/* invoke.c */

/* Returns the host that the delegate_to value `name` (a name, an address or an id) refers to. */
[[nodiscard]] struct host *play_find_delegate(const struct play *play, const char *name,
                                              struct error *err);

struct module_invocation {
    struct module_call call;
    struct value *args;
    struct value *user;
    struct value *free_form;
    double timeout_s;
    double async_s;
    bool runs_in_background; /* run in the background by the controller */
};

/* Renders the arguments, and resolves the module's target node, user and timeout. */
[[nodiscard]] int invocation_prepare(struct module_invocation *invocation, struct task_run *run,
                                     struct error *err);

/* Runs the module and returns its result, failed or not; NULL if a retry is pointless. */
[[nodiscard]] struct value *invocation_run(struct module_invocation *invocation, struct error *err);

void invocation_clear(struct module_invocation *invocation);
#define autoinvocation [[gnu::cleanup(invocation_clear)]]

/* background.c */

/* Starts a copy of `invocation` in the background, and returns the result that its task
 * registers. */
NEVER_NULL struct value *background_start(const struct module_invocation *invocation);

/* Records that async_status has queried job `id`. */
void background_mark_queried(struct play *play, const char *id);

/* Waits for the background work of `play`. */
void background_finish(struct play *play);
/* checkpoint.c */

/* Assigns `run` its key in the checkpoint log. Returns true, with its outcome restored, if it has
 * run before. */
bool checkpoint_restore_task(struct task_run *run, bool runs_once);
void checkpoint_save_task(const struct task_run *run);

/* Calls invocation_run(), or returns the stored result if an earlier command made this call. */
[[nodiscard]] struct value *invocation_run_once(struct module_invocation *invocation,
                                                struct error *err);
bool is_next_call_checkpointed(const struct task_run *run);

/* Fills `key` with the cache key of the call's next command, `argv`. Returns false if the command
 * is not to be cached. */
bool checkpoint_get_cache_key(const struct module_call *call, const struct value *argv,
                              struct cache_key *key);

/* Likewise for the only request of a pipelined item. All items of a loop share one group. */
bool checkpoint_get_item_cache_key(const struct task_run *run, struct cache_key *key);

int64_t allocate_task_number(const struct phase_run *run);

/* report.c */

/* Returns the name of `task`, or else its module and the start of its command. */
NEVER_NULL char *task_format_title(const struct task *task, const struct variable_scope *view);

void report_task_started(struct task_execution *step, const struct host_set *hosts);
void report_item(struct task_run *run, const struct value *label, const struct value *result);
void report_result(struct task_run *run, double seconds);

/* call_event.c */

/* Emits task_call. Call it before the module runs, so that a killed run has the event too. */
void report_call(const struct module_invocation *invocation);

/* values.c */

/* Starts parsing results from the output of `run`. */
void values_begin(struct task_run *run);

/* Commits the results that the task, or one of its items, has printed or has in `debug_value`. */
void values_commit(struct task_run *run, const struct value *result,
                   const struct value *debug_value, const char *status);
void values_emit(struct task_run *run);

/* Returns the fields of task_values that identify the source of the results. They are borrowed from
 * `run`. */
struct task_origin values_get_origin(const struct task_run *run);

/* The same for the whole output of an async job, given its status `job`. */
NEVER_NULL struct result_parser *values_begin_job(const struct job_status *job);
void values_emit_job(struct result_parser *result_parser, const struct node *node,
                     const struct job_status *job);

/* output.c */

[[nodiscard]] int output_write(struct output *output, int stream, const char *bytes, size_t length,
                               struct error *err);

/* Returns the last bytes of `stream` (from 1) since the previous call, or NULL. */
struct value *output_take_tail(struct output *output, int stream);

void output_close(struct output *output);
#define autooutput [[gnu::cleanup(output_close)]]

/* Returns `name` with every byte that is unsafe in a file name encoded as %XX. */
NEVER_NULL char *safe_file_name(const char *name);

/* capture.c */

enum capture_flag {
    CAPTURE_STRIP = 1,    /* strip trailing newlines */
    CAPTURE_OPTIONAL = 2, /* only a registered result needs the text, which may be too long */
};

/* Sends the output of an exec or job_status call to the task's files, and waits for its reply.
 * Returns a map with stdout, stderr and their _lines. */
[[nodiscard]] struct value *capture_output(struct task_run *run, struct call *call, unsigned flags,
                                           struct error *err);

/* Wraps `map` so that templates resolve one member at a time. Takes ownership of it. */
NEVER_NULL struct value *make_lazy_map(struct value *map);

/* Returns `result` as templates see it: using output that exceeded the limit is an error, never a
 * truncated value. */
NEVER_NULL struct value *result_seal(const struct value *result);

/* Convert a result to plain data and back. result_serialize() returns NULL if it contains an object
 * that cannot be converted. */
struct value *result_serialize(const struct value *result);
NEVER_NULL struct value *result_deserialize(const struct value *serialized);

/* module.c */

/* Returns the run's top-level result directory (interned); `run->result_directory` may be a
 * configuration's. */
NEVER_NULL const char *phase_get_result_directory(const struct phase_run *run);

/* Starts exec with the task's environment, user and tag. */
NEVER_NULL struct call *module_start_exec(const struct module_call *call,
                                          const struct exec_request *request,
                                          struct exec_reply *reply);

/* jobs.c */

/* If the task starts background work, sets `is_job`, `completion_key` and `label` of `request`,
 * which then borrows from `run` and `command`. */
void job_describe_request(const struct task_run *run, const struct value *command,
                          struct exec_request *request);

/* Returns the result of a task that left job `id` running. */
NEVER_NULL struct value *job_make_started_result(const struct task_run *run, const char *id);

/* Records the results of job `id`, which is about to be erased. */
void job_record_results(const struct node *node, const char *id);

/* Writes the output of this run's jobs to their tasks' files. */
void jobs_save_output(const struct plan *plan, const struct phase_run *run);
