/* Requests and their replies, over a connection. */
#include "agent.h"

#include "connection.h"
#include "e2c/base/text.h"

#include <assert.h>
#include <errno.h>
#include <sys/queue.h>
#include <unistd.h>

enum { MAX_DATA_FRAME_SIZE = 256 << 10 };
constexpr double FINAL_REQUEST_TIMEOUT_S = 10.0;

enum { MAX_UNWRITTEN = 256 << 10 };

struct agent {
    struct connection connection;
    LIST_HEAD(, call) calls;
    uint32_t last_id;
    bool has_cancelled;
};

struct call {
    struct agent *agent; /* NULL once that is closed */
    uint32_t id;
    struct queue output; /* frames not yet read */
    struct buffer current_bytes;
    const struct operation_type *operation; /* NULL for call_create_unconnected() */
    struct message_ref current_item;
    struct message_ref reply; /* once it has arrived */
    void *reply_destination;
    struct error failure;
    struct condition frame_arrived;
    LIST_ENTRY(call) in_agent;
};

bool call_has_ended(const struct call *call)
{
    return call->reply.fields || call->failure.message;
}

static void fail_all_calls(struct agent *agent, const struct error *cause)
{
    struct call *call = nullptr;
    LIST_FOREACH (call, &agent->calls, in_agent) {
        if (!call_has_ended(call))
            error_copy(&call->failure, cause);
        condition_wake(&call->frame_arrived);
    }
}

[[nodiscard]] static int deliver_to_call(struct call *call, const struct frame *frame,
                                         struct error *err)
{
    condition_wake(&call->frame_arrived);
    if (frame->kind == FRAME_DATA || frame->kind == FRAME_ITEM) {
        frame_add(queue_get_back(&call->output), frame);
        call->agent->connection.backlog += FRAME_HEADER_SIZE + frame->length;
        return 0;
    }
    if (frame->kind == FRAME_FAILURE)
        return failure_decode(&call->failure, frame->payload, frame->length, err);
    if (frame->kind != FRAME_REPLY)
        return error_set(err, "unexpected frame kind %d", (int)frame->kind);
    call->reply = message_create(call->operation->get_reply_type());
    if (message_decode(call->reply, frame->payload, frame->length, err) == 0)
        return 0;
    message_destroy(&call->reply);
    return -1;
}

[[nodiscard]] static int deliver_frame(const struct frame *frame, void *context, struct error *err)
{
    struct agent *agent = context;
    if (!frame) {
        fail_all_calls(agent, &agent->connection.failure);
        return 0;
    }
    struct call *call = nullptr;
    LIST_FOREACH (call, &agent->calls, in_agent) {
        if (call->id == frame->id && !call_has_ended(call))
            return deliver_to_call(call, frame, err);
    }
    return 0; /* a late frame of a cancelled request */
}

[[nodiscard]] static int send_payload(struct call *call, enum frame_kind kind,
                                      const struct buffer *payload, struct error *err)
{
    struct frame frame = {.kind = kind, .id = call->id};
    if (frame_set_payload(&frame, payload, err) < 0)
        return -1;
    if (!call_has_ended(call))
        connection_send(&call->agent->connection, &frame);
    return 0;
}

struct call *call_start(struct agent *agent, struct rpc rpc)
{
    struct call *call = xmalloc(sizeof *call);
    *call = (struct call){.agent = agent,
                          .id = ++agent->last_id,
                          .operation = rpc.operation,
                          .reply_destination = rpc.reply};
    LIST_INSERT_HEAD(&agent->calls, call, in_agent);
    if (agent->connection.failure.message)
        error_copy(&call->failure, &agent->connection.failure);
    autobuffer struct buffer payload = {0};
    rpc_encode(&payload, &rpc);
    (void)send_payload(call, FRAME_REQUEST, &payload, &call->failure);
    return call;
}

/* Bytes that are read far ahead of the transport are evicted from the CPU cache before they are
 * sent. */
static bool is_send_buffer_full(const struct stream *stream)
{
    size_t unwritten = 0;
    stream_get_unwritten(stream, &unwritten);
    return stream_is_full(stream) || unwritten >= MAX_UNWRITTEN;
}

[[nodiscard]] static int wait_for_send_window(struct call *call, struct error *err)
{
    while (!call_has_ended(call) && is_send_buffer_full(&call->agent->connection.stream)) {
        if (condition_wait(&call->agent->connection.progress, NO_DEADLINE, err) < 0)
            return -1;
    }
    return 0;
}

int call_write(struct call *call, const void *bytes, size_t length, struct error *err)
{
    struct frame frame = {.kind = FRAME_DATA, .stream = 1, .id = call->id, .payload = bytes};
    for (; length > 0; length -= frame.length, frame.payload += frame.length) {
        if (wait_for_send_window(call, err) < 0)
            return -1;
        if (call_has_ended(call))
            break;
        frame.length = length < MAX_DATA_FRAME_SIZE ? length : MAX_DATA_FRAME_SIZE;
        connection_send(&call->agent->connection, &frame);
    }
    return 0;
}

int call_write_item(struct call *call, struct message_ref item, struct error *err)
{
    assert(!call->operation || item.type == call->operation->get_input_type());
    autobuffer struct buffer payload = {0};
    message_encode(&payload, item);
    return wait_for_send_window(call, err) < 0 ? -1 : send_payload(call, FRAME_ITEM, &payload, err);
}

static void send_signal(struct call *call, enum frame_kind kind)
{
    if (!call_has_ended(call))
        connection_send(&call->agent->connection, &(struct frame){.kind = kind, .id = call->id});
}

void call_end_input(struct call *call)
{
    send_signal(call, FRAME_END);
}

[[nodiscard]] static int decode_item(struct call *call, const struct frame *frame,
                                     struct call_output *output, struct error *err)
{
    call->current_item = message_create(call->operation->get_output_type());
    if (message_decode(call->current_item, frame->payload, frame->length, err) < 0)
        return error_status(err, STATUS_TESTBED);
    *output = (struct call_output){.message = call->current_item};
    return 1;
}

int call_read(struct call *call, struct call_output *output, struct error *err)
{
    message_destroy(&call->current_item);
    struct frame frame;
    while (queue_take_frame(&call->output, &frame, err) <= 0) {
        /* Output that a lost node truncated must not be mistaken for complete output. */
        if (call->failure.status == STATUS_TESTBED)
            return error_copy(err, &call->failure);
        if (call_has_ended(call))
            return 0;
        if (condition_wait(&call->frame_arrived, NO_DEADLINE, err) < 0)
            return -1;
    }
    if (call->agent)
        connection_mark_consumed(&call->agent->connection, FRAME_HEADER_SIZE + frame.length);
    if (frame.kind == FRAME_ITEM)
        return decode_item(call, &frame, output, err);
    /* A copy, since the queue moves when more arrives while the caller waits. */
    buffer_resize(&call->current_bytes, 0);
    buffer_add(&call->current_bytes, frame.payload, frame.length);
    *output = (struct call_output){.stream = frame.stream == 2 ? 2 : 1,
                                   .bytes = call->current_bytes.data,
                                   .length = frame.length};
    return 1;
}

int call_wait(struct call *call, struct error *err)
{
    struct call_output discarded;
    int has_more = 1;
    while (has_more > 0)
        has_more = call_read(call, &discarded, err);
    if (has_more < 0)
        return -1;
    if (call->failure.message)
        return error_copy(err, &call->failure);
    if (call->reply_destination)
        message_copy(call->reply_destination, call->reply);
    return 0;
}

void call_destroy(struct call *call)
{
    if (!call)
        return;
    if (call->agent) {
        call->agent->has_cancelled |= !call_has_ended(call);
        send_signal(call, FRAME_CANCEL);
        connection_mark_consumed(&call->agent->connection, queue_get_length(&call->output));
        LIST_REMOVE(call, in_agent);
    }
    queue_clear(&call->output);
    buffer_clear(&call->current_bytes);
    message_destroy(&call->current_item);
    message_destroy(&call->reply);
    error_clear(&call->failure);
    free(call);
}

struct agent *agent_open(const char *name, const struct endpoint *endpoint,
                         const struct agent_start_options *start_options, struct error *err)
{
    struct agent *agent = xcalloc(1, sizeof *agent);
    agent->connection = (struct connection){.name = xstrdup(name),
                                            .endpoint = endpoint_copy(endpoint),
                                            .deliver = deliver_frame,
                                            .context = agent};
    if (connection_open(&agent->connection, start_options, err) == 0)
        return agent;
    connection_close(&agent->connection);
    free(agent);
    return nullptr;
}

static void set_unconnected_error(struct error *err, const char *node_name)
{
    error_set(err, "no connection could be made");
    error_wrap_node(err, node_name);
    error_status(err, STATUS_TESTBED);
}

struct call *call_create_unconnected(const char *node_name)
{
    struct call *call = xcalloc(1, sizeof *call);
    set_unconnected_error(&call->failure, node_name);
    return call;
}

struct agent *agent_create_lost(const char *name)
{
    struct agent *agent = xcalloc(1, sizeof *agent);
    agent->connection = (struct connection){.name = xstrdup(name)};
    set_unconnected_error(&agent->connection.failure, name);
    return agent;
}

const struct handshake_info *agent_get_handshake(const struct agent *agent)
{
    static const struct handshake_info lost = {.uid = -1};
    return agent->connection.hello.node ?: &lost;
}

[[nodiscard]] static int wait_until_written(struct connection *connection, struct error *err)
{
    size_t left = 0;
    while (stream_get_unwritten(&connection->stream, &left),
           left > 0 && !connection->failure.message) {
        if (condition_wait(&connection->progress, NO_DEADLINE, err) < 0)
            return -1;
    }
    return 0;
}

/* Sends the last request of a session. An interrupt does not cancel it. */
[[nodiscard]] static int send_final_request(struct agent *agent, struct rpc rpc, bool awaits_reply,
                                            struct error *err)
{
    agent->connection.expects_end = true;
    bool was_shielded = loop_set_shielded(true);
    double outer = loop_set_deadline(clock_now() + FINAL_REQUEST_TIMEOUT_S);
    scoped(call) struct call *call = call_start(agent, rpc);
    int result = awaits_reply ? call_wait(call, err) : wait_until_written(&agent->connection, err);
    loop_set_deadline(outer);
    loop_set_shielded(was_shielded);
    return result;
}

int agent_shut_down(struct agent *agent, struct error *err)
{
    autoerror struct error cause = {0};
    int result = send_final_request(agent, shutdown_rpc(nullptr, nullptr), true, &cause);
    if (agent->connection.io_fiber)
        fiber_cancel(agent->connection.io_fiber);
    if (result == 0 || cause.code == ESRCH)
        return 0;
    if (cause.code == ETIMEDOUT)
        error_set(&cause, "%s: its agent did not confirm that it ended", agent->connection.name);
    error_copy(err, &cause);
    return error_status(err, STATUS_TESTBED);
}

void agent_expect_end(struct agent *agent)
{
    agent->connection.expects_end = true;
}

void agent_close(struct agent *agent)
{
    if (!agent)
        return;
    autoerror struct error err = {0};
    if (!agent->connection.expects_end)
        (void)send_final_request(agent, close_rpc(nullptr, nullptr),
                                 agent->has_cancelled || !LIST_EMPTY(&agent->calls), &err);
    error_set(&err, "%s: the connection was closed", agent->connection.name);
    error_status(&err, STATUS_TESTBED);
    fail_all_calls(agent, &err);
    while (!LIST_EMPTY(&agent->calls)) {
        struct call *call = LIST_FIRST(&agent->calls);
        LIST_REMOVE(call, in_agent);
        call->agent = nullptr;
    }
    connection_close(&agent->connection);
    free(agent);
}
