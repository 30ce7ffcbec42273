/* Runs programs on the controller without blocking the event loop. */
#pragma once

#include "e2c/base/access_policy.h"

struct process_request {
    const char *const *argv;         /* NULL-terminated; searched for in $PATH */
    const char *directory;           /* NULL: the current one */
    const struct value *environment; /* a map of strings to add, or NULL */
    struct buffer *out;              /* each captures at most 64 MiB; NULL discards */
    struct buffer *errors;
    enum access_kind
        access_kind; /* set for a program that the scenario runs; see access_policy_spawn() */
};

/* Runs the program with empty standard input, and returns its exit status, or 128 + the signal. If
 * the wait fails, kills the program's process group. */
[[nodiscard]] int process_run(const struct process_request *request, struct error *err);
