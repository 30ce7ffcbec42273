/* The node's end of a forwarded port. */
#include "operation.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

[[nodiscard]] static int connect_to_address(const char *address, uint16_t port)
{
    struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    bool is_ipv4 = inet_pton(AF_INET, address, &ipv4.sin_addr) == 1;
    if (!is_ipv4 && inet_pton(AF_INET6, address, &ipv6.sin6_addr) != 1)
        return -1;
    autoclose int fd = socket(is_ipv4 ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || (is_ipv4 ? connect(fd, (struct sockaddr *)&ipv4, sizeof ipv4)
                           : connect(fd, (struct sockaddr *)&ipv6, sizeof ipv6)) < 0)
        return -1;
    return steal_fd(&fd);
}

/* Returns 1 while more data may follow, 0 at EOF, or -1. */
[[nodiscard]] static int forward_server_output(struct request *request, int fd, struct error *err)
{
    char bytes[64 << 10];
    ssize_t length = recv(fd, bytes, sizeof bytes, MSG_DONTWAIT);
    if (length <= 0)
        return length < 0 && (errno == EAGAIN || errno == EINTR);
    return request_write(request, 1, bytes, (size_t)length, err) < 0 ? -1 : 1;
}

static void send_pending(int fd, struct request_input *pending)
{
    ssize_t sent = send(fd, pending->bytes, pending->length, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0) /* a server that has stopped reading may still answer */
        sent = errno == EAGAIN || errno == EINTR ? 0 : (ssize_t)pending->length;
    pending->bytes += sent;
    pending->length -= (size_t)sent;
}

[[nodiscard]] static int relay_connection(struct request *request, int fd, struct error *err)
{
    struct request_input pending = {0};
    for (int input_is_open = 1;;) {
        struct pollfd poll_fds[] = {
            {.fd = fd, .events = (short)(POLLIN | (pending.length ? POLLOUT : 0))},
            {.fd = input_is_open && !pending.length ? request_get_fd(request) : -1,
             .events = POLLIN},
        };
        if (poll(poll_fds, ARRAY_LEN(poll_fds), -1) < 0 && errno != EINTR)
            return error_errno(err, "cannot wait");
        int has_more = poll_fds[0].revents & ~POLLOUT ? forward_server_output(request, fd, err) : 1;
        if (has_more <= 0)
            return has_more;
        if (poll_fds[1].revents) {
            if ((input_is_open = request_read(request, &pending, err)) < 0)
                return -1;
            if (!input_is_open)
                shutdown(fd, SHUT_WR);
            if (!input_is_open || pending.message.type)
                pending = (struct request_input){0};
        }
        if (pending.length)
            send_pending(fd, &pending);
    }
}

int serve_connect(struct request *request, const struct connect_request *args, struct empty *,
                  struct error *err)
{
    const char *const addresses[] = {"127.0.0.1", "::1", args->address};
    autoclose int fd = -1;
    for (size_t i = 0; i < ARRAY_LEN(addresses) && addresses[i] && fd < 0; i++)
        fd = connect_to_address(addresses[i], args->port);
    if (fd < 0)
        return error_set(err, "nothing listens on port %u", args->port);
    return relay_connection(request, fd, err);
}
