#include "e2c/cluster/cluster.h"

#include "member.h"

bool cluster_is_connected(const struct node *node)
{
    return member_get_agent(node) != nullptr;
}

const struct handshake_info *cluster_get_handshake(const struct node *node)
{
    return cluster_is_connected(node) ? agent_get_handshake(node->member->agent) : nullptr;
}

int cluster_call(const struct node *node, struct rpc rpc, struct error *err)
{
    scoped(call) struct call *call = cluster_start_call(node, rpc);
    return call_wait(call, err);
}

struct call *cluster_start_call(const struct node *node, struct rpc rpc)
{
    return cluster_is_connected(node) ? call_start(node->member->agent, rpc)
                                      : call_create_unconnected(node->name);
}
