/* Internals of the `hosts` provider. */
#pragma once

#include "e2c/cluster/membership.h"
#include "e2c/protocol/operations.h"
#include "e2c/provider/provider.h"

/* A provider that uses hosts_start_agents() or this provider's release() has this as the first
 * member of its state. */
struct hosts_state {
    /* Maps each node's name to its stored endpoint, while an agent may be running there. */
    struct value *agents;
    bool uses_sudo;
};

/* settings.c */

void hosts_check(const struct lease_request *request, struct diagnostics *diagnostics);
char *hosts_get_node_name(const struct lease_request *request, size_t index);

/* Returns the endpoint of node `index` of `request`. */
NEVER_NULL struct endpoint *hosts_create_endpoint(const struct lease_request *request, size_t index,
                                                  const char *agent_name);

struct root_requirement {
    const char *reason; /* NULL if sudo is not to be used */
    bool is_mandatory;  /* if false, some machines may not need root */
    bool for_all_tasks;
};

struct root_requirement hosts_get_root_requirement(const struct lease_request *request);

/* hosts.c */

/* Saves `lease`, whose state has each node's endpoint in `agents`, then starts the agents and
 * connects to them. */
[[nodiscard]] int hosts_start_agents(struct lease *lease, const struct agent_start_options *start,
                                     struct root_requirement need, struct error *err);

/* Calls hosts_choose_addresses() with the interfaces from the handshakes of the connected
 * agents. */
[[nodiscard]] int hosts_assign_addresses(struct lease *lease, const struct lease_request *request,
                                         struct error *err);

/* address.c */

struct subnet {
    int family; /* AF_INET or AF_INET6 */
    unsigned char bytes[16];
    int prefix;
};

[[nodiscard]] int subnet_parse(const char *text, struct subnet *subnet, struct error *err);

/* Sets the addresses and the device of each of `nodes` from its element of `handshakes`. `network`
 * is the setting of that name, or NULL. */
[[nodiscard]] int hosts_choose_addresses(struct node *const *nodes,
                                         const struct handshake_info *handshakes, size_t node_count,
                                         const struct value *network, struct error *err);
