/* Opens the deployment that an earlier command left. */
#include "crash_recovery.h"
#include "e2c/engine/deployment_state.h"
#include "e2c/engine/leases.h"
#include "lock.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/cluster/membership.h"
#include "e2c/record/record.h"

static struct deployment *deployment_create(void)
{
    struct deployment *deployment = xcalloc(1, sizeof *deployment);
    deployment->lock = -1;
    return deployment;
}

void deployment_close(struct deployment *deployment)
{
    if (!deployment)
        return;
    const struct state *state = deployment->state;
    for (size_t i = 0; state && i < state->lease_count; i++)
        cluster_disconnect_all(lease_get_node_set(&state->lease_records[i]->lease));
    experiment_destroy(deployment->experiment);
    state_destroy(deployment->state);
    close_fd(&deployment->lock);
    free(deployment);
}

[[nodiscard]] static int read_own_state(struct deployment *deployment, const char *directory,
                                        struct error *err)
{
    struct state *state = state_read(directory, err);
    if (state && state->copied_from) {
        event_note("%s is a copy of %s, whose nodes it leaves alone", directory,
                   state->copied_from);
        state_destroy(state);
        state = state_create(directory);
    }
    deployment->state = state;
    return state ? 0 : -1;
}

struct deployment *deployment_lock(const char *scenario_directory, const struct value *command_line,
                                   struct error *err)
{
    autofree char *directory = state_find_directory(scenario_directory, err);
    if (!directory)
        return nullptr;
    scoped(deployment) struct deployment *deployment = deployment_create();
    deployment->lock = lock_acquire(directory, command_line, err);
    if (deployment->lock < 0 || read_own_state(deployment, directory, err) < 0)
        return nullptr;
    crash_recovery_run(deployment->state);
    return STEAL(deployment);
}

void remove_diagnostics(struct diagnostics *diagnostics, diagnostic_predicate *should_remove,
                        const void *context)
{
    size_t retained_count = 0;
    for (size_t i = 0; i < diagnostics->count; i++) {
        if (!should_remove(&diagnostics->items[i], context)) {
            diagnostics->items[retained_count++] = diagnostics->items[i];
            continue;
        }
        free(diagnostics->items[i].message);
        free(diagnostics->items[i].hint);
    }
    diagnostics->count = retained_count;
}

int reject_scenario(const struct diagnostics *diagnostics, struct error *err)
{
    diagnostics_emit(diagnostics);
    size_t count = diagnostics_count(diagnostics, SEVERITY_ERROR);
    error_set(err, "nothing was started, because of the error%s above", count == 1 ? "" : "s");
    return error_status(err, STATUS_USAGE);
}

[[nodiscard]] static int require_live_nodes(const struct deployment *deployment, struct error *err)
{
    const struct state *state = deployment->state;
    autovalue struct value *holder =
        deployment->lock < 0 ? lock_get_holder(state->directory) : nullptr;
    if (state->lease_count == 0) {
        error_set(err, "%s has no live deployment", state->directory);
        error_hint(err, "start one with `e2c layers-services` or `e2c deploy --keep`");
        return error_status(err, STATUS_USAGE);
    }
    for (size_t i = 0; i < state->lease_count; i++) {
        struct lease_record *lease_record = state->lease_records[i];
        if (lease_record->is_ready && lease_record_may_be_reserved(lease_record) &&
            !lease_record_is_live(lease_record, true))
            lease_record_query_status(lease_record,
                                      STATUS_QUERY_TIMEOUT_S); /* it may have been extended */
        if (lease_record_is_live(lease_record, holder != nullptr)) {
            if (lease_record_check_compatible(lease_record, err) < 0)
                return -1;
            continue;
        }
        if (holder && !lease_record->is_ready) {
            error_set(err, "the nodes of %s are not up yet", state->directory);
            return error_status(err, STATUS_USAGE);
        }
        if (lease_record_may_be_reserved(lease_record) && !lease_record->is_ready) {
            error_set(err, "the reservation on %s was not set up",
                      lease_record->lease.provider->name);
            error_hint(err, "`e2c deploy` reuses it, and `e2c destroy` frees it");
            return error_status(err, STATUS_USAGE);
        }
        autofree char *description = lease_record_describe(lease_record);
        error_set(err, "the deployment has ended: %s no longer running", description);
        error_hint(err, "start again with `e2c layers-services` or `e2c deploy`");
        return error_status(err, lease_record->outlives_command ? STATUS_TESTBED : STATUS_USAGE);
    }
    return 0;
}

[[nodiscard]] static int bind_unchanged(struct deployment *deployment, struct error *err)
{
    if (leases_bind(deployment->state, deployment->experiment, err) < 0)
        return -1;
    autofree char *roles = leases_digest_roles(deployment->experiment->plan);
    if (text_equal(roles, deployment->state->roles))
        return 0;
    error_set(err, "the scenario now gives other ids than those deployed");
    return error_status(err, STATUS_USAGE);
}

[[nodiscard]] static int load_from_directory(struct deployment *deployment, const char *directory,
                                             const struct value *app_confs,
                                             struct diagnostics *diagnostics, struct error *err)
{
    const struct state *state = deployment->state;
    struct experiment_options options = {
        .scenario_directory = directory,
        .artifacts_directory = state->artifacts_directory,
        .scenario = state->options.experiment.scenario,
        .app_confs = app_confs,
        .is_deployed = true,
    };
    experiment_destroy(deployment->experiment);
    deployment->experiment = experiment_load(&options, diagnostics);
    if (!deployment->experiment)
        return -1;
    if (bind_unchanged(deployment, err) == 0)
        return 0;
    if (!err->hint)
        error_hint(err,
                   "undo the change (%s/inputs has the files as they were), or run "
                   "`e2c layers-services` again",
                   state->result ?: "the result directory");
    return -1;
}

int deployment_load(struct deployment *deployment, const struct value *app_confs,
                    struct diagnostics *diagnostics, struct error *err)
{
    if (require_live_nodes(deployment, err) < 0)
        return -1;
    if (load_from_directory(deployment, deployment->state->directory, app_confs, diagnostics, err) <
        0)
        return deployment->experiment ? -1 : reject_scenario(diagnostics, err);
    if (leases_are_outdated(deployment->state, deployment->experiment))
        diagnose(diagnostics, SEVERITY_WARNING, (struct source_location){0},
                 "the testbed's settings have changed, but the nodes stay as they were deployed");
    return 0;
}

/* A scenario in the middle of an edit must not block access to its nodes. */
[[nodiscard]] static bool load_recorded_inputs(struct deployment *deployment)
{
    autofree char *result = state_get_result_directory(deployment->state);
    autofree char *inputs = path_join(result ?: deployment->state->directory, "inputs");
    autodiagnostics struct diagnostics diagnostics = {0};
    autoerror struct error ignored = {0};
    if (load_from_directory(deployment, inputs, nullptr, &diagnostics, &ignored) < 0)
        return false;
    event_note("the scenario's files no longer fit the deployment; using those in %s", inputs);
    return true;
}

struct deployment *deployment_attach(const char *scenario_directory, struct error *err)
{
    autofree char *directory = state_find_directory(scenario_directory, err);
    scoped(deployment) struct deployment *deployment = deployment_create();
    if (!directory || read_own_state(deployment, directory, err) < 0)
        return nullptr;
    state_disable_saving(deployment->state);
    if (require_live_nodes(deployment, err) < 0)
        return nullptr;
    autodiagnostics struct diagnostics diagnostics = {0};
    if (load_from_directory(deployment, directory, nullptr, &diagnostics, err) == 0 ||
        load_recorded_inputs(deployment)) {
        error_clear(err);
        return STEAL(deployment);
    }
    if (!err->message)
        reject_scenario(&diagnostics, err);
    return nullptr;
}

const struct plan *deployment_get_plan(const struct deployment *deployment)
{
    return deployment->experiment->plan;
}

/* Nodes that were reclaimed early reject the login or have other host keys, which is a misleading
 * error. */
static int diagnose_ended_reservation(const struct state *state, struct error *err)
{
    for (size_t i = 0; err->status == STATUS_TESTBED && i < state->lease_count; i++) {
        struct lease_record *lease_record = state->lease_records[i];
        struct reservation_status reservation =
            lease_record_may_be_reserved(lease_record)
                ? lease_record_query_status(lease_record, STATUS_QUERY_TIMEOUT_S)
                : (struct reservation_status){RESERVATION_UNKNOWN};
        if (reservation.state != RESERVATION_ENDED)
            continue;
        error_clear(err);
        error_set(err, "the reservation on %s has ended: %s", lease_record->lease.provider->name,
                  reservation.description);
        error_hint(err, "start again with `e2c layers-services` or `e2c deploy`");
        return error_status(err, STATUS_TESTBED);
    }
    return -1;
}

int deployment_connect(struct deployment *deployment, const struct index_set *nodes,
                       struct error *err)
{
    if (cluster_connect_all(plan_get_node_set(deployment_get_plan(deployment), nodes), err) < 0)
        return diagnose_ended_reservation(deployment->state, err);
    return 0;
}
