/* The daemon that runs while a node is shaped. It holds a lock on the device, so that two
 * deployments cannot shape it at once, while a dead deployment's leftovers can be removed. For the
 * user-space emulator it also runs the relay. */
#pragma once

#include "relay.h"

/* Locks device `ifindex` and returns the descriptor that holds the lock. Fails with EADDRINUSE if
 * another process holds it. */
[[nodiscard]] int device_claim(int ifindex, struct error *err);

/* Starts the daemon, and returns once it has locked the device. */
[[nodiscard]] int shaping_daemon_start(const char *directory, const struct shaping_request *request,
                                       int ifindex, struct error *err);

/* Starts the relay. */
[[nodiscard]] int shaping_daemon_start_relay(const char *directory, const struct relay_setup *setup,
                                             const struct links *links, struct error *err);

struct indexed_link {
    size_t index;
    struct link link;
};

/* Replaces those links of the relay, all at one instant. */
[[nodiscard]] int shaping_daemon_set_links(const char *directory, const struct indexed_link *links,
                                           size_t link_count, struct error *err);

[[nodiscard]] int shaping_daemon_report(const char *directory, size_t link_count,
                                        struct link_state *states, struct relay_health *health,
                                        struct error *err);

[[nodiscard]] int shaping_daemon_reset_statistics(const char *directory, struct error *err);

void shaping_daemon_stop(const char *directory);
void shaping_daemon_wait_for_end(const char *directory);
