/* The byte stream under an SSH session: a TCP connection, a ProxyCommand, or a tunnel through a
 * gateway. */
#pragma once

#include "route.h"

#include <sys/types.h>

struct ssh_socket {
    int fd;                /* a non-blocking socket */
    pid_t command;         /* the ProxyCommand, or 0 */
    int command_errors;    /* a file with its stderr, or -1 */
    struct tunnel *tunnel; /* or NULL */
};

[[nodiscard]] struct ssh_socket *ssh_socket_open(const struct route *route, struct error *err);

/* Adds the ProxyCommand's stderr or the gateway's error to `err`. Returns -1. */
int ssh_socket_add_error_context(struct ssh_socket *connection, struct error *err);

void ssh_socket_close(struct ssh_socket *connection);
DEFINE_SCOPED(ssh_socket, ssh_socket_close)

/* Like loop_wait_fd(), with a timeout of `seconds` that excludes time spent at a prompt. */
[[nodiscard]] int wait_for_server(int fd, int events, double seconds, struct error *err);
