/* An SSH server and the chain of gateways that leads to it. */
#pragma once

#include "config.h"

#include "e2c/protocol/endpoint.h"

struct route {
    struct value *settings; /* see config.h */
    const char *user;       /* these two point into `settings` */
    const char *hostname;
    int port;
    double timeout_s;       /* per reply, until the login is complete */
    char *label;            /* user@hostname:port */
    char *identity;         /* the endpoint's key file, or NULL */
    char *known_hosts_file; /* the endpoint's known_hosts, or NULL */
    struct route *gateway;  /* the previous hop, or NULL */
};

[[nodiscard]] struct route *route_create(const struct ssh_endpoint *endpoint, struct error *err);
NEVER_NULL struct route *route_copy(const struct route *route);
void route_destroy(struct route *route);
DEFINE_SCOPED(route, route_destroy)

/* Returns true if `a` and `b` log in to the same account through the same gateways. */
bool route_equal(const struct route *a, const struct route *b);
