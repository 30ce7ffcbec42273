/* A non-blocking libssh session. */
#pragma once

#include "socket.h"

#include <libssh/libssh.h>

struct login {
    ssh_session session;
    ssh_event poller;
    struct ssh_socket *line;
    double timeout_s;
    struct ssh_counter_struct traffic;
};

/* Connects to `route`, checks the host key and authenticates; errors name the server. Retries if
 * the server drops new connections under load. Fails with EACCES if the login is rejected, or with
 * EPERM if a retry cannot help, as for a wrong host key. */
[[nodiscard]] struct login *login_open(const struct route *route, struct error *err);

void login_close(struct login *login);
DEFINE_SCOPED(login, login_close)

/* Processes pending I/O without blocking, which calls the channels' callbacks. Returns 1 if data
 * was transferred, 0 if not, or -1 if the connection has ended. */
[[nodiscard]] int login_process_io(struct login *login, struct error *err);

/* Returns true if output is buffered because the socket is full. */
bool login_has_pending_output(const struct login *login);

/* Returns the poll events on the socket that login_process_io() needs. */
int login_get_poll_events(const struct login *login);

/* Waits, with a timeout, until a libssh call that returned SSH_AGAIN can be retried. */
[[nodiscard]] int login_wait(struct login *login, struct error *err);

/* Sets `err` to libssh's last error. */
int login_set_error(struct login *login, struct error *err);
