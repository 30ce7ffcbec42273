/* The `hosts` provider: existing machines, reached by SSH. */
#include "hosts.h"

#include "../providers.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/cluster/cluster.h"
#include "e2c/loop/loop.h"

#include <errno.h>

static struct hosts_state *get_state(const struct lease *lease)
{
    return lease->state;
}

struct agent_start_context {
    struct lease *lease;
    const struct agent_start_options *start;
};

static void add_nodes(struct lease *lease, const struct lease_request *request)
{
    struct value *agents = value_map();
    for (size_t i = 0; i < request->count; i++) {
        autofree char *name = hosts_get_node_name(request, i);
        struct node *node = node_create(name);
        autofree char *agent_name = xasprintf("%s-%zu", lease->id, i);
        node->endpoint = hosts_create_endpoint(request, i, agent_name);
        map_set(agents, name, endpoint_to_value(node->endpoint));
        *APPEND(lease->nodes, lease->node_count) = node;
    }
    lease_state_set_value(&get_state(lease)->agents, agents);
}

[[nodiscard]] static int start_agent(struct node *node, size_t, void *context, struct error *err)
{
    const struct agent_start_context *start_context = context;
    if (cluster_start_agent(node, start_context->start, err) == 0)
        return 0;
    if (err->code == ENOTCONN)
        map_remove(get_state(start_context->lease)->agents, node->name);
    return -1;
}

[[nodiscard]] static int check_root(const struct lease *lease, struct root_requirement need,
                                    struct error *err)
{
    autovalue struct value *nodes_without_root = value_list();
    for (size_t i = 0; need.reason && i < lease->node_count; i++)
        if (!lease->nodes[i]->has_root)
            list_add(nodes_without_root, value_string(lease->nodes[i]->name));
    if (value_get_count(nodes_without_root) == 0)
        return 0;
    autofree char *names = text_fold_names(nodes_without_root);
    error_set(err, "there is no sudo without a password on %s, which %s needs", names, need.reason);
    error_hint(err, "log in as root, or give the account NOPASSWD in sudoers");
    if (need.is_mandatory)
        return error_status(err, STATUS_TESTBED);
    event_message("warning", err->location, err->message, err->hint);
    error_clear(err);
    return 0;
}

int hosts_start_agents(struct lease *lease, const struct agent_start_options *start,
                       struct root_requirement need, struct error *err)
{
    if (lease->save(lease->save_context, err) < 0 ||
        cluster_run_on_each(lease_get_node_set(lease), start_agent,
                            &(struct agent_start_context){lease, start}, err) < 0)
        return -1;
    return check_root(lease, need, err);
}

[[nodiscard]] static int acquire_lease(struct lease *lease, const struct lease_request *request,
                                       struct error *err)
{
    const struct testbed *testbed = request->testbed;
    struct root_requirement need = hosts_get_root_requirement(request);
    struct agent_start_options start = {.uses_sudo = need.reason != nullptr,
                                        .runs_tasks_as_root = need.for_all_tasks,
                                        .walltime_s = testbed->walltime_s};
    add_nodes(lease, request);
    if (testbed->walltime_s)
        lease->ends_at = clock_wall() + (double)testbed->walltime_s;
    get_state(lease)->uses_sudo = need.reason;
    if (hosts_start_agents(lease, &start, need, err) < 0)
        return -1;
    return hosts_assign_addresses(lease, request, err);
}

int hosts_assign_addresses(struct lease *lease, const struct lease_request *request,
                           struct error *err)
{
    const struct testbed *testbed = request->testbed;
    autofree struct handshake_info *handshakes = xcalloc(lease->node_count + 1, sizeof *handshakes);
    for (size_t i = 0; i < lease->node_count; i++) {
        if (cluster_is_connected(lease->nodes[i]))
            handshakes[i] = *cluster_get_handshake(lease->nodes[i]);
    }
    return hosts_choose_addresses(lease->nodes, handshakes, lease->node_count,
                                  map_get(testbed->settings, "network"), err);
}

static bool is_alive(const struct lease *lease)
{
    return lease->ends_at <= 0 || clock_wall() < lease->ends_at;
}

static const char *find_missing_capability(const struct lease *lease,
                                           const struct lease_request *request)
{
    if (!hosts_get_root_requirement(request).reason || get_state(lease)->uses_sudo)
        return nullptr;
    for (size_t i = 0; i < lease->node_count; i++)
        if (!lease->nodes[i]->has_root)
            return "root";
    return nullptr;
}

/* Only the agents enforce the walltime here. */
[[nodiscard]] static int extend_lease(struct lease *lease, uint64_t seconds, struct error *)
{
    lease->ends_at += (double)seconds;
    return 0;
}

struct release_context {
    struct lease *lease;
    const struct value *agents; /* snapshot from the start of the release */
};

[[nodiscard]] static int shut_down_agent(const struct lease *lease, const char *name,
                                         const struct value *stored_endpoint, struct error *err)
{
    for (size_t i = 0; i < lease->node_count; i++)
        if (cluster_is_connected(lease->nodes[i]) && text_equal(lease->nodes[i]->name, name))
            return cluster_shut_down(lease->nodes[i], err);
    scoped(node) struct node *node = node_create(name);
    if (!(node->endpoint = endpoint_from_value(stored_endpoint, err)))
        return error_wrap_node(err, name);
    int result = cluster_connect(node, err);
    if (result < 0 && err->code == EPROTONOSUPPORT) {
        /* Starting an agent ends the one of another version. */
        error_clear(err);
        result = cluster_start_agent(node, &(struct agent_start_options){0}, err);
    }
    if (result == 0)
        result = cluster_shut_down(node, err);
    cluster_disconnect(node);
    return result;
}

[[nodiscard]] static int end_agent(size_t index, void *context, struct error *err)
{
    const struct release_context *release_context = context;
    const struct pair *pair = &release_context->agents->map.pairs[index];
    const char *name = value_get_text(pair->key);
    if (name && shut_down_agent(release_context->lease, name, pair->value, err) < 0 &&
        err->code != ESRCH)
        return -1;
    error_clear(err);
    map_remove_key(get_state(release_context->lease)->agents, pair->key);
    return 0;
}

[[nodiscard]] static int release_lease(struct lease *lease, struct error *err)
{
    const struct value *saved_agents = get_state(lease)->agents;
    if (!value_is(saved_agents, VALUE_MAP))
        return 0;
    autovalue struct value *agents = value_copy(saved_agents);
    if (parallel(value_get_count(agents), end_agent, &(struct release_context){lease, agents},
                 err) == 0)
        return 0;
    /* After the walltime, an unreachable agent has exited by itself. */
    if (!is_alive(lease)) {
        error_clear(err);
        return 0;
    }
    autoerror struct error save_error = {0};
    lease->save(lease->save_context, &save_error);
    return error_wrap(err, "an agent may still be running");
}

static const struct state_field hosts_state_fields[] = {
    {STATE_FIELD(hosts_state, agents, "agents")},
    {STATE_FIELD(hosts_state, uses_sudo, "sudo"), .is_always_stored = true},
    {nullptr},
};

static const struct state_schema hosts_state_schema = {sizeof(struct hosts_state),
                                                       hosts_state_fields};

static const struct restricted_setting restricted_settings[] = {
    {"machines", "log in with your keys to machines of its choice"},
    {"gateway", "log in with your keys to a gateway of its choice"},
    {"ssh_config", "use its own SSH settings, which can run commands on this machine",
     .is_path = true},
    {"user", "choose the account to log in to"},
    {nullptr},
};

const struct provider hosts_provider = {
    .name = "hosts",
    .state_schema = &hosts_state_schema,
    .restricted_settings = restricted_settings,
    .check = hosts_check,
    .node_name = hosts_get_node_name,
    .acquire = acquire_lease,
    .extend = extend_lease,
    .is_alive = is_alive,
    .find_missing_capability = find_missing_capability,
    .release = release_lease,
};
