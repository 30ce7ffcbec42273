/* Async jobs after their tasks have ended: saves their output and detects failures. A job's label
 * comes back from its node, so it is untrusted data. */
#include "jobs.h"

#include "result_parser.h"

#include "e2c/base/collections.h"
#include "e2c/base/digest.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <math.h>
#include <signal.h>
#include <string.h>

enum { MAX_EXCERPT_BYTES = 400, SHELL_SIGNAL_BASE = 128 };

/* An ampersand that is no part of `&&` or of a redirection. */
static bool has_background_operator(const char *command)
{
    for (const char *cursor = command; cursor && (cursor = strchr(cursor, '&')); cursor++) {
        if (cursor > command && !strchr("&<>|", cursor[-1]) && cursor[1] != '&' && cursor[1] != '>')
            return true;
    }
    return false;
}

static char *create_completion_key(const struct task_run *run, const char *location)
{
    autobuffer struct buffer identity = {0};
    buffer_printf(&identity, "%s %s ", location ?: "", run->host->node->name);
    value_print(&identity, run->execution->task->args);
    return compute_sha256(identity.data, identity.length);
}

void job_describe_request(const struct task_run *run, const struct value *command,
                          struct exec_request *request)
{
    const struct task_execution *step = run->execution;
    bool is_launch = step->play->run.phase == PHASE_LAUNCH;
    request->is_job = run->job_limit_s > 0;
    if (!request->is_job && !(is_launch && has_background_operator(value_get_text(command))))
        return;
    struct job_label *label = &request->label;
    label->name = step->name;
    label->location = MESSAGE_OWN(request, source_location_format(step->task->location));
    label->is_shell_job = !request->is_job;
    if (is_launch)
        request->completion_key = MESSAGE_OWN(request, create_completion_key(run, label->location));
    if (!request->is_job)
        return;
    struct task_origin *origin = MESSAGE_OWN(request, xmalloc(sizeof *origin));
    *origin = values_get_origin(run);
    label->origin = origin;
    label->limit_s = run->job_limit_s;
    label->result_directory = step->play->run.result_directory;
    label->task_directory = step->directory_name;
    label->command = command;
    label->result_patterns = map_get(step->task->keywords, "results");
    label->is_secret = run->is_secret;
}

struct value *job_make_started_result(const struct task_run *run, const char *id)
{
    if (run->is_secret)
        map_set(run->execution->play->secret_jobs, id, value_null());
    return MAP({"started", value_int(1)}, {"finished", value_int(0)},
               {"ansible_job_id", value_string(id)}, {"changed", value_bool(true)});
}

struct job_output_saver {
    const struct plan *plan;
    const struct phase_run *run;
    struct value *failed;
};

const struct node *job_get_node(const struct plan *plan, size_t index)
{
    const struct node *node =
        index < plan->node_count ? plan->nodes[index] : cluster_get_controller_node();
    return cluster_is_connected(node) ? node : nullptr;
}

char *job_describe(const struct job_status *job)
{
    const struct job_label *label = &job->label;
    const char *name = label->name ?: "unnamed";
    if (label->service)
        return xasprintf("the process '%s' of the service %s", name, label->service);
    return xasprintf("the %s '%s' (%s)",
                     label->is_shell_job ? "background command of" : "async job", name,
                     label->location ? path_get_basename(label->location) : "no task");
}

int job_read(const struct node *node, const struct job_status *job, bool marks_noticed,
             struct output *output, struct job_status *status, struct error *err)
{
    const struct job_status_request request = {.id = job->id,
                                               .sends_partial_output = !job->label.is_secret,
                                               .marks_noticed = marks_noticed};
    scoped(call) struct call *call = cluster_start_call(node, job_status_rpc(&request, status));
    struct call_output chunk;
    int has_more = 0;
    while ((has_more = call_read(call, &chunk, err)) > 0) {
        if (!chunk.message.type &&
            output_write(output, chunk.stream, chunk.bytes, chunk.length, err) < 0)
            return -1;
    }
    return has_more < 0 ? -1 : call_wait(call, err);
}

/* Emits the job's duration by its node's clock. The end time of a stopped job is not known. */
static void emit_job_seen(const struct job_status *job)
{
    const struct task_origin *origin = job->label.origin;
    if (!origin || job->is_stopped)
        return;
    double seconds = round((job->end - job->start) * 1e3) / 1e3;
    event_emit("job_seen",
               MAP({"task", value_int(origin->task)}, {"node", value_string(origin->node)},
                   {"seconds", job->is_finished ? value_float(seconds) : nullptr},
                   {"rc", job->is_finished ? value_int(job->rc) : nullptr}));
}

/* As job_read(), and records the results in that output. */
[[nodiscard]] static int reap_job(const struct node *node, const struct job_status *job,
                                  bool marks_noticed, struct output *output, struct error *err)
{
    output->result_parser = values_begin_job(job);
    automessage struct job_status status = {0};
    int result = job_read(node, job, marks_noticed, output, &status, err);
    if (result == 0) {
        values_emit_job(output->result_parser, node, &status);
        emit_job_seen(&status);
    }
    result_parser_destroy(STEAL(output->result_parser));
    return result;
}

[[nodiscard]] static int get_job_status(const struct node *node, const char *id,
                                        struct job_status *status, struct error *err)
{
    return cluster_call(node, job_status_rpc(&(struct job_status_request){.id = id}, status), err);
}

void job_record_results(const struct node *node, const char *id)
{
    autoerror struct error reported_by_the_task = {0};
    automessage struct job_status job = {0};
    autooutput struct output output = {0};
    if (get_job_status(node, id, &job, &reported_by_the_task) == 0)
        (void)reap_job(node, &job, false, &output, &reported_by_the_task);
}

static struct value *format_last_output(const struct node *node, struct output *output)
{
    autovalue struct value *errors = output_take_tail(output, 2);
    autovalue struct value *tail = errors ? value_ref(errors) : output_take_tail(output, 1);
    if (!tail)
        return nullptr;
    size_t length = tail->string.length;
    autofree char *end = text_trim(value_get_text(tail) +
                                   (length > MAX_EXCERPT_BYTES ? length - MAX_EXCERPT_BYTES : 0));
    struct buffer text = {0};
    buffer_printf(&text, "; its last output on %s: ", node->name);
    text_add_printable(&text, end, strlen(end));
    return value_from_buffer(&text);
}

bool job_has_phase(const struct job_status *job, enum phase phase)
{
    return job->label.origin && text_equal(job->label.origin->phase, phase_get_name(phase));
}

/* Returns 0 if the job exited normally. */
static int64_t get_signal(const struct job_status *job)
{
    int rc = job->rc;
    if (rc > SHELL_SIGNAL_BASE && rc < SHELL_SIGNAL_BASE + NSIG)
        return rc - SHELL_SIGNAL_BASE;
    return rc < 0 ? -(int64_t)rc : 0;
}

bool job_was_signalled(const struct job_status *job)
{
    return get_signal(job) != 0;
}

bool job_has_failed_unnoticed(const struct job_status *job)
{
    bool was_terminated = get_signal(job) == SIGTERM || get_signal(job) == SIGINT;
    return job->is_finished && !job->is_noticed && !job->is_stopped &&
           (job->has_timed_out || (job->rc != 0 && !was_terminated));
}

void job_groups_add(struct value *groups, const char *description, const struct node *node)
{
    struct value *nodes = map_ensure_list(map_ensure_map(groups, description), "nodes");
    if (!list_has_text(nodes, node->name))
        list_add(nodes, value_string(node->name));
}

void job_groups_add_failure(struct value *groups, const struct node *node,
                            const struct job_status *job, struct output *output)
{
    autofree char *name = job_describe(job);
    int rc = job->rc;
    autofree char *description =
        job->has_timed_out
            ? xasprintf("%s failed: it was killed at its limit of %g s", name, job->label.limit_s)
            : xasprintf("%s failed with %s %d", name, rc < 0 ? "signal" : "exit code", abs(rc));
    if (!map_get(groups, description))
        map_set(groups, description, MAP({"output", format_last_output(node, output)}));
    job_groups_add(groups, description, node);
}

static char *format_group(const struct pair *group)
{
    autofree char *nodes = text_fold_names(map_get(group->value, "nodes"));
    return xasprintf("%s: %s%s", nodes, value_get_text(group->key),
                     map_get_text(group->value, "output") ?: "");
}

void job_groups_warn(const struct value *groups, const char *hint)
{
    MAP_EACH (group, groups) {
        autofree char *text = format_group(group);
        event_message("warning", (struct source_location){0}, text, hint);
    }
}

void job_groups_report_violations(const struct value *groups, enum validity_check check)
{
    MAP_EACH (group, groups) {
        autofree char *text = format_group(group);
        violation_report(check, (struct source_location){0}, "%s", text);
    }
}

void job_check_before_erasing(const struct node *node, const char *id)
{
    autoerror struct error reported_by_the_task = {0};
    automessage struct job_status job = {0};
    if (get_job_status(node, id, &job, &reported_by_the_task) < 0 ||
        !job_has_failed_unnoticed(&job))
        return;
    autovalue struct value *groups = value_map();
    autooutput struct output output = {0};
    (void)job_read(node, &job, false, &output, nullptr, &reported_by_the_task);
    job_groups_add_failure(groups, node, &job, &output);
    job_groups_report_violations(groups, CHECK_JOB_FAILED);
}

/* Returns the directory of this run that `label` refers to, or NULL for a job of another run. Jobs
 * of prepare belong one level above a configuration's directory. */
static char *find_result_directory(const struct phase_run *run, const struct job_label *label)
{
    if (text_equal(label->result_directory, run->result_directory))
        return xstrdup(run->result_directory);
    autofree char *parent = run->app_conf ? path_get_parent(run->result_directory) : nullptr;
    return text_equal(label->result_directory, parent) ? STEAL(parent) : nullptr;
}

/* A task that loops leaves several jobs, whose output shares its files. */
static struct output *get_job_output(struct output **outputs, size_t *count, const char *results,
                                     const char *directory, const char *node)
{
    for (size_t i = 0; i < *count; i++) {
        if (text_equal((*outputs)[i].directory_name, directory) &&
            text_equal((*outputs)[i].node, node))
            return &(*outputs)[i];
    }
    struct output *output = APPEND(*outputs, *count);
    *output = (struct output){.result_directory = text_intern(results),
                              .directory_name = text_intern(directory),
                              .node = text_intern(node),
                              .task = -1,
                              .replaces = true};
    return output;
}

/* Finalize often kills what launch started, which must not count against the next configuration;
 * only a job that ended by itself causes a warning. */
[[nodiscard]] static int save_job(const struct job_output_saver *saver, const struct node *node,
                                  const struct job_status *job, struct output *output,
                                  struct error *err)
{
    bool is_from_prepare = job_has_phase(job, PHASE_PREPARE);
    if (reap_job(node, job, !is_from_prepare, output, err) < 0)
        return -1;
    if (!is_from_prepare && job_has_failed_unnoticed(job) && !job_was_signalled(job))
        job_groups_add_failure(saver->failed, node, job, output);
    return 0;
}

[[nodiscard]] static int save_jobs(const struct job_output_saver *saver, const struct node *node,
                                   const struct job_list *list, struct error *err)
{
    autofree struct output *outputs = nullptr;
    size_t count = 0;
    int status = 0;
    for (size_t i = 0; i < list->jobs_count; i++) {
        const struct job_status *job = &list->jobs[i];
        const struct job_label *label = &job->label;
        autofree char *results = find_result_directory(saver->run, label);
        if (!results || !label->origin || !label->task_directory || !label->task_directory[0])
            continue;
        autofree char *directory = safe_file_name(label->task_directory);
        const char *name = node == cluster_get_controller_node() ? label->origin->node : node->name;
        struct output *output = get_job_output(&outputs, &count, results, directory, name);
        if ((status = save_job(saver, node, job, output, err)) < 0)
            break;
    }
    for (size_t i = 0; i < count; i++)
        output_close(&outputs[i]);
    return status;
}

[[nodiscard]] static int visit_node(size_t index, void *context, struct error *err)
{
    struct job_output_saver *saver = context;
    const struct node *node = job_get_node(saver->plan, index);
    if (!node)
        return 0;
    automessage struct job_list list = {0};
    if (cluster_call(node, jobs_rpc(nullptr, &list), err) < 0)
        return -1;
    return save_jobs(saver, node, &list, err);
}

void jobs_save_output(const struct plan *plan, const struct phase_run *run)
{
    autoerror struct error err = {0};
    autovalue struct value *failed = value_map();
    struct job_output_saver saver = {.plan = plan, .run = run, .failed = failed};
    if (parallel_bounded(plan->node_count + 1, visit_node, &saver, &err) < 0)
        event_warning("cannot save what async jobs printed: %s", err.message);
    job_groups_warn(failed, nullptr);
}
