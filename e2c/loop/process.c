#include "e2c/loop/process.h"

#include "e2c/loop/child.h"
#include "e2c/loop/loop.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

enum { MAX_OUTPUT = 64 << 20, READ_STEP = 64 << 10 };

struct capture {
    const char *program;
    pid_t pid;
    struct buffer *into[2];
    int from[2];
};

[[nodiscard]] static int read_stream(const struct capture *capture, size_t index, struct error *err)
{
    struct buffer *into = capture->into[index];
    for (ssize_t count = 1; into && count > 0;) {
        if (loop_wait_fd(capture->from[index], POLLIN, NO_DEADLINE, err) < 0)
            return -1;
        char *destination = buffer_reserve(into, READ_STEP);
        count = TEMP_FAILURE_RETRY(read(capture->from[index], destination, READ_STEP));
        if (count < 0)
            return error_errno(err, "cannot read the output of %s", capture->program);
        buffer_resize(into, into->length + (size_t)count);
        if (into->length > MAX_OUTPUT)
            return error_set(err, "%s printed more than %d MiB", capture->program,
                             MAX_OUTPUT >> 20);
    }
    return 0;
}

[[nodiscard]] static int capture_stream(size_t index, void *context, struct error *err)
{
    const struct capture *capture = context;
    if (read_stream(capture, index, err) == 0)
        return 0;
    kill(-capture->pid, SIGKILL);
    return -1;
}

[[nodiscard]] static int open_pipe(const struct buffer *requested, int *read_end, int *write_end,
                                   struct error *err)
{
    int pipe_fds[2] = {-1, -1};
    if (requested && pipe2(pipe_fds, O_CLOEXEC) < 0)
        return error_errno(err, "cannot make a pipe");
    *read_end = pipe_fds[0];
    *write_end = pipe_fds[1];
    return 0;
}

int process_run(const struct process_request *request, struct error *err)
{
    autoclose int out = -1;
    autoclose int errors = -1;
    autoclose int child_out = -1;
    autoclose int child_errors = -1;
    if (open_pipe(request->out, &out, &child_out, err) < 0 ||
        open_pipe(request->errors, &errors, &child_errors, err) < 0)
        return -1;
    pid_t pid = child_spawn(&(struct spawn_request){.argv = request->argv,
                                                    .directory = request->directory,
                                                    .environment = request->environment,
                                                    .fds = {-1, child_out, child_errors},
                                                    .access_kind = request->access_kind},
                            err);
    if (pid < 0)
        return -1;
    close_fd(&child_out);
    close_fd(&child_errors);

    struct capture capture = {
        request->argv[0], pid, {request->out, request->errors}, {out, errors}};
    if (parallel(2, capture_stream, &capture, err) == 0)
        return child_wait(pid, NO_DEADLINE, err);
    autoerror struct error ignored = {0};
    (void)child_wait(pid, 0, &ignored);
    return -1;
}
