#include "on_node.h"

#include "e2c/base/event.h"
#include "e2c/loop/loop.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

struct client {
    const struct node *node;
    int port;
    int fd;
    int input_fd; /* a copy, as one fiber at a time may wait on a descriptor */
    struct call *call;
    struct fiber *fiber;
    bool is_done;
    struct client *next;
};

static void forward_client_input(void *context)
{
    struct client *client = context;
    autoerror struct error ignored = {0}; /* the call's reply reports the error */
    (void)on_node_send_input(client->call, client->input_fd, &ignored);
}

/* Returns 1 if all bytes were sent, 0 if the client has disconnected, or -1. */
[[nodiscard]] static int send_to_client(int fd, const char *bytes, size_t length, struct error *err)
{
    while (length > 0) {
        ssize_t sent = send(fd, bytes, length, MSG_NOSIGNAL);
        if (sent >= 0) {
            bytes += sent;
            length -= (size_t)sent;
        } else if (errno != EAGAIN) {
            return 0;
        } else if (loop_wait_fd(fd, POLLOUT, NO_DEADLINE, err) < 0) {
            return -1;
        }
    }
    return 1;
}

[[nodiscard]] static int forward_node_output(struct client *client, struct error *err)
{
    struct call_output output;
    int has_more;
    while ((has_more = call_read(client->call, &output, err)) > 0) {
        int sent =
            output.message.type ? 1 : send_to_client(client->fd, output.bytes, output.length, err);
        if (sent <= 0)
            return sent;
    }
    return has_more < 0 ? -1 : call_wait(client->call, err);
}

static void serve_client(void *context)
{
    struct client *client = context;
    autoerror struct error err = {0};
    const struct connect_request request = {.port = (uint16_t)client->port,
                                            .address = client->node->address};
    client->call = cluster_start_call(client->node, connect_rpc(&request, nullptr));
    struct fiber *input_fiber = fiber_start(forward_client_input, client);
    if (forward_node_output(client, &err) < 0 && err.status != STATUS_INTERRUPTED)
        event_warning("%s", err.message);
    fiber_cancel(input_fiber);
    fiber_join(input_fiber);
    call_destroy(client->call);
    close_fd(&client->fd);
    close_fd(&client->input_fd);
    client->is_done = true;
}

static void reap_clients(struct client **link, bool include_active)
{
    while (*link) {
        struct client *client = *link;
        if (!include_active && !client->is_done) {
            link = &client->next;
            continue;
        }
        fiber_cancel(client->fiber);
        fiber_join(client->fiber);
        *link = client->next;
        free(client);
    }
}

[[nodiscard]] static int listen_on_loopback(int port, struct error *err)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    autoclose int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0) {
        error_errno(err, "cannot listen on port %d", port);
        error_hint(err, "choose another with --local-port");
        return error_status(err, STATUS_USAGE);
    }
    return steal_fd(&fd);
}

static int accept_clients(int listener, struct client prototype, struct client **clients,
                          struct error *err)
{
    while (loop_wait_fd(listener, POLLIN, NO_DEADLINE, err) > 0) {
        reap_clients(clients, false);
        prototype.fd = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (prototype.fd < 0 && (errno == EAGAIN || errno == ECONNABORTED))
            continue;
        if (prototype.fd < 0 || (prototype.input_fd = fcntl(prototype.fd, F_DUPFD_CLOEXEC, 0)) < 0)
            return error_errno(err, "cannot accept a connection");
        struct client *client = xmalloc(sizeof *client);
        *client = prototype;
        client->next = *clients;
        client->fiber = fiber_start(serve_client, client);
        *clients = client;
    }
    return -1;
}

int forward_port(const struct node *node, int local_port, int remote_port, struct error *err)
{
    autoclose int listener = listen_on_loopback(local_port, err);
    if (listener < 0)
        return -1;
    event_info("localhost:%d is forwarded to port %d of %s; Ctrl-C ends it", local_port,
               remote_port, node->name);
    struct client *clients = nullptr;
    accept_clients(listener, (struct client){node, remote_port}, &clients, err);
    reap_clients(&clients, true);
    return -1;
}
