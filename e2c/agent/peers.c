#include "peers.h"

#include "e2c/base/clock.h"
#include "e2c/protocol/socket.h"
#include "handshake.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { PIPE_BYTES = 1 << 20 };

struct peer {
    int in;
    int out;
    int attach_fd; /* the socket of an attach process, which exits when it closes; or -1 */
    bool may_pass_descriptors;
    bool is_port;
    bool has_ended;
    bool has_write_failed; /* a write failed */
    bool is_past_preamble;
    struct queue inbox;
    struct queue hello; /* sent before the session's frames */
    struct agent_session *session;
    LIST_ENTRY(peer) in_list;
};

static LIST_HEAD(, peer) peers;

static struct peer *peer_create(int in, int out)
{
    set_nonblocking(in);
    set_nonblocking(out);
    struct peer *peer = xmalloc(sizeof *peer);
    *peer = (struct peer){.in = in, .out = out, .attach_fd = -1};
    LIST_INSERT_HEAD(&peers, peer, in_list);
    return peer;
}

void peers_add_socket(int fd)
{
    peer_create(fd, fd)->may_pass_descriptors = true;
}

void peers_add_streams(int in, int out)
{
    peer_create(in, out);
}

void peers_add_port(int fd)
{
    peer_create(fd, fd)->is_port = true;
}

bool peers_exist(void)
{
    return !LIST_EMPTY(&peers);
}

static void leave_session(struct peer *peer)
{
    if (peer->session)
        peer->session->peer = nullptr;
    peer->session = nullptr;
    peer->is_past_preamble = peer->has_write_failed = false;
    queue_clear(&peer->hello);
}

static void peer_destroy(struct peer *peer)
{
    LIST_REMOVE(peer, in_list);
    if (peer->out != peer->in)
        close(peer->out);
    close(peer->in);
    close_fd(&peer->attach_fd);
    queue_clear(&peer->inbox);
    free(peer);
}

static ssize_t read_first(struct peer *peer)
{
    char byte = 0;
    int passed_fds[2];
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof passed_fds)];
    } control = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t count = recvmsg(peer->in, &message, MSG_CMSG_CLOEXEC);
    peer->may_pass_descriptors = count <= 0;
    if (count > 0 && message.msg_controllen > 0 &&
        control.header.cmsg_len == CMSG_LEN(sizeof passed_fds)) {
        memcpy(passed_fds, CMSG_DATA(&control.header), sizeof passed_fds);
        peer->attach_fd = peer->in;
        set_nonblocking(peer->in = passed_fds[0]);
        set_nonblocking(peer->out = passed_fds[1]);
        /* sshd's pipes hold 64 kB, and each time one fills it costs both processes a context
         * switch. */
        fcntl(peer->in, F_SETPIPE_SZ, PIPE_BYTES);
    } else if (count > 0) {
        buffer_add_char(queue_get_back(&peer->inbox), byte);
    }
    return count;
}

static void read_input(void *context)
{
    struct peer *peer = context;
    ssize_t count =
        peer->may_pass_descriptors ? read_first(peer) : queue_read(&peer->inbox, peer->in);
    peer->has_ended =
        count == 0 || (count < 0 && errno != EAGAIN) || (peer->has_ended && !peer->is_port);
    if (count > 0 && peer->session)
        peer->session->last_received_at = clock_now();
}

static void on_attach_closed(void *context)
{
    ((struct peer *)context)->has_ended = true;
}

static void send_handshake(struct peer *peer, const struct hello *hello)
{
    struct agent_session *session = session_find(hello->session);
    bool is_known = session || !hello->is_reconnection;
    if (is_known && !session)
        session = session_create(hello->session);
    if (session && session->peer) {
        session->peer->has_ended = true;
        leave_session(session->peer);
    }
    autoerror struct error ignored = {0};
    if (session && stream_resume(&session->stream, hello, &ignored) == 0) {
        session->peer = peer;
        session->last_received_at = clock_now();
        peer->session = session;
    }
    automessage struct handshake_info node = handshake_create();
    const struct hello reply = {
        .session = hello->session, .is_session_unknown = !is_known, .node = &node};
    stream_add_hello(session ? &session->stream : &(struct stream){0}, reply,
                     queue_get_back(&peer->hello));
}

[[nodiscard]] static int process_frame(struct peer *peer, const struct frame *frame,
                                       frame_handler *handle, struct error *err)
{
    if (peer->session) {
        int is_for_request = stream_receive(&peer->session->stream, frame, err);
        if (is_for_request > 0)
            handle(peer->session, frame);
        return is_for_request;
    }
    automessage struct hello hello = {0};
    if (hello_decode(&hello, frame, err) < 0)
        return -1;
    send_handshake(peer, &hello);
    return 0;
}

/* After a protocol error, a port waits for the next preamble, which lets a new controller take it
 * over. */
static void process_frames(struct peer *peer, frame_handler *handle)
{
    while (peer->is_past_preamble ||
           (peer->is_past_preamble = queue_skip_to_preamble(&peer->inbox))) {
        autoerror struct error ignored = {0};
        struct frame frame;
        int result = queue_take_frame(&peer->inbox, &frame, &ignored);
        if (result == 0)
            return;
        if (result > 0 && process_frame(peer, &frame, handle, &ignored) >= 0)
            continue;
        leave_session(peer);
        if (!peer->is_port) {
            peer->has_ended = true;
            return;
        }
    }
}

void peers_receive(frame_handler *handle)
{
    for (struct peer *peer = LIST_FIRST(&peers), *next = nullptr; peer; peer = next) {
        next = LIST_NEXT(peer, in_list);
        process_frames(peer, handle);
        queue_trim(&peer->inbox);
        if (!peer->has_ended)
            continue;
        leave_session(peer);
        if (!peer->is_port)
            peer_destroy(peer);
    }
}

static bool has_output(const struct peer *peer)
{
    size_t length = 0;
    if (peer->session)
        stream_get_unwritten(&peer->session->stream, &length);
    return !peer->has_ended && !peer->has_write_failed &&
           length + queue_get_length(&peer->hello) > 0;
}

static ssize_t write_once(struct peer *peer)
{
    if (queue_get_length(&peer->hello) > 0 || !peer->session)
        return queue_write(&peer->hello, peer->out);
    size_t length = 0;
    const char *bytes = stream_get_unwritten(&peer->session->stream, &length);
    ssize_t count = write(peer->out, bytes, length);
    if (count > 0)
        peer->session->stream.written += (size_t)count;
    return count;
}

bool peers_send(void)
{
    bool has_remaining_output = false;
    struct peer *peer = nullptr;
    LIST_FOREACH (peer, &peers, in_list) {
        ssize_t count = 1;
        while (count > 0 && has_output(peer))
            count = write_once(peer);
        /* The peer may have sent its last requests before closing, so only a read ends a
         * connection. */
        if (count < 0 && errno != EAGAIN)
            peer->has_write_failed = true;
        has_remaining_output |= has_output(peer);
    }
    return has_remaining_output;
}

bool peers_watch(struct watch_list *list)
{
    bool has_empty_port = false;
    struct peer *peer = nullptr;
    LIST_FOREACH (peer, &peers, in_list) {
        /* A port without a peer is always ready, so it cannot be polled. */
        if (peer->is_port && peer->has_ended) {
            read_input(peer);
            has_empty_port = true;
            continue;
        }
        watch_add(list, peer->in, POLLIN, read_input, peer);
        watch_add(list, peer->attach_fd, POLLIN, on_attach_closed, peer);
        if (has_output(peer))
            watch_add(list, peer->out, POLLOUT, nullptr, nullptr);
    }
    return has_empty_port;
}
