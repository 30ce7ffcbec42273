#include "nodes.h"

#include "e2c/engine/leases.h"
#include "e2c/engine/stubs.h"
#include "pool.h"
#include "step_cache.h"

#include "e2c/cluster/membership.h"

[[nodiscard]] static int acquire_pool(const struct session *session, const struct experiment *pool,
                                      bool fresh, struct error *err)
{
    const struct run_options *options = session->options;
    struct state *state = session->deployment->state;
    if (leases_drop_unusable(state, pool, options->stubs, fresh, err) < 0)
        return -1;
    progress_discard(state->directory);
    session_describe_deployment(session);
    return leases_acquire(state, pool, options->keep, fresh, err);
}

[[nodiscard]] static int reconnect_lease(const struct lease *lease, struct error *err)
{
    cluster_disconnect_all(lease_get_node_set(lease));
    return cluster_connect_all(lease_get_node_set(lease), err);
}

/* Disposable nodes are recreated. Others must reconnect, since a sweep never reserves twice. */
[[nodiscard]] static int recover_nodes(const struct session *session, const struct experiment *pool,
                                       struct error *err)
{
    struct state *state = session->deployment->state;
    bool has_released = false;
    for (size_t i = state->lease_count; i-- > 0;) {
        struct lease_record *lease_record = state->lease_records[i];
        bool is_disposable = lease_record->lease.provider->is_disposable;
        has_released |= is_disposable;
        if ((is_disposable ? lease_release(state, lease_record, err)
                           : reconnect_lease(&lease_record->lease, err)) < 0)
            return -1;
    }
    return has_released ? acquire_pool(session, pool, false, err) : 0;
}

/* Covers the whole pool, since a node that the point does not use must be idle too. */
[[nodiscard]] static int end_earlier_work(const struct session *session, const struct value *reused,
                                          struct error *err)
{
    const struct state *state = session->deployment->state;
    const char *const tags[] = {phase_get_name(PHASE_FINALIZE), phase_get_name(PHASE_PREPARE)};
    bool ends_all = !map_get(reused, "services");
    size_t tag_count = ends_all || map_get(reused, "prepare") ? 1 : 2;
    for (size_t i = 0; i < state->lease_count; i++) {
        const struct lease *lease = &state->lease_records[i]->lease;
        for (size_t k = 0; k < tag_count; k++) {
            const char *tag = ends_all ? nullptr : tags[k];
            if (cluster_stop_requests(lease_get_node_set(lease), tag, nullptr, err) < 0)
                return -1;
        }
    }
    return workflow_end_launched_work(deployment_get_plan(session->deployment), err);
}

[[nodiscard]] static int bind_point(struct session *session, const struct sweep_nodes *nodes,
                                    struct error *err)
{
    struct experiment *experiment = session->deployment->experiment;
    struct state *state = session->deployment->state;
    bool keeps_services = map_get(nodes->reused, "services") != nullptr;
    autovalue struct value *service_vars =
        keeps_services ? value_ref(state->service_vars) : nullptr;
    session_describe_deployment(session);
    state->service_vars = STEAL(service_vars);
    if (pool_assign_nodes(nodes->sweep->pool, experiment, state, err) < 0 ||
        state_write(state, err) < 0)
        return -1;
    return leases_bind(state, experiment, err);
}

int sweep_acquire_nodes(struct session *session, struct error *err)
{
    struct sweep_nodes *nodes = session->context;
    const struct experiment *pool = nodes->sweep->pool;
    bool is_first = nodes->condition == NODES_NOT_ACQUIRED;
    if ((is_first && acquire_pool(session, pool, session->options->fresh, err) < 0) ||
        (nodes->condition == NODES_NEED_RECOVERY && recover_nodes(session, pool, err) < 0) ||
        bind_point(session, nodes, err) < 0 ||
        (!is_first && end_earlier_work(session, nodes->reused, err) < 0))
        return -1;
    nodes->condition = NODES_HELD;
    nodes->are_bound = true;
    const struct plan *plan = deployment_get_plan(session->deployment);
    const struct value *stubs = session->options->stubs;
    if (!map_get(nodes->reused, "services"))
        return value_get_count(stubs) > 0 ? stubs_install(plan, stubs, err) : 0;
    if (record_plan(session->record, plan, err) < 0)
        return -1;
    return step_cache_copy_files(nodes->sweep, nodes->reused, record_get_directory(session->record),
                                 err);
}
