/* A serial port carries one connection. The relay makes a guest's ports act as one listening
 * socket. */
#include "e2c/protocol/socket.h"
#include "vm.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

/* One direction of a connection. */
struct relay_buffer {
    char bytes[1 << 16];
    size_t start, end;
    bool has_ended;
};

enum side { CONTROLLER, GUEST };

struct relay_connection {
    int fds[2];                   /* by side; -1 while the connection is unused */
    struct relay_buffer flows[2]; /* what was read from that side */
};

char *relay_get_port_path(size_t index, int port)
{
    return xasprintf("node%zu.port%d", index, port);
}

static void move_bytes(struct relay_buffer *flow, int from, int to)
{
    if (flow->start == flow->end && !flow->has_ended) {
        ssize_t count = recv(from, flow->bytes, sizeof flow->bytes, MSG_DONTWAIT);
        flow->start = 0;
        flow->end = count > 0 ? (size_t)count : 0;
        flow->has_ended = count == 0 || (count < 0 && errno != EAGAIN);
        /* Not close(), at which QEMU would drop the data that the guest has not read yet. */
        if (flow->has_ended)
            shutdown(to, SHUT_WR);
    }
    if (flow->start == flow->end)
        return;
    ssize_t count =
        send(to, flow->bytes + flow->start, flow->end - flow->start, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count >= 0)
        flow->start += (size_t)count;
    else if (errno != EAGAIN)
        flow->start = flow->end;
}

static void serve_connection(struct relay_connection *connection)
{
    move_bytes(&connection->flows[CONTROLLER], connection->fds[CONTROLLER], connection->fds[GUEST]);
    move_bytes(&connection->flows[GUEST], connection->fds[GUEST], connection->fds[CONTROLLER]);
    if (connection->flows[GUEST].has_ended) {
        close_fd(&connection->fds[CONTROLLER]);
        close_fd(&connection->fds[GUEST]);
    }
}

static struct pollfd get_poll_entry(const struct relay_connection *connection, enum side side)
{
    const struct relay_buffer *from = &connection->flows[side];
    const struct relay_buffer *to = &connection->flows[!side];
    short events = (short)((from->start == from->end && !from->has_ended ? POLLIN : 0) |
                           (to->start < to->end ? POLLOUT : 0));
    return (struct pollfd){.fd = events ? connection->fds[side] : -1, .events = events};
}

/* Ports are used round-robin, which gives the guest time to detect the last disconnection. */
[[nodiscard]] static int find_free_port(const struct relay_connection *connections, int last)
{
    for (int step = 1; step <= CONTROL_PORTS; step++) {
        int port = (last + step) % CONTROL_PORTS;
        if (connections[port].fds[GUEST] < 0)
            return port;
    }
    return -1;
}

static void accept_connection(struct relay_connection *connection, size_t index, int port,
                              int listener)
{
    autoerror struct error ignored = {0};
    autofree char *name = relay_get_port_path(index, port);
    autoclose int controller = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    int guest = controller < 0 ? -1 : unix_socket_connect(name, &ignored);
    if (guest >= 0)
        *connection = (struct relay_connection){
            .fds = {[CONTROLLER] = steal_fd(&controller), [GUEST] = guest}};
}

void relay_run(size_t index, int listener, int stop_fd)
{
    autofree struct relay_connection *connections = xcalloc(CONTROL_PORTS, sizeof *connections);
    for (int port = 0; port < CONTROL_PORTS; port++)
        connections[port].fds[CONTROLLER] = connections[port].fds[GUEST] = -1;
    for (int last = 0;;) {
        int free_port = find_free_port(connections, last);
        struct pollfd poll_fds[2 + 2 * CONTROL_PORTS] = {{stop_fd, POLLIN},
                                                         {free_port < 0 ? -1 : listener, POLLIN}};
        for (int port = 0; port < CONTROL_PORTS; port++) {
            poll_fds[2 + 2 * port] = get_poll_entry(&connections[port], CONTROLLER);
            poll_fds[3 + 2 * port] = get_poll_entry(&connections[port], GUEST);
        }
        poll(poll_fds, ARRAY_LEN(poll_fds), -1);
        for (int port = 0; port < CONTROL_PORTS; port++) {
            if (poll_fds[2 + 2 * port].revents || poll_fds[3 + 2 * port].revents)
                serve_connection(&connections[port]);
        }
        if (poll_fds[0].revents)
            return;
        if (poll_fds[1].revents) {
            accept_connection(&connections[free_port], index, free_port, listener);
            last = free_port;
        }
    }
}
