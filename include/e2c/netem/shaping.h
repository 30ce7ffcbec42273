/* This node's shaping: with netem if the kernel and the links allow, else with the user-space
 * emulator (the back end "fallback"). The state is stored in `directory`, so any process may make
 * the next call. */
#pragma once

#include "e2c/netem/links.h"

/* One of e2c's own SSH connections. Traffic between its ends on `port` is not shaped. */
struct exempt_connection {
    struct ip_address client;
    struct ip_address server;
    uint16_t port;
};

struct shaping_request {
    const struct node_network *network;
    const char *device;
    const char *backend;         /* "netem" or "fallback" to allow only that one, or NULL */
    const uint64_t *physical_us; /* by node, for links with `compensate`; or NULL */
    const struct exempt_connection *logins;
    size_t login_count;
    struct buffer *script; /* if set, the equivalent tc commands are appended */

    /* Forks the shaping daemon; returns like fork(). */
    int (*fork_service)(void *context, struct error *err);
    void *fork_context;
};

/* Applies `request`. Does nothing if it is already applied, and leaves no shaping after a
 * failure. */
[[nodiscard]] int shaping_apply(const char *directory, const struct shaping_request *request,
                                struct error *err);

/* Undoes the changes of a link editor. Returns 1 if one was opened since the shaping was applied or
 * last restored, 0 if not, or -1. */
[[nodiscard]] int shaping_restore_links(const char *directory, struct error *err);

/* Restores the device's previous configuration. Succeeds if there is no shaping. */
[[nodiscard]] int shaping_remove(const char *directory, struct error *err);

/* Fills the zeroed `reading`, except for `applied_event_count` and `script`. While a link editor is
 * open, the shapes in the kernel are not compared with the saved ones. */
[[nodiscard]] int shaping_read(const char *directory, bool with_links,
                               struct network_reading *reading, struct error *err);

void shaping_reset_statistics(const char *directory);

/* Waits for the emulator's process to exit. Returns false at once if the node does not use one. */
bool shaping_wait_for_emulator_exit(const char *directory);
