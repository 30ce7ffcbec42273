/* The address of an agent: which transport connects to it, and with which parameters. */
#pragma once

#include "e2c/base/value.h"

enum endpoint_kind {
    ENDPOINT_SOCKET,
    ENDPOINT_SSH,
    ENDPOINT_RELAY, /* a child process that relays the protocol on its standard input and output */
    /* The agents of these two end with their connection, so these endpoints are never stored. */
    ENDPOINT_SHELL,    /* a child process that runs `sh -s` on the node, and is sent the agent */
    ENDPOINT_EMBEDDED, /* the embedded agent, as a child process of the controller */
};

struct ssh_endpoint {
    const char *host;       /* [user@]name[:port], for ssh_address_parse(); may be an alias */
    const char *agent_name; /* names the agent's directory on the node: letters, digits and "-" */

    /* The rest is optional. */
    const char *user;        /* the account, if `host` has none; overrides ssh_config */
    const char *config_path; /* the ssh_config that replaces the user's and the system's */
    /* Hops in ProxyJump syntax; overrides ssh_config. Nodes behind a gateway share one login. */
    const char *gateway;
    const char *identity_path; /* the private key to try first */
    /* The deployment's file, for nodes whose host keys are new each time. Unknown nodes are added
     * to it, and the user's known_hosts files then apply only to gateways. */
    const char *known_hosts_path;
};

struct child_endpoint {
    const struct value *argv; /* a list of strings */
    /* Optional: a list of strings. If set, the child's stderr goes into errors and not to the
     * terminal, and the agent counts as gone if that output contains one of the strings or the
     * exit status is AGENT_ABSENT. */
    const struct value *absent_agent_messages;
};

/* Only the member for `kind` is set. */
struct endpoint {
    enum endpoint_kind kind;
    const char *socket_path;
    struct ssh_endpoint ssh;
    struct child_endpoint child; /* ENDPOINT_RELAY and ENDPOINT_SHELL */
};

/* How to start an agent at an SSH endpoint that has none. */
struct agent_start_options {
    bool uses_sudo;          /* run the agent as root, if sudo needs no password */
    bool runs_tasks_as_root; /* with `uses_sudo`; by default tasks run as the account */
    uint64_t walltime_s;     /* after which the agent exits; 0 for no limit */
    double login_timeout_s;  /* how long to retry while the node boots or its keys are installed */
};

/* Returns a deep copy. This is also the constructor: endpoint_copy(&(struct endpoint){...}). */
NEVER_NULL struct endpoint *endpoint_copy(const struct endpoint *endpoint);
void endpoint_destroy(struct endpoint *endpoint);
DEFINE_SCOPED(endpoint, endpoint_destroy)

/* The codec of "reach" in state.json. Encoding gives nullptr for nullptr and for the kinds that are
 * never stored. Decoding fails on an unknown "via" and on a missing required key. */
struct value *endpoint_to_value(const struct endpoint *endpoint);
[[nodiscard]] struct endpoint *endpoint_from_value(const struct value *map, struct error *err);
