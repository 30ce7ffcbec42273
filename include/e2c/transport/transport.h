/* A non-blocking byte stream to an agent. One fiber drives each transport: it writes pending
 * output, reads until no data is left, and then waits on `fd`. */
#pragma once

#include "e2c/protocol/endpoint.h"

#include <sys/types.h>

/* The first member of each transport's own struct. */
struct transport {
    const struct transport_ops *ops;
    int fd;
};

struct transport_ops {
    /* Returns a transport to `endpoint`. May wait in the event loop, with a timeout. Only the SSH
     * transport uses `start_options`, which is nullptr if no agent may be started. Fails with ESRCH
     * if the agent no longer exists, in which case the caller does not reconnect. */
    struct transport *(*open)(const struct endpoint *endpoint,
                              const struct agent_start_options *start_options, struct error *err);

    /* Both are non-blocking. They return the number of bytes transferred, 0 if the call would
     * block, or -1 if the stream has ended. */
    ssize_t (*read)(struct transport *transport, void *bytes, size_t length, struct error *err);
    ssize_t (*write)(struct transport *transport, const void *bytes, size_t length,
                     struct error *err);

    /* Optional. Returns the poll events to wait for. The default is POLLIN, plus POLLOUT if
     * `has_output`. */
    int (*events)(struct transport *transport, bool has_output);

    void (*close)(struct transport *transport);
};

extern const struct transport_ops socket_transport, child_transport, ssh_transport;
