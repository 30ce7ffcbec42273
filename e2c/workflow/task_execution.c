/* Executes one task on all of its nodes, and applies its outcome to them. */
#include "abort.h"
#include "actions/actions.h"
#include "run.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/outputs/reserved.h"
#include "e2c/outputs/saved_files.h"
#include "e2c/validity/validity.h"

struct worker_pool {
    struct task_run *runs;
    size_t count;
    size_t next;
    struct abort_group *group; /* NULL without abort_on_failure */
};

static void run_open(struct task_run *run, struct task_execution *step, struct host *host)
{
    *run = (struct task_run){
        .execution = step,
        .host = host,
        .locals = value_map(),
        .defined = value_map(),
        .includes = value_list(),
        .output = {.result_directory = step->play->run.result_directory, .node = host->node->name},
    };
    scope_init(&run->var_scope, step->play, host, step->frame);
    run->var_scope.locals = run->locals;
}

static void run_clear(struct task_run *run)
{
    struct value *owned_values[] = {run->locals, run->defined,     run->includes,    run->result,
                                    run->show,   run->environment, run->item_reports};
    for (size_t i = 0; i < ARRAY_LEN(owned_values); i++)
        value_unref(owned_values[i]);
    output_close(&run->output);
    error_clear(&run->stop);
    free(run->key);
}

/* Runs nodes from the pool until none is left; only with `throttle` is that more than one. */
[[nodiscard]] static int run_worker(size_t, void *context, struct error *)
{
    struct worker_pool *worker_pool = context;
    while (worker_pool->next < worker_pool->count) {
        struct task_run *run = &worker_pool->runs[worker_pool->next++];
        if (run->result) /* restored from a checkpoint */
            continue;
        run->output.directory_name = run->execution->directory_name;
        run->output.task = run->execution->number;
        values_begin(run);
        double start = clock_now();
        abort_group_execute(worker_pool->group, run);
        report_result(run, clock_now() - start);
        checkpoint_save_task(run);
        output_close(&run->output);
        abort_group_handle_result(worker_pool->group, run);
    }
    return 0;
}

static void host_fail(struct host *host, struct source_location location)
{
    if (!host->failed || !host->failure.file)
        host->failure = location;
    host->failed = true;
}

static void apply_variables(const struct task_run *run, struct host *host)
{
    const struct task *task = run->execution->task;
    struct host *owner = run->facts_owner ? run->facts_owner : host;
    if (module_has_trait(task->module, MODULE_SETS_VARIABLES))
        map_update(owner->set, run->defined);
    else if (module_has_trait(task->module, MODULE_LOADS_VARIABLES))
        map_update(owner->included, run->defined);
    else
        map_update(owner->facts, run->defined);
    const char *name = map_get_text(task->keywords, "register");
    if (name)
        map_set(host->set, name, result_seal(run->result));
}

static bool has_failed(const struct task_run *run)
{
    return !run->is_unreachable && map_get_bool(run->result, "failed", false) &&
           !run->ignores_errors;
}

static void apply_failure(const struct task_run *run, struct host *host)
{
    const struct task_execution *step = run->execution;
    host_fail(host, step->task->location);
    play_mark_incomplete(step->play, step->task);
    if (host->rescues == 0)
        return;
    map_set(host->set, "ansible_failed_result", result_seal(run->result));
    map_set(host->set, "ansible_failed_task",
            MAP({"name", value_string(step->name)}, {"action", value_string(step->task->action)},
                {"args", value_ref(step->task->args)}));
}

struct execution_options {
    bool runs_once;
    bool is_fatal;
    bool aborts;
    double throttle;
};

[[nodiscard]] static int read_execution_options(const struct task_execution *step,
                                                struct host *first,
                                                struct execution_options *execution_options,
                                                struct error *err)
{
    struct variable_scope view;
    scope_init(&view, step->play, first, step->frame);
    const struct module *module = step->task->module;
    if (scope_evaluate_flag(&view, "run_once", &execution_options->runs_once, err) < 0 ||
        scope_evaluate_flag(&view, "any_errors_fatal", &execution_options->is_fatal, err) < 0 ||
        scope_evaluate_flag(&view, "abort_on_failure", &execution_options->aborts, err) < 0 ||
        scope_evaluate_number(&view, "throttle", &execution_options->throttle, err) < 0)
        return -1;
    execution_options->is_fatal |= execution_options->aborts;
    execution_options->runs_once |= module && (module->traits & MODULE_RUNS_ONCE);
    return 0;
}

static void apply_outcome(const struct task_run *run, const struct host_set *hosts,
                          const struct execution_options *execution_options)
{
    const struct host_set single_host = {(struct host **)&run->host, 1};
    const struct host_set *recipients =
        execution_options->runs_once ? &run->execution->play->members : &single_host;
    for (size_t i = 0; i < recipients->count; i++)
        apply_variables(run, recipients->items[i]);
    if (run->is_unreachable && !run->ignores_errors) {
        run->host->unreachable = true;
        run->host->failure = run->execution->task->location;
    }
    /* A run_once task has not run, however its one node failed. */
    bool propagates = (execution_options->runs_once || execution_options->is_fatal) &&
                      (has_failed(run) || run->host->unreachable);
    const struct host_set *failed_hosts = propagates ? hosts : &single_host;
    for (size_t i = 0; i < failed_hosts->count && (propagates || has_failed(run)); i++) {
        if (failed_hosts->items[i] == run->host || !failed_hosts->items[i]->failed)
            apply_failure(run, failed_hosts->items[i]);
    }
}

/* NULL unless the task may act on the controller. */
static struct value *snapshot_records(const struct task_execution *step,
                                      const struct host_set *hosts)
{
    bool is_local = frame_get_keyword(step->frame, "delegate_to") ||
                    frame_get_keyword(step->frame, "connection") ||
                    hosts->items[0]->node == cluster_get_controller_node();
    return is_local ? reserved_files_snapshot(phase_get_result_directory(&step->play->run))
                    : nullptr;
}

static void check_records(const struct task_execution *step, const struct value *snapshot)
{
    autovalue struct value *damaged =
        reserved_files_check(phase_get_result_directory(&step->play->run), snapshot);
    autofree char *names = text_join(damaged, ", ");
    if (*names)
        violation_report(CHECK_RESULTS_INCOMPLETE, step->task->location,
                         "a task on the controller deleted or overwrote e2c's records: %s", names);
}

static void finish_execution(struct task_execution *step, double start)
{
    if (step->directory_name)
        event_emit("task_ended", MAP({"task", value_int(step->number)},
                                     {"seconds", value_float(clock_now() - start)}));
    saved_files_report(step->task->location);
    free(step->name);
    free(step->directory_name);
    value_unref(step->play->files);
    step->play->files = value_map();
}

void task_fail_on_hosts(struct play *play, const struct task *task, const struct task_frame *frame,
                        const struct host_set *hosts, const struct error *cause)
{
    double start = clock_now();
    struct task_execution step = {.play = play, .task = task, .frame = frame};
    report_task_started(&step, hosts);
    for (size_t i = 0; i < hosts->count; i++) {
        struct task_run run;
        run_open(&run, &step, hosts->items[i]);
        run.result = make_error_result(&run, cause);
        report_result(&run, 0);
        apply_failure(&run, run.host);
        run_clear(&run);
    }
    finish_execution(&step, start);
}

/* A task that every node has run in an earlier command is not reported again. */
static void open_runs(struct task_execution *step, struct task_run *runs,
                      const struct host_set *running_hosts, bool runs_once)
{
    autohosts struct host_set to_run = {0};
    for (size_t i = 0; i < running_hosts->count; i++) {
        run_open(&runs[i], step, running_hosts->items[i]);
        if (!checkpoint_restore_task(&runs[i], runs_once))
            host_set_add(&to_run, running_hosts->items[i]);
    }
    if (to_run.count > 0)
        report_task_started(step, &to_run);
    else
        step->name = task_format_title(step->task, &runs[0].var_scope);
}

/* The walltime margin interrupts only the finalize task that is running. */
static bool continues_after_interrupt(const struct play *play)
{
    return play->run.phase == PHASE_FINALIZE && loop_clear_walltime_interrupt();
}

int task_run_on_hosts(struct play *play, const struct task *task, const struct task_frame *frame,
                      const struct host_set *hosts, struct value *includes, struct error *err)
{
    if (loop_sleep(0, err) < 0 && !continues_after_interrupt(play))
        return -1;
    error_clear(err);
    play_update_host_variables(play);
    struct task_execution step = {.play = play, .task = task, .frame = frame};
    struct execution_options execution_options = {0};
    autoerror struct error cause = {0};
    if (read_execution_options(&step, hosts->items[0], &execution_options, &cause) < 0) {
        task_fail_on_hosts(play, task, frame, hosts, &cause);
        return 0;
    }
    double start = clock_now();
    const struct host_set running_hosts = {hosts->items,
                                           execution_options.runs_once ? 1 : hosts->count};
    autofree struct task_run *runs = xcalloc(running_hosts.count, sizeof *runs);
    open_runs(&step, runs, &running_hosts, execution_options.runs_once);
    bool is_throttled =
        execution_options.throttle >= 1 && execution_options.throttle < (double)running_hosts.count;
    step.aborts = execution_options.aborts;
    scoped(abort_group) struct abort_group *group =
        execution_options.aborts ? abort_group_create() : nullptr;
    autovalue struct value *records = snapshot_records(&step, &running_hosts);
    int status =
        parallel(is_throttled ? (size_t)execution_options.throttle : running_hosts.count,
                 run_worker, &(struct worker_pool){runs, running_hosts.count, .group = group}, err);
    for (size_t i = 0; i < running_hosts.count; i++) {
        if (runs[i].stop.message && continues_after_interrupt(play))
            runs[i].ignores_errors = true;
        else if (runs[i].stop.message && status == 0)
            status = error_copy(err, &runs[i].stop);
        if (runs[i].result)
            apply_outcome(&runs[i], hosts, &execution_options);
        if (includes)
            list_add(includes, value_ref(runs[i].includes));
        run_clear(&runs[i]);
    }
    if (records)
        check_records(&step, records);
    finish_execution(&step, start);
    return status;
}
