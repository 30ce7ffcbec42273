/* The guests' Ethernet switch. Frames are queued while their guest is busy, so that the only loss
 * is the configured one, up to a backlog that only a stopped or overloaded guest reaches. */
#include "vm.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

constexpr int MAX_FRAME_BYTES = 69632; /* QEMU's own limit */
constexpr int ETHERNET_HEADER = 14;
constexpr int BACKLOG_LIMIT = 32 << 20;
constexpr int FRAMES_PER_TURN = 64;

struct ethernet_frame {
    struct ethernet_frame *next;
    size_t length;
    uint8_t bytes[];
};

struct port {
    int fd;
    struct node_identity node;
    struct ethernet_frame *first, *last;
    size_t backlog;
};

/* Returns false if the send must be retried. */
static bool send_frame(const struct port *port, const uint8_t *bytes, size_t length)
{
    return send(port->fd, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0 || errno != EAGAIN;
}

static void send_or_queue_frame(struct port *port, const uint8_t *bytes, size_t length)
{
    if ((!port->first && send_frame(port, bytes, length)) || port->backlog > BACKLOG_LIMIT)
        return;
    struct ethernet_frame *frame = xmalloc(sizeof *frame + length);
    *frame = (struct ethernet_frame){.length = length};
    memcpy(frame->bytes, bytes, length);
    *(port->first ? &port->last->next : &port->first) = frame;
    port->last = frame;
    port->backlog += length;
}

static void send_queued_frames(struct port *port)
{
    while (port->first && send_frame(port, port->first->bytes, port->first->length)) {
        struct ethernet_frame *sent = port->first;
        port->first = sent->next;
        port->backlog -= sent->length;
        free(sent);
    }
}

/* A frame for an unknown address is sent to all ports. */
static void forward_frame(struct port *ports, size_t count, size_t from, const uint8_t *bytes,
                          size_t length)
{
    for (size_t to = 0; to < count; to++) {
        if (memcmp(bytes, ports[to].node.mac, MAC_LENGTH) == 0) {
            send_or_queue_frame(&ports[to], bytes, length);
            return;
        }
    }
    for (size_t to = 0; to < count; to++) {
        if (to != from)
            send_or_queue_frame(&ports[to], bytes, length);
    }
}

static void receive_frames(struct port *ports, size_t count, size_t from)
{
    static uint8_t bytes[MAX_FRAME_BYTES];
    for (int frame_count = 0; frame_count < FRAMES_PER_TURN; frame_count++) {
        ssize_t length = recv(ports[from].fd, bytes, sizeof bytes, MSG_DONTWAIT);
        if (length < ETHERNET_HEADER)
            return;
        forward_frame(ports, count, from, bytes, (size_t)length);
    }
}

void switch_run(const struct supervisor *supervisor, const int *fds)
{
    size_t count = supervisor->count;
    struct port *ports = xcalloc(count, sizeof *ports);
    struct pollfd *poll_fds = xcalloc(count, sizeof *poll_fds);
    for (size_t i = 0; i < count; i++)
        ports[i] = (struct port){.fd = fds[i], .node = layout_get_identity(supervisor->indexes[i])};
    for (;;) {
        for (size_t i = 0; i < count; i++)
            poll_fds[i] = (struct pollfd){ports[i].fd, ports[i].first ? POLLIN | POLLOUT : POLLIN};
        poll(poll_fds, count, -1);
        for (size_t i = 0; i < count; i++) {
            if (poll_fds[i].revents & POLLOUT)
                send_queued_frames(&ports[i]);
            if (poll_fds[i].revents & ~POLLOUT)
                receive_frames(ports, count, i);
        }
    }
}
