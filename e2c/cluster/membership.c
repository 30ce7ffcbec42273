#include "e2c/cluster/membership.h"

#include "member.h"

#include "e2c/loop/loop.h"

/* Woken when any attempt to connect ends. A failed attempt frees its member, so the member cannot
 * hold the condition. */
static struct condition attempt_ended;

int cluster_start_agent(struct node *node, const struct agent_start_options *options,
                        struct error *err)
{
    while (node->member && !node->member->agent) {
        if (condition_wait(&attempt_ended, NO_DEADLINE, err) < 0)
            return -1;
    }
    if (node->member)
        return 0;
    if (!node->endpoint) {
        error_set(err, "the node has no endpoint");
        error_wrap_node(err, node->name);
        return error_status(err, STATUS_TESTBED);
    }
    node->member = xcalloc(1, sizeof *node->member);
    struct agent *agent = agent_open(node->name, node->endpoint, options, err);
    condition_wake(&attempt_ended);
    if (!agent) {
        free(STEAL(node->member));
        return -1;
    }
    node->member->agent = agent;
    node->has_root |= agent_get_handshake(agent)->uid == 0;
    return 0;
}

int cluster_connect(struct node *node, struct error *err)
{
    return cluster_start_agent(node, nullptr, err);
}

[[nodiscard]] static int connect_node(struct node *node, size_t, void *, struct error *err)
{
    return cluster_connect(node, err);
}

int cluster_connect_all(struct node_set nodes, struct error *err)
{
    return node_set_run_limited(nodes, MAX_FIBER_COUNT, connect_node, nullptr, err);
}

void cluster_mark_lost(struct node *node)
{
    if (node->member)
        return;
    node->member = xcalloc(1, sizeof *node->member);
    node->member->agent = agent_create_lost(node->name);
}

void cluster_disconnect(struct node *node)
{
    if (!member_get_agent(node))
        return;
    autofree struct cluster_member *member = STEAL(node->member);
    agent_close(member->agent);
}

static void run_shielded(struct node_set nodes, node_function *function)
{
    autoerror struct error ignored = {0};
    bool was_shielded = loop_set_shielded(true);
    (void)node_set_run_limited(nodes, MAX_FIBER_COUNT, function, nullptr, &ignored);
    loop_set_shielded(was_shielded);
}

[[nodiscard]] static int disconnect_node(struct node *node, size_t, void *, struct error *)
{
    cluster_disconnect(node);
    return 0;
}

void cluster_disconnect_all(struct node_set nodes)
{
    run_shielded(nodes, disconnect_node);
}

int cluster_shut_down(const struct node *node, struct error *err)
{
    struct agent *agent = member_get_agent(node);
    return agent ? agent_shut_down(agent, err) : 0;
}

[[nodiscard]] static int shut_down_node(struct node *node, size_t, void *, struct error *err)
{
    return cluster_shut_down(node, err);
}

void cluster_shut_down_all(struct node_set nodes)
{
    run_shielded(nodes, shut_down_node);
}

void cluster_expect_shutdown(const struct node *node)
{
    if (member_get_agent(node))
        agent_expect_end(member_get_agent(node));
}

struct node *cluster_get_controller_node(void)
{
    static char name[] = "localhost";
    static char address[] = "127.0.0.1";
    static struct endpoint endpoint = {.kind = ENDPOINT_EMBEDDED};
    static struct node node = {.name = name, .address = address, .endpoint = &endpoint};
    return &node;
}
