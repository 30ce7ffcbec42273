#include "probe_packet.h"

#include "e2c/netem/timing.h"

#include <endian.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <string.h>
#include <sys/param.h>

enum { RECEIVE_BUFFER = 16 << 20, MAX_FOREIGN_PACKETS = 64 };

void probe_swap_byte_order(void *packet, size_t size)
{
    uint64_t *words = packet;
    for (size_t i = PROBE_LABEL_SIZE / sizeof *words; i < size / sizeof *words; i++)
        words[i] = htole64(words[i]);
}

struct probe_socket *probe_socket_create(int family, struct error *err)
{
    static const int on = 1, hop_limit = PROBE_HOP_LIMIT;
    autoclose int fd = socket(family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof on) < 0 ||
        setsockopt(fd, family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6,
                   family == AF_INET ? IP_TTL : IPV6_UNICAST_HOPS, &hop_limit,
                   sizeof hop_limit) < 0) {
        error_errno(err, "cannot open a socket for probes");
        return nullptr;
    }
    socket_grow_receive_buffer(fd, RECEIVE_BUFFER);
    setsockopt(fd, SOL_UDP, UDP_GRO, &on, sizeof on); /* only a speed-up */
    struct probe_socket *created = xcalloc(1, sizeof *created);
    created->fd = steal_fd(&fd);
    return created;
}

void probe_socket_destroy(struct probe_socket *socket)
{
    if (socket)
        close_fd(&socket->fd);
    free(socket);
}

socklen_t probe_socket_address(const struct ip_address *address, uint16_t port,
                               struct sockaddr_storage *out)
{
    struct sockaddr_in *v4 = (void *)out;
    struct sockaddr_in6 *v6 = (void *)out;
    *out = (struct sockaddr_storage){.ss_family = (sa_family_t)address->family};
    v4->sin_port = htons(port);
    memcpy(address->family == AF_INET ? (void *)&v4->sin_addr : (void *)&v6->sin6_addr,
           address->bytes, ip_address_get_size(address));
    return address->family == AF_INET ? sizeof *v4 : sizeof *v6;
}

static void read_ancillary(struct msghdr *message, struct probe_socket *socket)
{
    for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
         control = CMSG_NXTHDR(message, control)) {
        if (control->cmsg_level == SOL_SOCKET && control->cmsg_type == SCM_TIMESTAMPNS) {
            struct timespec stamp;
            memcpy(&stamp, CMSG_DATA(control), sizeof stamp);
            socket->arrival.time = (uint64_t)stamp.tv_sec * NS_PER_S + (uint64_t)stamp.tv_nsec;
        } else if (control->cmsg_level == SOL_UDP && control->cmsg_type == UDP_GRO) {
            int size;
            memcpy(&size, CMSG_DATA(control), sizeof size);
            socket->segment = (size_t)MAX(size, 1);
        }
    }
}

static bool refill_buffer(struct probe_socket *socket)
{
    alignas(struct cmsghdr) char ancillary[128];
    struct iovec content = {socket->bytes, sizeof socket->bytes};
    struct msghdr message = {.msg_name = &socket->arrival.from,
                             .msg_namelen = sizeof socket->arrival.from,
                             .msg_iov = &content,
                             .msg_iovlen = 1,
                             .msg_control = ancillary,
                             .msg_controllen = sizeof ancillary};
    ssize_t length = recvmsg(socket->fd, &message, 0);
    if (length < 0)
        return false;
    socket->offset = 0;
    socket->length = socket->segment = (size_t)length;
    socket->arrival.from_size = message.msg_namelen;
    read_ancillary(&message, socket);
    return true;
}

const struct probe_arrival *probe_receive(struct probe_socket *socket, uint64_t token)
{
    struct probe_arrival *arrival = &socket->arrival;
    for (int attempt = 0; attempt < MAX_FOREIGN_PACKETS; attempt++) {
        if (socket->offset == socket->length && !refill_buffer(socket))
            return nullptr;
        arrival->length = MIN(socket->segment, socket->length - socket->offset);
        size_t copy_length = MIN(arrival->length, sizeof arrival->packet);
        memcpy(&arrival->packet, socket->bytes + socket->offset, copy_length);
        probe_swap_byte_order(&arrival->packet, copy_length);
        socket->offset += arrival->length;
        if (copy_length >= sizeof(struct probe_header) && arrival->packet.header.token == token)
            return arrival;
    }
    return nullptr;
}
