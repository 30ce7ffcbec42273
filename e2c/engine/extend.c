#include "e2c/engine/run.h"

#include "e2c/cluster/membership.h"
#include "e2c/engine/leases.h"

#include "e2c/base/event.h"
#include "e2c/cluster/cluster.h"
#include "e2c/loop/loop.h"

[[nodiscard]] static int extend_agent(struct node *node, size_t, void *context, struct error *err)
{
    const struct lease *lease = context;
    if (cluster_connect(node, err) < 0)
        return -1;
    const struct extend_request request = {.seconds = lease->ends_at - clock_wall()};
    return cluster_call(node, extend_rpc(&request, nullptr), err);
}

[[nodiscard]] static int check_extensible(const struct lease_record *lease_record,
                                          struct error *err)
{
    const struct lease *lease = &lease_record->lease;
    const char *name = lease->provider->name;
    if (!lease->provider->extend)
        error_set(err, "the walltime of %s nodes cannot be extended", name);
    else if (!lease_record->is_ready || !lease->directory)
        error_set(err, "the nodes on %s are not up, so their time cannot be extended", name);
    else if (!lease->provider->is_reserved && !lease_record_is_live(lease_record, true))
        error_set(err, "the walltime on %s is over", name);
    else
        return 0;
    return error_status(err, STATUS_USAGE);
}

[[nodiscard]] static int extend_lease(struct lease_record *lease_record, uint64_t seconds,
                                      struct error *err)
{
    struct lease *lease = &lease_record->lease;
    if (check_extensible(lease_record, err) < 0)
        return -1;
    double previous_end = lease->ends_at;
    int result = lease->provider->extend(lease, seconds, err);
    if (result < 0 && err->status == STATUS_FAILED)
        error_status(err, STATUS_TESTBED);
    if (lease->ends_at <= previous_end)
        return result;
    /* Agents also exit at their walltime, so the extension counts only once they have it. */
    if (cluster_run_on_each(lease_get_node_set(lease), extend_agent, lease, err) < 0)
        return error_wrap(err, "%s granted more time, but an agent may still end at the old one",
                          lease->provider->name);
    if (lease_record_write_extension(lease_record, err) < 0)
        return -1;
    autofree char *description = lease_record_describe(lease_record);
    event_info("extended: %s", description);
    return result;
}

int run_extend(const char *scenario_directory, uint64_t seconds, struct error *err)
{
    autofree char *directory = state_find_directory_or_deleted(scenario_directory, err);
    scoped(state) struct state *state = directory ? state_read(directory, err) : nullptr;
    if (!state)
        return -1;
    state_disable_saving(state);
    loop_catch_signals();
    int status = STATUS_OK;
    size_t attempt_count = 0;
    for (size_t i = 0; !state->copied_from && i < state->lease_count; i++) {
        struct lease_record *lease_record = state->lease_records[i];
        if (lease_record->lease.ends_at <= 0 && !lease_record->lease.provider->is_reserved)
            continue;
        attempt_count++;
        autoerror struct error local_error = {0};
        if (extend_lease(lease_record, seconds, &local_error) == 0)
            continue;
        if (local_error.status == STATUS_INTERRUPTED)
            return error_copy(err, &local_error);
        event_error(&local_error);
        status = (int)local_error.status;
    }
    if (attempt_count > 0)
        return status;
    error_set(err, "%s holds no nodes that have a walltime", directory);
    return error_status(err, STATUS_USAGE);
}
