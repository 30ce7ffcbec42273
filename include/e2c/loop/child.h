/* Child processes of the controller. */
#pragma once

#include "e2c/base/access_policy.h"

#include <sys/types.h>

struct spawn_request {
    const char *program; /* NULL: argv[0], searched for in $PATH */
    const char *const *argv;
    const char *directory;
    const struct value *environment;
    int fds[3]; /* its standard streams; -1 gives /dev/null */
    enum access_kind
        access_kind; /* set for a program that the scenario runs; see access_policy_spawn() */
};

/* Starts the program in its own process group, so that Ctrl-C reaches it only through e2c. */
[[nodiscard]] pid_t child_spawn(const struct spawn_request *request, struct error *err);

/* Waits for `pid`, and returns its exit status, or 128 + the signal. If the wait fails, kills its
 * process group. The child is always reaped. */
[[nodiscard]] int child_wait(pid_t pid, double deadline, struct error *err);
