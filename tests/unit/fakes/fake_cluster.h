/* Agents that are fibers of the test's own process. They speak the real protocol on Unix sockets,
 * and run nothing: a shell command is logged and succeeds, `echo TEXT` also prints TEXT, and every
 * other operation gets a reply of zeros and empty lists. Rules change that. */
#pragma once

#include "e2c/plan/node.h"

/* The agents' CLOCK_BOOTTIME is the controller's wall clock minus this. */
constexpr double FAKE_BOOT_TIME = 1e9;

enum fake_effect {
    FAKE_REPLY,
    FAKE_REFUSE,    /* the operation fails on the node */
    FAKE_LOSE_NODE, /* the agent exits without replying */
    FAKE_INTERRUPT, /* the controller gets SIGINT, and no reply */
};

/* Applies to the requests that match every member that is set. The first matching rule wins. */
struct fake_rule {
    const char *node_name;
    const char *command;   /* a shell command's text */
    const char *operation; /* for operations other than exec */
    int max_use_count;     /* 0 for no limit */

    enum fake_effect effect;
    int exit_status;
    const char *output;
};

/* The rule's strings must outlive the cluster. */
void fake_cluster_add_rule(struct fake_rule rule);

/* Starts an agent on a socket in `directory`, and returns its node, which is not connected. */
NEVER_NULL struct node *fake_cluster_create_node(const char *name, const char *directory);

/* Ends the agent of that name, if there is one. */
void fake_cluster_stop_agent(const char *name);

/* Sets how far all agents' wall and monotonic clocks are ahead of the controller's. */
void fake_cluster_set_clock_offset(double offset_s);

/* The shell commands that the node has received, in order and joined by "; ". Interned. */
NEVER_NULL const char *fake_cluster_get_commands(const char *node_name);

/* Over all nodes. The operation "hello" counts connections. */
size_t fake_cluster_count_requests(const char *operation);

/* Ends all agents, and forgets the rules and the logs. */
void fake_cluster_destroy(void);
