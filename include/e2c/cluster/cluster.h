/* Requests to nodes. A connection that drops is restored transparently: no request is lost or run
 * twice. If it cannot be restored, calls fail with STATUS_TESTBED. */
#pragma once

#include "e2c/cluster/call.h"
#include "e2c/plan/node.h"

/* Also true once the connection is lost. Calls to a node that is not connected fail with
 * STATUS_TESTBED. */
bool cluster_is_connected(const struct node *node);

/* Borrowed; nullptr if the node is not connected. For a lost node its texts are nullptr. */
const struct handshake_info *cluster_get_handshake(const struct node *node);

/* Sends one request and stores its reply:
 *
 *     automessage struct stop_reply reply = {0};
 *     if (cluster_call(node, stop_rpc(&(struct stop_request){.tag = tag}, &reply), err) < 0) */
[[nodiscard]] int cluster_call(const struct node *node, struct rpc rpc, struct error *err);

/* Starts a request with streamed input or output. `rpc.request` is encoded at once, and `rpc.reply`
 * is accessed by call_wait() only. */
NEVER_NULL struct call *cluster_start_call(const struct node *node, struct rpc rpc);
