#include "on_node.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

enum { LINE_LIMIT = 64 << 10 };

struct parallel_exec {
    struct deployment *deployment;
    const struct index_set *nodes;
    struct exec_request request;
    const char *user;
    int max_status;
};

/* Prints the complete lines in `pending`, and with `flush_all` also the rest. */
[[nodiscard]] static int print_lines(int fd, const char *label, struct buffer *pending,
                                     bool flush_all)
{
    autobuffer struct buffer printable = {0};
    size_t offset = 0;
    while (offset < pending->length) {
        const char *line = pending->data + offset;
        const char *end = memchr(line, '\n', pending->length - offset);
        size_t length = end ? (size_t)(end - line) : pending->length - offset;
        if (!end && !flush_all && length < LINE_LIMIT)
            break;
        buffer_printf(&printable, "%s: ", label);
        text_add_printable(&printable, line, length);
        buffer_add_char(&printable, '\n');
        offset += length + (end != nullptr);
    }
    if (offset == 0)
        return 0;
    buffer_drop_front(pending, offset);
    return write_all(fd, printable.data, printable.length);
}

[[nodiscard]] static int print_labelled(struct call *call, const char *label, struct error *err)
{
    autobuffer struct buffer out = {0};
    autobuffer struct buffer errors = {0};
    for (int has_more = 1; has_more > 0;) {
        struct call_output output;
        if ((has_more = call_read(call, &output, err)) > 0 && !output.message.type)
            buffer_add(output.stream == 2 ? &errors : &out, output.bytes, output.length);
        if (print_lines(STDOUT_FILENO, label, &out, has_more <= 0) < 0 ||
            print_lines(STDERR_FILENO, label, &errors, has_more <= 0) < 0)
            return errno == EPIPE ? 128 + SIGPIPE : error_errno(err, "cannot write the output");
        if (has_more < 0)
            return -1;
    }
    return 0;
}

/* Nodes are independent: an unreachable one does not delay the others. */
[[nodiscard]] static int run_on_node(size_t index, void *context, struct error *err)
{
    struct parallel_exec *exec_state = context;
    struct index_set single_node = {&exec_state->nodes->items[index], 1};
    const struct node *node =
        deployment_get_plan(exec_state->deployment)->nodes[single_node.items[0]];
    int status = deployment_connect(exec_state->deployment, &single_node, err);
    if (status == 0) {
        automessage struct exec_reply reply = {0};
        struct rpc rpc = exec_rpc(&exec_state->request, &reply);
        rpc.options.user = exec_state->user;
        scoped(call) struct call *call = cluster_start_call(node, rpc);
        status = print_labelled(call, node->name, err);
        if (status == 0 && (status = on_node_wait_for_exit(call, &reply, err)) > 0 && !err->message)
            error_set(err, "%s: exit status %d", node->name, status);
    }
    if (err->status == STATUS_INTERRUPTED)
        return -1;
    if (status < 0)
        status = (int)err->status;
    if (err->message)
        event_error(err);
    error_clear(err);
    if (status > exec_state->max_status)
        exec_state->max_status = status;
    return 0;
}

[[nodiscard]] static int handle_exec(const struct invocation *invocation, struct error *err)
{
    if (value_get_count(invocation->trailing) == 0) {
        error_set(err, "there is no command to run");
        error_hint(err, "give it after --, as in: %s", exec_command.example);
        return error_status(err, STATUS_USAGE);
    }
    const char *directory = value_get_text(list_get(invocation->operands, 0));
    const char *selector = value_get_text(list_get(invocation->operands, 1));
    scoped(deployment) struct deployment *deployment = deployment_attach(directory, err);
    autoset struct index_set nodes = {0};
    if (!deployment || on_node_select(deployment_get_plan(deployment), selector, &nodes, err) < 0)
        return -1;

    loop_catch_signals();
    const char *user = map_get_text(invocation->flags, "user");
    if (nodes.count > 1) {
        autovalue struct value *argv = on_node_build_argv(invocation->trailing);
        struct parallel_exec exec_state = {deployment, &nodes, {.argv = argv}, user};
        return parallel(nodes.count, run_on_node, &exec_state, err) < 0 ? -1
                                                                        : exec_state.max_status;
    }
    if (deployment_connect(deployment, &nodes, err) < 0)
        return -1;
    return on_node_run(deployment_get_plan(deployment)->nodes[nodes.items[0]], invocation->trailing,
                       user, false, err);
}

const struct command exec_command = {
    .name = "exec",
    .operands = "SCENARIO SELECTOR -- COMMAND...",
    .summary = "run a command on nodes of a live deployment",
    .example = "e2c exec scenarios/hello 'edge.*' -- uptime",
    .flags = (const struct flag[]){{"user", 'u', "NAME", "the account to run it as"}, {0}},
    .run = handle_exec,
};
