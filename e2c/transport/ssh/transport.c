#include "e2c/transport/transport.h"

#include "bootstrap.h"

#include "e2c/transport/image.h"

#include <errno.h>
#include <string.h>

/* OpenSSH 9.8 blocks an address with 15 s of penalties: 1 s for a connection without a login, and 5
 * s for a rejected login. Pauses longer than the penalties never accumulate that much. */
enum { PAUSE_AFTER_TIMEOUT_S = 2, PAUSE_AFTER_REFUSAL_S = 6 };

struct ssh_connection {
    struct transport transport;
    struct login *login;
    struct channel_stream *stream;
};

[[nodiscard]] static struct login *log_in_with_retries(const struct route *route, double wait_s,
                                                       struct error *err)
{
    double deadline = clock_now() + wait_s;
    for (;;) {
        struct login *login = login_open(route, err);
        if (login)
            return login;
        double pause = err->code == EACCES ? PAUSE_AFTER_REFUSAL_S : PAUSE_AFTER_TIMEOUT_S;
        if (err->code == EPERM || err->status == STATUS_INTERRUPTED ||
            clock_now() + pause > deadline || loop_sleep(pause, err) < 0)
            return nullptr;
        error_clear(err);
    }
}

[[nodiscard]] static struct transport *open_connection(const struct endpoint *endpoint,
                                                       const struct agent_start_options *start,
                                                       struct error *err)
{
    bool launched = false;
    /* Without `start` an experiment may be running, so no traffic may pass between nodes. */
    scoped_distribution struct distribution_client client = distribution_join(start != nullptr);
    scoped(route) struct route *route = route_create(&endpoint->ssh, err);
    scoped(login) struct login *login =
        route ? log_in_with_retries(route, start ? start->login_timeout_s : 0, err) : nullptr;
    struct channel_stream *stream = login ? bootstrap_agent(login, endpoint->ssh.agent_name ?: "",
                                                            start, &client, &launched, err)
                                          : nullptr;
    if (!stream) {
        if (start && !launched && err->code != ESRCH)
            err->code = ENOTCONN;
        if (err->status != STATUS_INTERRUPTED)
            error_status(err, STATUS_TESTBED);
        return nullptr;
    }
    struct ssh_connection *connection = xmalloc(sizeof *connection);
    *connection = (struct ssh_connection){{&ssh_transport, login->line->fd}, login, stream};
    login = nullptr;
    return &connection->transport;
}

[[nodiscard]] static ssize_t read_connection(struct transport *transport, void *bytes,
                                             size_t length, struct error *err)
{
    struct channel_stream *stream = ((struct ssh_connection *)transport)->stream;
    while (stream->input.length == 0 && !stream->is_closed) {
        int progress = login_process_io(stream->login, err);
        if (progress <= 0)
            return progress;
    }
    if (stream->input.length == 0)
        return stream->exit_status == AGENT_ABSENT
                   ? bootstrap_set_absent_error(err)
                   : bootstrap_set_stream_error(stream, "the agent closed the connection", err);
    size_t count = length < stream->input.length ? length : stream->input.length;
    memcpy(bytes, stream->input.data, count);
    stream_consume(stream, count);
    return (ssize_t)count;
}

[[nodiscard]] static ssize_t write_connection(struct transport *transport, const void *bytes,
                                              size_t length, struct error *err)
{
    struct channel_stream *stream = ((struct ssh_connection *)transport)->stream;
    /* EOF is reported by the read, after the data that precedes it. */
    return stream->is_closed ? 0 : stream_write(stream, bytes, length, err);
}

static int get_poll_events(struct transport *transport, bool has_output)
{
    const struct channel_stream *stream = ((struct ssh_connection *)transport)->stream;
    /* Data that libssh has already read does not make the socket readable. */
    bool is_ready = stream->input.length || stream->is_closed ||
                    (has_output && stream_get_write_capacity(stream));
    return login_get_poll_events(stream->login) | (is_ready ? POLLOUT : 0);
}

static void close_connection(struct transport *transport)
{
    struct ssh_connection *connection = (struct ssh_connection *)transport;
    stream_destroy(connection->stream);
    login_close(connection->login);
    free(connection);
}

const struct transport_ops ssh_transport = {
    .open = open_connection,
    .read = read_connection,
    .write = write_connection,
    .events = get_poll_events,
    .close = close_connection,
};
