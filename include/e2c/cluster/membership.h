/* Opening and closing the connections to the nodes' agents. Whoever owns a node disconnects it
 * before node_destroy(). */
#pragma once

#include "e2c/cluster/node_set.h"
#include "e2c/protocol/endpoint.h"

/* Connects to the agent at `node->endpoint`, unless the node is connected. Concurrent callers share
 * one attempt. Sets `node->has_root` if the agent runs as root. Errors start with the node's name,
 * and have STATUS_TESTBED and the code ESRCH if the agent is gone. */
[[nodiscard]] int cluster_connect(struct node *node, struct error *err);
[[nodiscard]] int cluster_connect_all(struct node_set nodes, struct error *err);

/* As cluster_connect(), but starts an agent at an SSH endpoint that has none. Fails with the code
 * ENOTCONN if it is certain that no agent was started or reached. */
[[nodiscard]] int cluster_start_agent(struct node *node, const struct agent_start_options *options,
                                      struct error *err);

/* Makes a node that is not connected behave as one whose connection was lost:
 * cluster_is_connected() is true, and each call fails with STATUS_TESTBED. Does nothing to a
 * connected node. */
void cluster_mark_lost(struct node *node);

/* The functions below do nothing for a node that is not connected. They wait at most a few seconds,
 * and an interrupt does not cancel them. */

/* Ends the connection and its foreground requests. Detached jobs and shaping remain. */
void cluster_disconnect(struct node *node);
void cluster_disconnect_all(struct node_set nodes);

/* Makes the agent end all work, remove its shaping and its directory, and exit. An agent that is
 * gone already is no failure. The node must still be disconnected. */
[[nodiscard]] int cluster_shut_down(const struct node *node, struct error *err);

/* Ignores failures: for nodes that are about to be returned to their testbed. */
void cluster_shut_down_all(struct node_set nodes);

/* Declares that the node is about to end, so that losing its connection gives no warning. */
void cluster_expect_shutdown(const struct node *node);

/* The controller as the node "localhost"; borrowed. cluster_connect() starts its agent, which ends
 * with the program. */
NEVER_NULL struct node *cluster_get_controller_node(void);
