#include "gateway.h"

#include "prompt.h"
#include "stream.h"

#include "e2c/base/text.h"

#include <errno.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <unistd.h>

enum { READ_SIZE = 64 << 10 };

/* The gateway's fiber logs in and then reads the socket. Each tunnel's fiber writes to it
 * directly. */
struct gateway {
    struct route *route;
    struct login *login; /* NULL until it is logged in */
    struct error failure;
    bool is_retired; /* accepts no new tunnel */
    struct fiber *fiber;
    struct condition work;
    uint64_t traffic_seen;
    TAILQ_HEAD(, tunnel) tunnels;
    struct gateway *next;
};

struct tunnel {
    struct gateway *gateway;
    struct channel_stream *stream;
    int fd;
    struct fiber *fiber;
    struct condition *waits_on; /* set while waiting for gateway activity */
    TAILQ_ENTRY(tunnel) siblings;
};

static struct gateway *gateways;

/* Wakes the tunnels that can proceed. Call after every libssh call, which may process packets of
 * any channel. */
static void notify_tunnels(struct gateway *gateway)
{
    if (login_has_pending_output(gateway->login))
        condition_wake(&gateway->work);
    uint64_t traffic = gateway->login->traffic.in_bytes + gateway->login->traffic.out_bytes;
    if (traffic == gateway->traffic_seen)
        return;
    gateway->traffic_seen = traffic;
    struct tunnel *tunnel;
    TAILQ_FOREACH(tunnel, &gateway->tunnels, siblings)
    if (tunnel->waits_on)
        condition_wake(tunnel->waits_on);
}

static void wake_tunnels(struct gateway *gateway)
{
    struct tunnel *tunnel;
    TAILQ_FOREACH(tunnel, &gateway->tunnels, siblings)
    {
        if (tunnel->waits_on)
            condition_wake(tunnel->waits_on);
        if (tunnel->stream)
            condition_wake(&tunnel->stream->changed);
    }
}

/* sshd turns Nagle's algorithm off only once a command has run, and until then each exchange waits
 * 40 ms. A gateway that only forwards may refuse. */
static void request_low_delay(struct login *login)
{
    scoped(channel_stream) struct channel_stream *stream = stream_create(login);
    autoerror struct error ignored = {0};
    (void)stream_run(stream, "true", &ignored);
}

/* Returns only on error, which includes cancellation. */
static int process_traffic(struct gateway *gateway, struct error *err)
{
    struct login *login = gateway->login;
    for (;;) {
        if (login_process_io(login, err) < 0)
            return -1;
        notify_tunnels(gateway);
        if (condition_wait_or_fd(&gateway->work, login->line->fd, login_get_poll_events(login),
                                 NO_DEADLINE, err) < 0)
            return -1;
    }
}

static void run_gateway(void *context)
{
    struct gateway *gateway = context;
    autoerror struct error err = {0};
    /* Cancellation and cleanup on the nodes need the gateway, even after an interrupt. */
    loop_ignore_interrupts();
    struct login *login = login_open(gateway->route, &err);
    if (login) {
        request_low_delay(login);
        gateway->login = login;
        wake_tunnels(gateway);
    }
    if (!login || process_traffic(gateway, &err) < 0) {
        error_wrap(&err, "gateway");
        error_copy(&gateway->failure, &err);
    }
    gateway->is_retired = true;
    wake_tunnels(gateway);
}

static struct gateway *get_gateway(const struct route *route)
{
    for (struct gateway *gateway = gateways; gateway; gateway = gateway->next)
        if (!gateway->is_retired && route_equal(gateway->route, route))
            return gateway;
    struct gateway *gateway = xmalloc(sizeof *gateway);
    *gateway = (struct gateway){.route = route_copy(route), .next = gateways};
    TAILQ_INIT(&gateway->tunnels);
    gateway->fiber = fiber_start(run_gateway, gateway);
    gateways = gateway;
    return gateway;
}

static void gateway_destroy(struct gateway *gateway)
{
    struct gateway **link = &gateways;
    while (*link != gateway)
        link = &(*link)->next;
    *link = gateway->next;
    fiber_cancel(gateway->fiber);
    fiber_join(gateway->fiber);
    login_close(gateway->login);
    route_destroy(gateway->route);
    error_clear(&gateway->failure);
    free(gateway);
}

/* Tunnels */

bool tunnel_gateway_is_lost(const struct tunnel *tunnel)
{
    return tunnel->gateway->failure.message;
}

[[nodiscard]] static int deliver_input(struct tunnel *tunnel)
{
    struct channel_stream *stream = tunnel->stream;
    if (stream->input.length == 0)
        return stream->input_has_ended || tunnel_gateway_is_lost(tunnel) ? -1 : 0;
    ssize_t sent = send(tunnel->fd, stream->input.data, stream->input.length, MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN ? 0 : -1;
    stream_consume(stream, (size_t)sent);
    return 1;
}

[[nodiscard]] static int forward_output(struct tunnel *tunnel, struct buffer *pending,
                                        struct error *err)
{
    if (pending->length == 0) {
        ssize_t length = read(tunnel->fd, buffer_reserve(pending, READ_SIZE), READ_SIZE);
        if (length <= 0)
            return length < 0 && errno == EAGAIN ? 0 : -1;
        buffer_resize(pending, (size_t)length);
    }
    /* The node's last output must still be delivered. */
    ssize_t written = tunnel->stream->input_has_ended
                          ? (ssize_t)pending->length
                          : stream_write(tunnel->stream, pending->data, pending->length, err);
    if (written <= 0)
        return (int)written;
    buffer_drop_front(pending, (size_t)written);
    /* For fairness on a slow link, wake the other tunnels first next time. */
    TAILQ_REMOVE(&tunnel->gateway->tunnels, tunnel, siblings);
    TAILQ_INSERT_TAIL(&tunnel->gateway->tunnels, tunnel, siblings);
    return 1;
}

static void run_tunnel(void *context)
{
    struct tunnel *tunnel = context;
    struct channel_stream *stream = tunnel->stream;
    autobuffer struct buffer pending = {0};
    autoerror struct error err = {0};
    loop_ignore_interrupts();
    for (;;) {
        int delivered = deliver_input(tunnel);
        int forwarded = delivered < 0 ? -1 : forward_output(tunnel, &pending, &err);
        notify_tunnels(tunnel->gateway);
        if (forwarded < 0)
            break;
        if (delivered || forwarded)
            continue;
        int events = (pending.length ? 0 : POLLIN) | (stream->input.length ? POLLOUT : 0);
        tunnel->waits_on = pending.length ? &stream->changed : nullptr;
        if ((events ? condition_wait_or_fd(&stream->changed, tunnel->fd, events, NO_DEADLINE, &err)
                    : condition_wait(&stream->changed, NO_DEADLINE, &err)) < 0)
            break;
    }
    tunnel->waits_on = nullptr;
    shutdown(tunnel->fd, SHUT_RDWR);
}

[[nodiscard]] static int wait_for_activity(struct tunnel *tunnel, double deadline,
                                           struct error *err)
{
    struct gateway *gateway = tunnel->gateway;
    struct condition activity = {0};
    tunnel->waits_on = &activity;
    int result = gateway->failure.message ? 0 : condition_wait(&activity, deadline, err);
    tunnel->waits_on = nullptr;
    if (result < 0 || !gateway->failure.message)
        return result;
    error_copy(err, &gateway->failure);
    /* The gateway's login has already been retried. */
    if (!gateway->login && err->code == ECONNRESET)
        err->code = 0;
    return -1;
}

static int set_forwarding_error(const struct gateway *gateway, struct error *err)
{
    /* libssh gives "Channel opening failure: channel N error (REASON_CODE) DESCRIPTION". */
    const char *reason = ssh_get_error(gateway->login->session);
    const char *after_code = strstr(reason, ") ");
    bool is_prohibited = strstr(reason, "error (1)");
    autobuffer struct buffer description = {0};
    if (after_code) {
        text_add_printable(&description, after_code + 2, strlen(after_code + 2));
    } else {
        login_set_error(gateway->login, err);
        buffer_add_text(&description, err->message);
    }
    error_set(err, "the gateway %s cannot connect to it: %s", gateway->route->label,
              buffer_get_text(&description));
    return error_hint(err, is_prohibited ? "the gateway's sshd needs AllowTcpForwarding"
                                         : "check that it is up, and known there by this name");
}

[[nodiscard]] static int connect_through(struct tunnel *tunnel, const struct route *route,
                                         struct error *err)
{
    struct gateway *gateway = tunnel->gateway;
    while (!gateway->login)
        if (wait_for_activity(tunnel, NO_DEADLINE, err) < 0)
            return -1;

    tunnel->stream = stream_create(gateway->login);
    double deadline = clock_now() + route->timeout_s;
    for (unsigned prompts = prompt_get_count();;) {
        int result = ssh_channel_open_forward(tunnel->stream->channel, route->hostname, route->port,
                                              "127.0.0.1", 0);
        notify_tunnels(gateway);
        if (result != SSH_AGAIN)
            return result == SSH_OK ? 0 : set_forwarding_error(gateway, err);
        if (wait_for_activity(tunnel, deadline, err) == 0)
            continue;
        if (err->code != ETIMEDOUT || prompts == prompt_get_count())
            break;
        error_clear(err);
        prompts = prompt_get_count();
        deadline = clock_now() + route->timeout_s;
    }
    if (err->code == ETIMEDOUT) {
        /* The gateway itself may be unresponsive, so the next attempt uses a new login. */
        gateway->is_retired = true;
        error_set(err, "no answer through the gateway %s", gateway->route->label);
        err->code = ETIMEDOUT;
    }
    return -1;
}

struct tunnel *tunnel_open(const struct route *route, int *fd, struct error *err)
{
    int pipe_fds[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pipe_fds) < 0) {
        error_errno(err, "cannot make a socket");
        return nullptr;
    }
    autoclose int callers_end = pipe_fds[0];
    struct tunnel *tunnel = xmalloc(sizeof *tunnel);
    *tunnel = (struct tunnel){.gateway = get_gateway(route->gateway), .fd = pipe_fds[1]};
    TAILQ_INSERT_TAIL(&tunnel->gateway->tunnels, tunnel, siblings);
    if (connect_through(tunnel, route, err) < 0) {
        tunnel_close(tunnel);
        return nullptr;
    }
    tunnel->fiber = fiber_start(run_tunnel, tunnel);
    *fd = steal_fd(&callers_end);
    return tunnel;
}

void tunnel_close(struct tunnel *tunnel)
{
    if (!tunnel)
        return;
    struct gateway *gateway = tunnel->gateway;
    if (tunnel->fiber) {
        fiber_cancel(tunnel->fiber);
        fiber_join(tunnel->fiber);
    }
    TAILQ_REMOVE(&gateway->tunnels, tunnel, siblings);
    stream_destroy(tunnel->stream);
    close_fd(&tunnel->fd);
    free(tunnel);
    if (TAILQ_EMPTY(&gateway->tunnels))
        gateway_destroy(gateway);
    else if (gateway->login)
        notify_tunnels(gateway);
}
