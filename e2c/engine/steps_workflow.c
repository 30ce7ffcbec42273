/* The steps that run the workflow's phases. */
#include "e2c/engine/steps.h"

#include "provenance/collector.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/base/units.h"
#include "e2c/loop/loop.h"
#include "e2c/timeline/timeline.h"

[[nodiscard]] static int run_phase(struct session *session, enum phase phase, struct error *err)
{
    autofree char *program = path_resolve("/proc/self/exe", err);
    autofree char *directory =
        record_ensure_configuration_directory(session->record, session->app_conf, err);
    if (!program || !directory)
        return -1;
    autofree char *path = progress_get_checkpoint_log_path(session->progress);
    if (!progress_is_resuming_step(session->progress))
        record_restart_phase(session->record, phase_get_name(phase), session->app_conf,
                             session->next_task);
    scoped(checkpoint_log) struct checkpoint_log *checkpoint_log =
        path ? checkpoint_log_open(path, err) : nullptr;
    if (path && !checkpoint_log)
        return -1;
    /* Tasks that another command runs are not in the checkpoint log of an interrupted run. */
    if (!session->progress)
        progress_discard(session->deployment->state->directory);
    if (phase != PHASE_LAUNCH)
        timeline_discard(session_get_plan(session));
    const char *exec_prefix[] = {program, "exec", session->deployment->state->directory, nullptr};
    struct phase_run run = {
        .phase = phase,
        .result_directory = directory,
        .app_conf = session->app_conf,
        .repeat = session->repeat,
        .next_task = &session->next_task,
        .exec_prefix = exec_prefix,
        .checkpoint_log = checkpoint_log,
        .globals_read = phase == PHASE_PREPARE ? session->read_by_prepare : nullptr,
        .has_incomplete_work =
            phase == PHASE_FINALIZE ? &session->has_incomplete_finalize : nullptr,
    };
    session->has_unsaved_results = true;
    record_set(session->record, "finalized", value_bool(false));
    int result = workflow_run_phase(session->deployment->experiment->workflow,
                                    session_get_plan(session), &run, err);
    session_collect_stub_calls(session);
    /* STATUS_USAGE promises that nothing was reserved. */
    if (result < 0 && err->status == STATUS_USAGE)
        error_status(err, STATUS_FAILED);
    return result;
}

/* Returns true if the current phase starts from its beginning, and has run before in this run. */
static bool is_phase_repeated(const struct session *session, enum phase phase)
{
    int start_count = 0;
    LIST_EACH (step, record_get_steps(session->record))
        start_count += text_equal(map_get_text(step, "step"), phase_get_name(phase));
    return start_count > 1 && !progress_is_resuming_step(session->progress);
}

[[nodiscard]] static int run_prepare_phase(struct session *session, struct error *err)
{
    struct state *state = session->deployment->state;
    bool has_earlier_jobs = is_phase_repeated(session, PHASE_PREPARE) ||
                            list_has_text(session->skipped_steps, "services");
    if (has_earlier_jobs && workflow_dismiss_jobs(session_get_plan(session),
                                                  phase_get_name(PHASE_PREPARE), nullptr, err) < 0)
        return -1;
    if (state->has_stopped[PHASE_PREPARE]) {
        state->has_stopped[PHASE_PREPARE] = false;
        if (state_write(state, err) < 0)
            return -1;
    }
    return run_phase(session, PHASE_PREPARE, err);
}

int step_prepare(struct session *session)
{
    return session_run_step(session, "prepare", run_prepare_phase);
}

[[nodiscard]] static int wait_for_duration(struct session *session, struct error *err)
{
    double now = clock_wall();
    double seconds = session->options->duration_s;
    if (seconds > 0)
        seconds = progress_resolve_time(session->progress, "duration_ends", now + seconds) - now;
    if (seconds <= 0)
        return 0;
    autofree char *time = format_seconds(round(seconds * 1e3) / 1e3);
    event_info("letting it run for %s", time);
    return loop_sleep(seconds, err);
}

[[nodiscard]] static int review_jobs(struct session *session, struct error *err)
{
    bool follows_finalize = false;
    LIST_EACH (step, record_get_steps(session->record)) {
        if (text_is_one_of(map_get_text(step, "step"),
                           (const char *[]){"prepare", "launch", "finalize", nullptr}))
            follows_finalize = text_equal(map_get_text(step, "step"), "finalize");
    }
    struct job_review_options options = {.time = REVIEW_BEFORE_FINALIZE,
                                         .waits =
                                             session->options->wait && !session->is_out_of_time,
                                         .follows_finalize = follows_finalize};
    return workflow_review_jobs(session_get_plan(session), options, err);
}

[[nodiscard]] static int review_jobs_before_launch(struct session *session, struct error *err)
{
    struct job_review_options options = {.time = REVIEW_BEFORE_LAUNCH,
                                         .launch_may_notice = workflow_launch_may_notice_jobs(
                                             session->deployment->experiment->workflow)};
    autofree char *directory =
        record_ensure_configuration_directory(session->record, session->app_conf, err);
    /* `resume` repeats a launch whose timeline has ended, also on nodes that kept its work. */
    if (directory && session->progress && session_get_plan(session)->event_count &&
        is_phase_repeated(session, PHASE_LAUNCH) &&
        workflow_end_launched_work(session_get_plan(session), err) < 0)
        return -1;
    if (!directory || (is_phase_repeated(session, PHASE_LAUNCH) &&
                       workflow_dismiss_jobs(session_get_plan(session),
                                             phase_get_name(PHASE_LAUNCH), directory, err) < 0))
        return -1;
    return workflow_review_jobs(session_get_plan(session), options, err);
}

[[nodiscard]] static struct timeline *open_timeline(struct session *session, struct error *err)
{
    const struct plan *plan = session_get_plan(session);
    if (plan->event_count && progress_is_resuming_step(session->progress))
        return timeline_attach(plan, progress_get_time(session->progress, TIMELINE_START_TIME),
                               record_get_directory(session->record), err);
    struct timeline *timeline = timeline_start(plan, err);
    if (timeline && plan->event_count)
        progress_set_time(session->progress, TIMELINE_START_TIME,
                          timeline_get_launch_time(timeline));
    return timeline;
}

[[nodiscard]] static int run_launch_tasks(struct session *session, struct error *err)
{
    int result = run_phase(session, PHASE_LAUNCH, err);
    if (result == 0)
        result = wait_for_duration(session, err);
    /* Awaited jobs are still part of the experiment, so the timed events continue meanwhile. */
    session->jobs_are_reviewed = result == 0 && session->options->wait;
    if (session->jobs_are_reviewed)
        result = review_jobs(session, err);
    else if (result == 0 && session->ends_after_launch)
        result = workflow_review_jobs(session_get_plan(session),
                                      (struct job_review_options){REVIEW_AFTER_LAUNCH}, err);
    return result;
}

/* Frees `watch` and `timeline`, which may be NULL. The links are read back as the events left them.
 */
[[nodiscard]] static int end_launch(struct session *session, struct network_watch *watch,
                                    struct timeline *timeline, struct error *err)
{
    autoerror struct error secondary = {0};
    if (session_get_plan(session)->event_count)
        progress_set_time(session->progress, TIMELINE_START_TIME, 0);
    bool has_failed = timeline && timeline_stop(timeline, err) < 0;
    has_failed |= network_watch_stop(watch, has_failed ? &secondary : err) < 0;
    has_failed |= timeline && timeline_close(timeline, has_failed ? &secondary : err) < 0;
    return has_failed ? -1 : 0;
}

[[nodiscard]] static int run_launch_phase(struct session *session, struct error *err)
{
    bool was_shaped = session->deployment->state->may_be_shaped;
    const char *directory = record_get_directory(session->record);
    if (network_check_before_launch(session_get_plan(session), was_shaped, directory, err) < 0)
        return -1;
    if (!progress_is_resuming_step(session->progress) &&
        (review_jobs_before_launch(session, err) < 0 ||
         (record_blocks_launch(session->record) &&
          session_fail_if_invalid(session, "launch was not started", err) < 0)))
        return -1;
    struct network_watch *watch = network_watch_start(
        session_get_plan(session), progress_is_resuming_step(session->progress), directory, err);
    if (!watch)
        return -1;
    struct timeline *timeline = open_timeline(session, err);
    int result = timeline ? run_launch_tasks(session, err) : -1;

    autoerror struct error stop_failure = {0};
    if (end_launch(session, watch, timeline, &stop_failure) == 0)
        return result;
    if (result == 0)
        return error_copy(err, &stop_failure);
    if (stop_failure.status != STATUS_INTERRUPTED)
        event_error(&stop_failure);
    return -1;
}

static bool has_persistent_nodes(const struct state *state)
{
    for (size_t i = 0; i < state->lease_count; i++) {
        if (state->lease_records[i]->outlives_command)
            return true;
    }
    return false;
}

int step_launch(struct session *session)
{
    /* On other nodes, a kill leaves no results that would need the description. */
    if (has_persistent_nodes(session->deployment->state))
        provenance_collector_record_nodes_early(session->collector);
    if (step_check_services(session) < 0)
        return -1;
    if (session->before_launch)
        session->before_launch(session);
    return session_run_step_if_valid(session, "launch", run_launch_phase);
}

[[nodiscard]] static int run_finalize_phase(struct session *session, struct error *err)
{
    bool was_out_of_time = session->is_out_of_time;
    if (run_phase(session, PHASE_FINALIZE, err) < 0) {
        session->has_incomplete_finalize |=
            err->kind != ERROR_TASK_FAILED || err->status != STATUS_FAILED;
        return -1;
    }
    if (session->is_out_of_time && !was_out_of_time) /* one of its tasks was interrupted */
        return fail_as_interrupted(err);
    session->has_unsaved_results = false;
    record_set(session->record, "finalized", value_bool(true));
    return 0;
}

int step_finalize(struct session *session)
{
    provenance_collector_query_nodes(session->collector);
    session->has_unsaved_results = true;
    int reviewed = session->jobs_are_reviewed ? 0 : session_run_step(session, "jobs", review_jobs);
    session->jobs_are_reviewed = false;
    return session_run_step(session, "finalize", run_finalize_phase) < 0 ? -1 : reviewed;
}

[[nodiscard]] static int end_launched_work(struct session *session, struct error *err)
{
    return workflow_end_launched_work(session_get_plan(session), err);
}

/* The next repeat's prepare restarts its async jobs, whose ports would otherwise be in use. */
[[nodiscard]] static int end_repeat(struct session *session, struct error *err)
{
    if (workflow_end_prepared_jobs(session_get_plan(session), err) < 0)
        return -1;
    return end_launched_work(session, err);
}

int step_next_repeat(struct session *session)
{
    return session_run_step(session, "cleanup", end_repeat);
}

int step_next_configuration(struct session *session)
{
    return session_run_step_if_valid(session, "cleanup", end_launched_work);
}

int step_cleanup(struct session *session)
{
    return session_run_step(session, "cleanup", end_launched_work);
}
