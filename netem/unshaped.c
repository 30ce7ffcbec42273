#include "e2c/netem/unshaped.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

enum { BACKLOG = 16 };

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static int close_and_fail(int fd, int code)
{
    close(fd);
    errno = code;
    return -1;
}

[[nodiscard]] static int open_socket(const char *address, uint16_t port, union socket_address *out)
{
    static const int enabled = 1, hop_limit = UNSHAPED_HOP_LIMIT,
                     traffic_class = UNSHAPED_DSCP << 2;
    *out = (union socket_address){.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
    bool is_v4 = inet_pton(AF_INET, address, &out->v4.sin_addr) == 1;
    if (is_v4) {
        out->v4.sin_family = AF_INET;
    } else if (inet_pton(AF_INET6, address, &out->v6.sin6_addr) != 1) {
        errno = EINVAL;
        return -1;
    }
    int fd = socket(out->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -1;
    int level = is_v4 ? IPPROTO_IP : IPPROTO_IPV6;
    if (setsockopt(fd, level, is_v4 ? IP_TOS : IPV6_TCLASS, &traffic_class, sizeof traffic_class) <
            0 ||
        setsockopt(fd, level, is_v4 ? IP_TTL : IPV6_UNICAST_HOPS, &hop_limit, sizeof hop_limit) <
            0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &enabled, sizeof enabled) < 0)
        return close_and_fail(fd, errno);
    return fd;
}

int unshaped_listen(const char *address, uint16_t *port)
{
    union socket_address local;
    socklen_t length = sizeof local;
    int fd = open_socket(address, 0, &local);
    if (fd < 0)
        return -1;
    if (bind(fd, &local.any, length) < 0 || listen(fd, BACKLOG) < 0 ||
        getsockname(fd, &local.any, &length) < 0)
        return close_and_fail(fd, errno);
    *port = ntohs(local.v4.sin_port);
    return fd;
}

int unshaped_connect(const char *address, uint16_t port, int timeout_ms)
{
    union socket_address peer;
    int fd = open_socket(address, port, &peer);
    if (fd < 0)
        return -1;
    if (connect(fd, &peer.any, sizeof peer) < 0 && errno != EINPROGRESS)
        return close_and_fail(fd, errno);
    int code = ETIMEDOUT;
    if (poll(&(struct pollfd){fd, POLLOUT}, 1, timeout_ms) > 0)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){sizeof code});
    return code == 0 ? fd : close_and_fail(fd, code);
}
