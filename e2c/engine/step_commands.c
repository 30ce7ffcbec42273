/* The commands that operate on a live deployment: network, workflow, finalize and destroy. */
#include "e2c/engine/leases.h"
#include "e2c/engine/retention.h"
#include "e2c/engine/steps.h"
#include "e2c/engine/walltime.h"
#include "lock.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/cluster/membership.h"
#include "e2c/loop/loop.h"
#include "e2c/report/report.h"

/* The run's last step that has one of the NULL-terminated `names`, or NULL. */
static const struct value *find_last_step(const struct value *steps, const char *const *names)
{
    const struct value *match = nullptr;
    LIST_EACH (step, steps) {
        if (text_is_one_of(map_get_text(step, "step") ?: "", names))
            match = step;
    }
    return match;
}

#define LAST_STEP(steps, ...) find_last_step(steps, (const char *[]){__VA_ARGS__, nullptr})

static bool step_is(const struct value *step, const char *key, const char *text)
{
    return text_equal(map_get_text(step, key), text);
}

/* Returns the earlier commands' run, or a new one if its directory is gone. */
[[nodiscard]] static struct record *
continue_record(struct deployment *deployment, const struct run_options *options, struct error *err)
{
    struct state *state = deployment->state;
    autofree char *directory = state_get_result_directory(state);
    if (directory && path_exists(directory))
        return record_reopen(directory, options->command_line, report_discard, err);
    event_warning("the run's result directory is gone, so a new one is made");
    struct record *record = record_create(state->directory, options->command_line, err);
    if (record) {
        free(state->result);
        state->result = xstrdup(path_get_basename(record_get_directory(record)));
    }
    return record;
}

/* Notes were shown when the nodes were acquired, and would only repeat. */
static bool is_note(const struct diagnostic *diagnostic, const void *)
{
    return diagnostic->severity == SEVERITY_NOTE;
}

/* A command's action on the connected nodes. */
struct command_action {
    void (*run)(struct session *session, const void *context);
    const void *context;
    bool collects; /* it saves results, so it continues with the remaining nodes */
    bool ignores_violations;
};

[[nodiscard]] static int connect_nodes(struct session *session, bool allows_unreachable)
{
    autoerror struct error err = {0};
    if (deployment_connect(session->deployment, nullptr, &err) == 0)
        return 0;
    session_fail(session, &err);
    if (!allows_unreachable || err.status != STATUS_TESTBED)
        return -1;
    const struct plan *plan = deployment_get_plan(session->deployment);
    for (size_t i = 0; i < plan->node_count; i++)
        cluster_mark_lost(plan->nodes[i]);
    return 0;
}

[[nodiscard]] static int update_state(struct session *session)
{
    autoerror struct error err = {0};
    struct state *state = session->deployment->state;
    const struct plan *plan = deployment_get_plan(session->deployment);
    state->may_be_shaped |= plan_has_shaping(plan);
    if (state_write(state, &err) < 0 || record_plan(session->record, plan, &err) < 0)
        return session_fail(session, &err);
    const struct value *services =
        LAST_STEP(record_get_steps(session->record), "nodes", "services");
    if (services && !(step_is(services, "step", "services") && step_is(services, "status", "ok")))
        event_warning("the services were not all deployed; `e2c layers-services` tries again");
    return 0;
}

[[nodiscard]] static int run_on_deployment(struct deployment *deployment,
                                           const struct run_options *user_options,
                                           struct command_action action, struct error *err)
{
    autodiagnostics struct diagnostics diagnostics = {0};
    struct state *state = deployment->state;
    struct run_options options = *user_options;
    options_inherit(&options, &state->options, OPTION_INHERITED, state->option_storage);
    options_copy(&state->options, &options, OPTION_INHERITED, state->option_storage);
    if (deployment_load(deployment, user_options->experiment.app_confs, &diagnostics, err) < 0)
        return -1;
    if (value_get_count(user_options->experiment.app_confs) > 0 &&
        user_options->needs_workflow_env && !deployment->experiment->scenario->workflow_env) {
        error_set(err, "--app_conf needs a workflow_env.yaml in %s", deployment->state->directory);
        return error_status(err, STATUS_USAGE);
    }
    remove_diagnostics(&diagnostics, is_note, nullptr);
    loop_catch_signals();
    struct record *record = continue_record(deployment, user_options, err);
    if (!record)
        return -1;
    struct session session = {.options = &options,
                              .deployment = deployment,
                              .ignores_violations = action.ignores_violations};
    if (session_begin(&session, record, &diagnostics) == 0 && update_state(&session) == 0 &&
        connect_nodes(&session, action.collects) == 0) {
        walltime_watch(&session, action.collects);
        monitoring_start(&session);
        action.run(&session, action.context);
        walltime_unwatch(&session);
    }
    return session_end(&session);
}

[[nodiscard]] static struct deployment *lock_deployment(const struct run_options *options,
                                                        struct error *err)
{
    return deployment_lock(options->experiment.scenario_directory, options->command_line, err);
}

static void run_network_action(struct session *session, const void *action)
{
    (void)step_network(session, *(const enum network_action *)action);
}

int run_network(const struct run_options *options, enum network_action action, struct error *err)
{
    scoped(deployment) struct deployment *deployment = lock_deployment(options, err);
    if (!deployment)
        return -1;
    struct command_action command = {run_network_action, &action,
                                     .ignores_violations = action == NETWORK_REMOVE};
    return run_on_deployment(deployment, options, command, err);
}

/* Returns true if the step's tasks may have kept running without their controller: it was killed
 * and recorded no end, or it failed, perhaps by losing a node, in a run that could still be
 * resumed. */
static bool was_abandoned(const struct session *session, const struct value *step)
{
    if (!step || step_is(step, "step", "cleanup"))
        return false;
    autoerror struct error ignored = {0};
    scoped(progress) struct progress *progress =
        progress_read(session->deployment->state->directory, &ignored);
    return !map_get(step, "seconds") || (progress && step_is(step, "status", "failed"));
}

static void warn_of_abandoned(const struct value *step, const char *consequence)
{
    autofree char *text =
        xasprintf("an earlier %s was interrupted, %s", map_get_text(step, "step"), consequence);
    event_message("warning", (struct source_location){0}, text,
                  "`e2c resume` resumes a `deploy`, but only before another phase is run");
}

static void warn_of_running_tasks(const struct session *session)
{
    const struct value *last =
        LAST_STEP(record_get_steps(session->record), "prepare", "launch", "finalize", "cleanup");
    if (was_abandoned(session, last))
        warn_of_abandoned(last, "and its task may still be running on the nodes");
}

[[nodiscard]] static int clean_up_before_launch(struct session *session)
{
    const struct value *steps = record_get_steps(session->record);
    const struct value *launched = LAST_STEP(steps, "launch", "cleanup");
    if (was_abandoned(session, launched)) {
        warn_of_abandoned(launched, "so what it left running is ended");
        return step_cleanup(session);
    }
    warn_of_running_tasks(session);
    bool is_finalized =
        launched && step_is(LAST_STEP(steps, "launch", "finalize"), "step", "finalize");
    return is_finalized ? step_cleanup(session) : 0;
}

static void run_prepare_action(struct session *session, const void *)
{
    warn_of_running_tasks(session);
    (void)step_prepare(session);
}

static void run_launch_action(struct session *session, const void *then_finalize)
{
    const struct value *app_confs = session->options->experiment.app_confs;
    session->ends_after_launch = !*(const bool *)then_finalize;
    walltime_warn_of_duration(session);
    for (size_t i = 0; i < (value_get_count(app_confs) ?: 1) && !session_has_failed(session); i++) {
        if (i > 0 && record_blocks_launch(session->record))
            return;
        if (clean_up_before_launch(session) < 0)
            return;
        session->app_conf = value_get_text(list_get(app_confs, i));
        (void)step_launch(session);
        if (*(const bool *)then_finalize)
            (void)step_finalize(session);
        session->app_conf = nullptr;
    }
}

/* Without --app_conf, finalizes the configuration that was launched last. */
static void finalize_tasks(struct session *session, const void *)
{
    const struct value *app_confs = session->options->experiment.app_confs;
    const struct value *launched = LAST_STEP(record_get_steps(session->record), "launch");
    bool has_unsaved_results = false;
    warn_of_running_tasks(session);
    for (size_t i = 0; i < (value_get_count(app_confs) ?: 1); i++) {
        session->app_conf =
            value_get_text(list_get(app_confs, i)) ?: map_get_text(launched, "app_conf");
        (void)step_finalize(session);
        has_unsaved_results |= session->has_unsaved_results;
    }
    session->has_unsaved_results = has_unsaved_results;
    session->app_conf = nullptr;
}

int run_workflow(const struct run_options *options, enum phase phase, bool then_finalize,
                 struct error *err)
{
    const struct command_action actions[] = {
        [PHASE_PREPARE] = {run_prepare_action},
        [PHASE_LAUNCH] = {run_launch_action, &then_finalize},
        [PHASE_FINALIZE] = {finalize_tasks, .collects = true},
    };
    scoped(deployment) struct deployment *deployment = lock_deployment(options, err);
    if (!deployment ||
        (phase == PHASE_LAUNCH && retention_check_launchable(deployment->state, err) < 0))
        return -1;
    return run_on_deployment(deployment, options, actions[phase], err);
}

static void run_finalize_action(struct session *session, const void *context)
{
    finalize_tasks(session, context);
    (void)step_finalize_services(session);
    walltime_unwatch(session);
    (void)step_collect(session);
    session->frees_disposable = session->frees_reserved = session->options->destroy;
    step_release(session);
}

int run_finalize(const struct run_options *options, struct error *err)
{
    scoped(deployment) struct deployment *deployment = lock_deployment(options, err);
    struct command_action action = {run_finalize_action, .collects = true};
    int status = deployment ? run_on_deployment(deployment, options, action, err) : -1;
    if (status >= 0)
        leases_report_held_nodes(deployment->state);
    return status;
}

static int free_lease_record(struct state *state, struct lease_record *lease_record, bool force)
{
    autofree char *description = lease_record_describe(lease_record);
    autoerror struct error err = {0};
    size_t count = state->lease_count;
    if (lease_release(state, lease_record, &err) == 0) {
        event_info("freed %s", description);
        return STATUS_OK;
    }
    if (force && state->lease_count == count) {
        event_warning("%s; they are forgotten", err.message);
        state_drop_lease_record(state, lease_record);
        if (state_write(state, &err) == 0)
            return STATUS_OK;
    }
    event_error(&err);
    return (int)err.status;
}

/* For --force: adopts a state that was copied from a directory which no longer has it, and discards
 * one that cannot be read. */
[[nodiscard]] static int salvage_state(const char *directory, const struct value *command_line,
                                       struct error *err)
{
    autoclose int lock_fd = lock_acquire(directory, command_line, err);
    if (lock_fd < 0)
        return -1;
    autoerror struct error ignored = {0};
    scoped(state) struct state *state = state_read(directory, &ignored);
    if (!state) {
        event_warning("%s; it is discarded", ignored.message);
        state = state_create(directory);
    } else if (!state->copied_from || path_exists(state->copied_from)) {
        return 0;
    }
    return state_write(state, err);
}

static int free_all(struct state *state, bool force)
{
    loop_catch_signals();
    progress_discard(state->directory);
    if (state->lease_count == 0)
        event_info("%s holds no nodes", state->directory);
    int status = STATUS_OK;
    for (size_t i = state->lease_count; i-- > 0;)
        status = free_lease_record(state, state->lease_records[i], force) ?: status;
    return status;
}

int run_destroy(const struct run_options *options, struct error *err)
{
    autofree char *directory =
        state_find_directory_or_deleted(options->experiment.scenario_directory, err);
    if (!directory)
        return -1;
    autofree char *private_directory = path_join(directory, ".e2c");
    if (!path_exists(private_directory)) {
        scoped(state) struct state *left = state_read(directory, err);
        return left ? free_all(left, options->force) : -1;
    }
    if (options->force && salvage_state(directory, options->command_line, err) < 0)
        return -1;
    scoped(deployment) struct deployment *deployment = lock_deployment(options, err);
    return deployment ? free_all(deployment->state, options->force) : -1;
}
