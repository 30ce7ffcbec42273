/* Selects a node's RDMA port and checks its prerequisites. Contacts no node. */
#pragma once

#include "e2c/plan/node.h"

/* Selects a port from `devices`, the agent's list. `requested` is NULL, a device, DEVICE:PORT, a
 * port number or a network device. Returns {device, port, state, link_layer, mtu, software,
 * transport}, plus address, netdev and gid_index if the port has them. Fails, with the remedy as
 * the hint, unless the choice is unambiguous and the port can carry traffic. */
[[nodiscard]] struct value *rdma_choose_port(const struct node *node, const struct value *devices,
                                             const char *requested, struct error *err);

/* Fails if `limit` is below `needed`. `limit` is INT64_MAX if unlimited. */
[[nodiscard]] int rdma_check_memlock(int64_t limit, int64_t needed, struct error *err);
