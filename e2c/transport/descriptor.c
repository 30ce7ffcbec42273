/* The transports that are a single descriptor: a Unix socket, and a child process. */
#include "e2c/transport/transport.h"

#include "delivery.h"
#include "e2c/base/access_policy.h"
#include "e2c/base/environment.h"
#include "e2c/base/text.h"
#include "e2c/loop/child.h"
#include "e2c/loop/loop.h"
#include "e2c/protocol/socket.h"
#include "e2c/transport/image.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

constexpr double CHILD_EXIT_SECONDS = 5.0;

struct descriptor {
    struct transport transport;
    pid_t child; /* or 0 */

    /* For a child that relays to the agent; else NULL and -1. */
    struct value *absent_agent_messages;
    int stderr_fd;
    int exit_status;
};

static struct transport *descriptor_create(const struct transport_ops *ops, int fd, pid_t child)
{
    struct descriptor *descriptor = xmalloc(sizeof *descriptor);
    *descriptor = (struct descriptor){{ops, fd}, child, .stderr_fd = -1};
    return &descriptor->transport;
}

/* Distinguishes an exited agent from a lost connection by how the child ended. The child has closed
 * its socket, so the wait is short. */
static int set_end_of_stream_error(struct transport *transport, struct error *err)
{
    struct descriptor *descriptor = (struct descriptor *)transport;
    if (!descriptor->absent_agent_messages)
        return -1;
    autoerror struct error ignored = {0};
    if (descriptor->child > 0)
        descriptor->exit_status =
            child_wait(descriptor->child, clock_now() + CHILD_EXIT_SECONDS, &ignored);
    descriptor->child = 0;
    char stderr_text[1024] = "";
    autobuffer struct buffer message = {0};
    if (pread(descriptor->stderr_fd, stderr_text, sizeof stderr_text - 1, 0) > 0)
        text_add_printable(&message, stderr_text, strcspn(stderr_text, "\n"));
    if (descriptor->exit_status == AGENT_ABSENT) {
        error_set(err, "its agent is gone");
        err->code = ESRCH;
    } else if (message.length) {
        error_set(err, "%s", buffer_get_text(&message));
    }
    LIST_EACH (words, descriptor->absent_agent_messages) {
        if (value_get_text(words) && strstr(stderr_text, value_get_text(words)))
            err->code = ESRCH;
    }
    return -1;
}

[[nodiscard]] static ssize_t descriptor_read(struct transport *transport, void *bytes,
                                             size_t length, struct error *err)
{
    ssize_t count = recv(transport->fd, bytes, length, MSG_DONTWAIT);
    if (count > 0 || (count < 0 && errno == EAGAIN))
        return count > 0 ? count : 0;
    if (count == 0)
        error_set(err, "the agent closed the connection");
    else
        error_errno(err, "cannot read from the agent");
    return set_end_of_stream_error(transport, err);
}

[[nodiscard]] static ssize_t descriptor_write(struct transport *transport, const void *bytes,
                                              size_t length, struct error *err)
{
    ssize_t count = send(transport->fd, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count >= 0 || errno == EAGAIN)
        return count > 0 ? count : 0;
    error_errno(err, "cannot write to the agent");
    return set_end_of_stream_error(transport, err);
}

static void descriptor_close(struct transport *transport)
{
    autofree struct descriptor *descriptor = (struct descriptor *)transport;
    close(transport->fd);
    close_fd(&descriptor->stderr_fd);
    value_unref(descriptor->absent_agent_messages);
    if (descriptor->child > 0) {
        autoerror struct error ignored = {0};
        bool was_shielded = loop_set_shielded(true);
        (void)child_wait(descriptor->child, clock_now() + CHILD_EXIT_SECONDS, &ignored);
        loop_set_shielded(was_shielded);
    }
}

[[nodiscard]] static struct transport *
socket_open(const struct endpoint *endpoint, const struct agent_start_options *, struct error *err)
{
    int fd = unix_socket_connect(endpoint->socket_path, err);
    if (fd >= 0)
        return descriptor_create(&socket_transport, fd, 0);
    if (err->code == ENOENT || err->code == ECONNREFUSED) {
        error_set(err, "its agent is gone");
        err->code = ESRCH;
    }
    return nullptr;
}

static struct value *create_embedded_argv(void)
{
    autofree char *id = text_random_hex(12);
    return LIST(value_string("e2c-agent"), value_string("once"),
                value_printf("%s/e2c-%s", access_policy_get_temporary_directory(), id));
}

[[nodiscard]] static struct transport *
child_open(const struct endpoint *endpoint, const struct agent_start_options *, struct error *err)
{
    autofree char *program = nullptr;
    bool is_embedded = endpoint->kind == ENDPOINT_EMBEDDED;
    if (is_embedded) {
        int image = agent_image_get_fd(err);
        if (image < 0)
            return nullptr;
        program = xasprintf("/proc/self/fd/%d", image);
    }
    int pipe_fds[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pipe_fds) < 0) {
        error_errno(err, "cannot make a socket pair");
        return nullptr;
    }
    autoclose int parent_fd = pipe_fds[0];
    autoclose int child_fd = pipe_fds[1];
    autovalue struct value *words =
        is_embedded ? create_embedded_argv() : value_ref(endpoint->child.argv);
    autofree char **argv = list_to_argv(words);
    const struct value *absent_agent_messages = endpoint->child.absent_agent_messages;
    autoclose int stderr_fd = absent_agent_messages ? memfd_create("complaints", MFD_CLOEXEC) : -1;
    int errors = absent_agent_messages ? stderr_fd : STDERR_FILENO;
    autovalue struct value *environment = program ? access_policy_get_environment() : nullptr;
    pid_t child = child_spawn(
        &(struct spawn_request){.program = program,
                                .environment = environment,
                                .argv = (const char *const *)argv,
                                .fds = {child_fd, child_fd, errors},
                                .access_kind = is_embedded ? ACCESS_TASK : ACCESS_OTHER},
        err);
    if (child < 0)
        return nullptr;
    struct transport *transport = descriptor_create(&child_transport, steal_fd(&parent_fd), child);
    struct descriptor *descriptor = (struct descriptor *)transport;
    descriptor->absent_agent_messages = value_ref(absent_agent_messages);
    descriptor->stderr_fd = steal_fd(&stderr_fd);
    close_fd(&child_fd);
    if (endpoint->kind == ENDPOINT_SHELL && delivery_start_agent(transport, err) < 0) {
        descriptor_close(transport);
        return nullptr;
    }
    return transport;
}

const struct transport_ops socket_transport = {.open = socket_open,
                                               .read = descriptor_read,
                                               .write = descriptor_write,
                                               .close = descriptor_close};

const struct transport_ops child_transport = {.open = child_open,
                                              .read = descriptor_read,
                                              .write = descriptor_write,
                                              .close = descriptor_close};
