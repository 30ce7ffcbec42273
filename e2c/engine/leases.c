#include "e2c/engine/leases.h"

#include "e2c/engine/retention.h"
#include "open_files.h"

#include "e2c/base/digest.h"
#include "e2c/base/event.h"
#include "e2c/base/json.h"
#include "e2c/base/text.h"
#include "e2c/cluster/membership.h"
#include "e2c/loop/loop.h"
#include "e2c/plugin/plugins.h"
#include "e2c/protocol/frame.h"

#include <errno.h>

enum { LEASE_ID_DIGITS = 12, LAST_INQUIRY_LIMIT_S = 5 };

/* Takes ownership of `value`. The state stores digests, since settings may contain passwords. */
static char *digest_value(struct value *value)
{
    autovalue struct value *owned_value = value;
    autobuffer struct buffer text = {0};
    value_print_json(&text, owned_value, (struct json_style){.sort_keys = true});
    return compute_sha256(text.data, text.length);
}

static bool matches_request(const struct lease_record *lease_record,
                            const struct index_set *indexes, const struct lease_request *request)
{
    bool matches = text_equal(lease_record->lease.provider->name, request->testbed->name) &&
                   indexes->count == request->count;
    for (size_t i = 0; matches && i < request->count; i++)
        matches = indexes->items[i] == request->indexes[i];
    return matches;
}

struct value *leases_get_requirements(const struct service *service)
{
    static const char *const hardware_keys[] = {"cluster", "servers", "hardware", "cpus", "memory"};
    struct value *requirements = value_map();
    for (size_t k = 0; k < ARRAY_LEN(hardware_keys); k++)
        map_set(requirements, hardware_keys[k],
                value_ref(map_get(service->metadata, hardware_keys[k])));
    return requirements;
}

/* Covers everything that determines a provider's nodes, and nothing that only plugins read. */
static char *compute_request_digest(const struct lease_request *request, const struct value *stubs)
{
    struct value *nodes = value_list();
    for (size_t i = 0; i < request->count; i++)
        list_add(nodes, leases_get_requirements(request->services[i]));
    /* Disposable nodes are built around the artifacts directory. */
    const struct provider *provider = provider_find(request->testbed->name);
    const char *artifacts =
        provider && provider->is_disposable ? request->artifacts_directory : nullptr;
    return digest_value(MAP({"settings", value_ref(request->testbed->settings)}, {"nodes", nodes},
                            {"artifacts", value_string(artifacts)},
                            {"stubs", value_get_count(stubs) > 0 ? value_ref(stubs) : nullptr}));
}

char *leases_digest_roles(const struct plan *plan)
{
    struct value *roles = value_map();
    for (size_t i = 0; i < plan->role_count; i++)
        map_set(roles, plan->roles[i].id, value_int((int64_t)plan->roles[i].node));
    return digest_value(roles);
}

static bool has_nodes_for(const struct lease_record *lease_record,
                          const struct lease_request *request)
{
    return matches_request(
        lease_record,
        lease_record->subset ? &lease_record->subset->indexes : &lease_record->indexes, request);
}

struct lease_record *leases_find(const struct state *state, const struct lease_request *request)
{
    for (size_t i = 0; i < state->lease_count; i++) {
        if (has_nodes_for(state->lease_records[i], request))
            return state->lease_records[i];
    }
    return nullptr;
}

/* Returns the request that `lease_record` satisfies, or NULL. */
static const struct lease_request *find_matching_request(const struct lease_record *lease_record,
                                                         const struct experiment *experiment,
                                                         const struct value *stubs)
{
    for (size_t i = 0; i < experiment->scenario->testbed_count; i++) {
        const struct lease_request *request = &experiment->requests[i];
        autofree char *request_digest = compute_request_digest(request, stubs);
        if (matches_request(lease_record, &lease_record->indexes, request) &&
            text_equal(lease_record->request_digest, request_digest))
            return request;
    }
    return nullptr;
}

bool leases_are_outdated(const struct state *state, const struct experiment *experiment)
{
    for (size_t i = 0; i < state->lease_count; i++) {
        if (!state->lease_records[i]->subset &&
            !find_matching_request(state->lease_records[i], experiment, state->options.stubs))
            return true;
    }
    return false;
}

/* A reservation has ended only if its testbed says so: it may be queued, or have been extended. */
static bool is_lease_valid(struct lease_record *lease_record)
{
    struct reservation_status reservation =
        lease_record_may_be_reserved(lease_record)
            ? lease_record_query_status(lease_record, STATUS_QUERY_TIMEOUT_S)
            : (struct reservation_status){RESERVATION_UNKNOWN};
    if (reservation.state != RESERVATION_UNKNOWN)
        return reservation.state != RESERVATION_ENDED;
    return lease_record_is_live(lease_record, false) ||
           (lease_record_may_be_reserved(lease_record) && !lease_record->is_ready);
}

int leases_check_reusable(const struct state *state, const struct experiment *experiment,
                          const struct value *stubs, struct error *err)
{
    for (size_t i = 0; i < state->lease_count; i++) {
        struct lease_record *lease_record = state->lease_records[i];
        /* Other nodes keep their files when their agents are replaced. */
        if (lease_record->lease.provider->is_disposable &&
            lease_record_is_live(lease_record, false) &&
            lease_record_check_compatible(lease_record, err) < 0)
            return -1;
        if (lease_record->lease.provider->is_disposable ||
            find_matching_request(lease_record, experiment, stubs) || !is_lease_valid(lease_record))
            continue;
        autofree char *description = lease_record_describe(lease_record);
        error_set(err, "the scenario still holds %s, and now asks for other nodes", description);
        error_hint(err, "add --fresh to free them and get new ones, or run `e2c destroy` first");
        return error_status(err, STATUS_USAGE);
    }
    return retention_check_replaceable(state, err);
}

int lease_release(struct state *state, struct lease_record *lease_record, struct error *err)
{
    bool was_shielded = loop_set_shielded(true);
    autoerror struct error ignored = {0};
    lease_record->is_being_freed = true;
    if (lease_record->lease.provider->is_reserved) {
        lease_record->is_ready = false;
        (void)state_write(state, &ignored);
    }
    int result = lease_record->lease.provider->release(&lease_record->lease, err);
    if (result == 0) {
        state_drop_lease_record(state, lease_record);
        result = state_write(state, err);
    } else {
        autofree char *description = lease_record_describe(lease_record);
        error_wrap(err, "cannot free %s", description);
        error_hint(err, "run `e2c destroy` again, or `e2c destroy --force` to forget them");
        error_status(err, STATUS_TESTBED);
        lease_record->is_ready = false;
        (void)state_write(state, &ignored);
    }
    loop_set_shielded(was_shielded);
    return result;
}

int leases_drop_unusable(struct state *state, const struct experiment *experiment,
                         const struct value *stubs, bool fresh, struct error *err)
{
    for (size_t i = state->lease_count; i-- > 0;) {
        struct lease_record *lease_record = state->lease_records[i];
        bool is_live = lease_record_is_live(lease_record, false);
        const struct lease_request *request =
            find_matching_request(lease_record, experiment, stubs);
        const struct provider *provider = lease_record->lease.provider;
        if (request && lease_record_may_be_reserved(lease_record))
            continue;
        const char *missing_capability =
            is_live && request && provider->find_missing_capability
                ? provider->find_missing_capability(&lease_record->lease, request)
                : nullptr;
        if (is_live && !fresh && request && !missing_capability && !lease_record->is_retained)
            continue;
        autofree char *description = lease_record_describe(lease_record);
        if (!is_live)
            event_info("clearing what an earlier command left of %s", description);
        else if (lease_record->is_retained)
            event_note(
                "replacing %s, which discards the files that the unfinished run %s left there",
                description, state->result ?: "");
        else if (missing_capability && !fresh)
            event_info("restarting %s, as the scenario now needs %s", description,
                       missing_capability);
        else
            event_info("replacing %s%s", description,
                       fresh ? "" : ", as other nodes are asked for now");
        if (lease_release(state, lease_record, err) < 0)
            return -1;
    }
    return 0;
}

[[nodiscard]] static int mark_testbed_failure(struct error *err)
{
    return err->status == STATUS_FAILED ? error_status(err, STATUS_TESTBED) : -1;
}

/* The earlier run's processes would hold ports and disturb measurements; its files stay. */
[[nodiscard]] static int reuse_lease(struct lease_record *lease_record, struct error *err)
{
    autofree char *description = lease_record_describe(lease_record);
    event_info("reusing %s; --fresh would replace them", description);
    if (cluster_connect_all(lease_get_node_set(&lease_record->lease), err) < 0)
        return err->hint ? -1 : error_hint(err, "add --fresh to get new nodes");
    return cluster_stop_requests(lease_get_node_set(&lease_record->lease), nullptr, nullptr, err);
}

static struct lease_record *add_lease_record(struct state *state,
                                             const struct lease_request *request)
{
    struct lease_record *lease_record =
        state_add_lease_record(state, provider_find(request->testbed->name));
    lease_record->lease.id = text_random_hex(LEASE_ID_DIGITS);
    lease_record->lease.state = lease_state_create(lease_record->lease.provider->state_schema);
    for (size_t i = 0; i < request->count; i++)
        *APPEND(lease_record->indexes.items, lease_record->indexes.count) = request->indexes[i];
    lease_record->request_digest = compute_request_digest(request, state->options.stubs);
    lease_record->outlives_command = request->outlive_controller;
    return lease_record;
}

[[nodiscard]] static int acquire_lease(struct state *state, struct lease_record *lease_record,
                                       const struct lease_request *request, struct error *err)
{
    struct lease *lease = &lease_record->lease;
    double start = clock_wall();
    if (!lease->provider->is_disposable &&
        lease_record_create_directory(state, lease_record, err) < 0)
        return -1;
    if (lease->provider->acquire(lease, request, err) < 0)
        return mark_testbed_failure(err);

    lease_record->is_ready = true;
    lease_record->protocol_version = WIRE_VERSION;
    if (lease->ends_at <= 0 && request->testbed->walltime_s > 0)
        lease->ends_at = start + (double)request->testbed->walltime_s;
    if (lease->ends_at > 0)
        lease_record->granted_s = fmax(lease_record->granted_s, lease->ends_at - clock_wall());
    autofree char *description = lease_record_describe(lease_record);
    event_info("%s", description);
    return state_write(state, err);
}

/* Machines keep their files when their agents restart, so a rebooted one need not block the run.
 * `*existing_count` counts the lease records of earlier commands. */
[[nodiscard]] static int reuse_or_restart(struct state *state, struct lease_record *lease_record,
                                          const struct lease_request *request,
                                          size_t *existing_count, struct error *err)
{
    if (reuse_lease(lease_record, err) == 0)
        return 0;
    if ((err->code != ESRCH && err->code != EPROTONOSUPPORT) ||
        lease_record->lease.provider->is_disposable)
        return -1;
    event_info("%s, so the agents are restarted", err->message);
    error_clear(err);
    if (lease_release(state, lease_record, err) < 0)
        return -1;
    --*existing_count;
    return acquire_lease(state, add_lease_record(state, request), request, err);
}

/* The provider reattaches to the reservation, whatever state an earlier command left it in. */
[[nodiscard]] static int reattach_lease(struct state *state, struct lease_record *lease_record,
                                        const struct lease_request *request, struct error *err)
{
    struct lease *lease = &lease_record->lease;
    autofree char *description = lease_record_describe(lease_record);
    if (!lease_record_is_live(lease_record, false))
        event_info("looking for what an earlier command reserved on %s", lease->provider->name);
    else if (request->reinstall)
        event_info("reinstalling %s", description);
    else
        event_info("reusing %s; --fresh would reinstall them", description);
    lease_record_clear_nodes(lease_record);
    if (lease->ends_at <= clock_wall())
        lease->ends_at = 0;
    if (lease->directory)
        lease_record_remove_extension(lease_record);
    if (acquire_lease(state, lease_record, request, err) < 0)
        return -1;
    return cluster_stop_requests(lease_get_node_set(lease), nullptr, nullptr, err);
}

/* A reservation is kept after an interrupt or a failed set-up, since queueing for it may have taken
 * hours. */
static void release_new_leases(struct state *state, size_t first, bool was_interrupted)
{
    for (size_t i = state->lease_count; i-- > first;) {
        autoerror struct error release_error = {0};
        struct lease_record *lease_record = state->lease_records[i];
        if (lease_record->lease.awaits_set_up ||
            (was_interrupted && lease_record_may_be_reserved(lease_record) &&
             !lease_state_is_empty(lease_record->lease.provider->state_schema,
                                   lease_record->lease.state)))
            continue;
        if (lease_release(state, lease_record, &release_error) < 0)
            event_error(&release_error);
    }
}

int leases_acquire(struct state *state, const struct experiment *experiment, bool keep, bool fresh,
                   struct error *err)
{
    size_t existing_count = state->lease_count;
    for (size_t i = 0; i < existing_count; i++)
        lease_subset_destroy(STEAL(state->lease_records[i]->subset));
    int result = open_files_check(experiment->scenario, err);
    for (size_t i = 0; result == 0 && i < experiment->scenario->testbed_count; i++) {
        struct lease_request request = experiment->requests[i];
        const struct provider *provider = provider_find(request.testbed->name);
        struct lease_record *lease_record = leases_find(state, &request);
        request.outlive_controller = keep || !provider->is_disposable;
        request.reinstall = fresh && lease_record;
        if (!lease_record)
            result = acquire_lease(state, add_lease_record(state, &request), &request, err);
        else if (provider->is_reserved)
            result = reattach_lease(state, lease_record, &request, err);
        else
            result = reuse_or_restart(state, lease_record, &request, &existing_count, err);
    }
    if (result == 0)
        result = state_write(state, err);
    if (result < 0)
        release_new_leases(state, existing_count, loop_get_interrupt());
    return result;
}

int leases_bind(const struct state *state, struct experiment *experiment, struct error *err)
{
    const struct scenario *scenario = experiment->scenario;
    autofree struct node **nodes = xcalloc(scenario->node_count + 1, sizeof *nodes);
    for (size_t i = 0; i < scenario->testbed_count; i++) {
        const struct lease_request *request = &experiment->requests[i];
        const struct lease_record *lease_record = leases_find(state, request);
        if (!lease_record || !lease_record->is_ready) {
            error_set(err, "the scenario now asks for other nodes on %s than those deployed",
                      request->testbed->name);
            return error_status(err, STATUS_USAGE);
        }
        for (size_t n = 0; n < request->count; n++) {
            size_t position = lease_record->subset ? lease_record->subset->positions.items[n] : n;
            if (position >= lease_record->lease.node_count)
                return error_set(err, "the state names a node that its lease lacks");
            nodes[request->indexes[n]] = lease_record->lease.nodes[position];
        }
    }
    if (experiment_bind(experiment, nodes, err) < 0)
        return -1;
    plugins_restore_vars(experiment->plan, state->service_vars);
    return 0;
}

/* The testbed may have reclaimed the nodes meanwhile. After an interrupt, it is not queried. */
static char *describe_lease_status(struct lease_record *lease_record, bool *has_ended)
{
    const struct provider *provider = lease_record->lease.provider;
    struct reservation_status reservation =
        lease_record_may_be_reserved(lease_record) && !loop_get_interrupt()
            ? lease_record_query_status(lease_record, LAST_INQUIRY_LIMIT_S)
            : (struct reservation_status){RESERVATION_UNKNOWN};
    *has_ended = reservation.state == RESERVATION_ENDED;
    if (*has_ended)
        return xasprintf("the reservation on %s has ended: %s", provider->name,
                         reservation.description);
    autofree char *description = lease_record_describe(lease_record);
    return xasprintf("still %s: %s", provider->is_reserved ? "reserved" : "held", description);
}

static void report_retained_nodes(const struct lease_record *lease_record,
                                  const char *quoted_scenario)
{
    autofree char *nodes = lease_record_describe(lease_record);
    autofree char *text = xasprintf(
        "still held: %s, with the files that finalize has not fetched; the tasks were stopped, "
        "but not the services",
        nodes);
    autofree char *hint = xasprintf("`e2c finalize %s` fetches the output and frees the nodes; "
                                    "`e2c destroy %s` frees them without it",
                                    quoted_scenario, quoted_scenario);
    event_message("note", (struct source_location){0}, text, hint);
}

void leases_report_held_nodes(const struct state *state)
{
    autofree char *directory = shell_quote(state->directory);
    bool have_all_ended = true;
    bool awaits_set_up = false;
    for (size_t i = 0; i < state->lease_count; i++) {
        if (state->lease_records[i]->is_retained) {
            report_retained_nodes(state->lease_records[i], directory);
            continue;
        }
        bool has_ended = false;
        autofree char *text = describe_lease_status(state->lease_records[i], &has_ended);
        have_all_ended &= has_ended;
        awaits_set_up |= state->lease_records[i]->lease.awaits_set_up && !has_ended;
        /* A reservation ends with the first of its jobs, and those at other sites may run on. */
        autofree char *hint =
            xasprintf("%sfree %s with `e2c destroy %s`",
                      awaits_set_up ? "deploy again to set them up without queueing, or " : "",
                      have_all_ended ? "whatever is left" : "them", directory);
        event_message("note", (struct source_location){0}, text,
                      i + 1 == state->lease_count ? hint : nullptr);
    }
}
