#include "on_node.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"
#include "e2c/loop/loop.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

enum { CHUNK = 64 << 10, CANNOT_RUN = 126, NOT_FOUND = 127 };

int on_node_select(const struct plan *plan, const char *selector, struct index_set *nodes,
                   struct error *err)
{
    for (size_t i = 0; i < plan->node_count; i++) {
        if (text_equal(plan->nodes[i]->name, selector)) {
            *APPEND(nodes->items, nodes->count) = i;
            return 0;
        }
    }
    if (plan_select_nodes(plan, selector, nodes, err) == 0 && nodes->count > 0)
        return 0;
    if (!err->message)
        plan_report_no_match(plan, selector, (struct source_location){0}, err);
    return error_status(err, STATUS_USAGE);
}

struct value *on_node_build_argv(const struct value *words)
{
    const char *first = value_get_text(list_get(words, 0));
    bool is_script = value_get_count(words) == 1 && strpbrk(first, " \t\n|&;<>()$`*?~'\"");
    return is_script ? value_strings((const char *[]){"/bin/sh", "-c", first, nullptr})
                     : value_ref(words);
}

int on_node_wait_for_exit(struct call *call, const struct exec_reply *reply, struct error *err)
{
    if (call_wait(call, err) == 0)
        return reply->rc < 0 ? (int)(128U - (unsigned)reply->rc) : reply->rc;
    if (err->status != STATUS_FAILED)
        return -1;
    if (err->code == ENOENT)
        return NOT_FOUND;
    return err->code == EACCES || err->code == ENOEXEC ? CANNOT_RUN : -1;
}

/* Input */

int on_node_send_input(struct call *call, int fd, struct error *err)
{
    autofree char *bytes = xmalloc(CHUNK);
    while (!call_has_ended(call)) {
        if (loop_wait_fd(fd, POLLIN, NO_DEADLINE, err) < 0)
            return -1;
        ssize_t length = read(fd, bytes, CHUNK);
        if (length < 0 && errno == EAGAIN)
            continue;
        if (length <= 0)
            break;
        if (call_write(call, bytes, (size_t)length, err) < 0)
            return -1;
    }
    call_end_input(call);
    return 0;
}

static void forward_input(void *call)
{
    autoerror struct error ignored = {0}; /* the call's reply reports the error */
    (void)on_node_send_input(call, STDIN_FILENO, &ignored);
}

/* The terminal */

static int resize_fd = -1;

static void handle_sigwinch(int)
{
    int saved_errno = errno;
    eventfd_write(resize_fd, 1);
    errno = saved_errno;
}

static struct terminal_size get_terminal_size(void)
{
    struct winsize size = {0};
    ioctl(STDIN_FILENO, TIOCGWINSZ, &size);
    return (struct terminal_size){.rows = size.ws_row ?: 24, .columns = size.ws_col ?: 80};
}

static void forward_resizes(void *call)
{
    autoerror struct error ignored = {0};
    resize_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    sigaction(SIGWINCH, &(struct sigaction){.sa_handler = handle_sigwinch, .sa_flags = SA_RESTART},
              nullptr);
    while (resize_fd >= 0 && loop_wait_fd(resize_fd, POLLIN, NO_DEADLINE, &ignored) > 0) {
        eventfd_read(resize_fd, &(eventfd_t){0});
        const struct terminal_size size = get_terminal_size();
        if (call_write_item(call, MESSAGE_REF(terminal_size, &size), &ignored) < 0)
            break;
    }
    signal(SIGWINCH, SIG_DFL);
    close_fd(&resize_fd);
}

static void stop_fiber(struct fiber *fiber)
{
    if (!fiber)
        return;
    fiber_cancel(fiber);
    fiber_join(fiber);
}

/* Output */

/* Returns 0, 128 + SIGPIPE if the reader has closed the pipe, or -1. */
[[nodiscard]] static int forward_output(struct call *call, struct error *err)
{
    struct call_output output;
    int has_more;
    while ((has_more = call_read(call, &output, err)) > 0) {
        int fd = output.stream == 2 ? STDERR_FILENO : STDOUT_FILENO;
        if (!output.message.type && write_all(fd, output.bytes, output.length) < 0)
            return errno == EPIPE ? 128 + SIGPIPE : error_errno(err, "cannot write the output");
    }
    return has_more;
}

[[nodiscard]] static int relay_streams(struct call *call, bool use_terminal, struct error *err)
{
    struct termios saved_mode;
    bool is_raw = use_terminal && tcgetattr(STDIN_FILENO, &saved_mode) == 0;
    if (is_raw) {
        struct termios raw = saved_mode;
        cfmakeraw(&raw);
        tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
    }
    struct fiber *input_fiber = fiber_start(forward_input, call);
    struct fiber *resize_fiber = use_terminal ? fiber_start(forward_resizes, call) : nullptr;
    int status = forward_output(call, err);
    stop_fiber(input_fiber);
    stop_fiber(resize_fiber);
    if (is_raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &saved_mode);
    return status;
}

int on_node_run(const struct node *node, const struct value *words, const char *user,
                bool use_terminal, struct error *err)
{
    autovalue struct value *argv = on_node_build_argv(words);
    autovalue struct value *env = MAP({"TERM", value_string(getenv("TERM"))});
    const struct terminal_size size = get_terminal_size();
    const struct exec_request request = {.argv = argv,
                                         .streams_input = true,
                                         .env = use_terminal ? env : nullptr,
                                         .terminal = use_terminal ? &size : nullptr};
    automessage struct exec_reply reply = {0};
    struct rpc rpc = exec_rpc(&request, &reply);
    rpc.options.user = user;
    scoped(call) struct call *call = cluster_start_call(node, rpc);
    int status = relay_streams(call, use_terminal, err);
    if (status == 0)
        status = on_node_wait_for_exit(call, &reply, err);
    if (status > 0 && err->message) {
        event_error(err);
        error_clear(err);
    }
    return status;
}
