#include "monitor.h"

#include "e2c/base/files.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

static const int changed_signals[] = {SIGPIPE, SIGXFSZ, SIGCHLD};

static struct {
    char **argv;
    char **environment;
    bool was_closed[STDERR_FILENO + 1];
    struct sigaction actions[ARRAY_LEN(changed_signals)];
    sigset_t mask;
    struct rlimit open_files;
} inherited;

void process_state_save(char **argv)
{
    inherited.argv = argv;
    /* Adding a variable moves the array, and e2c replaces none. */
    inherited.environment = environ;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        inherited.was_closed[fd] = fcntl(fd, F_GETFD) < 0;
    for (size_t i = 0; i < ARRAY_LEN(changed_signals); i++)
        sigaction(changed_signals[i], nullptr, &inherited.actions[i]);
    sigprocmask(SIG_SETMASK, nullptr, &inherited.mask);
    getrlimit(RLIMIT_NOFILE, &inherited.open_files);
}

void process_state_restore(void)
{
    environ = inherited.environment;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (inherited.was_closed[fd])
            close(fd);
    }
    for (size_t i = 0; i < ARRAY_LEN(changed_signals); i++)
        sigaction(changed_signals[i], &inherited.actions[i], nullptr);
    setrlimit(RLIMIT_NOFILE, &inherited.open_files);
    sigprocmask(SIG_SETMASK, &inherited.mask, nullptr);
}

/* Needed so that the peer of a pipe sees EOF when the command closes it. */
void process_state_close_fds(const int *retained_fds, size_t count)
{
    autoerror struct error ignored = {0};
    autovalue struct value *names = directory_list("/proc/self/fd", &ignored);
    LIST_EACH (name, names) {
        int fd = (int)strtol(value_get_text(name), nullptr, 10);
        bool is_retained = fd <= STDERR_FILENO;
        for (size_t i = 0; i < count; i++)
            is_retained |= fd == retained_fds[i];
        if (!is_retained)
            close(fd);
    }
    autoclose int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup2(null_fd, STDIN_FILENO);
    dup2(null_fd, STDOUT_FILENO);
}

void process_set_name(const char *name)
{
    prctl(PR_SET_NAME, name);
    char *first = inherited.argv[0];
    size_t capacity = 0;
    for (char **word = inherited.argv; *word && *word == first + capacity; word++)
        capacity += strlen(*word) + 1;
    if (capacity > 0) {
        memset(first, 0, capacity);
        snprintf(first, capacity, "%s", name);
    }
}
