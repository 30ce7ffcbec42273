#include "e2c/netem/timing.h"

#include "e2c/base/files.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SLICE_NS = 300000 };

uint64_t clock_get_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

int poll_ns(struct pollfd *fds, nfds_t count, uint64_t timeout)
{
    struct timespec span = {(time_t)(timeout / NS_PER_S), (long)(timeout % NS_PER_S)};
    return ppoll(fds, count, &span, nullptr);
}

int socket_grow_receive_buffer(int fd, int bytes)
{
    socklen_t size = sizeof bytes;
    if (setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &bytes, size) < 0)
        setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &bytes, size);
    return getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &bytes, &size) < 0 ? 0 : bytes;
}

/* Since Linux 6.12, any process may request a short time slice, and so run soon after waking. */
static void request_short_slices(void)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes;
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) == 0) {
        attributes.runtime = SLICE_NS;
        syscall(SYS_sched_setattr, 0, &attributes, 0);
    }
}

/* The scheduler may share processors by session first. Only the machine's root gets priority. */
void raise_scheduling_priority(void)
{
    autoerror struct error ignored = {0};
    prctl(PR_SET_TIMERSLACK, 1);
    setpriority(PRIO_PROCESS, 0, -20);
    request_short_slices();
    if (setsid() > 0)
        (void)file_write("/proc/self/autogroup", "-20", 3, &ignored);
}
