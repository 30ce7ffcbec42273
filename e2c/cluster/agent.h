/* The connection to one agent, and the requests over it. membership.h and cluster.h have the
 * contracts of the functions that they wrap. */
#pragma once

#include "e2c/cluster/call.h"
#include "e2c/protocol/endpoint.h"

struct agent;

/* `name` starts every error about the connection. `start_options` may be nullptr. */
[[nodiscard]] struct agent *agent_open(const char *name, const struct endpoint *endpoint,
                                       const struct agent_start_options *start_options,
                                       struct error *err);

/* Every call to it fails with STATUS_TESTBED. */
NEVER_NULL struct agent *agent_create_lost(const char *name);

/* Also frees `agent`. Its open calls fail. */
void agent_close(struct agent *agent);

const struct handshake_info *agent_get_handshake(const struct agent *agent);
[[nodiscard]] int agent_shut_down(struct agent *agent, struct error *err);
void agent_expect_end(struct agent *agent);

NEVER_NULL struct call *call_start(struct agent *agent, struct rpc rpc);

/* A call that has failed with STATUS_TESTBED. */
NEVER_NULL struct call *call_create_unconnected(const char *node_name);
