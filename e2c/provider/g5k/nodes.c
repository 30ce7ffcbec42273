/* Connects to the hosts of a running job, and starts an agent as root on each. */
#include "g5k.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/cluster/cluster.h"
#include "e2c/cluster/membership.h"
#include "e2c/loop/loop.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
    KEY_SIZE_LIMIT = 65536,
    BOOT_WAIT_S = 300,
    LOGIN_WAIT_S = 60,
    COMMAND_LIMIT_S = 300,
    MAX_OUTPUT_BYTES = 500
};

/* The user's key */

static char *find_key(const struct lease_request *request)
{
    static const char *const default_paths[] = {"~/.ssh/id_rsa.pub", "~/.ssh/id_ed25519.pub",
                                                "~/.ssh/id_ecdsa.pub"};
    if (request_get_text(request, "key_name")) {
        autofree char *expanded = path_expand_home(request_get_text(request, "key_name"));
        return path_join(request->scenario->directory, expanded);
    }
    for (size_t i = 0; i < ARRAY_LEN(default_paths); i++) {
        autofree char *path = path_expand_home(default_paths[i]);
        if (path_exists(path))
            return STEAL(path);
    }
    return path_expand_home(default_paths[0]);
}

int g5k_key_read(const struct lease_request *request, struct g5k_key *key, struct error *err)
{
    autofree char *path = find_key(request);
    autobuffer struct buffer content = {0};
    int result = file_read(path, KEY_SIZE_LIMIT, &content, err);
    const char *text = buffer_get_text(&content);
    if (result == 0 && (strstr(text, "PRIVATE KEY") || !strstr(text, " AAAA")))
        result = error_set(err, "%s is not a public SSH key", path);
    if (result < 0) {
        error_hint(err, "set 'key_name' to the .pub file of the key that Grid'5000 knows you by");
        return error_status(err, STATUS_USAGE);
    }
    key->text = text_trim(text);
    autofree char *identity =
        text_ends_with(path, ".pub") ? xstrndup(path, strlen(path) - strlen(".pub")) : nullptr;
    key->identity = identity && path_exists(identity) ? STEAL(identity) : nullptr;
    return 0;
}

void g5k_key_clear(struct g5k_key *key)
{
    free(key->text);
    free(key->identity);
}

static char *get_host_keys_path(const struct lease *lease)
{
    return path_join(lease->directory, "known_hosts");
}

void g5k_remove_host_keys(const struct lease *lease)
{
    autofree char *path = get_host_keys_path(lease);
    unlink(path);
}

/* Root */

int g5k_run(const struct node *node, struct value *argv, const char *input, struct error *err)
{
    autofree char *command = text_join(argv, " ");
    double deadline = loop_set_deadline(clock_now() + COMMAND_LIMIT_S);
    autovalue struct value *owned_argv = argv;
    const struct exec_request request = {.argv = owned_argv,
                                         .input = {input, input ? strlen(input) : 0}};
    automessage struct exec_reply reply = {0};
    scoped(call) struct call *call = cluster_start_call(node, exec_rpc(&request, &reply));
    autobuffer struct buffer output_text = {0};
    struct call_output output;
    int has_more = 0;
    while ((has_more = call_read(call, &output, err)) > 0)
        if (output.stream == 2 && output_text.length < MAX_OUTPUT_BYTES)
            text_add_printable(&output_text, output.bytes, output.length);
    int result = has_more == 0 ? call_wait(call, err) : -1;
    loop_set_deadline(deadline);
    if (result < 0)
        return error_wrap(err, "`%s`", command);
    autofree char *error_message = text_trim(buffer_get_text(&output_text));
    if (reply.rc != 0)
        return error_set(err, "`%s` failed: %.*s", command, MAX_OUTPUT_BYTES, error_message);
    return 0;
}

/* Returns a node for the same machine as `node`, with a separate agent that runs as `user`. */
static struct node *create_user_node(const struct node *node, const char *user)
{
    autofree char *agent_name = xasprintf("%s-user", node->endpoint->ssh.agent_name);
    struct endpoint endpoint = *node->endpoint;
    endpoint.ssh.user = user;
    endpoint.ssh.agent_name = agent_name;
    struct node *user_node = node_create(node->name);
    user_node->endpoint = endpoint_copy(&endpoint);
    return user_node;
}

[[nodiscard]] static int authorize_root_key(const struct g5k *g5k, struct node *user_node,
                                            const struct agent_start_options *start,
                                            struct error *err)
{
    static const char *const tee[] = {"sudo-g5k", "tee", "-a", "/root/.ssh/authorized_keys",
                                      nullptr};
    autofree char *line = xasprintf("\n%s\n", g5k->key->text);
    if (cluster_start_agent(user_node, start, err) < 0)
        return -1;
    return g5k_run(user_node, value_strings(tee), line, err) < 0
               ? error_wrap_node(err, user_node->name)
               : 0;
}

/* On the standard system, the user's login authorizes root's. It is closed only after root's is
 * open, so that the gateway session stays up. */
[[nodiscard]] static int connect_as_root(size_t index, void *context, struct error *err)
{
    const struct g5k *g5k = context;
    const struct g5k_state *state = g5k_get_state(g5k);
    struct node *node = g5k->lease->nodes[index];
    struct g5k_placement *placement = &state->placements[index];
    bool is_installed = state->environment != nullptr;
    struct agent_start_options start = {.login_timeout_s =
                                            is_installed ? BOOT_WAIT_S : LOGIN_WAIT_S};
    scoped(node) struct node *user_node = create_user_node(node, g5k->api->user);
    if (is_installed || placement->has_root || authorize_root_key(g5k, user_node, &start, err) == 0)
        (void)cluster_start_agent(node, &start, err);
    autoerror struct error ignored = {0};
    (void)cluster_shut_down(user_node, &ignored);
    cluster_disconnect(user_node);
    if (!cluster_is_connected(node))
        return -1;
    placement->has_root = true;
    return 0;
}

/* Devices */

static const struct value *find_main_adapter(const struct value *description)
{
    LIST_EACH (adapter, map_get(description, "network_adapters"))
        if (map_get_bool(adapter, "mounted", false) &&
            !map_get_bool(adapter, "management", false) &&
            text_equal(map_get_text(adapter, "interface"), "Ethernet"))
            return adapter;
    return nullptr;
}

/* Returns the first address of `family` that equals `address` or is on `device`; either may be
 * NULL. */
static const struct interface_address *find_interface(const struct node *node, const char *address,
                                                      const char *device, int family)
{
    const struct handshake_info *handshake = cluster_get_handshake(node);
    for (size_t i = 0; handshake && i < handshake->interfaces_count; i++) {
        const struct interface_address *interface = &handshake->interfaces[i];
        if (interface->family == family &&
            (text_equal(interface->address, address) || text_equal(interface->device, device)))
            return interface;
    }
    return nullptr;
}

/* Match by address before name: a system may name devices differently from the description, and the
 * standard system moves the address to a bridge. */
[[nodiscard]] static int choose_device(struct node *node, const struct value *description,
                                       struct error *err)
{
    const struct value *adapter = find_main_adapter(description);
    const struct interface_address *selected =
        find_interface(node, map_get_text(adapter, "ip"), nullptr, 4);
    if (!selected)
        selected = find_interface(node, nullptr, map_get_text(adapter, "name"), 4);
    if (!selected)
        return error_set(err, "%s has neither the address nor the device that the API describes",
                         node->name);
    node->address = xstrdup(selected->address);
    node->device = xstrdup(selected->device);
    const struct interface_address *ipv6 = find_interface(node, nullptr, node->device, 6);
    node->address6 = ipv6 ? xstrdup(ipv6->address) : nullptr;
    return 0;
}

/* Returns the node descriptions by short name. Nodes of one cluster can differ; one request returns
 * them all. */
[[nodiscard]] static struct value *read_descriptions(const struct g5k *g5k, struct error *err)
{
    autovalue struct value *descriptions = value_map();
    autovalue struct value *fetched_clusters = value_list();
    G5K_PLACEMENT_EACH (placement, g5k_get_state(g5k)) {
        const char *cluster = placement->cluster;
        if (list_has_text(fetched_clusters, cluster))
            continue;
        list_add(fetched_clusters, value_string(cluster));
        const struct g5k_job *job = &g5k_get_state(g5k)->jobs[placement->job_index];
        struct polling polling = {
            .description = "the nodes' description", .limit_s = 600, .longest_s = 30};
        autovalue struct value *reply = nullptr;
        bool was_reported = false;
        while (!(reply = g5k_call(g5k->api, G5K_GET, err, "/sites/%s/clusters/%s/nodes", job->site,
                                  cluster)))
            if (!g5k_should_retry(&was_reported, err) || polling_pause(&polling, err) < 0)
                return nullptr;
        LIST_EACH (item, map_get(reply, "items"))
            if (map_get_text(item, "uid"))
                map_set(descriptions, map_get_text(item, "uid"), value_ref(item));
    }
    return STEAL(descriptions);
}

static char *choose_gateway(const struct g5k *g5k)
{
    const char *setting = request_get_text(g5k->request, "gateway");
    if (setting || g5k_is_inside())
        return xstrdup(setting);
    return xasprintf("%s@access." G5K_DOMAIN, g5k->api->user);
}

void g5k_check_gateway_login(const struct g5k *g5k)
{
    autofree char *hops = choose_gateway(g5k);
    if (!hops || strcasecmp(hops, "none") == 0)
        return;
    char *comma = strrchr(hops, ',');
    if (comma)
        *comma = '\0';
    autofree char *last = text_trim(comma ? comma + 1 : hops);
    scoped(node) struct node *gateway = node_create(last);
    gateway->endpoint =
        endpoint_copy(&(struct endpoint){.kind = ENDPOINT_SSH,
                                         .ssh = {.host = last,
                                                 .agent_name = g5k->lease->id,
                                                 .gateway = comma ? hops : nullptr,
                                                 .identity_path = g5k->key->identity}});
    /* This starts no agent, so a successful login fails with ESRCH. */
    autoerror struct error err = {0};
    (void)cluster_connect(gateway, &err);
    cluster_disconnect(gateway);
    if (!err.message || err.code == ESRCH || err.status == STATUS_INTERRUPTED)
        return;
    autofree char *text =
        xasprintf("fix the login on the gateway before the job starts: %s", err.message);
    event_message("warning", err.location, text, err.hint);
}

static void add_nodes(const struct g5k *g5k)
{
    struct lease *lease = g5k->lease;
    autofree char *gateway = choose_gateway(g5k);
    autofree char *host_keys = get_host_keys_path(lease);
    for (size_t i = 0; i < g5k->request->count; i++) {
        const char *host = g5k_get_state(g5k)->placements[i].host;
        const char *server = request_get_server(g5k->request, i);
        struct node *node = node_create(server ? server : host);
        autofree char *agent_name = xasprintf("%s-%zu", lease->id, i);
        node->endpoint =
            endpoint_copy(&(struct endpoint){.kind = ENDPOINT_SSH,
                                             .ssh = {.host = host,
                                                     .agent_name = agent_name,
                                                     .user = "root",
                                                     .gateway = gateway,
                                                     .identity_path = g5k->key->identity,
                                                     .known_hosts_path = host_keys}});
        *APPEND(lease->nodes, lease->node_count) = node;
    }
}

int g5k_connect(const struct g5k *g5k, struct error *err)
{
    struct lease *lease = g5k->lease;
    if (g5k_get_state(g5k)->placement_count != g5k->request->count)
        return error_set(err, "the jobs were submitted for a different number of nodes");
    autovalue struct value *descriptions = read_descriptions(g5k, err);
    if (!descriptions)
        return -1;
    add_nodes(g5k);
    if (parallel(lease->node_count, connect_as_root, (void *)g5k, err) < 0)
        return -1;
    for (size_t i = 0; i < lease->node_count; i++) {
        const char *name = lease->nodes[i]->name;
        autofree char *short_name = xstrndup(name, strcspn(name, "."));
        if (choose_device(lease->nodes[i], map_get(descriptions, short_name), err) < 0)
            return -1;
    }
    return 0;
}
