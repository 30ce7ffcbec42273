#include "logins.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/cluster/cluster.h"
#include "e2c/protocol/endpoint.h"

#include <sys/socket.h>

constexpr size_t UNKNOWN_NODE = SIZE_MAX;

struct login_collector {
    struct login_table *table;
    struct value *nodes_by_address;
    struct value *seen; /* a set of the logins' keys */
};

static const char *store_address(struct login_table *table, const char *address)
{
    struct value *copy = value_string(address);
    list_add(table->addresses, copy);
    return value_get_text(copy);
}

/* Gives `login` to the nodes at its ends, or to every node if `server_node` is UNKNOWN_NODE. */
static void add_login(struct login_collector *collector, struct ssh_login login, size_t server_node)
{
    struct login_table *table = collector->table;
    int64_t client_node = map_get_int(collector->nodes_by_address, login.client, -1);
    autofree char *key = xasprintf("%s %s %d", login.client, login.server, login.port);
    if (client_node < 0 || map_get(collector->seen, key))
        return;
    map_set(collector->seen, key, value_null());
    login.client = store_address(table, login.client);
    login.server = store_address(table, login.server);
    for (size_t node = 0; node < table->node_count; node++) {
        if (server_node == UNKNOWN_NODE || node == server_node || node == (size_t)client_node)
            *APPEND(table->by_node[node].items, table->by_node[node].count) = login;
    }
}

/* No agent sees the hop from the controller to a gateway, so the controller lists its sockets. */
static void add_controller_connections(struct login_collector *collector)
{
    autoerror struct error ignored = {0};
    autovalue struct value *descriptors = directory_list("/proc/self/fd", &ignored);
    LIST_EACH (name, descriptors) {
        int fd = (int)strtol(value_get_text(name), nullptr, 10);
        struct sockaddr_storage local_address = {0}, far = {0};
        uint16_t port = 0;
        if (getsockname(fd, (struct sockaddr *)&local_address, &(socklen_t){sizeof local_address}) <
                0 ||
            getpeername(fd, (struct sockaddr *)&far, &(socklen_t){sizeof far}) < 0)
            continue;
        struct ip_address client =
            ip_address_from_sockaddr((struct sockaddr *)&local_address, nullptr);
        struct ip_address server = ip_address_from_sockaddr((struct sockaddr *)&far, &port);
        autofree char *client_text = ip_address_format(&client);
        autofree char *server_text = ip_address_format(&server);
        if (port)
            add_login(
                collector,
                (struct ssh_login){.client = client_text, .server = server_text, .port = port},
                UNKNOWN_NODE);
    }
}

static struct value *index_nodes_by_address(const struct plan *plan)
{
    struct value *nodes = value_map();
    for (size_t i = 0; i < 2 * plan->node_count; i++) {
        const struct node *node = plan->nodes[i / 2];
        const char *address = i % 2 ? node->address6 : node->address;
        if (address)
            map_set(nodes, address, value_int((int64_t)(i / 2)));
    }
    return nodes;
}

static struct call *start_listing(const struct node *node, size_t index, void *context)
{
    struct network_logins_reply *replies = context;
    return cluster_start_call(node, network_logins_rpc(nullptr, &replies[index]));
}

int login_table_collect(struct login_table *table, const struct plan *plan, struct error *err)
{
    *table = (struct login_table){xcalloc(plan->node_count + 1, sizeof *table->by_node),
                                  plan->node_count, value_list()};
    autoset struct index_set over_ssh = {0};
    for (size_t i = 0; i < plan->node_count; i++) {
        if (plan->nodes[i]->endpoint->kind == ENDPOINT_SSH)
            *APPEND(over_ssh.items, over_ssh.count) = i;
    }
    if (!over_ssh.count)
        return 0;

    autofree struct network_logins_reply *replies = xcalloc(plan->node_count, sizeof *replies);
    int status = cluster_call_each(plan_get_node_set(plan, &over_ssh), start_listing, replies, err);
    autovalue struct value *nodes_by_address = index_nodes_by_address(plan);
    autovalue struct value *observed = value_map();
    struct login_collector collector = {table, nodes_by_address, observed};
    for (size_t node = 0; node < plan->node_count; node++) {
        for (size_t i = 0; i < replies[node].logins_count; i++)
            add_login(&collector, replies[node].logins[i], node);
        message_clear(&replies[node]);
    }
    add_controller_connections(&collector);
    return status;
}

void login_table_clear(struct login_table *table)
{
    for (size_t node = 0; node < table->node_count; node++)
        free(table->by_node[node].items);
    free(table->by_node);
    value_unref(table->addresses);
}
