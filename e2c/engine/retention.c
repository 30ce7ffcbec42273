#include "e2c/engine/retention.h"

#include "e2c/base/access_policy.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"

constexpr double STOP_TIMEOUT_S = 10;
constexpr double WATCH_PERIOD_S = 3600;

/* Not under `reproduce`: a later `finalize` would run the untrusted workflow unconfined. */
static void retain_nodes(const struct session *session)
{
    const struct state *state = session->deployment->state;
    if (!session->has_unsaved_results || access_policy_is_enabled())
        return;
    for (size_t i = 0; i < state->lease_count; i++) {
        struct lease_record *lease_record = state->lease_records[i];
        autoerror struct error err = {0};
        if (lease_record->outlives_command || !lease_record_is_live(lease_record, true))
            continue;
        if (lease_retain(&lease_record->lease, &err) < 0)
            event_error(&err);
        else
            lease_record->outlives_command = lease_record->is_retained = true;
    }
}

static void wait_for_interrupt(void *context)
{
    autoerror struct error stop_error = {0};
    while (loop_sleep(WATCH_PERIOD_S, &stop_error) == 0)
        continue;
    if (loop_get_interrupt() > 0)
        retain_nodes(context);
}

void retention_watch(struct session *session)
{
    session->retention_watcher = fiber_start(wait_for_interrupt, session);
}

void retention_unwatch(struct session *session)
{
    if (!session->retention_watcher)
        return;
    fiber_cancel(session->retention_watcher);
    fiber_join(STEAL(session->retention_watcher));
}

/* The plugins' processes stay: ending them would remove files that their finalize hooks collect. */
static void stop_tasks(struct state *state, const struct lease *lease)
{
    bool was_shielded = loop_set_shielded(true);
    double outer_deadline = loop_set_deadline(NO_DEADLINE);
    for (enum phase phase = PHASE_COUNT; phase-- > 0;) {
        size_t stopped_count = 0;
        autoerror struct error err = {0};
        loop_set_deadline(clock_now() + STOP_TIMEOUT_S);
        if (cluster_stop_requests(lease_get_node_set(lease), phase_get_name(phase), &stopped_count,
                                  &err) < 0)
            event_debug("cannot stop the tasks of %s: %s", phase_get_name(phase), err.message);
        state->has_stopped[phase] |= stopped_count > 0;
    }
    loop_set_deadline(outer_deadline);
    loop_set_shielded(was_shielded);
}

void retention_apply(struct session *session)
{
    struct state *state = session->deployment->state;
    retain_nodes(session);
    for (size_t i = 0; session->has_unsaved_results && i < state->lease_count; i++) {
        if (!state->lease_records[i]->is_retained)
            continue;
        stop_tasks(state, &state->lease_records[i]->lease);
        autoerror struct error err = {0};
        if (state_write(state, &err) < 0) {
            event_warning("%s", err.message);
            progress_discard(state->directory); /* `resume` could not determine what was stopped */
        }
    }
}

/* The status of each step's last execution, by the step's name. */
static struct value *get_last_statuses(const struct value *steps)
{
    struct value *statuses = value_map();
    LIST_EACH (step, steps)
        map_set(statuses, map_get_text(step, "step") ?: "", value_ref(map_get(step, "status")));
    return statuses;
}

bool retention_has_failed_fetch(const struct value *steps, const struct value *violations)
{
    autovalue struct value *statuses = get_last_statuses(steps);
    LIST_EACH (violation, violations) {
        if (!map_get_bool(violation, "allowed", false))
            return false;
    }
    return text_equal(map_get_text(statuses, "launch"), "ok") &&
           (text_equal(map_get_text(statuses, "finalize"), "failed") ||
            text_equal(map_get_text(statuses, "services_finalize"), "failed"));
}

/* A sweep repeats its interrupted run itself, so only a failed fetch counts there. */
static bool has_unfetched_launch(const struct state *state)
{
    autoerror struct error ignored = {0};
    autofree char *directory = state_get_result_directory(state);
    autovalue struct value *run = directory ? result_read(directory, &ignored) : nullptr;
    if (map_get(run, "sweep"))
        return retention_has_failed_fetch(map_get(run, "steps"), map_get(run, "violations"));
    autovalue struct value *statuses = get_last_statuses(map_get(run, "steps"));
    return text_equal(map_get_text(statuses, "launch"), "ok") &&
           !(map_get_bool(run, "finalized", false) &&
             text_equal(map_get_text(statuses, "services_finalize") ?: "ok", "ok"));
}

int retention_check_replaceable(const struct state *state, struct error *err)
{
    for (size_t i = 0; i < state->lease_count; i++) {
        const struct lease_record *lease_record = state->lease_records[i];
        if (!lease_record->is_retained || !lease_record_is_live(lease_record, false) ||
            !has_unfetched_launch(state))
            continue;
        autofree char *nodes = lease_record_describe(lease_record);
        autofree char *scenario = shell_quote(state->directory);
        error_set(err, "the output of run %s was not fetched, and is still on %s", state->result,
                  nodes);
        error_hint(err, "`e2c finalize %s` fetches it; --fresh discards it", scenario);
        return error_status(err, STATUS_USAGE);
    }
    return 0;
}

int retention_check_launchable(const struct state *state, struct error *err)
{
    if (!state->has_stopped[PHASE_PREPARE])
        return 0;
    error_set(err, "the processes that prepare started were stopped when the nodes were kept");
    error_hint(err, "run the phase prepare again first");
    return error_status(err, STATUS_USAGE);
}
