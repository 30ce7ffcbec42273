/* `poll: 0` for the modules that the controller drives with several requests, which a node cannot
 * run as a job. They run concurrently with the following tasks, and are awaited at the end of their
 * entry. */
#include "run.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/validity/validity.h"

/* It outlives its task's execution and frames, so it has its own copy of all that a module
 * reads. */
struct background_task {
    struct background_task *next;
    struct fiber *fiber;
    struct task task;
    struct task_execution execution;
    struct task_run run;
    struct module_invocation invocation;
    char *id;
    bool is_noticed;
};

static struct value *make_status(const struct background_task *job, int finished)
{
    return MAP({"ansible_job_id", value_string(job->id)}, {"started", value_int(1)},
               {"finished", value_int(finished)});
}

static void run_background_task(void *context)
{
    struct background_task *job = context;
    autoerror struct error err = {0};
    autovalue struct value *reply = invocation_run(&job->invocation, &err);
    autovalue struct value *status = make_status(job, 1);
    job->run.result = reply ? value_copy(reply) : make_error_result(&job->run, &err);
    map_update(job->run.result, status);
    map_set(job->execution.play->done_jobs, job->id, value_ref(job->run.result));
    output_close(&job->run.output);
}

static void copy_run(struct background_task *job, const struct task_run *run)
{
    const struct task_execution *step = run->execution;
    job->task = (struct task){.kind = TASK_MODULE,
                              .location = step->task->location,
                              .action = step->task->action,
                              .module = step->task->module};
    job->execution = (struct task_execution){.play = step->play,
                                             .task = &job->task,
                                             .name = xstrdup(step->name),
                                             .directory_name = xstrdup(step->directory_name)};
    job->run = (struct task_run){.execution = &job->execution,
                                 .host = run->host,
                                 .target = run->target,
                                 .is_secret = run->is_secret,
                                 .environment = value_ref(run->environment),
                                 .output = {.result_directory = run->output.result_directory,
                                            .directory_name = job->execution.directory_name,
                                            .node = run->output.node,
                                            .task = -1}};
    scope_init(&job->run.var_scope, step->play, run->host, nullptr);
}

struct value *background_start(const struct module_invocation *invocation)
{
    const struct task_run *run = invocation->call.task;
    struct play *play = run->execution->play;
    struct background_task *job = xcalloc(1, sizeof *job);
    copy_run(job, run);
    job->invocation = (struct module_invocation){.call = invocation->call,
                                                 .args = value_ref(invocation->args),
                                                 .user = value_ref(invocation->user),
                                                 .async_s = invocation->async_s};
    job->invocation.call.task = &job->run;
    job->invocation.call.scope = &job->run.var_scope.scope;
    job->id = xasprintf("background.%zu", value_get_count(play->done_jobs));
    map_set(play->done_jobs, job->id, make_status(job, 0));
    job->next = play->background;
    play->background = job;
    job->fiber = fiber_start(run_background_task, job);
    return job_make_started_result(run, job->id);
}

void background_mark_queried(struct play *play, const char *id)
{
    for (struct background_task *job = play->background; job; job = job->next)
        job->is_noticed |= job->run.result && text_equal(job->id, id);
}

static void report_failure(const struct background_task *job)
{
    autofree char *message = job->run.is_secret ? xstrdup("the reason is hidden by no_log")
                                                : value_to_text(map_get(job->run.result, "msg"));
    autofree char *text = xasprintf("%s: the async job '%s' failed: %.400s",
                                    job->run.host->node->name, job->execution.name, message);
    if (job->execution.play->run.phase == PHASE_FINALIZE)
        violation_report(CHECK_RESULTS_INCOMPLETE, job->task.location, "%s", text);
    else
        violation_report(CHECK_JOB_FAILED, job->task.location, "%s", text);
}

static void finish_background_task(struct background_task *job)
{
    const struct host *host = job->run.host;
    /* The condition that it waits for would have come from tasks that a failure has skipped. */
    bool can_never_finish =
        host->failed && !job->run.result && text_equal(job->task.action, "wait_for");
    if (can_never_finish)
        fiber_cancel(job->fiber);
    fiber_join(job->fiber);
    if (!can_never_finish && !job->is_noticed && !job->run.stop.message &&
        map_get_bool(job->run.result, "failed", false))
        report_failure(job);
    invocation_clear(&job->invocation);
    value_unref(job->run.environment);
    value_unref(job->run.result);
    error_clear(&job->run.stop);
    free(job->execution.name);
    free(job->execution.directory_name);
    free(job->id);
    free(job);
}

void background_finish(struct play *play)
{
    bool has_warned = false;
    while (play->background) {
        struct background_task *job = play->background;
        play->background = job->next;
        if (!job->run.result && !job->run.host->failed && !has_warned) {
            event_info("waiting for the async job '%s'", job->execution.name);
            has_warned = true;
        }
        finish_background_task(job);
    }
}
