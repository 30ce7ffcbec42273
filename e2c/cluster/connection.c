#include "connection.h"

#include "e2c/base/event.h"
#include "e2c/base/text.h"
#include "e2c/transport/transport.h"

#include <errno.h>

enum { READ_STEP = 256 << 10, MAX_BACKLOG = 4 * STREAM_WINDOW + FRAME_MAX_PAYLOAD };

/* Returns the reconnection timeout; the other timeouts are fractions of it. */
static double get_reconnect_timeout(void)
{
    const char *setting = getenv("E2C_NODE_TIMEOUT");
    double seconds = setting ? strtod(setting, nullptr) : 0;
    return seconds > 0 ? seconds : 60;
}

/* Sets `err->code` to ESRCH, which disables reconnection. Returns -1. */
static int fail_permanently(struct error *err)
{
    err->code = ESRCH;
    return -1;
}

static int fail_protocol(struct error *err)
{
    error_wrap(err, "its agent broke the protocol");
    return fail_permanently(err);
}

[[nodiscard]] static ssize_t read_some(struct connection *connection, struct error *err)
{
    /* Shared, so that an idle node holds no large buffer. No fiber switch occurs between read and
     * copy. */
    static char bytes[READ_STEP];
    struct transport *transport = connection->transport;
    ssize_t count = transport->ops->read(transport, bytes, sizeof bytes, err);
    if (count > 0)
        buffer_add(queue_get_back(&connection->inbox), bytes, (size_t)count);
    return count;
}

static int get_transport_events(struct transport *transport, bool has_output)
{
    return transport->ops->events ? transport->ops->events(transport, has_output)
                                  : POLLIN | (has_output ? POLLOUT : 0);
}

[[nodiscard]] static int wait_for_transport(struct connection *connection, bool has_output,
                                            double deadline, struct error *err)
{
    struct transport *transport = connection->transport;
    int events = get_transport_events(transport, has_output);
    return condition_wait_or_fd(&connection->wakeup, transport->fd, events, deadline, err);
}

/* Returns true once this session's HELLO is in `*hello`. A serial port may still hold another's. */
static bool find_hello(struct connection *connection, bool *is_past_preamble, struct hello *hello)
{
    while (*is_past_preamble || queue_skip_to_preamble(&connection->inbox)) {
        autoerror struct error ignored = {0};
        struct frame frame;
        int result = queue_take_frame(&connection->inbox, &frame, &ignored);
        *is_past_preamble = result == 0;
        if (result == 0)
            return false;
        if (result > 0 && hello_decode(hello, &frame, &ignored) == 0 &&
            text_equal(hello->session, connection->session))
            return true;
    }
    return false;
}

[[nodiscard]] static int exchange_hellos(struct connection *connection, struct hello *peer_hello,
                                         struct error *err)
{
    struct transport *transport = connection->transport;
    autobuffer struct buffer output = {0};
    const struct hello hello = {.session = connection->session,
                                .is_reconnection = connection->hello.node != nullptr};
    stream_add_hello(&connection->stream, hello, &output);
    double limit = get_reconnect_timeout() / 2;
    double deadline = clock_now() + limit;
    bool is_past_preamble = false;
    bool has_arrived = false;
    while (!has_arrived) {
        ssize_t count = output.length > 0
                            ? transport->ops->write(transport, output.data, output.length, err)
                            : 0;
        if (count < 0)
            return -1;
        buffer_drop_front(&output, (size_t)count);
        if ((count = read_some(connection, err)) < 0)
            return -1;
        has_arrived = find_hello(connection, &is_past_preamble, peer_hello);
        if (count == 0 && wait_for_transport(connection, output.length > 0, deadline, err) < 0 &&
            (err->code != ETIMEDOUT || clock_now() < deadline))
            return -1;
        if (!has_arrived && clock_now() >= deadline) {
            error_set(err, "its agent did not answer in %.0f s", limit);
            return -1;
        }
    }
    return 0;
}

static void close_transport(struct connection *connection)
{
    struct transport *transport = STEAL(connection->transport);
    if (transport)
        transport->ops->close(transport);
    queue_clear(&connection->inbox);
}

static const struct transport_ops *const transports[] = {
    [ENDPOINT_SOCKET] = &socket_transport,  [ENDPOINT_SSH] = &ssh_transport,
    [ENDPOINT_RELAY] = &child_transport,    [ENDPOINT_SHELL] = &child_transport,
    [ENDPOINT_EMBEDDED] = &child_transport,
};

[[nodiscard]] static int open_transport(struct connection *connection,
                                        const struct agent_start_options *start_options,
                                        struct error *err)
{
    const struct endpoint *endpoint = connection->endpoint;
    if (connection->hello.node &&
        (endpoint->kind == ENDPOINT_SHELL || endpoint->kind == ENDPOINT_EMBEDDED)) {
        error_set(err, "its agent is gone");
        return fail_permanently(err);
    }
    connection->transport = transports[endpoint->kind]->open(endpoint, start_options, err);
    automessage struct hello hello = {0};
    if (!connection->transport || exchange_hellos(connection, &hello, err) < 0)
        return -1;
    if (hello.is_session_unknown) {
        error_set(err, "its agent was restarted");
        return fail_permanently(err);
    }
    /* On a first connection the code stays, since ESRCH would say that no agent is running. */
    if (stream_resume(&connection->stream, &hello, err) < 0)
        return connection->hello.node ? fail_permanently(err) : -1;
    if (!hello.node) {
        error_set(err, "malformed hello: missing field 'node'");
        return fail_protocol(err);
    }
    if (!connection->hello.node)
        message_copy(&connection->hello, MESSAGE_REF(hello, &hello));
    return 0;
}

/* `err` is the reason why the previous connection ended. */
[[nodiscard]] static int reconnect(struct connection *connection, struct error *err)
{
    autofree char *cause = xstrdup(err->message);
    double deadline = clock_now() + get_reconnect_timeout();
    for (int attempt = 0;; attempt++) {
        close_transport(connection);
        if (err->code == ESRCH || err->status == STATUS_INTERRUPTED || clock_now() >= deadline)
            return -1;
        if (attempt == 1 && !connection->expects_end)
            event_warning("%s: %s; trying to reach it for %.0f s", connection->name, cause,
                          get_reconnect_timeout());
        if (attempt > 0 &&
            loop_sleep(fmin(attempt, 5) * fmin(get_reconnect_timeout() / 60, 1), err) < 0)
            return -1;
        error_clear(err);
        double outer = loop_set_deadline(deadline);
        int result = open_transport(connection, nullptr, err);
        loop_set_deadline(outer);
        if (result == 0) {
            event_note("%s: %s; connected again, with nothing lost", connection->name, cause);
            return 0;
        }
        if (err->code == ETIMEDOUT)
            error_set(err, "%s, and it stayed out of reach for %.0f s", cause,
                      get_reconnect_timeout());
    }
}

[[nodiscard]] static int process_frames(struct connection *connection, struct error *err)
{
    struct frame frame;
    int result = 0;
    while ((result = queue_take_frame(&connection->inbox, &frame, err)) > 0) {
        int is_for_request = stream_receive(&connection->stream, &frame, err);
        if (is_for_request < 0 ||
            (is_for_request && connection->deliver(&frame, connection->context, err) < 0))
            return fail_protocol(err);
    }
    if (connection->backlog > MAX_BACKLOG)
        result = error_set(err, "it sent more than it was allowed to");
    queue_trim(&connection->inbox);
    return result < 0 ? fail_protocol(err) : 0;
}

/* Returns 1 if bytes are left to write, 0 if not, or -1. */
[[nodiscard]] static int write_some(struct connection *connection, struct error *err)
{
    struct transport *transport = connection->transport;
    stream_acknowledge(&connection->stream, connection->backlog);
    size_t length = 0;
    const char *bytes = stream_get_unwritten(&connection->stream, &length);
    while (length > 0) {
        ssize_t count = transport->ops->write(transport, bytes, length, err);
        if (count <= 0)
            return count < 0 ? -1 : 1;
        connection->stream.written += (size_t)count;
        bytes = stream_get_unwritten(&connection->stream, &length);
    }
    return 0;
}

struct idle_timer {
    double deadline; /* when to ping, or after the ping, to time out */
    bool has_pinged;
};

/* The timeout counts from the ping, so that a suspended controller does not declare nodes lost. */
[[nodiscard]] static int check_idle_timeout(struct connection *connection, struct idle_timer *timer,
                                            struct error *err)
{
    if (clock_now() < timer->deadline)
        return 0;
    if (timer->has_pinged)
        return error_set(err, "no answer for %.0f s", get_reconnect_timeout() / 2);
    stream_send(&connection->stream, &(struct frame){.kind = FRAME_PING});
    *timer = (struct idle_timer){clock_now() + get_reconnect_timeout() * 5 / 12, true};
    return 1;
}

/* Transfers data until the connection ends. */
static void run_exchange(struct connection *connection, struct error *err)
{
    struct idle_timer timer = {.deadline = clock_now() + get_reconnect_timeout() / 12};
    for (;;) {
        /* A failed write may leave replies unread, so only a read ends the connection. */
        int has_output = write_some(connection, err);
        ssize_t count = read_some(connection, err);
        if (process_frames(connection, err) < 0 || count < 0 || (count == 0 && has_output < 0))
            return;
        condition_wake(&connection->progress);
        if (count > 0)
            timer = (struct idle_timer){.deadline = clock_now() + get_reconnect_timeout() / 12};
        int has_pinged = check_idle_timeout(connection, &timer, err);
        if (has_pinged < 0)
            return;
        connection->is_pump_idle = count == 0 && !has_pinged && !has_output;
        loop_set_private_stack(true);
        int waited = count > 0 || has_pinged
                         ? loop_sleep(0, err)
                         : wait_for_transport(connection, has_output, timer.deadline, err);
        loop_set_private_stack(false);
        connection->is_pump_idle = false;
        if (waited < 0 && err->code != ETIMEDOUT)
            return;
        error_clear(err);
    }
}

static int mark_node_failure(const struct connection *connection, struct error *err)
{
    if (err->status == STATUS_INTERRUPTED)
        return -1;
    error_wrap_node(err, connection->name);
    return error_status(err, STATUS_TESTBED);
}

static void run_connection(void *context)
{
    struct connection *connection = context;
    loop_ignore_interrupts();
    autoerror struct error err = {0};
    do
        run_exchange(connection, &err);
    while (reconnect(connection, &err) == 0);
    mark_node_failure(connection, &err);
    if (err.code != ESRCH)
        err.code = 0; /* ETIMEDOUT would be mistaken for the caller's own deadline */
    error_copy(&connection->failure, &err);
    connection->deliver(nullptr, connection->context, &err);
    condition_wake(&connection->progress);
}

int connection_open(struct connection *connection, const struct agent_start_options *start_options,
                    struct error *err)
{
    connection->session = text_random_hex(24);
    if (open_transport(connection, start_options, err) < 0)
        return mark_node_failure(connection, err);
    connection->io_fiber = fiber_start(run_connection, connection);
    return 0;
}

void connection_send(struct connection *connection, const struct frame *frame)
{
    if (connection->failure.message)
        return;
    stream_send(&connection->stream, frame);
    /* Writing immediately lets a request start while the next node's is still being rendered. The
     * pump writes the remainder, and reports any error. */
    autoerror struct error ignored = {0};
    if (frame->kind == FRAME_REQUEST && connection->is_pump_idle &&
        write_some(connection, &ignored) == 0 &&
        get_transport_events(connection->transport, false) == POLLIN)
        return;
    connection->is_pump_idle = false;
    condition_wake(&connection->wakeup);
}

void connection_mark_consumed(struct connection *connection, size_t length)
{
    connection->backlog -= length;
    uint64_t confirmed = connection->stream.confirmed;
    stream_acknowledge(&connection->stream, connection->backlog);
    if (connection->stream.confirmed != confirmed)
        condition_wake(&connection->wakeup);
}

void connection_close(struct connection *connection)
{
    if (connection->io_fiber) {
        fiber_cancel(connection->io_fiber);
        fiber_join(connection->io_fiber);
    }
    close_transport(connection);
    stream_clear(&connection->stream);
    error_clear(&connection->failure);
    message_clear(&connection->hello);
    endpoint_destroy(connection->endpoint);
    free(connection->session);
    free(connection->name);
}
