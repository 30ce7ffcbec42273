/* Attributes and commits the results of tasks and of async jobs. */
#include "checkpoint_log.h"
#include "result_parser.h"
#include "run.h"

#include "e2c/base/text.h"
#include "e2c/validity/validity.h"

#include <signal.h>
#include <string.h>

/* Returns the id that gives `host` its `_self` in this entry. */
static const char *get_host_id(struct play *play, const struct host *host)
{
    const struct plan *plan = play->plan;
    if (!play->ids) {
        autoerror struct error ignored = {0};
        autoset struct index_set matched = {0};
        (void)plan_select_roles(plan, value_get_text(play->entry->selector), &matched, &ignored);
        play->ids = value_map();
        for (size_t i = plan->role_count; i-- > 0;)
            map_set(play->ids, plan->nodes[plan->roles[i].node]->name,
                    value_string(plan->roles[i].id));
        for (size_t i = matched.count; i-- > 0;) {
            const struct role *role = &plan->roles[matched.items[i]];
            map_set(play->ids, plan->nodes[role->node]->name, value_string(role->id));
        }
    }
    return map_get_text(play->ids, host->node->name);
}

struct task_origin values_get_origin(const struct task_run *run)
{
    const struct task_execution *step = run->execution;
    const struct phase_run *phase = &step->play->run;
    return (struct task_origin){.task = step->number,
                                .name = step->name,
                                .node = value_get_text(run->host->name),
                                .position = run->host->index,
                                .id = get_host_id(step->play, run->host),
                                .phase = phase_get_name(phase->phase),
                                .app_conf = phase->app_conf};
}

void values_begin(struct task_run *run)
{
    const struct task *task = run->execution->task;
    /* Output that async_status repeats is counted as the job's. */
    bool reads_tags = !module_has_trait(task->module, MODULE_READS_JOB);
    run->output.result_parser =
        result_parser_create(map_get(task->keywords, "results"), reads_tags);
}

static void feed_debug_value(struct result_parser *result_parser, const struct value *debug_value)
{
    LIST_EACH (item, debug_value)
        feed_debug_value(result_parser, item);
    if (!value_get_text(debug_value))
        return;
    result_parser_feed(result_parser, 1, debug_value->string.text, debug_value->string.length);
    result_parser_feed(result_parser, 1, "\n", 1);
}

void values_commit(struct task_run *run, const struct value *result,
                   const struct value *debug_value, const char *status)
{
    struct result_parser *result_parser = run->output.result_parser;
    if (!result_parser)
        return;
    /* A message that repeats a command's output would count its results twice. */
    const struct value *message = map_get(run->execution->task->args, "msg");
    autofree char *message_source = message && debug_value ? value_to_text(message) : nullptr;
    if (message_source && (strstr(message_source, "E2C_RESULT") ||
                           map_get(run->execution->task->keywords, "results")))
        feed_debug_value(result_parser, debug_value);
    if (run->is_secret)
        result_parser_restart(result_parser, nullptr);
    bool is_truncated = map_get_bool(result, "failed", false) && map_get_int(result, "rc", -1) < 0;
    result_parser_commit(result_parser, status, !is_truncated);
}

void values_emit(struct task_run *run)
{
    if (!run->output.result_parser)
        return;
    const struct task_origin fields = values_get_origin(run);
    autovalue struct value *origin = message_to_value(MESSAGE_REF(task_origin, &fields));
    /* A task that `resume` runs again replaces its earlier results. */
    if (run->key)
        map_set(origin, "key",
                value_printf("%s %s",
                             checkpoint_log_get_id(run->execution->play->run.checkpoint_log),
                             run->key));
    bool has_run = !map_get_bool(run->result, "skipped", false) &&
                   !map_get_bool(run->result, "failed", false) && run->job_limit_s <= 0;
    result_parser_emit(run->output.result_parser, origin, has_run && !run->is_secret);
}

/* Finalize often ends what launch started, which is no failure. */
static bool has_failed(const struct job_status *job)
{
    int64_t rc = job->rc;
    int64_t signal_number = rc < 0 ? -rc : rc - 128;
    bool was_ended = job->is_stopped || signal_number == SIGTERM || signal_number == SIGINT ||
                     signal_number == SIGKILL || signal_number == SIGHUP;
    return job->has_timed_out || job->has_lost_output || (rc != 0 && !was_ended);
}

struct result_parser *values_begin_job(const struct job_status *job)
{
    return result_parser_create(job->label.result_patterns, true);
}

void values_emit_job(struct result_parser *result_parser, const struct node *node,
                     const struct job_status *job)
{
    if (job->label.is_secret || !job->label.origin)
        return;
    autovalue struct value *origin = message_to_value(MESSAGE_REF(task_origin, job->label.origin));
    map_set(origin, "key", value_printf("job %s %s", node->name, job->id));
    map_set(origin, "started", value_float(job->start));
    if (job->has_lost_output)
        violation_report(CHECK_RESULTS_INCOMPLETE, (struct source_location){0},
                         "%s: the output of the async job '%s' is truncated: the disk was full",
                         node->name, job->label.origin->name);
    bool is_complete = job->is_finished && job->rc >= 0;
    result_parser_commit(result_parser, has_failed(job) ? "failed" : "ok", is_complete);
    result_parser_emit(result_parser, origin, !has_failed(job));
}
