#include "process_state.h"

#include "e2c/base/files.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

void close_descriptors_except(int retained_fd)
{
    if ((retained_fd <= 3 || close_range(3, (unsigned)retained_fd - 1, 0) == 0) &&
        close_range(retained_fd < 3 ? 3 : (unsigned)retained_fd + 1, ~0U, 0) == 0)
        return;
    /* Kernels before 5.9 lack close_range(). */
    autoerror struct error ignored = {0};
    autovalue struct value *names = directory_list("/proc/self/fd", &ignored);
    LIST_EACH (name, names) {
        int fd = (int)strtol(value_get_text(name), nullptr, 10);
        if (fd >= 3 && fd != retained_fd)
            close(fd);
    }
}

void silence_standard_streams(void)
{
    int null_fd = open("/dev/null", O_RDWR);
    for (int fd = 0; fd < 3; fd++)
        dup2(null_fd, fd);
    if (null_fd >= 3)
        close(null_fd);
}

void reset_signals(void)
{
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigset_t empty_set;
    sigemptyset(&empty_set);
    sigprocmask(SIG_SETMASK, &empty_set, nullptr);
}
