/* Decides where each host's loader (protocol/loader.h) gets the agent. Of the hosts that are being
 * contacted at the same time, one gets it from the controller, and the others from loaders that
 * have it. A host whose fetch fails gets it from the controller, and then serves too. */
#pragma once

#include "e2c/base/buffer.h"
#include "e2c/base/error.h"
#include "e2c/protocol/loader.h"

struct distribution_client {
    bool is_pending; /* it may yet need the agent, so loaders keep serving */
    bool is_seed;    /* it is receiving from the controller, and will serve */
    bool has_tried_peer;
    struct distribution_server *server; /* from which it is fetching */
};

/* Call it before the login. Without `uses_peers`, the host neither fetches nor serves. */
struct distribution_client distribution_join(bool uses_peers);
void distribution_leave(struct distribution_client *client);
#define scoped_distribution [[gnu::cleanup(distribution_leave)]]

/* Declares that the host needs nothing from its peers. */
void distribution_withdraw(struct distribution_client *client);

/* Answers the report "fetch"; may wait for a peer to get the agent. Returns the package, which is
 * borrowed until distribution_leave(), and must be sent if `command` names no peer. */
[[nodiscard]] const struct buffer *distribution_assign_source(struct distribution_client *client,
                                                              struct loader_command *command,
                                                              struct error *err);

/* Answers the report "serving", whose remaining text is `port_and_address`. Returns once no other
 * host is likely to fetch from that loader. */
[[nodiscard]] int distribution_serve(struct distribution_client *client,
                                     const char *port_and_address, struct error *err);
