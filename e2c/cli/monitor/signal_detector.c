/* A signal for the whole process group, such as Ctrl-C, reaches the command directly, and many
 * programs exit at once on a second one. A signal does not say whether it was sent to the group, so
 * a third group member is queried. The kernel signals the newest members first. */
#include "monitor.h"

#include "e2c/base/files.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { REPLY_TIMEOUT_MS = 2000, POLL_INTERVAL_MS = 100 };

struct detector_request {
    int signal_number;
    pid_t stopped;
};

static bool is_stopped(pid_t pid)
{
    autofree char *path = xasprintf("/proc/%d/stat", pid);
    autobuffer struct buffer text = {0};
    autoerror struct error ignored = {0};
    const char *name_end =
        file_read(path, 4096, &text, &ignored) < 0 ? nullptr : strrchr(buffer_get_text(&text), ')');
    return !name_end || strncasecmp(name_end, ") T", 3) == 0;
}

static bool consume_pending_signal(int signal_number)
{
    sigset_t signal_set;
    sigemptyset(&signal_set);
    sigaddset(&signal_set, signal_number);
    return sigtimedwait(&signal_set, nullptr, &(struct timespec){0}) == signal_number;
}

[[noreturn]] static void run_detector(int fd)
{
    sigset_t all_signals;
    sigfillset(&all_signals);
    sigprocmask(SIG_BLOCK, &all_signals, nullptr);
    /* So that `pkill e2c` is not mistaken for a signal to the group. */
    process_set_name("bystander");
    process_state_close_fds(&fd, 1);
    close(STDERR_FILENO);
    pid_t wrapper = getppid();
    for (struct detector_request request = {0};;) {
        if (poll(&(struct pollfd){fd, POLLIN}, 1, request.stopped ? POLL_INTERVAL_MS : -1) == 0) {
            if (!is_stopped(request.stopped))
                kill(wrapper, SIGCONT);
            continue;
        }
        if (read(fd, &request, sizeof request) != sizeof request)
            _exit(0);
        bool was_received = request.signal_number && consume_pending_signal(request.signal_number);
        if (request.signal_number)
            send(fd, &was_received, sizeof was_received, MSG_NOSIGNAL);
    }
}

struct signal_detector signal_detector_start(void)
{
    int pipe_fds[2] = {-1, -1};
    pid_t pid = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pipe_fds) < 0 ? -1 : fork();
    if (pid == 0) {
        close(pipe_fds[0]);
        run_detector(pipe_fds[1]);
    }
    close_fd(&pipe_fds[1]);
    return (struct signal_detector){pid, pipe_fds[0]};
}

void signal_detector_stop(struct signal_detector *signal_detector)
{
    close_fd(&signal_detector->fd);
    if (signal_detector->pid > 0 && kill(signal_detector->pid, SIGKILL) == 0)
        waitpid(signal_detector->pid, nullptr, 0);
    signal_detector->pid = -1;
}

static bool send_request(const struct signal_detector *signal_detector,
                         struct detector_request request)
{
    return send(signal_detector->fd, &request, sizeof request, MSG_NOSIGNAL | MSG_DONTWAIT) > 0;
}

bool signal_detector_has_received(struct signal_detector *signal_detector, int signal_number)
{
    bool was_received = false;
    while (recv(signal_detector->fd, &was_received, sizeof was_received, MSG_DONTWAIT) >
           0) /* a late reply */
        continue;
    return send_request(signal_detector,
                        (struct detector_request){.signal_number = signal_number}) &&
           poll(&(struct pollfd){signal_detector->fd, POLLIN}, 1, REPLY_TIMEOUT_MS) > 0 &&
           recv(signal_detector->fd, &was_received, sizeof was_received, 0) > 0 && was_received;
}

void signal_detector_wait_for_continue(struct signal_detector *signal_detector, pid_t pid)
{
    send_request(signal_detector, (struct detector_request){.stopped = pid});
}
