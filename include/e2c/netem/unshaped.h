/* TCP sockets for e2c's own transfers between nodes. The shaping filters identify their packets by
 * the hop limit and the DSCP together, and let them pass. This file depends on the C library alone,
 * because the agent's loader links it too. */
#pragma once

#include <stdint.h>

constexpr uint8_t UNSHAPED_HOP_LIMIT = 227;
/* From the pool for local use, and in the default class. Unlike the hop limit, it cannot come from
 * a sysctl or a route metric, so no ordinary socket has both. */
constexpr uint8_t UNSHAPED_DSCP = 3;

/* Both take a numeric IPv4 or IPv6 `address` and return a non-blocking descriptor, or -1 with errno
 * set. */

/* Stores the port, which the kernel chooses, in `*port`. */
[[nodiscard]] int unshaped_listen(const char *address, uint16_t *port);

/* Waits up to `timeout_ms` for the connection. */
[[nodiscard]] int unshaped_connect(const char *address, uint16_t port, int timeout_ms);
