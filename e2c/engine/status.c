#include "e2c/engine/status.h"

#include "e2c/engine/state.h"
#include "lock.h"

#include "e2c/base/clock.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/record/record.h"

bool status_is_busy(const char *scenario_directory)
{
    autovalue struct value *holder = lock_get_holder(scenario_directory);
    return holder != nullptr;
}

struct value *status_list_scenarios(void)
{
    return state_list_directories();
}

static struct value *describe_reservation(struct reservation_status reservation)
{
    static const char *const state_names[] = {[RESERVATION_WAITING] = "waiting",
                                              [RESERVATION_RUNNING] = "running",
                                              [RESERVATION_ENDED] = "over"};
    if (reservation.state == RESERVATION_UNKNOWN)
        return nullptr;
    return MAP(
        {"state", value_string(state_names[reservation.state])},
        {"text", value_string(reservation.description)},
        {"starts_at", reservation.start_time > 0 ? value_float(reservation.start_time) : nullptr});
}

static const char *get_lease_state(const struct lease_record *lease_record,
                                   struct reservation_status reservation, bool is_busy)
{
    if (reservation.state == RESERVATION_ENDED)
        return "ended";
    if (lease_record_is_live(lease_record, is_busy))
        return "live";
    if (lease_record->is_being_freed)
        return lease_record->lease.provider->is_reserved ? "not freed" : "ended";
    if (is_busy && !lease_record->is_ready)
        return "starting";
    return lease_record_may_be_reserved(lease_record) && !lease_record->is_ready ? "reserved"
                                                                                 : "ended";
}

/* `recorded` is run.json's list of nodes, which has their ids. */
static struct value *describe_lease_record(struct lease_record *lease_record,
                                           const struct value *recorded, bool is_busy)
{
    struct value *nodes = value_list();
    for (size_t i = 0; i < lease_record->lease.node_count; i++) {
        const struct node *node = lease_record->lease.nodes[i];
        size_t index = i < lease_record->indexes.count ? lease_record->indexes.items[i] : SIZE_MAX;
        list_add(
            nodes,
            MAP({"name", value_string(node->name)}, {"address", value_string(node->address)},
                {"ids", value_ref(map_get(list_get(recorded, index), "ids")) ?: value_list()}));
    }
    struct reservation_status reservation =
        lease_record->lease.provider->is_reserved
            ? lease_record_query_status(lease_record, STATUS_QUERY_TIMEOUT_S)
            : (struct reservation_status){RESERVATION_UNKNOWN};
    const char *condition = get_lease_state(lease_record, reservation, is_busy);
    double left =
        text_equal(condition, "ended") ? 0 : fmax(0, lease_record->lease.ends_at - clock_wall());
    return MAP(
        {"provider", value_string(lease_record->lease.provider->name)},
        {"id", value_string(lease_record->lease.id)}, {"state", value_string(condition)},
        {"seconds_left", lease_record->lease.ends_at > 0 ? value_int((int64_t)left) : value_null()},
        {"incompatible", lease_record_is_incompatible(lease_record) ? value_bool(true) : nullptr},
        {"reservation", describe_reservation(reservation)}, {"nodes", nodes});
}

static struct value *describe_run(const char *directory, const struct value *run, bool is_busy)
{
    const struct value *steps = map_get(run, "steps");
    const struct value *step = list_get(steps, value_get_count(steps) - 1);
    const char *status = map_get_text(run, "status");
    if (!is_busy && text_equal(status, "running"))
        status = "interrupted";
    return MAP({"folder", value_string(directory)}, {"status", value_string(status)},
               {"step", value_ref(map_get(step, "step")) ?: value_null()},
               {"finalized", value_bool(map_get_bool(run, "finalized", false))},
               {"violations", value_ref(map_get(run, "violations")) ?: value_list()},
               {"stubbed", value_bool(map_get_bool(run, "stubbed", false))});
}

struct value *status_describe_scenario(const char *scenario_directory, struct error *err)
{
    autofree char *directory = state_find_directory_or_deleted(scenario_directory, err);
    if (!directory)
        return nullptr;
    autovalue struct value *holder = lock_get_holder(directory);
    scoped(state) struct state *state = state_read(directory, err);
    if (!state)
        return nullptr;
    state_disable_saving(state);
    autoerror struct error ignored = {0};
    autofree char *result =
        state_get_result_directory(state) ?: result_find_latest_run(directory, &ignored);
    autovalue struct value *run = result ? result_read(result, &ignored) : nullptr;

    struct value *leases = value_list();
    for (size_t i = 0; !state->copied_from && i < state->lease_count; i++)
        list_add(leases,
                 describe_lease_record(state->lease_records[i], map_get(run, "nodes"), holder));
    return MAP({"scenario", value_string(directory)},
               {"command", value_ref(holder) ?: value_null()},
               {"run", run ? describe_run(result, run, holder) : value_null()}, {"leases", leases},
               {"deleted", path_exists(directory) ? nullptr : value_bool(true)});
}
