/* The commands that acquire nodes: deploy, resume and layers-services. */
#include "e2c/engine/leases.h"
#include "e2c/engine/steps.h"
#include "e2c/engine/walltime.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"
#include "e2c/report/report.h"

#include <errno.h>

[[nodiscard]] static struct deployment *open_deployment(const struct run_options *options,
                                                        struct diagnostics *diagnostics,
                                                        struct error *err)
{
    scoped(experiment) struct experiment *experiment =
        load_and_validate_experiment(options, diagnostics, err);
    if (!experiment)
        return nullptr;
    scoped(deployment) struct deployment *deployment =
        deployment_lock(experiment->scenario->directory, options->command_line, err);
    if (!deployment)
        return nullptr;
    if (!options->fresh &&
        leases_check_reusable(deployment->state, experiment, options->stubs, err) < 0)
        return nullptr;
    deployment->experiment = STEAL(experiment);
    loop_catch_signals();
    return STEAL(deployment);
}

static void report_skipped_configurations(const struct value *app_confs, size_t first)
{
    autovalue struct value *left = value_list();
    for (size_t i = first; i < value_get_count(app_confs); i++)
        list_add(left, value_ref(list_get(app_confs, i)));
    autofree char *names = text_join(left, ", ");
    if (value_get_count(left) > 0)
        event_note("configurations not run: %s", names);
}

[[nodiscard]] static int pause_before_launch(struct session *session)
{
    autoerror struct error err = {0};
    if (session->options->pause && session->options->pause(&err) < 0)
        return session_fail(session, &err);
    return 0;
}

/* After any failure finalize still runs, to save results; nothing else starts. */
static void run_workflow_phases(struct session *session)
{
    const struct value *app_confs = session->options->experiment.app_confs;
    size_t count = value_get_count(app_confs) ?: 1;
    size_t launched = 0;
    if (step_prepare(session) == 0)
        (void)pause_before_launch(session);
    do {
        if (launched > 0 && step_next_configuration(session) < 0)
            break;
        session->app_conf = value_get_text(list_get(app_confs, launched));
        if (!session_has_failed(session)) {
            (void)step_launch(session);
            launched++;
        }
        (void)step_finalize(session);
        session->app_conf = nullptr;
    } while (launched < count && !session_has_failed(session));
    report_skipped_configurations(app_confs, launched);
}

[[nodiscard]] static int start_repeat(struct session *session)
{
    struct state *state = session->deployment->state;
    autoerror struct error err = {0};
    free(state->result);
    state->result = xstrdup(path_get_basename(record_get_directory(session->record)));
    if (state_write(state, &err) < 0)
        return session_fail(session, &err);
    return step_next_repeat(session);
}

void session_run(struct session *session)
{
    bool gets_nodes = session->repeat == session->options->first_repeat || session->get_nodes;
    if ((gets_nodes ? step_nodes(session) : start_repeat(session)) < 0)
        return;
    walltime_watch(session, false);
    monitoring_start(session);
    bool has_services = step_services(session) == 0;
    bool has_network = has_services && step_network(session, NETWORK_APPLY) == 0;
    if (has_network)
        run_workflow_phases(session);
    session_check_validity(session); /* a failed run of a sweep finalizes its services */
    if (has_services && step_finalize_services(session) < 0)
        session->has_unsaved_results |= has_network; /* also if an interrupt skipped the step */
    walltime_unwatch(session);
    monitoring_stop(session);
    if (has_network)
        (void)step_collect(session);
    session_check_validity(session);
}

void session_release(struct session *session)
{
    const struct run_options *options = session->options;
    session->frees_reserved =
        options->destroy || (options->destroy_on_fail && session_has_failed(session));
    session->frees_disposable = session->frees_reserved || !options->keep;
    step_release(session);
}

void release_unrecorded(struct state *state)
{
    for (size_t i = state->lease_count; i-- > 0;) {
        autoerror struct error err = {0};
        if (!state->lease_records[i]->outlives_command &&
            lease_release(state, state->lease_records[i], &err))
            event_error(&err);
    }
}

[[nodiscard]] static struct record *begin_run(const struct session *session,
                                              struct progress **progress, struct error *err)
{
    const struct run_options *options = session->options;
    const struct deployment *deployment = session->deployment;
    struct record *record = record_create(deployment->state->directory, options->command_line, err);
    if (!record)
        return nullptr;
    record_set(record, "repeat", value_int(session->repeat));
    record_set(record, "app_confs", value_ref(options->experiment.app_confs));
    *progress = progress_create(deployment->experiment, options,
                                path_get_basename(record_get_directory(record)), session->repeat);
    return record;
}

[[nodiscard]] static struct record *reopen_run(const struct session *session, struct error *err)
{
    autofree char *directory = state_get_result_directory(session->deployment->state);
    struct record *record =
        record_reopen(directory, session->options->command_line, report_discard, err);
    if (record)
        event_info("resuming %s", path_get_basename(directory));
    return record;
}

static void print_resume_hint(const struct session *session)
{
    const struct state *state = session->deployment->state;
    if (!session->progress)
        return;
    if (!session->progress->is_broken || session->is_out_of_time || state->lease_count == 0) {
        progress_discard(state->directory);
        return;
    }
    autofree char *directory = shell_quote(state->directory);
    event_note("`e2c resume %s` resumes this run", directory);
}

/* Takes ownership of `resumed`, the progress of the first run, or NULL to start from the
 * beginning. */
[[nodiscard]] static int run_repeats(struct deployment *deployment,
                                     const struct run_options *options, struct progress *resumed,
                                     const struct diagnostics *diagnostics, struct error *err)
{
    scoped(progress) struct progress *first = resumed;
    int status = STATUS_OK;
    int repeat = first ? (int)map_get_int(first->saved, "repeat", 0) : options->first_repeat;
    for (; status == STATUS_OK && repeat <= options->repeat; repeat++) {
        scoped(progress) struct progress *progress = STEAL(first);
        struct session session = {.options = options, .deployment = deployment, .repeat = repeat};
        struct record *record =
            progress ? reopen_run(&session, err) : begin_run(&session, &progress, err);
        if (!record) {
            status = -1;
            break;
        }
        session.progress = progress;
        if (options->repeat > options->first_repeat)
            event_info("run %d of %d", repeat + 1, options->repeat + 1);
        if (session_begin(&session, record,
                          repeat == options->first_repeat ? diagnostics : nullptr) == 0)
            session_run(&session);
        if (repeat == options->repeat || session_has_failed(&session))
            session_release(&session);
        status = session_end(&session);
        print_resume_hint(&session);
    }
    release_unrecorded(deployment->state);
    leases_report_held_nodes(deployment->state);
    return status;
}

int run_deploy(const struct run_options *options, struct error *err)
{
    autodiagnostics struct diagnostics diagnostics = {0};
    scoped(deployment) struct deployment *deployment = open_deployment(options, &diagnostics, err);
    return deployment ? run_repeats(deployment, options, nullptr, &diagnostics, err) : -1;
}

[[nodiscard]] static struct progress *find_progress(const struct state *state, struct error *err)
{
    scoped(progress) struct progress *progress = progress_read(state->directory, err);
    bool has_persistent_nodes = state->lease_count > 0;
    for (size_t i = 0; i < state->lease_count; i++)
        has_persistent_nodes &= state->lease_records[i]->outlives_command;
    if (progress && has_persistent_nodes &&
        text_equal(map_get_text(progress->saved, "result"), state->result))
        return STEAL(progress);
    if (progress || err->code == ENOENT) {
        error_set(err, "%s has no run to resume", state->directory);
        error_hint(err,
                   "only an interrupted `deploy` can be resumed, while its nodes are held; to "
                   "outlive SIGKILL, local and vm nodes need --keep. `e2c sweep` resumes a sweep");
    }
    error_status(err, STATUS_USAGE);
    return nullptr;
}

/* A launch whose timeline has ended cannot continue, since its tasks would miss the events. */
[[nodiscard]] static int mark_launch_without_timeline(const struct deployment *deployment,
                                                      const struct progress *progress,
                                                      struct error *err)
{
    if (!deployment->experiment->plan->event_count ||
        progress_get_time(progress, TIMELINE_START_TIME) > 0)
        return 0;
    autofree char *directory = state_get_result_directory(deployment->state);
    autovalue struct value *run = result_read(directory, err);
    if (!run)
        return error_status(err, STATUS_USAGE);
    const char *launch = nullptr;
    LIST_EACH (step, map_get(run, "steps"))
        launch = text_equal(map_get_text(step, "step"), "launch") ? map_get_text(step, "status")
                                                                  : launch;
    deployment->state->has_stopped[PHASE_LAUNCH] |= launch && !text_equal(launch, "ok");
    return 0;
}

/* Changes nothing on failure, so that resuming can be retried. */
[[nodiscard]] static int prepare_to_resume(struct deployment *deployment,
                                           const struct progress *progress,
                                           const struct run_options *options, struct error *err)
{
    autodiagnostics struct diagnostics diagnostics = {0};
    bool has_nodes = map_get_int(progress->saved, "repeat", 0) > 0 ||
                     value_get_count(map_get(progress->saved, "steps"));
    if (has_nodes
            ? deployment_load(deployment, options->experiment.app_confs, &diagnostics, err) < 0
            : !(deployment->experiment = load_and_validate_experiment(options, &diagnostics, err)))
        return -1;
    if (progress_check_inputs(progress, deployment->experiment, err) < 0 ||
        mark_launch_without_timeline(deployment, progress, err) < 0)
        return -1;
    loop_catch_signals();
    if (has_nodes && deployment_connect(deployment, nullptr, err) < 0)
        return err->hint ? -1
                         : error_hint(err, "resume once every node answers, or save what is left "
                                           "with `e2c finalize`");
    if (has_nodes && progress_predates_boot(progress))
        event_warning("this machine has restarted; after a power cut, the tasks of its last "
                      "half minute may run again");
    return 0;
}

/* The remaining launches may depend on background work that was stopped with the retained nodes. */
[[nodiscard]] static int rewind_stopped_phase(struct state *state, struct progress *progress,
                                              const struct run_options *options, struct error *err)
{
    enum phase phase = state->has_stopped[PHASE_PREPARE] ? PHASE_PREPARE : PHASE_LAUNCH;
    if (!state->has_stopped[phase])
        return 0;
    bool is_rewound =
        progress_rewind(progress, phase, value_get_count(options->experiment.app_confs) ?: 1);
    if (progress->is_broken) { /* the run would start over, on new nodes */
        error_set(err, "cannot record where the run resumes");
        return error_hint(err, "`e2c finalize` saves what it has produced");
    }
    if (is_rewound)
        event_note("%s starts again from its first task, since its background work or its timed "
                   "events were stopped",
                   phase_get_name(phase));
    state->has_stopped[PHASE_LAUNCH] = false;
    return state_write(state, err);
}

int run_resume(const struct run_options *user_options, struct error *err)
{
    struct run_options options = *user_options;
    scoped(deployment) struct deployment *deployment =
        deployment_lock(options.experiment.scenario_directory, options.command_line, err);
    scoped(progress) struct progress *progress =
        deployment ? find_progress(deployment->state, err) : nullptr;
    if (!progress)
        return -1;
    struct state *state = deployment->state;
    autovalue struct value *storage = value_list();
    if (progress_restore_options(progress, &options, storage, err) < 0)
        return -1;
    options_inherit(&options, &state->options, OPTION_CUMULATIVE, storage);
    options_copy(&state->options, &options, OPTION_CUMULATIVE, state->option_storage);
    /* A step command may have changed the settings since the run began. */
    state->options.experiment.scenario.settings = options.experiment.scenario.settings;
    list_add(state->option_storage, value_ref(storage));
    if (prepare_to_resume(deployment, progress, &options, err) < 0 ||
        rewind_stopped_phase(deployment->state, progress, &options, err) < 0)
        return -1;
    return run_repeats(deployment, &options, STEAL(progress), nullptr, err);
}

int run_layers_services(const struct run_options *options, struct error *err)
{
    struct run_options keep_options = *options;
    keep_options.keep = true;
    autodiagnostics struct diagnostics diagnostics = {0};
    scoped(deployment) struct deployment *deployment =
        open_deployment(&keep_options, &diagnostics, err);
    struct record *record =
        deployment ? record_create(deployment->state->directory, keep_options.command_line, err)
                   : nullptr;
    if (!record)
        return -1;
    struct session session = {.options = &keep_options, .deployment = deployment};
    if (session_begin(&session, record, &diagnostics) == 0 && step_nodes(&session) == 0) {
        walltime_watch(&session, false);
        monitoring_start(&session);
        (void)step_services(&session);
        walltime_unwatch(&session);
    }
    int status = session_end(&session);
    leases_report_held_nodes(deployment->state);
    return status;
}
