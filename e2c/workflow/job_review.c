/* Finds the async jobs and plugin processes that failed unnoticed, which violates job_failed. */
#include "jobs.h"
#include "walk.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/cluster/node_set.h"

constexpr int WAIT_STEP_S = 3600;

/* A job that fails at its start must be detected even if it was the last task. */
constexpr double MIN_JOB_AGE_S = 0.25;

struct review {
    const struct plan *plan;
    struct job_review_options options;
    struct value *running_groups, *failed_groups, *ended_groups, *overdue_groups;
    struct value *reported_ids; /* for each node, a list */
};

static bool is_plugin_process(const struct job_status *job)
{
    return job->label.service != nullptr;
}

/* Waits at most `timeout_s` for the job to finish, and updates `*job`. */
[[nodiscard]] static int wait_for_job(const struct node *node, struct job_status *job,
                                      double timeout_s, struct error *err)
{
    const struct job_status_request request = {.id = job->id, .wait_s = timeout_s};
    return cluster_call(node, job_status_rpc(&request, job), err);
}

/* Waits for the job as long as the review requires, and updates `*job`. */
[[nodiscard]] static int wait_for_reviewed_job(const struct review *review, const struct node *node,
                                               struct job_status *job, struct error *err)
{
    double timeout_s = job->is_finished ? 0 : MIN_JOB_AGE_S - job->age_s;
    if (timeout_s > 0 && review->options.time != REVIEW_BEFORE_LAUNCH &&
        wait_for_job(node, job, fmin(timeout_s, MIN_JOB_AGE_S), err) < 0)
        return -1;
    /* A process that a plugin spawned is meant to run until its service is finalized. */
    if (job->is_finished || is_plugin_process(job) ||
        review->options.time != REVIEW_BEFORE_FINALIZE)
        return 0;
    autofree char *name = job_describe(job);
    autofree char *description = xasprintf("%s is still running", name);
    if (review->options.waits && !map_get(review->running_groups, description))
        event_info("waiting for %s", name);
    job_groups_add(review->running_groups, description, node);
    while (review->options.waits && !job->is_finished) {
        if (wait_for_job(node, job, WAIT_STEP_S, err) < 0)
            return -1;
    }
    return 0;
}

static bool is_reviewed(const struct review *review, const struct job_status *job)
{
    if (review->options.time != REVIEW_BEFORE_LAUNCH)
        return !job_has_phase(job, PHASE_FINALIZE) || review->options.waits;
    return is_plugin_process(job) ||
           (job_has_phase(job, PHASE_PREPARE) && !review->options.launch_may_notice);
}

/* Ending by SIGTERM or SIGINT is no failure, but a launch may not expect it. */
static void check_plugin_process(const struct review *review, const struct node *node,
                                 const struct job_status *job)
{
    if (review->options.time != REVIEW_BEFORE_LAUNCH || !is_plugin_process(job) ||
        !job_was_signalled(job) || job->is_stopped || job->is_noticed)
        return;
    autofree char *name = job_describe(job);
    autofree char *description = xasprintf("%s was terminated before this launch", name);
    job_groups_add(review->ended_groups, description, node);
}

[[nodiscard]] static int review_job(const struct review *review, size_t node_index,
                                    const struct job_status *listed, struct error *err)
{
    const struct node *node = job_get_node(review->plan, node_index);
    automessage struct job_status current = {0};
    message_copy(&current, MESSAGE_REF(job_status, listed));
    const struct job_status *job = &current;
    if (wait_for_reviewed_job(review, node, &current, err) < 0)
        return -1;
    if (!job_has_failed_unnoticed(job)) {
        check_plugin_process(review, node, job);
        return 0;
    }
    if (job_has_phase(job, PHASE_FINALIZE) ||
        (review->options.follows_finalize && job_was_signalled(job) && !job->has_timed_out))
        return 0;
    autooutput struct output output = {0};
    int result = job_read(node, job, false, &output, nullptr, err);
    job_groups_add_failure(review->failed_groups, node, job, &output);
    /* The other jobs serve every launch, so each launch must report them. */
    if (job_has_phase(job, PHASE_LAUNCH))
        list_add(list_get(review->reported_ids, node_index), value_string(job->id));
    return result;
}

/* Leaves `list` empty if `node` is NULL. */
[[nodiscard]] static int list_jobs(const struct node *node, struct job_list *list,
                                   struct error *err)
{
    return node ? cluster_call(node, jobs_rpc(nullptr, list), err) : 0;
}

/* A server runs until finalize in every run. Work that completed in an earlier run is no server,
 * and the node still has the files that it wrote then. */
[[nodiscard]] static int review_completion(const struct review *review, const struct node *node,
                                           struct error *err)
{
    automessage struct job_list list = {0};
    if (cluster_call(node, completion_review_rpc(nullptr, &list), err) < 0)
        return -1;
    for (size_t i = 0; i < list.jobs_count; i++) {
        const struct job_status *job = &list.jobs[i];
        autofree char *name = job_describe(job);
        autofree char *description =
            xasprintf("%s is still running, though it completed before finalize in an earlier run, "
                      "whose files may be read in place of its own",
                      name);
        autooutput struct output no_output = {0};
        if (!job->is_finished)
            job_groups_add(review->overdue_groups, description, node);
        else if (job_has_failed_unnoticed(job))
            job_groups_add_failure(review->failed_groups, node, job, &no_output);
    }
    return 0;
}

[[nodiscard]] static int review_node(size_t index, void *context, struct error *err)
{
    const struct review *review = context;
    const struct node *node = job_get_node(review->plan, index);
    automessage struct job_list list = {0};
    if (list_jobs(node, &list, err) < 0)
        return -1;
    for (size_t i = 0; i < list.jobs_count; i++) {
        const struct job_status *job = &list.jobs[i];
        if (is_reviewed(review, job) && review_job(review, index, job, err) < 0)
            return -1;
    }
    if (list.needs_completion_review.value && review->options.time == REVIEW_BEFORE_FINALIZE)
        return review_completion(review, node, err);
    return 0;
}

[[nodiscard]] static int mark_noticed(const struct node *node, const char *id, struct error *err)
{
    const struct job_status_request request = {.id = id, .marks_noticed = true};
    return cluster_call(node, job_status_rpc(&request, nullptr), err);
}

[[nodiscard]] static int mark_reported(size_t index, void *context, struct error *err)
{
    const struct review *review = context;
    LIST_EACH (id, list_get(review->reported_ids, index)) {
        if (mark_noticed(job_get_node(review->plan, index), value_get_text(id), err) < 0)
            return -1;
    }
    return 0;
}

int workflow_review_jobs(const struct plan *plan, struct job_review_options options,
                         struct error *err)
{
    autovalue struct value *running_groups = value_map();
    autovalue struct value *failed_groups = value_map();
    autovalue struct value *ended_groups = value_map();
    autovalue struct value *overdue_groups = value_map();
    autovalue struct value *reported_ids = value_list();
    for (size_t i = 0; i <= plan->node_count; i++)
        list_add(reported_ids, value_list());
    struct review review = {plan,         options,        running_groups, failed_groups,
                            ended_groups, overdue_groups, reported_ids};
    int result = parallel_bounded(plan->node_count + 1, review_node, &review, err);
    job_groups_report_violations(failed_groups, CHECK_JOB_FAILED);
    job_groups_report_violations(overdue_groups, CHECK_RESULTS_INCOMPLETE);
    job_groups_warn(ended_groups, nullptr);
    job_groups_warn(options.waits ? nullptr : running_groups,
                    "if finalize needs its results, use --wait, --duration or async_status");
    /* Only after run.json has them, so that a killed controller loses no failure. */
    if (result == 0)
        result = parallel_bounded(plan->node_count + 1, mark_reported, &review, err);
    return result < 0 ? error_wrap(err, "cannot review the async jobs") : 0;
}

static bool find_job_reader(const struct task_visit *visit, void *has_reader)
{
    *(bool *)has_reader |= task_has_unknown_body(visit->task) ||
                           module_has_trait(visit->task->module, MODULE_READS_JOB);
    return true;
}

static bool may_read_job_status(const struct task_list *tasks)
{
    bool has_reader = false;
    task_walk_list(&(struct task_walker){find_job_reader, .visits_disabled = true}, tasks, nullptr,
                   &has_reader);
    return has_reader;
}

bool workflow_launch_may_notice_jobs(const struct workflow *workflow)
{
    for (size_t i = 0; i < workflow->entry_count; i++) {
        if (may_read_job_status(&workflow->entries[i].phases[PHASE_LAUNCH]) ||
            may_read_job_status(&workflow->entries[i].handlers))
            return true;
    }
    return false;
}

struct dismissal {
    const struct plan *plan;
    const char *phase;
    const char *result_directory;
};

[[nodiscard]] static int dismiss_node_jobs(size_t index, void *context, struct error *err)
{
    const struct dismissal *dismissal = context;
    const struct node *node = job_get_node(dismissal->plan, index);
    automessage struct job_list list = {0};
    if (list_jobs(node, &list, err) < 0)
        return -1;
    for (size_t i = 0; i < list.jobs_count; i++) {
        const struct job_status *job = &list.jobs[i];
        const char *phase = job->label.origin ? job->label.origin->phase : nullptr;
        if (!job->is_noticed && !job->is_stopped && (job->rc != 0 || job->has_timed_out) &&
            (!dismissal->phase || text_equal(phase, dismissal->phase)) &&
            (!dismissal->result_directory ||
             text_equal(job->label.result_directory, dismissal->result_directory)) &&
            mark_noticed(node, job->id, err) < 0)
            return -1;
    }
    return 0;
}

int workflow_dismiss_jobs(const struct plan *plan, const char *phase, const char *result_directory,
                          struct error *err)
{
    struct dismissal dismissal = {plan, phase, result_directory};
    return parallel_bounded(plan->node_count + 1, dismiss_node_jobs, &dismissal, err);
}

[[nodiscard]] static int stop_phase(const struct node *node, enum phase phase, struct error *err)
{
    struct node *nodes[] = {(struct node *)node};
    return cluster_stop_requests((struct node_set){nodes, 1}, phase_get_name(phase), nullptr, err);
}

[[nodiscard]] static int stop_launched(size_t index, void *context, struct error *err)
{
    const struct node *node = job_get_node(context, index);
    return node ? stop_phase(node, PHASE_LAUNCH, err) : 0;
}

int workflow_end_launched_work(const struct plan *plan, struct error *err)
{
    if (parallel_bounded(plan->node_count + 1, stop_launched, (void *)plan, err) < 0)
        return -1;
    return workflow_dismiss_jobs(plan, phase_get_name(PHASE_LAUNCH), nullptr, err);
}

[[nodiscard]] static int stop_prepared(size_t index, void *context, struct error *err)
{
    const struct node *node = job_get_node(context, index);
    automessage struct job_list list = {0};
    if (list_jobs(node, &list, err) < 0)
        return -1;
    for (size_t i = 0; i < list.jobs_count; i++) {
        const struct job_status *job = &list.jobs[i];
        if (job_has_phase(job, PHASE_PREPARE) && !job->is_finished)
            return stop_phase(node, PHASE_PREPARE, err);
    }
    return 0;
}

int workflow_end_prepared_jobs(const struct plan *plan, struct error *err)
{
    return parallel_bounded(plan->node_count + 1, stop_prepared, (void *)plan, err);
}
