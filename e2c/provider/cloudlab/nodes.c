/* Maps a manifest's machines to the lease's nodes. The control network carries only SSH. */
#include "cloudlab.h"

#include "../request.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/cluster/cluster.h"
#include "e2c/cluster/membership.h"
#include "e2c/loop/loop.h"

#include <string.h>

enum { IS_CONTROL_DEVICE = 0 };

static const char *find_largest_link(const struct value *machines)
{
    autovalue struct value *counts = value_map();
    const char *best = "";
    MAP_EACH (machine, machines) {
        LIST_EACH (port, map_get(machine->value, "ports")) {
            const char *link = map_get_text(port, "link");
            map_set(counts, link, value_int(map_get_int(counts, link, 0) + 1));
            if (map_get_int(counts, link, 0) > map_get_int(counts, best, 0))
                best = link;
        }
    }
    return best;
}

static const char *get_link_address(const struct value *machine, const char *link)
{
    LIST_EACH (port, map_get(machine, "ports")) {
        if (text_equal(map_get_text(port, "link"), link))
            return map_get_text(port, "address");
    }
    return nullptr;
}

/* Returns the first machine on `link` that is not in `assigned`, in natural order (node2 before
 * node10). */
static const char *find_unassigned_machine(const struct value *machines, const char *link,
                                           const struct value *assigned)
{
    const char *best = nullptr;
    MAP_EACH (machine, machines) {
        const char *name = value_get_text(machine->key);
        if (name && !list_has_text(assigned, name) &&
            (value_get_count(machines) == 1 || get_link_address(machine->value, link)) &&
            (!best || strverscmp(name, best) < 0))
            best = name;
    }
    return best;
}

[[nodiscard]] static struct endpoint *create_endpoint(const struct lease *lease,
                                                      const struct lease_request *request,
                                                      const struct value *logins, const char *user,
                                                      struct error *err)
{
    const char *configured_user = request_get_text(request, "user");
    if (configured_user)
        user = configured_user;
    else if (value_get_count(logins) == 1)
        user = value_get_text(map_begin(logins)->key);
    if (!user || !map_get_text(logins, user)) {
        error_set(err, "the manifest has no login for '%s'", user ?: "");
        error_hint(err, "set `user` to your CloudLab account's name");
        return nullptr;
    }
    autofree char *config = request_get_path(request, "ssh_config");
    autofree char *known_hosts = path_join(lease->directory, "known_hosts");
    autofree char *agent_name = xasprintf("%s-%zu", lease->id, lease->node_count);
    return endpoint_copy(&(struct endpoint){.kind = ENDPOINT_SSH,
                                            .ssh = {.host = map_get_text(logins, user),
                                                    .agent_name = agent_name,
                                                    .user = user,
                                                    .config_path = config,
                                                    .known_hosts_path = known_hosts}});
}

static int set_missing_node_error(const struct value *machines, const char *name, size_t count,
                                  struct error *err)
{
    autovalue struct value *names = value_list();
    MAP_EACH (machine, machines)
        list_add(names, value_ref(machine->key));
    autofree char *folded = text_fold_names(names);
    if (name)
        error_set(err, "the experiment has no node %s with an experiment address", name);
    else
        error_set(err, "the experiment has fewer than %zu nodes on one network", count);
    return error_hint(err, "it has %s; `link` picks the network, and `servers` the nodes", folded);
}

/* Other providers have a node0 too. */
char *cloudlab_get_default_node_name(const struct lease_request *request, const char *id)
{
    return xasprintf("%s%s", request->scenario->testbed_count > 1 ? "cloudlab-" : "", id);
}

int cloudlab_add_nodes(struct lease *lease, const struct lease_request *request,
                       const struct value *machines, const char *user, struct error *err)
{
    const char *link = request_get_text(request, "link") ?: find_largest_link(machines);
    autovalue struct value *assigned = request_list_servers(request);
    autovalue struct value *used = value_list();
    autovalue struct value *agents = value_map();
    for (size_t i = 0; i < request->count; i++) {
        const char *server = request_get_server(request, i);
        const char *id = server ?: find_unassigned_machine(machines, link, assigned);
        const struct value *machine = id ? map_get(machines, id) : nullptr;
        const char *address = get_link_address(machine, link);
        if (!address && !request_get_text(request, "link"))
            address = map_get_text(list_get(map_get(machine, "ports"), 0), "address");
        if (!machine || (!address && request->count > 1))
            return set_missing_node_error(machines, id, request->count, err);
        struct endpoint *endpoint =
            create_endpoint(lease, request, map_get(machine, "logins"), user, err);
        if (!endpoint)
            return -1;
        autofree char *name =
            server ? xstrdup(server) : cloudlab_get_default_node_name(request, id);
        struct node *node = node_create(name);
        node->endpoint = endpoint;
        node->address = xstrdup(address);
        *APPEND(lease->nodes, lease->node_count) = node;
        map_set(agents, name, endpoint_to_value(endpoint));
        list_add(assigned, value_string(id));
        list_add(used, value_string(id));
    }
    lease_state_set_value(&cloudlab_get_state(lease)->hosts.agents, STEAL(agents));
    lease_state_set_value(&cloudlab_get_state(lease)->machine_ids, STEAL(used));
    return 0;
}

[[nodiscard]] static int reject_control_device(const struct node *node, struct error *err)
{
    const char *const argv[] = {"grep", "-qsxF", "--", node->device, "/var/emulab/boot/controlif",
                                nullptr};
    autovalue struct value *words = value_strings(argv);
    automessage struct exec_reply reply = {0};
    if (cluster_call(node, exec_rpc(&(struct exec_request){.argv = words}, &reply), err) < 0)
        return -1;
    if (reply.rc != IS_CONTROL_DEVICE)
        return 0;
    return error_set(err, "%s has its experiment address on %s, the control network's device",
                     node->name, node->device);
}

[[nodiscard]] static int find_device(size_t index, void *context, struct error *err)
{
    struct node *node = ((const struct lease *)context)->nodes[index];
    if (!node->address) { /* a single node has no experiment network */
        node->address = xstrdup("127.0.0.1");
        node->device = xstrdup("lo");
        return 0;
    }
    const struct handshake_info *handshake = cluster_get_handshake(node);
    for (size_t i = 0; handshake && i < handshake->interfaces_count && !node->device; i++) {
        if (text_equal(handshake->interfaces[i].address, node->address))
            node->device = xstrdup(handshake->interfaces[i].device);
    }
    if (!node->device)
        return error_set(err, "no device of %s has its experiment address %s", node->name,
                         node->address);
    return reject_control_device(node, err);
}

int cloudlab_find_devices(struct lease *lease, struct error *err)
{
    return parallel(lease->node_count, find_device, lease, err);
}
