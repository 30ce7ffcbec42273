/* The supervisor, `e2c __NAME KEY=VALUE...`, is the process that owns a lease's local or vm nodes.
 *
 * It runs in its own session, and creates and locks a directory for the nodes' files and sockets.
 * It exits when the controller exits (unless the nodes are retained), on request, at the walltime,
 * or when no node is left; it then kills the nodes and removes the directory. If the supervisor is
 * killed, the kernel kills the nodes, and a release or the next supervisor removes the
 * directory. */
#pragma once

#include "e2c/provider/provider.h"

#include <sys/types.h>

/* Controller side: supervised.c */

/* Descriptors per node: its connection, and two files for a task's output. */
constexpr int FILES_PER_NODE = 3;

/* Adds an error to `diagnostics` for each setting not in the NULL-terminated `known_keys`, and if
 * there are more nodes than addresses. */
void supervised_check(const struct lease_request *request, const char *const *known_keys,
                      struct diagnostics *diagnostics);

/* Starts the supervisor and its nodes. Takes ownership of `settings`, a map of strings that is
 * passed to the supervisor. */
[[nodiscard]] int supervised_acquire(struct lease *lease, const struct lease_request *request,
                                     struct value *settings, struct error *err);
extern const struct state_schema supervised_state_schema;
bool supervised_is_alive(const struct lease *lease);
[[nodiscard]] int supervised_release(struct lease *lease, struct error *err);

/* Returns the parent directory of the lease directories. */
[[nodiscard]] char *supervised_get_base_directory(struct error *err);

/* Supervisor side: supervisor.c */

constexpr int SUPERVISOR_CONTROLLER_FD = 3; /* a pidfd; open if the setting "watch" is present */

struct supervisor {
    struct value *settings;
    const char *directory;
    size_t *indexes; /* each node's index in the scenario */
    pid_t *nodes;    /* 0 once a node has exited */
    size_t count;
    struct value *private_directories; /* see layout.h */
    struct value *input_directories;   /* the scenario and artifacts directories */
    bool has_ipv6;
    pid_t helper_pid; /* a helper process that is killed with the nodes, or 0 */

    int lock, signals, control, controller;
    double deadline;
};

struct supervisor_ops {
    const char *name;

    /* Optional. Acquires the privileges needed to create and remove the nodes' files. */
    int (*enter)(struct error *err);

    /* Starts the nodes with supervisor_start_nodes(). On success, each node's agent listens on
     * supervisor_get_socket_path(). */
    int (*start)(struct supervisor *supervisor, struct error *err);

    /* Optional. Releases its references to the directory before that is removed. */
    void (*finish)(const struct supervisor *supervisor);

    /* Optional. Removes the resources outside `directory` that belong to its lease. The lease's
     * supervisor may have been killed. */
    void (*remove_outside)(const char *directory);
};

[[noreturn]] void supervisor_main(const struct supervisor_ops *ops, char **words);

/* Parameters for starting the nodes' processes. */
struct node_start {
    int namespaces; /* CLONE_NEW* flags for each process */
    size_t max_concurrent;
    /* Runs in the node's process, and closes `report_fd` when the node is ready. Returns only on
     * failure. */
    int (*run)(void *context, size_t index, int report_fd, struct error *err);
    void *context;
};

[[nodiscard]] int supervisor_start_nodes(struct supervisor *supervisor,
                                         const struct node_start *start, struct error *err);

/* Like fork(), but creates the child in new namespaces, given by the CLONE_NEW* `flags`. */
pid_t fork_with_namespaces(int flags);

/* Fills `err` from errno after clone() or unshare() failed to create `description`. ENOSPC then
 * means ERROR_NAMESPACE_LIMIT. Returns -1. */
int set_namespace_error(struct error *err, const char *description);

/* Makes the calling node process die with the supervisor. A change of credentials resets this. */
[[nodiscard]] int supervisor_bind_lifetime(int report_fd, struct error *err);

/* Returns the argv that runs `program` as a node's agent. The caller appends the listening
 * option. */
NEVER_NULL struct value *supervisor_build_agent_argv(const struct supervisor *supervisor,
                                                     const char *program);

/* Waits until `fd` (ignored if -1) is readable or a child exits. Returns -1 if the supervisor must
 * shut down, 1 if `fd` is readable, else 0. */
[[nodiscard]] int supervisor_wait(struct supervisor *supervisor, int fd);

/* Restores the default signal state in a new child. */
void supervisor_reset_signals(void);

/* Send a message to the controller as one line on `fd`. The supervisor itself uses standard
 * output. */
PRINTF_LIKE(2) void supervisor_report_note(int fd, const char *format, ...);
void supervisor_report_error(int fd, const struct error *err);

/* Used by both sides. */

NEVER_NULL char *supervisor_get_socket_path(const char *directory, size_t index);

/* Returns the path of the marker file whose existence makes the nodes outlive the controller. */
NEVER_NULL char *supervisor_get_retention_path(const char *directory);

bool directory_is_locked(const char *directory);
