#include "detach.h"

#include "e2c/base/event.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

struct detach_state {
    int parent; /* a pipe; one byte lets the parent exit. -1 after that */
    char *result;
};

static void detach_from_terminal(struct detach_state *state)
{
    autofree char *scenario = path_get_parent(state->result);
    autofree char *quoted = shell_quote(scenario);
    autofree char *text = xasprintf("running in the background as process %d", getpid());
    autofree char *hint =
        xasprintf("follow it with `e2c logs %s -f`, and stop it with `kill %d`", quoted, getpid());
    event_message("note", (struct source_location){0}, text, hint);
    puts(state->result);
    fflush(nullptr);
    autoclose int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null_fd, fd);
    (void)write_all(state->parent, "", 1);
    close_fd(&state->parent);
}

/* At the first step, the scenario has been checked, its warnings shown and the lock taken. */
static void detach_at_first_step(const char *kind, const struct value *event, void *context)
{
    struct detach_state *state = context;
    if (!state->result && (text_equal(kind, "sweep_started") || text_equal(kind, "run_started")))
        state->result = xstrdup(map_get_text(event, "folder"));
    if (state->result && state->parent >= 0 && text_equal(kind, "step_started"))
        detach_from_terminal(state);
}

[[nodiscard]] static int wait_for_detach(pid_t child, int from_child, struct error *err)
{
    char byte = 0;
    if (read_all(from_child, &byte, 1) == 1)
        return STATUS_OK;
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return error_errno(err, "cannot wait for the detached command");
    return WIFSIGNALED(status) ? STATUS_INTERRUPTED + WTERMSIG(status) : WEXITSTATUS(status);
}

int run_detachable(const struct invocation *invocation,
                   int (*command)(const struct invocation *invocation, struct error *err),
                   struct error *err)
{
    if (!map_get_bool(invocation->flags, "detach", false))
        return command(invocation, err);
    int pipe_fds[2] = {-1, -1};
    fflush(nullptr);
    pid_t child = pipe2(pipe_fds, O_CLOEXEC) < 0 ? -1 : fork();
    autoclose int from_child = pipe_fds[0];
    autoclose int to_parent = pipe_fds[1];
    if (child < 0)
        return error_errno(err, "cannot detach");
    if (child > 0) {
        close_fd(&to_parent);
        return wait_for_detach(child, from_child, err);
    }
    setsid();
    struct detach_state state = {.parent = steal_fd(&to_parent)};
    event_subscribe(detach_at_first_step, &state);
    int status = command(invocation, err);
    event_unsubscribe(detach_at_first_step, &state);
    close_fd(&state.parent);
    free(state.result);
    return status;
}
