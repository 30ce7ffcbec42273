/* The steps that acquire, set up and release nodes. */
#include "e2c/engine/steps.h"

#include "e2c/engine/leases.h"
#include "e2c/engine/retention.h"
#include "e2c/engine/stubs.h"
#include "provenance/collector.h"

#include "e2c/base/clock.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/plugin/plugins.h"

#include <string.h>

static void replace_text(char **field, const char *text)
{
    free(*field);
    *field = xstrdup(text);
}

bool plan_has_shaping(const struct plan *plan)
{
    return plan->link_count > 0 || plan->event_count > 0 ||
           plan->scenario->network_defaults.set_fields;
}

void session_describe_deployment(const struct session *session)
{
    const struct run_options *options = session->options;
    const struct experiment *experiment = session->deployment->experiment;
    struct state *state = session->deployment->state;
    replace_text(&state->artifacts_directory, experiment->artifacts_directory);
    options_copy(&state->options, options, OPTION_INHERITED, state->option_storage);
    autofree char *prefix = path_join(state->directory, "");
    const char *directory = record_get_directory(session->record);
    replace_text(&state->result,
                 directory + (text_starts_with(directory, prefix) ? strlen(prefix) : 0));
    free(state->roles);
    state->roles = leases_digest_roles(experiment->plan);
    memset(state->has_stopped, 0, sizeof state->has_stopped);
    value_unref(STEAL(state->service_vars));
    state->may_be_shaped =
        (state->may_be_shaped && state->lease_count > 0) || plan_has_shaping(experiment->plan);
}

[[nodiscard]] static int acquire_nodes(struct session *session, struct error *err)
{
    const struct run_options *options = session->options;
    struct experiment *experiment = session->deployment->experiment;
    struct state *state = session->deployment->state;
    if (leases_drop_unusable(state, experiment, options->stubs, options->fresh, err) < 0)
        return -1;
    if (!session->progress)
        progress_discard(state->directory);
    session_describe_deployment(session);
    if (leases_acquire(state, experiment, options->keep, options->fresh, err) < 0 ||
        leases_bind(state, experiment, err) < 0)
        return -1;
    if (value_get_count(options->stubs) == 0)
        return 0;
    autofree char *programs = text_join(options->stubs, ", ");
    event_info("standing in for %s", programs);
    return stubs_install(experiment->plan, options->stubs, err);
}

int step_nodes(struct session *session)
{
    return session_run_step_if_valid(session, "nodes", session->get_nodes ?: acquire_nodes);
}

/* Variables that plugins set are stored in the state, for later commands. */
[[nodiscard]] static int run_services(const struct session *session, enum service_hook hook,
                                      struct error *err)
{
    struct state *state = session->deployment->state;
    state->service_vars = state->service_vars ?: value_map();
    int result =
        experiment_run_services(session->deployment->experiment, hook,
                                record_get_directory(session->record), state->service_vars, err);
    session_collect_stub_calls(session);
    autoerror struct error secondary_error = {0};
    if (value_get_count(state->service_vars) > 0 &&
        state_write(state, result < 0 ? &secondary_error : err) < 0)
        return -1;
    return result;
}

[[nodiscard]] static int deploy_services(struct session *session, struct error *err)
{
    /* Reused nodes have the jobs of earlier runs. */
    if (record_plan(session->record, session_get_plan(session), err) < 0 ||
        workflow_dismiss_jobs(session_get_plan(session), nullptr, nullptr, err) < 0)
        return -1;
    return run_services(session, HOOK_DEPLOY, err);
}

int step_services(struct session *session)
{
    return session_run_step(session, "services", deploy_services);
}

[[nodiscard]] static int check_services(struct session *session, struct error *err)
{
    return run_services(session, HOOK_BEFORE_LAUNCH, err);
}

int step_check_services(struct session *session)
{
    if (!plugins_have_member(session->deployment->experiment->plugins, "before_launch"))
        return 0;
    return session_run_step(session, "services_check", check_services);
}

[[nodiscard]] static int apply_network(struct session *session, struct error *err)
{
    return network_apply(session_get_plan(session), session->options->validation,
                         session->deployment->state->may_be_shaped,
                         record_get_directory(session->record), err);
}

[[nodiscard]] static int check_network(struct session *session, struct error *err)
{
    return network_validate(session_get_plan(session), session->options->validation,
                            record_get_directory(session->record), err);
}

[[nodiscard]] static int remove_network(struct session *session, struct error *err)
{
    if (network_remove(session_get_plan(session), err) < 0)
        return -1;
    event_info("the links are no longer shaped");
    return 0;
}

int step_network(struct session *session, enum network_action action)
{
    if (action == NETWORK_REMOVE)
        return session_run_step(session, "network_removal", remove_network);
    if (action == NETWORK_CHECK)
        return session_run_step(session, "network_check", check_network);
    const struct run_options *user_options = session->options;
    struct run_options options = *user_options;
    if (options.validation == VALIDATE_NONE && session_has_link_mismatch(session)) {
        event_note(
            "the run has a link_mismatch, so the links are measured despite --validate none");
        options.validation = VALIDATE_QUICK;
    }
    session->options = &options;
    int result = session_run_step(session, "network", apply_network);
    session->options = user_options;
    return result;
}

[[nodiscard]] static int finalize_services(struct session *session, struct error *err)
{
    int result = run_services(session, HOOK_FINALIZE, err);
    session->has_unsaved_results |= result < 0;
    session->has_incomplete_finalize |= result < 0;
    return result;
}

int step_finalize_services(struct session *session)
{
    return session_run_step(session, "services_finalize", finalize_services);
}

/* From the first start of each phase to its last end. */
static struct value *get_phase_times(const struct value *steps)
{
    struct value *phases = value_map();
    for (enum phase phase = 0; phase < PHASE_COUNT; phase++) {
        const char *name = phase_get_name(phase);
        LIST_EACH (step, steps) {
            if (!text_equal(map_get_text(step, "step"), name))
                continue;
            double start = map_get_float(step, "started", 0);
            double end =
                map_get(step, "seconds") ? start + map_get_float(step, "seconds", 0) : clock_wall();
            map_set(
                phases, name,
                MAP({"start", value_float(map_get_float(map_get(phases, name), "start", start))},
                    {"end", value_float(end)}));
        }
    }
    return phases;
}

[[nodiscard]] static int collect_measurements(struct session *session, struct error *err)
{
    const struct experiment *experiment = session->deployment->experiment;
    autovalue struct value *phases = get_phase_times(record_get_steps(session->record));
    int result = 0;
    for (size_t i = 0; i < experiment->scenario->testbed_count; i++) {
        const struct lease_request *request = &experiment->requests[i];
        struct lease *lease = &leases_find(session->deployment->state, request)->lease;
        autoerror struct error local_error = {0};
        if (!lease->provider->collect ||
            lease->provider->collect(lease, request, phases, record_get_directory(session->record),
                                     &local_error) == 0)
            continue;
        if (result < 0)
            event_error(err);
        result = error_copy(err, &local_error);
    }
    return result;
}

int step_collect(struct session *session)
{
    const struct state *state = session->deployment->state;
    for (size_t i = 0; i < state->lease_count; i++) {
        if (state->lease_records[i]->lease.provider->collect)
            return session_run_step(session, "collect", collect_measurements);
    }
    return 0;
}

static bool is_release_requested(const struct session *session,
                                 const struct lease_record *lease_record)
{
    if (lease_record->is_retained)
        return true;
    return lease_record->lease.provider->is_disposable ? session->frees_disposable
                                                       : session->frees_reserved;
}

static bool must_release(const struct session *session, const struct lease_record *lease_record)
{
    return !lease_record->outlives_command ||
           (is_release_requested(session, lease_record) && !session->has_unsaved_results);
}

[[nodiscard]] static int release_leases(struct session *session, struct error *err)
{
    struct state *state = session->deployment->state;
    int result = 0;
    for (size_t i = state->lease_count; i-- > 0;) {
        if (!must_release(session, state->lease_records[i]))
            continue;
        if (result < 0)
            event_error(err);
        result = lease_release(state, state->lease_records[i], err) < 0 ? -1 : result;
    }
    return result;
}

int step_release(struct session *session)
{
    monitoring_stop(session);
    retention_apply(session);
    const struct state *state = session->deployment->state;
    bool has_work = false;
    for (size_t i = 0; i < state->lease_count; i++) {
        const struct lease_record *lease_record = state->lease_records[i];
        autofree char *description = lease_record_describe(lease_record);
        if (must_release(session, lease_record))
            has_work = true;
        else if (is_release_requested(session, lease_record) && !lease_record->is_retained)
            event_warning("keeping %s: finalize did not succeed, so results may be left there",
                          description);
    }
    provenance_collector_wait_for_nodes(session->collector);
    return has_work ? session_run_step_always(session, "release", release_leases) : 0;
}
