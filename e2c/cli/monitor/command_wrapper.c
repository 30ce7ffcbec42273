/* Runs the command, and mirrors its signals and exit status to the caller. */
#include "monitor.h"

#include "e2c/base/clock.h"
#include "e2c/base/environment.h"
#include "e2c/base/event.h"
#include "e2c/base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CANNOT_RUN = 126, NOT_FOUND = 127, CLEANUP_TIMEOUT_MS = 2000, POLL_INTERVAL_MS = 200 };

/* A signal that comes this soon after the command's end was meant for the command. */
constexpr double STRAY_SIGNAL_SECONDS = 1.0;

struct command_wrapper {
    pid_t command;
    pid_t collector; /* 0 once reaped */
    int channel;
    struct signal_detector signal_detector;
    struct command_outcome outcome;
};

[[nodiscard]] static int start_collector(struct command_wrapper *wrapper,
                                         const struct monitor_job *job, struct error *err)
{
    int pipe_fds[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pipe_fds) < 0)
        return error_errno(err, "cannot start monitoring");
    autoclose int child_fd = pipe_fds[1];
    wrapper->channel = pipe_fds[0];
    if ((wrapper->collector = fork()) == 0) {
        close(wrapper->channel);
        close(wrapper->signal_detector.fd);
        process_state_close_fds(&child_fd, 1);
        collector_run(job, child_fd);
    }
    if (wrapper->collector < 0)
        return error_errno(err, "cannot start monitoring");
    close_fd(&child_fd); /* otherwise the wait for a collector that dies now would never end */
    (void)read_all(wrapper->channel, &(char){0}, 1);
    return 0;
}

[[noreturn]] static void exec_command_in_child(char **argv, pid_t wrapper, int error_fd)
{
    /* This forwards SIGKILL. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != wrapper)
        _exit(STATUS_FAILED);
    process_state_restore();
    execvp(argv[0], argv);
    int code = errno;
    (void)write_all(error_fd, &code, sizeof code);
    _exit(code == ENOENT ? NOT_FOUND : CANNOT_RUN);
}

/* Until exec, the child has a name that makes the sampler skip it. */
static pid_t fork_unsampled(void)
{
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    prctl(PR_SET_NAME, "e2c-starting");
    pid_t pid = fork();
    if (pid != 0)
        prctl(PR_SET_NAME, name);
    return pid;
}

/* Returns a descriptor that holds an errno if the command could not run. */
[[nodiscard]] static int start_command(struct command_wrapper *wrapper, const struct value *words,
                                       struct error *err)
{
    autofree char **argv = list_to_argv(words);
    int pipe_fds[2];
    if (pipe2(pipe_fds, O_CLOEXEC | O_NONBLOCK) < 0)
        return error_errno(err, "cannot run %s", argv[0]);
    autoclose int from = pipe_fds[0];
    autoclose int to = pipe_fds[1];
    pid_t self = getpid();
    if ((wrapper->command = fork_unsampled()) == 0)
        exec_command_in_child(argv, self, to);
    return wrapper->command < 0 ? error_errno(err, "cannot run %s", argv[0]) : steal_fd(&from);
}

static void raise_unhandled(int signal_number)
{
    sigset_t signal_set;
    sigemptyset(&signal_set);
    sigaddset(&signal_set, signal_number);
    signal(signal_number, SIG_DFL);
    kill(getpid(), signal_number);
    sigprocmask(SIG_UNBLOCK, &signal_set, nullptr);
    sigprocmask(SIG_BLOCK, &signal_set, nullptr);
}

/* Stops the wrapper too, so that the shell sees its job stop. The command may also be continued
 * without the wrapper. */
static void stop_wrapper(struct command_wrapper *wrapper, int signal_number)
{
    signal_detector_wait_for_continue(&wrapper->signal_detector, wrapper->command);
    raise_unhandled(signal_number);
    signal_detector_wait_for_continue(&wrapper->signal_detector, 0);
}

static double timeval_to_seconds(struct timeval time)
{
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

/* Returns true if the command has exited. Its orphans are reparented here, and count as part of
 * it. */
static bool reap_children(struct command_wrapper *wrapper)
{
    struct command_outcome *outcome = &wrapper->outcome;
    bool has_ended = false;
    int status = 0;
    struct rusage usage;
    for (pid_t pid = 0; (pid = wait4(-1, &status, WNOHANG | WUNTRACED, &usage)) > 0;) {
        if (WIFSTOPPED(status)) {
            if (pid == wrapper->command)
                stop_wrapper(wrapper, WSTOPSIG(status));
        } else if (pid == wrapper->collector) {
            wrapper->collector = 0;
        } else if (pid == wrapper->signal_detector.pid) {
            wrapper->signal_detector.pid = -1;
        } else {
            outcome->user_s += timeval_to_seconds(usage.ru_utime);
            outcome->system_s += timeval_to_seconds(usage.ru_stime);
            outcome->peak_rss_bytes =
                fmax(outcome->peak_rss_bytes, 1024.0 * (double)usage.ru_maxrss);
        }
        if (pid == wrapper->command && !WIFSTOPPED(status)) {
            outcome->exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
            outcome->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
            has_ended = true;
        }
    }
    return has_ended;
}

static void forward_signal(struct command_wrapper *wrapper, const siginfo_t *signal)
{
    if (signal->si_code == SI_USER && signal->si_pid == wrapper->signal_detector.pid)
        return;
    bool command_has_signal =
        signal_detector_has_received(&wrapper->signal_detector, signal->si_signo) &&
        getpgid(wrapper->command) == getpgrp();
    if (!command_has_signal)
        kill(wrapper->command, signal->si_signo);
}

static void follow_command(struct command_wrapper *wrapper, const sigset_t *all_signals)
{
    for (;;) {
        siginfo_t signal;
        int number = sigwaitinfo(all_signals, &signal);
        if (number == SIGCHLD && reap_children(wrapper))
            return;
        if (number > 0 && number != SIGCHLD)
            forward_signal(wrapper, &signal);
    }
}

static void notify_collector(const struct command_wrapper *wrapper)
{
    send(wrapper->channel, &wrapper->outcome, sizeof wrapper->outcome, MSG_NOSIGNAL);
}

/* Returns false if the user interrupted the wait. */
static bool wait_for_channel(const struct command_wrapper *wrapper)
{
    sigset_t interrupt_signals;
    sigemptyset(&interrupt_signals);
    sigaddset(&interrupt_signals, SIGINT);
    sigaddset(&interrupt_signals, SIGTERM);
    double start = clock_now();
    while (poll(&(struct pollfd){wrapper->channel, POLLIN}, 1, POLL_INTERVAL_MS) <= 0) {
        if (sigtimedwait(&interrupt_signals, nullptr, &(struct timespec){0}) > 0 &&
            clock_now() - start > STRAY_SIGNAL_SECONDS)
            return false;
    }
    return true;
}

/* Does not wait for a collector that is still disconnecting from a dead node. */
static void wait_for_collector(struct command_wrapper *wrapper, const char *directory)
{
    if (!wait_for_channel(wrapper))
        return;
    if (read_all(wrapper->channel, &(char){0}, 1) != 1)
        event_warning("monitoring ended early; `e2c report %s` shows the samples so far",
                      directory);
    if (poll(&(struct pollfd){wrapper->channel, POLLIN}, 1, CLEANUP_TIMEOUT_MS) > 0 &&
        wrapper->collector > 0)
        waitpid(wrapper->collector, nullptr, 0);
}

static void explain_failure(struct command_wrapper *wrapper, int error_fd, const char *program)
{
    int code = 0;
    if (read(error_fd, &code, sizeof code) != sizeof code)
        return;
    autoerror struct error err = {0};
    error_set(&err, "cannot run %s: %s", program,
              code == ENOENT && !strchr(program, '/') ? "command not found" : strerror(code));
    event_error(&err);
    wrapper->outcome.never_ran = true;
}

static int exit_like_command(const struct command_outcome *outcome)
{
    if (!outcome->signal)
        return outcome->exit_status;
    /* A core dump of the wrapper would overwrite the command's. */
    prctl(PR_SET_DUMPABLE, 0);
    raise_unhandled(outcome->signal);
    return STATUS_INTERRUPTED + outcome->signal;
}

int command_wrapper_run(const struct monitor_job *job, struct error *err)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    signal(SIGCHLD, SIG_DFL);
    struct command_wrapper wrapper = {.signal_detector = signal_detector_start()};
    if (start_collector(&wrapper, job, err) < 0)
        return -1;
    sigset_t all_signals;
    sigfillset(&all_signals);
    sigprocmask(SIG_BLOCK, &all_signals, nullptr);

    wrapper.outcome.started = clock_wall();
    double start = clock_now();
    autoclose int error_fd = start_command(&wrapper, job->command, err);
    if (error_fd < 0)
        return -1;
    notify_collector(&wrapper);
    process_state_close_fds((int[]){wrapper.channel, wrapper.signal_detector.fd, error_fd}, 3);
    follow_command(&wrapper, &all_signals);
    wrapper.outcome.elapsed_s = clock_now() - start;
    wrapper.outcome.ended = clock_wall();

    explain_failure(&wrapper, error_fd, value_get_text(list_get(job->command, 0)));
    notify_collector(&wrapper);
    signal_detector_stop(&wrapper.signal_detector);
    wait_for_collector(&wrapper, job->directory);
    return exit_like_command(&wrapper.outcome);
}
