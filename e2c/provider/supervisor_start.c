/* Starting a supervisor's nodes, a few at a time. */
#include "e2c/base/files.h"
#include "layout.h"
#include "supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int set_namespace_error(struct error *err, const char *description)
{
    error_errno(err, "cannot create %s", description);
    return err->code == ENOSPC ? error_set_kind(err, ERROR_NAMESPACE_LIMIT) : -1;
}

pid_t fork_with_namespaces(int flags)
{
    return flags ? (pid_t)syscall(SYS_clone, flags | SIGCHLD, nullptr, nullptr, nullptr, nullptr)
                 : fork();
}

int supervisor_bind_lifetime(int report_fd, struct error *err)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* If the pipe has no reader, the supervisor exited before prctl(). */
    if (poll(&(struct pollfd){.fd = report_fd}, 1, 0) != 0)
        return error_set(err, "the supervisor has exited");
    return 0;
}

struct value *supervisor_build_agent_argv(const struct supervisor *supervisor, const char *program)
{
    const char *walltime = map_get_text(supervisor->settings, "walltime");
    return LIST(value_string(program), value_string("serve"), value_string(NODE_AGENT_DIRECTORY),
                walltime ? value_printf("--walltime=%s", walltime) : nullptr);
}

/* Returns a pipe that reaches EOF when the node is ready, or after it has reported a failure. */
[[nodiscard]] static int start_node(struct supervisor *supervisor, const struct node_start *start,
                                    size_t position, struct error *err)
{
    int pipe_fds[2];
    if (pipe2(pipe_fds, O_CLOEXEC) < 0)
        return error_errno(err, "cannot make a pipe");
    autoclose int reader = pipe_fds[0];
    autoclose int writer = pipe_fds[1];
    struct node_identity identity = layout_get_identity(supervisor->indexes[position]);
    pid_t child = fork_with_namespaces(start->namespaces);
    if (child < 0) {
        set_namespace_error(err, start->namespaces ? "its namespaces" : "its process");
        return error_wrap_node(err, identity.name);
    }
    if (child == 0) {
        close(reader);
        start->run(start->context, supervisor->indexes[position], writer, err);
        error_wrap(err, "%s", identity.name);
        supervisor_report_error(writer, err);
        _exit(STATUS_TESTBED);
    }
    supervisor->nodes[position] = child;
    return steal_fd(&reader);
}

/* Takes ownership of `reports`. A node's error is forwarded unchanged; the controller keeps the
 * first. */
[[nodiscard]] static int wait_for_node(struct supervisor *supervisor, int reports,
                                       struct error *err)
{
    autoclose int fd = reports;
    int is_readable = 0;
    while ((is_readable = supervisor_wait(supervisor, fd)) == 0)
        continue;
    if (is_readable < 0)
        return error_set(err, "the nodes were stopped, or their walltime ended, as they started");
    char line[4 * PIPE_BUF];
    ssize_t length = read_all(fd, line, sizeof line);
    if (length <= 0)
        return 0;
    (void)write_all(STDOUT_FILENO, line, (size_t)length);
    return error_set(err, "a node did not start");
}

int supervisor_start_nodes(struct supervisor *supervisor, const struct node_start *start,
                           struct error *err)
{
    autofree int *reports = xcalloc(supervisor->count + 1, sizeof *reports);
    for (size_t started = 0, ready = 0; ready < supervisor->count;) {
        if (started < supervisor->count && started - ready < start->max_concurrent) {
            reports[started] = start_node(supervisor, start, started, err);
            if (reports[started++] < 0)
                return -1;
        } else if (wait_for_node(supervisor, reports[ready++], err) < 0) {
            return -1;
        }
    }
    return 0;
}
