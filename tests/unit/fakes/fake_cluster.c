#include "fake_cluster.h"

#include "e2c/base/collections.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"
#include "e2c/protocol/endpoint.h"
#include "e2c/protocol/socket.h"
#include "e2c/protocol/stream.h"

#include <criterion/criterion.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct fake_agent {
    char *name;
    char *socket_path;
    int listener; /* -1 once the agent has exited */
    struct fiber *fiber;
};

struct fake_session {
    struct fake_agent *agent;
    int fd;
    struct stream stream;
    struct queue input;
    bool has_preamble;
};

static struct fake_cluster {
    struct fake_agent **agents;
    size_t agent_count;
    struct fake_rule *rules;
    size_t rule_count;
    struct value *commands;       /* a list for each node name */
    struct value *request_counts; /* by operation */
    double clock_offset_s;
} cluster;

void fake_cluster_add_rule(struct fake_rule rule)
{
    *APPEND(cluster.rules, cluster.rule_count) = rule;
}

static bool matches(const char *pattern, const char *text)
{
    return !pattern || text_equal(pattern, text);
}

static struct fake_rule use_rule(const char *node_name, const char *operation, const char *command)
{
    for (size_t i = 0; i < cluster.rule_count; i++) {
        struct fake_rule *rule = &cluster.rules[i];
        if (rule->max_use_count < 0 || !matches(rule->node_name, node_name) ||
            !matches(rule->command, command) || !text_equal(rule->operation ?: "exec", operation))
            continue;
        if (rule->max_use_count > 0 && --rule->max_use_count == 0)
            rule->max_use_count = -1;
        return *rule;
    }
    bool is_echo = command && text_starts_with(command, "echo ");
    return (struct fake_rule){.output = is_echo ? command + strlen("echo ") : nullptr};
}

static void count_request(const char *operation)
{
    map_set(cluster.request_counts, operation,
            value_int(map_get_int(cluster.request_counts, operation, 0) + 1));
}

static void close_listener(struct fake_agent *agent)
{
    if (agent->listener >= 0)
        unlink(agent->socket_path);
    close_fd(&agent->listener);
}

static void send_frame(struct fake_session *session, enum frame_kind kind, uint32_t id,
                       const struct buffer *payload)
{
    stream_send(&session->stream, &(struct frame){.kind = kind,
                                                  .stream = 1,
                                                  .id = id,
                                                  .payload = payload->data,
                                                  .length = payload->length});
}

/* The smallest valid value of `type`. */
static struct value *create_default_value(const struct message_type *type)
{
    switch (type->kind) {
    case TYPE_BOOLEAN:
        return value_bool(false);
    case TYPE_TEXT:
    case TYPE_BYTES:
        return value_string("");
    case TYPE_STRINGS:
    case TYPE_VALUE:
        return value_list();
    case TYPE_MAP:
    case TYPE_MESSAGE:
        struct value *map = value_map();
        for (const struct message_field *field = type->fields; field && field->name; field++) {
            if (field->label != FIELD_OPTIONAL)
                map_set(map, field->name,
                        field->label == FIELD_REPEATED ? value_list()
                                                       : create_default_value(field->get_type()));
        }
        return map;
    default:
        return value_int(0);
    }
}

static void encode_reply(struct buffer *out, const struct operation_type *operation,
                         int exit_status)
{
    double now = clock_wall();
    const struct exec_reply exec_reply = {.rc = exit_status, .start = now, .end = now};
    const struct clock_readings readings = {.monotonic = clock_now() + cluster.clock_offset_s,
                                            .boot = now - FAKE_BOOT_TIME,
                                            .wall = now + cluster.clock_offset_s};
    autovalue struct value *default_reply = create_default_value(operation->get_reply_type());
    if (operation->id == OPERATION_exec)
        message_encode(out, MESSAGE_REF(exec_reply, &exec_reply));
    else if (operation->id == OPERATION_read_clocks)
        message_encode(out, MESSAGE_REF(clock_readings, &readings));
    else
        wire_encode(out, default_reply);
}

static void handle_request(struct fake_session *session, uint32_t id,
                           const struct request_envelope *request)
{
    const char *name = session->agent->name, *operation = request->operation;
    cr_assert(operation_type_find(operation), "unknown operation %s", operation);
    const struct value *argv = map_get(request->args, "argv");
    const char *command = value_get_text(list_get(argv, value_get_count(argv) - 1));
    count_request(operation);
    if (command)
        list_add(map_ensure_list(cluster.commands, name), value_string(command));
    struct fake_rule rule = use_rule(name, operation, command);
    autoerror struct error refusal = {0};
    autobuffer struct buffer output = {0}, payload = {0};
    switch (rule.effect) {
    case FAKE_REPLY:
        if (rule.output) {
            buffer_printf(&output, "%s\n", rule.output);
            send_frame(session, FRAME_DATA, id, &output);
        }
        encode_reply(&payload, operation_type_find(operation), rule.exit_status);
        send_frame(session, FRAME_REPLY, id, &payload);
        break;
    case FAKE_REFUSE:
        error_set(&refusal, "refused");
        failure_encode(&payload, &refusal);
        send_frame(session, FRAME_FAILURE, id, &payload);
        break;
    case FAKE_LOSE_NODE:
        close_listener(session->agent);
        break;
    case FAKE_INTERRUPT:
        loop_interrupt(SIGINT);
        break;
    }
}

static void send_hello(struct fake_session *session, const struct hello *hello)
{
    autobuffer struct buffer bytes = {0};
    const struct handshake_info node = {
        .hostname = session->agent->name, .arch = "fake", .home = "/", .directory = "/"};
    stream_add_hello(&session->stream, (struct hello){.session = hello->session, .node = &node},
                     &bytes);
    count_request("hello");
    cr_assert_eq(write_all(session->fd, bytes.data, bytes.length), 0);
}

static void handle_frames(struct fake_session *session)
{
    autoerror struct error err = {0};
    session->has_preamble = session->has_preamble || queue_skip_to_preamble(&session->input);
    struct frame frame;
    while (session->has_preamble && session->agent->listener >= 0 &&
           queue_take_frame(&session->input, &frame, &err) > 0) {
        automessage struct hello hello = {0};
        automessage struct request_envelope request = {0};
        if (frame.kind == FRAME_HELLO && hello_decode(&hello, &frame, &err) == 0)
            send_hello(session, &hello);
        else if (stream_receive(&session->stream, &frame, &err) > 0 &&
                 frame.kind == FRAME_REQUEST &&
                 message_decode(MESSAGE_REF(request_envelope, &request), frame.payload,
                                frame.length, &err) == 0)
            handle_request(session, frame.id, &request);
    }
    cr_assert_null(err.message, "%s", err.message);
}

/* Replies are small, so a blocking write cannot fill the socket's buffer. */
static void serve_connection(struct fake_agent *agent, int fd, struct error *err)
{
    struct fake_session session = {.agent = agent, .fd = fd};
    while (agent->listener >= 0 && loop_wait_fd(fd, POLLIN, NO_DEADLINE, err) > 0 &&
           queue_read(&session.input, fd) > 0) {
        handle_frames(&session);
        size_t length = 0;
        const char *bytes = stream_get_unwritten(&session.stream, &length);
        ssize_t sent = send(fd, bytes, length, MSG_NOSIGNAL);
        session.stream.written += sent > 0 ? (size_t)sent : 0;
    }
    queue_clear(&session.input);
    stream_clear(&session.stream);
}

static void run_agent(void *context)
{
    struct fake_agent *agent = context;
    autoerror struct error err = {0};
    loop_ignore_interrupts();
    while (agent->listener >= 0 && loop_wait_fd(agent->listener, POLLIN, NO_DEADLINE, &err) > 0) {
        autoclose int fd = accept4(agent->listener, nullptr, nullptr, SOCK_CLOEXEC);
        serve_connection(agent, fd, &err);
    }
}

struct node *fake_cluster_create_node(const char *name, const char *directory)
{
    cluster.commands = cluster.commands ?: value_map();
    cluster.request_counts = cluster.request_counts ?: value_map();
    fake_cluster_stop_agent(name);
    autoerror struct error err = {0};
    struct fake_agent *agent = xmalloc(sizeof *agent);
    *agent = (struct fake_agent){.name = xstrdup(name), .socket_path = path_join(directory, name)};
    agent->listener = unix_socket_listen(agent->socket_path, &err);
    cr_assert_geq(agent->listener, 0, "%s", err.message);
    agent->fiber = fiber_start(run_agent, agent);
    *APPEND(cluster.agents, cluster.agent_count) = agent;

    struct node *node = node_create(name);
    node->endpoint = endpoint_copy(
        &(struct endpoint){.kind = ENDPOINT_SOCKET, .socket_path = agent->socket_path});
    return node;
}

static void stop_agent(struct fake_agent *agent)
{
    if (agent->fiber) {
        fiber_cancel(agent->fiber);
        fiber_join(STEAL(agent->fiber));
    }
    close_listener(agent);
}

void fake_cluster_stop_agent(const char *name)
{
    for (size_t i = 0; i < cluster.agent_count; i++) {
        if (text_equal(cluster.agents[i]->name, name))
            stop_agent(cluster.agents[i]);
    }
}

void fake_cluster_set_clock_offset(double offset_s)
{
    cluster.clock_offset_s = offset_s;
}

const char *fake_cluster_get_commands(const char *node_name)
{
    autofree char *text = text_join(map_get(cluster.commands, node_name), "; ");
    return text_intern(text);
}

size_t fake_cluster_count_requests(const char *operation)
{
    return (size_t)map_get_int(cluster.request_counts, operation, 0);
}

void fake_cluster_destroy(void)
{
    for (size_t i = 0; i < cluster.agent_count; i++) {
        stop_agent(cluster.agents[i]);
        free(cluster.agents[i]->name);
        free(cluster.agents[i]->socket_path);
        free(cluster.agents[i]);
    }
    free(cluster.agents);
    free(cluster.rules);
    value_unref(cluster.commands);
    value_unref(cluster.request_counts);
    cluster = (struct fake_cluster){0};
}
