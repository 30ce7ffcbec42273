#include "socket.h"

#include "gateway.h"
#include "prompt.h"

#include "e2c/base/text.h"
#include "e2c/loop/loop.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ADDRESS_LIMIT = 8, KEEPALIVE_IDLE_S = 60 };

int wait_for_server(int fd, int events, double seconds, struct error *err)
{
    for (;;) {
        unsigned prompts = prompt_get_count();
        double start = clock_now();
        int ready = loop_wait_fd(fd, events, start + seconds, err);
        if (ready >= 0 || err->code != ETIMEDOUT)
            return ready;
        if (prompts == prompt_get_count()) {
            error_set(err, "no answer within %.0f s", clock_now() - start);
            err->code = ETIMEDOUT;
            return -1;
        }
        error_clear(err);
    }
}

/* Names */

struct lookup {
    char host[NI_MAXHOST];
    char port[8];
    int family;
    int status; /* getaddrinfo()'s */
    size_t count;
    struct sockaddr_storage addresses[ADDRESS_LIMIT];
};

static void resolve_name(struct lookup *lookup, int flags)
{
    struct addrinfo hints = {
        .ai_family = lookup->family, .ai_socktype = SOCK_STREAM, .ai_flags = flags};
    struct addrinfo *results = nullptr;
    lookup->status = getaddrinfo(lookup->host, lookup->port, &hints, &results);
    if (lookup->status != 0)
        return;
    for (struct addrinfo *info = results; info && lookup->count < ADDRESS_LIMIT;
         info = info->ai_next)
        memcpy(&lookup->addresses[lookup->count++], info->ai_addr, info->ai_addrlen);
    freeaddrinfo(results);
}

/* The request and the reply cross a socket, so the thread shares no memory and can be abandoned. */
static void *run_resolver_thread(void *argument)
{
    autoclose int fd = *(int *)argument;
    free(argument);
    struct lookup lookup;
    if (recv(fd, &lookup, sizeof lookup, 0) == sizeof lookup) {
        resolve_name(&lookup, 0);
        send(fd, &lookup, sizeof lookup, MSG_NOSIGNAL);
    }
    return nullptr;
}

[[nodiscard]] static int resolve_name_async(struct lookup *lookup, double timeout_s,
                                            struct error *err)
{
    int pipe_fds[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pipe_fds) < 0)
        return error_errno(err, "cannot make a socket");
    autoclose int fd = pipe_fds[0];
    int *peer_fd = xmalloc(sizeof *peer_fd);
    *peer_fd = pipe_fds[1];
    pthread_t thread;
    if ((errno = pthread_create(&thread, nullptr, run_resolver_thread, peer_fd)) != 0) {
        close_fd(peer_fd);
        free(peer_fd);
        return error_errno(err, "cannot start a thread");
    }
    pthread_detach(thread);
    send(fd, lookup, sizeof *lookup, MSG_NOSIGNAL);
    if (wait_for_server(fd, POLLIN, timeout_s, err) < 0)
        return -1;
    return recv(fd, lookup, sizeof *lookup, 0) == sizeof *lookup ? 0 : error_set(err, "no answer");
}

[[nodiscard]] static int resolve_route(const struct route *route, struct lookup *lookup,
                                       struct error *err)
{
    snprintf(lookup->host, sizeof lookup->host, "%s", route->hostname);
    snprintf(lookup->port, sizeof lookup->port, "%d", route->port);
    if (config_equals(route->settings, "addressfamily", "inet"))
        lookup->family = AF_INET;
    else if (config_equals(route->settings, "addressfamily", "inet6"))
        lookup->family = AF_INET6;

    resolve_name(lookup, AI_NUMERICHOST);
    if (lookup->status != 0 && resolve_name_async(lookup, route->timeout_s, err) < 0)
        return error_wrap(err, "cannot look up %s", route->hostname);
    if (lookup->status == 0)
        return 0;
    error_set(err, "cannot look up %s: %s", route->hostname, gai_strerror(lookup->status));
    return error_hint(err, "check the spelling; a name that only a gateway knows needs `gateway`");
}

/* TCP */

[[nodiscard]] static int connect_to_address(const struct sockaddr_storage *address,
                                            double timeout_s, struct error *err)
{
    autoclose int fd = socket(address->ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return error_errno(err, "cannot make a socket");
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_IDLE_S}, sizeof(int));
    if (connect(fd, (const struct sockaddr *)address, sizeof *address) < 0 && errno != EINPROGRESS)
        return error_errno(err, "cannot connect");
    if (wait_for_server(fd, POLLOUT, timeout_s, err) < 0)
        return error_wrap(err, "cannot connect");
    int failure = 0;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure});
    errno = failure;
    return failure ? error_errno(err, "cannot connect") : steal_fd(&fd);
}

[[nodiscard]] static int connect_tcp(const struct route *route, struct error *err)
{
    struct lookup lookup = {0};
    if (resolve_route(route, &lookup, err) < 0)
        return -1;
    for (size_t i = 0; i < lookup.count; i++) {
        int fd = connect_to_address(&lookup.addresses[i], route->timeout_s, err);
        if (fd >= 0) {
            error_clear(err);
            return fd;
        }
        if (err->status == STATUS_INTERRUPTED)
            return -1;
    }
    return error_hint(err, "check that the machine is up and that sshd listens on port %d",
                      route->port);
}

/* ProxyCommand */

[[nodiscard]] static int start_command(struct ssh_socket *connection, const struct route *route,
                                       struct error *err)
{
    int pipe_fds[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pipe_fds) < 0)
        return error_errno(err, "cannot make a socket");
    autoclose int peer_fd = pipe_fds[1];
    connection->command_errors = memfd_create("proxy-errors", MFD_CLOEXEC);
    connection->fd = pipe_fds[0];
    fcntl(connection->fd, F_SETFL, O_NONBLOCK);

    /* It must survive Ctrl-C, since the node's tasks are cancelled through it. */
    autofree char *command =
        config_expand(route->settings, config_get_text(route->settings, "proxycommand"));
    autofree char *script =
        xasprintf("trap '' INT; %s%s", text_starts_with(command, "exec ") ? "" : "exec ", command);
    const char *const argv[] = {"sh", "-c", script, nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, peer_fd, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, peer_fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, connection->command_errors, STDERR_FILENO);
    int failure = posix_spawn(&connection->command, "/bin/sh", &actions, nullptr,
                              (char *const *)argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    errno = failure;
    return failure ? error_errno(err, "cannot start the ProxyCommand") : 0;
}

struct ssh_socket *ssh_socket_open(const struct route *route, struct error *err)
{
    scoped(ssh_socket) struct ssh_socket *connection = xmalloc(sizeof *connection);
    *connection = (struct ssh_socket){.fd = -1, .command_errors = -1};
    if (route->gateway) {
        connection->tunnel = tunnel_open(route, &connection->fd, err);
    } else if (config_get_text(route->settings, "proxycommand") &&
               !config_equals(route->settings, "proxycommand", "none")) {
        if (start_command(connection, route, err) < 0)
            return nullptr;
    } else {
        connection->fd = connect_tcp(route, err);
    }
    return connection->fd < 0 ? nullptr : STEAL(connection);
}

int ssh_socket_add_error_context(struct ssh_socket *connection, struct error *err)
{
    char stderr_text[1024] = "";
    if (connection->command &&
        pread(connection->command_errors, stderr_text, sizeof stderr_text - 1, 0) > 0) {
        autofree char *trimmed = text_trim(stderr_text);
        autobuffer struct buffer message = {0};
        text_add_printable(&message, trimmed, strlen(trimmed));
        error_hint(err, "the ProxyCommand said: %s", buffer_get_text(&message));
    }
    if (connection->tunnel && tunnel_gateway_is_lost(connection->tunnel))
        error_wrap(err, "the gateway was lost");
    return -1;
}

void ssh_socket_close(struct ssh_socket *connection)
{
    if (!connection)
        return;
    close_fd(&connection->fd);
    close_fd(&connection->command_errors);
    tunnel_close(connection->tunnel);
    if (connection->command > 0) {
        kill(connection->command, SIGKILL);
        waitpid(connection->command, nullptr, 0);
    }
    free(connection);
}
