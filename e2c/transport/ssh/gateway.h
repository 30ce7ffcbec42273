/* Multiplexes tunnels over one login to a gateway, so that its MaxStartups and MaxSessions do not
 * limit them. The login stays open while it has a tunnel. */
#pragma once

#include "route.h"

struct tunnel;

/* Opens a tunnel through the gateway of `route` to its server. Sets `*fd` to the caller's end, a
 * non-blocking socket. */
[[nodiscard]] struct tunnel *tunnel_open(const struct route *route, int *fd, struct error *err);

bool tunnel_gateway_is_lost(const struct tunnel *tunnel);

void tunnel_close(struct tunnel *tunnel);
