#include "program.h"

#include "e2c/base/clock.h"
#include "monitor/peaks.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum { READ_STEP = 64 << 10 };

/* Grace period for a helper, such as the tee in `exec > >(tee log)`, after the program exits. */
constexpr double ORPHAN_GRACE_SECONDS = 0.1;

struct output_target {
    output_sink *sink; /* NULL discards */
    void *context;
};

/* Returns the number of bytes forwarded, or -1. */
[[nodiscard]] static ssize_t forward_output(struct program *program, int index,
                                            struct output_target to, struct error *err)
{
    static char bytes[READ_STEP];
    ssize_t count = read(program->outputs[index], bytes, sizeof bytes);
    if (count == 0 || (count < 0 && errno != EAGAIN))
        close_fd(&program->outputs[index]);
    if (count <= 0)
        return 0;
    return to.sink && to.sink(to.context, index + 1, bytes, (size_t)count, err) < 0 ? -1 : count;
}

[[nodiscard]] static int read_input(struct program *program, struct error *err)
{
    struct request_input input = {0};
    int has_more = request_read(program->input_source, &input, err);
    const struct terminal_size *size = MESSAGE_CAST(terminal_size, input.message);
    if (has_more <= 0) {
        program->input_source = nullptr;
        if (program->is_terminal)
            buffer_add_char(queue_get_back(&program->pending_input), '\4'); /* Ctrl-D */
    } else if (size && program->is_terminal) {
        ioctl(program->input, TIOCSWINSZ,
              &(struct winsize){.ws_row = size->rows, .ws_col = size->columns});
    } else if (!size && program->input >= 0) {
        buffer_add(queue_get_back(&program->pending_input), input.bytes, input.length);
    }
    return has_more < 0 ? -1 : 0;
}

static void write_input(struct program *program, int ready)
{
    if ((ready & POLLHUP) ||
        (queue_write(&program->pending_input, program->input) < 0 && errno != EAGAIN)) {
        queue_clear(&program->pending_input);
        close_fd(&program->input);
    }
}

static void close_output_writers(struct program *program)
{
    close_fd(&program->output_writers[0]);
    close_fd(&program->output_writers[1]);
}

bool program_reap_children(struct program *program)
{
    int status = 0;
    struct rusage usage;
    pid_t pid = 0;
    while ((pid = wait4(-1, &status, WNOHANG, &usage)) > 0) {
        int rc = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
        peaks_record(usage.ru_maxrss);
        if (pid == program->pid && !program->has_exited) {
            program->has_exited = true;
            program->rc = rc;
            close_output_writers(program);
        } else {
            program->orphan_rc = program->orphan_rc ?: rc;
        }
    }
    return pid == 0;
}

static void handle_child_exit(struct program *program)
{
    struct signalfd_siginfo signals[4];
    if (read(program->exits, signals, sizeof signals) > 0)
        program_reap_children(program);
}

/* Waits for one event, and handles it. */
[[nodiscard]] static int process_next_event(struct program *program, double deadline,
                                            struct output_target to, struct error *err)
{
    bool has_input = queue_get_length(&program->pending_input) > 0;
    if (!has_input && !program->input_source)
        close_fd(&program->input);
    struct pollfd fds[] = {
        {program->outputs[0], POLLIN},
        {program->outputs[1], POLLIN},
        {program->exits, POLLIN},
        {has_input ? program->input : -1, POLLOUT},
        {!has_input && program->input_source ? request_get_fd(program->input_source) : -1, POLLIN},
    };
    double seconds = fmin(fmax(deadline - clock_now(), 0), 3600);
    if (poll(fds, ARRAY_LEN(fds), (int)ceil(seconds * 1000)) < 0)
        return errno == EINTR ? 0 : error_errno(err, "cannot wait for the program");
    for (int i = 0; i < 2; i++) {
        if (fds[i].revents && forward_output(program, i, to, err) < 0)
            return -1;
    }
    if (fds[2].revents)
        handle_child_exit(program);
    if (fds[3].revents)
        write_input(program, fds[3].revents);
    return fds[4].revents ? read_input(program, err) : 0;
}

/* All of the program's own output is in the pipes by now; later output of other processes is not
 * awaited. */
[[nodiscard]] static int forward_remaining_output(struct program *program, struct output_target to,
                                                  struct error *err)
{
    for (int i = 0; i < 2; i++) {
        int left = 0;
        if (program->outputs[i] >= 0)
            ioctl(program->outputs[i], FIONREAD, &left);
        for (ssize_t count = 1; left > 0 && count > 0; left -= (int)count) {
            if ((count = forward_output(program, i, to, err)) < 0)
                return -1;
        }
    }
    double deadline = clock_now() + ORPHAN_GRACE_SECONDS;
    while ((program->outputs[0] >= 0 || program->outputs[1] >= 0) && clock_now() < deadline) {
        if (process_next_event(program, deadline, to, err) < 0)
            return -1;
    }
    return 0;
}

int program_follow(struct program *program, double deadline, output_sink *sink, void *context,
                   struct error *err)
{
    struct output_target to = {sink, context};
    while (!program->has_exited) {
        if (clock_now() >= deadline)
            return 0;
        if (process_next_event(program, deadline, to, err) < 0)
            return -1;
    }
    program->input_source = nullptr;
    queue_clear(&program->pending_input);
    return forward_remaining_output(program, to, err) < 0 ? -1 : 1;
}

void program_wait_for_orphans(struct program *program)
{
    autoerror struct error ignored = {0};
    while (program_reap_children(program) &&
           process_next_event(program, NO_DEADLINE, (struct output_target){0}, &ignored) == 0)
        continue;
}

void program_clear(struct program *program)
{
    close_fd(&program->input);
    close_fd(&program->outputs[0]);
    close_fd(&program->outputs[1]);
    close_output_writers(program);
    close_fd(&program->exits);
    queue_clear(&program->pending_input);
    sigset_t empty_set;
    sigemptyset(&empty_set);
    sigprocmask(SIG_SETMASK, &empty_set, nullptr);
}
