#include "network_cgroups.h"

#include "e2c/base/files.h"

#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

static pid_t daemon_pid;
static int *daemon_fds;
static size_t fd_count;

void emulator_cgroups_add(int fd)
{
    daemon_pid = getpid();
    *APPEND(daemon_fds, fd_count) = fd;
}

/* Workers inherit no descriptor, and reopening one through /proc would lose the credentials and the
 * cgroup namespace that permit the move. */
static void attach_to_cgroups(pid_t pid)
{
    for (size_t i = 0; i < fd_count; i++) {
        autoclose int daemon_fd = (int)syscall(SYS_pidfd_open, daemon_pid, 0);
        autoclose int fd = (int)syscall(SYS_pidfd_getfd, daemon_fd, daemon_fds[i], 0);
        dprintf(fd, "%d", pid);
    }
}

int fork_unlimited_service(struct request *request, struct error *err)
{
    int pid = request_fork_service(request, err);
    if (pid > 0)
        attach_to_cgroups(pid);
    return pid;
}
